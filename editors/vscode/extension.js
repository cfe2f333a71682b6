const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

async function start() {
  const command = vscode.workspace.getConfiguration("gbn").get("command");
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "gbn" }));
  client = new LanguageClient("gbn", "GBN", { command, args: ["lsp"] }, { documentSelector });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      "Cannot start gbnc lsp. Install gbndsl with its lsp extra, or set gbn.command to its path.",
    );
  }
}

async function stop() {
  if (client?.isRunning()) await client.stop();
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("gbn.command")) await stop().then(start);
    }),
  );
  return start();
};

exports.deactivate = stop;
