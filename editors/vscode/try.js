// Tries detlint.vsix in code-server under Chromium, and takes the manual's screenshot.
// Needs chromium, detlint and code-server on PATH, and the Node.js that code-server came with.

const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { chromium } = require("playwright-core");

const SOURCE = `import numpy as np
import torch


def load_batch(path, device: str):
    pixels = np.fromfile(path, dtype=np.uint8)
    images = torch.from_numpy(pixels).float().to(device)
    return images / 255


def add_noise(images):
    return images + torch.randn_like(images)
`;
const FIXED = SOURCE.replace(".float().to(device)", ".to(device).float()");
const SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "editor.minimap.enabled": false,
  "breadcrumbs.enabled": false,
  "files.autoSave": "off",
  "telemetry.telemetryLevel": "off",
};
const OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"];

const which = (name) => execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
const detlintFolder = path.dirname(which("detlint"));
const folders = process.env.PATH.split(path.delimiter);
const pathWithoutDetlint = folders
  .filter((folder) => !fs.existsSync(path.join(folder, "detlint")))
  .join(path.delimiter);

function write(file, content) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, typeof content === "string" ? content : JSON.stringify(content));
}

/** The part of Microsoft's Python extension that ours uses, with `python` selected. */
function installPythonStandIn(extensions, python) {
  const folder = path.join(extensions, "ms-python.python-1.0.0");
  const identity = { publisher: "ms-python", name: "python", version: "1.0.0" };
  const manifest = { engines: { vscode: "^1.82.0" }, main: "main.js", activationEvents: [] };
  write(path.join(folder, "package.json"), { ...identity, ...manifest });
  write(
    path.join(folder, "main.js"),
    `const vscode = require("vscode");
    exports.activate = () => ({ environments: {
      getActiveEnvironmentPath: () => ({ path: ${JSON.stringify(python)} }),
      resolveEnvironment: async ({ path }) => ({ executable: { uri: vscode.Uri.file(path) } }),
      onDidChangeActiveEnvironmentPath: new vscode.EventEmitter().event,
    } });`,
  );
}

function startCodeServer(home, { PATH, python, settings }) {
  const extensions = path.join(home, "extensions");
  const data = path.join(home, "data");
  const own = ["--config", path.join(home, "config.yaml"), "--user-data-dir", data];
  own.push("--extensions-dir", extensions);
  write(path.join(data, "User", "settings.json"), { ...SETTINGS, ...settings });
  if (python) installPythonStandIn(extensions, python);
  // Without VSCODE_CLI it takes PATH from a login shell.
  const env = { ...process.env, PATH, VSCODE_CLI: "1", EXTENSIONS_GALLERY: "{}" };
  const program = which("code-server");
  execFileSync(program, [...own, "--install-extension", path.join(__dirname, "detlint.vsix")], { env });
  const quiet = ["telemetry", "update-check", "workspace-trust"].map((each) => `--disable-${each}`);
  const local = ["--auth", "none", "--bind-addr", "127.0.0.1:0"];
  return spawn(program, [...own, ...quiet, ...local], { env, detached: true });
}

async function addressOf(server) {
  for (let said = ""; ; ) {
    said += (await once(server.stdout, "data", { signal: AbortSignal.timeout(60_000) }))[0];
    const found = said.match(/http:\/\/127\.0\.0\.1:\d+/);
    if (found) return found[0];
  }
}

async function inEditor(title, options, steps) {
  const home = fs.mkdtempSync(path.join(os.tmpdir(), "detlint-"));
  const file = path.join(home, "project", "train.py");
  write(file, SOURCE);
  write(path.join(home, "project", "enum.py"), "raise SystemExit('this must never run')");
  const server = startCodeServer(home, options);
  let browser;
  try {
    const address = await addressOf(server);
    browser = await chromium.launch({ executablePath: which("chromium"), args: OFFLINE });
    const page = await browser.newPage({ viewport: { width: 1180, height: 520 } });
    page.setDefaultTimeout(90_000);
    await page.route((url) => url.hostname !== "127.0.0.1", (route) => route.abort());
    await page.goto(`${address}/?folder=${path.dirname(file)}`);
    await page.getByRole("treeitem", { name: "train.py" }).dblclick();
    await steps(page, file).catch(async (error) => {
      await page.screenshot({ path: path.join(__dirname, "dist", "failure.png") });
      throw error;
    });
    console.log(`ok: ${title}`);
  } finally {
    await browser?.close();
    process.kill(-server.pid);
    await once(server, "exit");
    fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
  }
}

async function findings(page, count) {
  await page.locator(`#status\\.problems a[aria-label*="Warnings: ${count}"]`).waitFor();
}

async function saveAndExpectFix(page, file) {
  await page.keyboard.press("Control+S");
  for (let tries = 0; tries < 300 && fs.readFileSync(file, "utf8") !== FIXED; tries++) {
    await sleep(100);
  }
  assert.equal(fs.readFileSync(file, "utf8"), FIXED);
}

async function applyQuickFix(page, file) {
  await findings(page, 2);
  await page.keyboard.press("Control+Shift+M");
  await page.locator(".markers-panel .monaco-list-row", { hasText: "DET301" }).dblclick();
  await page.keyboard.press("Control+B");
  await page.mouse.move(900, 100);
  const offer = page.locator(".action-widget").getByText("DET301: Cast after the transfer");
  // The editor drops the request if the selection or the layout is still changing.
  for (let tries = 0; tries < 30 && !(await offer.isVisible()); tries++) {
    await page.keyboard.press("Control+.");
    await offer.waitFor({ timeout: 3_000 }).catch(() => {});
  }
  await offer.waitFor();
  await page.screenshot({ path: path.join(__dirname, "../../docs/images/quick-fix.png") });
  await page.keyboard.press("Enter");
  await findings(page, 1);
  await saveAndExpectFix(page, file);
}

async function main() {
  await inEditor("a quick fix, with detlint on PATH", { PATH: process.env.PATH }, applyQuickFix);

  const python = path.join(detlintFolder, "python");
  const settings = { "editor.codeActionsOnSave": { "source.fixAll.detlint": "explicit" } };
  const selected = { PATH: pathWithoutDetlint, python, settings };
  await inEditor("fixes on save, from the selected environment", selected, async (page, file) => {
    await findings(page, 2);
    await saveAndExpectFix(page, file);
  });

  await inEditor("advice when it is missing", { PATH: pathWithoutDetlint }, (page) =>
    page.locator(".notification-toast").getByText("detlint was not found on PATH").waitFor(),
  );
}

main();
