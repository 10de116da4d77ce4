// Starts `detlint server`, and starts it again when another Python environment is selected.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");
const { findServer, howToInstall } = require("./locate");

const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));

let client;
let latestStart = Promise.resolve();

/** The Python extension's list of environments, if that extension is installed and works. */
async function pythonEnvironments() {
  try {
    return (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  } catch {
    return undefined;
  }
}

async function selectedPython(environments) {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri;
  const selected = environments?.getActiveEnvironmentPath(folder);
  const resolved = selected && (await environments.resolveEnvironment(selected));
  return resolved?.executable.uri?.fsPath;
}

async function start(environments, outputChannel) {
  await deactivate();
  const python = await selectedPython(environments);
  const server = await findServer(python);
  if (!server) {
    vscode.window
      .showErrorMessage(howToInstall(python), "Try again")
      .then((chosen) => chosen && vscode.commands.executeCommand("detlint.restart"));
    return;
  }
  outputChannel.appendLine(`Starting ${[server.command, ...server.args].join(" ")}`);
  client = new LanguageClient("detlint", "detlint", server, { documentSelector, outputChannel });
  await client.start();
}

async function activate(context) {
  const environments = await pythonEnvironments();
  const output = vscode.window.createOutputChannel("detlint");
  // One start at a time, or two quick changes would leave two servers running.
  const restart = () => {
    latestStart = latestStart
      .then(() => start(environments, output))
      .catch((error) => output.appendLine(String(error)));
    return latestStart;
  };
  context.subscriptions.push(output, vscode.commands.registerCommand("detlint.restart", restart));
  if (environments) {
    context.subscriptions.push(environments.onDidChangeActiveEnvironmentPath(restart));
  }
  await restart();
}

async function deactivate() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) {
    await running.dispose();
  }
}

module.exports = { activate, deactivate };
