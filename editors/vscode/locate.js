// Finds the detlint program: in the selected Python environment, else on PATH.

const { execFile } = require("node:child_process");
const { dirname } = require("node:path");
const { promisify } = require("node:util");

// Not the workspace, where `python -m` would import the user's own `random.py`.
const cwd = dirname(__filename);

async function answers({ command, args }, env) {
  try {
    const { stdout } = await promisify(execFile)(command, [...args, "--version"], { cwd, env });
    return stdout.startsWith("detlint ");
  } catch {
    return false;
  }
}

/** How to start the server, or undefined if detlint is not installed. */
async function findServer(python, env = process.env) {
  const candidates = [
    ...(python ? [{ command: python, args: ["-m", "detlint"] }] : []),
    { command: "detlint", args: [] },
  ];
  for (const candidate of candidates) {
    if (await answers(candidate, env)) {
      return { command: candidate.command, args: [...candidate.args, "server"], options: { cwd } };
    }
  }
  return undefined;
}

function howToInstall(python) {
  const places = python ? "in the selected Python environment or on PATH" : "on PATH";
  const pip = python ? `"${python}" -m pip` : "pip";
  return `detlint was not found ${places}. In a clone of detlint, run: ${pip} install .`;
}

module.exports = { findServer, howToInstall };
