"""An editor, as far as a language server can tell."""

import contextlib
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient


class Editor(LanguageClient):
    """Keeps what the server sends, for the benchmark and the tests to look at."""

    def __init__(self) -> None:
        super().__init__("editor", "1")
        self.diagnostics: dict[str, Sequence[types.Diagnostic]] = {}
        self.versions: dict[str, int] = {}
        self.refreshes: list[None] = []
        self.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(
            lambda params: self.diagnostics.update({params.uri: params.diagnostics})
        )
        self.feature(types.WORKSPACE_INLAY_HINT_REFRESH)(lambda params: self.refreshes.append(params))

    def type(self, uri: str, text: str) -> None:
        """Open a file with this text, or replace its text."""
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        if version == 1:
            item = types.TextDocumentItem(uri, "python", version, text)
            self.text_document_did_open(types.DidOpenTextDocumentParams(item))
        else:
            document = types.VersionedTextDocumentIdentifier(version=version, uri=uri)
            changes = [types.TextDocumentContentChangeWholeDocument(text)]
            self.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))

    async def hints(self, uri: str) -> dict[tuple[int, int], object]:
        """`{(line, character): label}`, counted from 0."""
        whole = types.Range(types.Position(0, 0), types.Position(10**6, 0))
        params = types.InlayHintParams(text_document=types.TextDocumentIdentifier(uri), range=whole)
        hints = await self.text_document_inlay_hint_async(params)
        return {(hint.position.line, hint.position.character): hint.label for hint in hints or ()}

    async def hover(self, uri: str, line: int, character: int) -> str | None:
        """The text of the hover at a place."""
        params = types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(line, character))
        hover = await self.text_document_hover_async(params)
        return hover.contents.value if hover and isinstance(hover.contents, types.MarkupContent) else None


@contextlib.asynccontextmanager
async def editing(folder: Path) -> AsyncIterator[Editor]:
    """An editor that has started `shapetape lsp` in a folder."""
    editor = Editor()
    await editor.start_io(sys.executable, "-m", "shapetape", "lsp", cwd=folder)
    workspace = types.WorkspaceClientCapabilities(inlay_hint=types.InlayHintWorkspaceClientCapabilities(True))
    await editor.initialize_async(
        types.InitializeParams(types.ClientCapabilities(workspace=workspace), root_uri=folder.as_uri())
    )
    editor.initialized(types.InitializedParams())
    try:
        yield editor
    finally:
        await editor.shutdown_async(None)
        editor.exit(None)
        await editor.stop()  # type: ignore[no-untyped-call]
