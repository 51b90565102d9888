// Starts `shapetape lsp` in the project's Python, and starts it again when that changes.

const { execFile } = require("node:child_process");
const { promisify } = require("node:util");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

// Exits with 3 where shapetape is absent, and with 4 where only its extra is.
const PROBE = `
import sys
from importlib.util import find_spec
sys.exit(3 if not find_spec("shapetape") else 0 if find_spec("pygls") and find_spec("mypy") else 4)
`;

let client;
let lastRestart = Promise.resolve();

async function activate(context) {
  const output = vscode.window.createOutputChannel("shapetape");
  const environments = (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  // One after another, so that two quick changes cannot leave two servers.
  const restart = () =>
    (lastRestart = lastRestart
      .then(deactivate)
      .then(() => start(environments, output))
      .catch((error) => output.appendLine(String(error))));
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("shapetape.restart", restart),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("shapetape") && restart()),
    ...(environments ? [environments.onDidChangeActiveEnvironmentPath(restart)] : []),
  );
  await restart();
}

async function start(environments, output) {
  const python = await interpreter(environments);
  try {
    // -P keeps the workspace's own modules from being imported in place of Python's.
    await promisify(execFile)(python, ["-P", "-c", PROBE]);
  } catch (error) {
    const message = `Shapes are not shown: ${python} must be Python 3.11 or later, with shapetape[editor].`;
    output.appendLine(`${message} (${error.code ?? error.signal}) ${error.stderr ?? ""}`);
    // Most Python projects have no use for shapetape, and should hear nothing of it.
    if (error.code === 4 || configuredPython()) vscode.window.showWarningMessage(message);
    return;
  }
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));
  const server = { command: python, args: ["-P", "-m", "shapetape", "lsp"] };
  client = new LanguageClient("shapetape", server, { documentSelector, outputChannel: output });
  await client.start();
}

function configuredPython() {
  const folder = vscode.workspace.workspaceFolders?.[0]?.uri.fsPath ?? ".";
  return vscode.workspace.getConfiguration("shapetape").get("python").replace("${workspaceFolder}", folder);
}

async function interpreter(environments) {
  const selected = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath());
  return configuredPython() || selected?.executable.uri?.fsPath || "python3";
}

async function deactivate() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) await running.stop();
}

module.exports = { activate, deactivate };
