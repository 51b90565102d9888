"""The protocol's side: which files are open, when to analyse them, and positions as the editor counts."""

import asyncio
import contextlib
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

import shapetape
from shapetape._analysis.report import Problem, Span
from shapetape._analysis.resident import ResidentMypy
from shapetape._editor.drafts import draft_of
from shapetape._editor.views import FileView, view_of

# Long enough for the next key of a quick typist to arrive, and short enough not to be noticed.
_PAUSE_SECONDS = 0.05
# From this length on, a file's analysis takes long enough for a draft of its hints to be worth a second mypy.
_LONG_FILE = 200
_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "note": types.DiagnosticSeverity.Information,
    "unread": types.DiagnosticSeverity.Warning,
}


class ShapeServer(LanguageServer):
    """Keeps a view of each open file. One task renews the stale ones, the last edited first."""

    def __init__(self) -> None:
        # Whole texts: pygls would place a partial edit wrongly after a form feed, which it counts as a line.
        super().__init__("shapetape", shapetape.__version__, types.TextDocumentSyncKind.Full)
        self._mypy = ResidentMypy()
        self._thread, self._drafting_thread = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._drafting_mypy: ResidentMypy | None = None
        self._drafted: set[str] = set()
        self._views: dict[str, FileView] = {}
        self._stale: dict[str, asyncio.Event] = {}  # In the order of their edits.
        self._versions: dict[str, int] = {}
        self._renewing: asyncio.Task[None] | None = None

    def changed(self, uri: str) -> None:
        """A file was opened, edited, saved or closed, which affects the files that import it too."""
        path = self._path(uri)
        importers = [other for other, view in self._views.items() if path in view.reads]
        for affected in (*importers, uri):
            self._versions[affected] = self._versions.get(affected, 0) + 1
            self._stale[affected] = self._stale.pop(affected, asyncio.Event())
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._renew())

    async def view(self, uri: str) -> FileView:
        """The view of a file's present text, once there is one."""
        if uri in self._stale:
            await self._stale[uri].wait()
        return self._views.get(uri) or FileView([])

    async def view_or_draft(self, uri: str) -> FileView:
        """As `view`, but sooner for a long file, if the editor can be told to ask again."""
        before, mypy, version = self._views.get(uri), self._drafting_mypy, self._versions.get(uri)
        if not (uri in self._stale and before and mypy and before.hints and len(before.lines) >= _LONG_FILE):
            return await self.view(uri)
        path, texts = self._path(uri), self._texts()

        def draft() -> FileView | None:
            with contextlib.suppress(Exception):  # The whole analysis will meet it too, and report it.
                return draft_of(path, texts, before, mypy) if version == self._versions[uri] else None
            return None

        found = await asyncio.get_running_loop().run_in_executor(self._drafting_thread, draft)
        if found is None or uri not in self._stale:
            return await self.view(uri)
        self._drafted.add(uri)
        return found

    def position(self, view: FileView, line: int, column: int) -> types.Position:
        """A place as the editor counts it, usually in UTF-16."""
        return types.Position(
            line - 1, self.workspace.position_codec.client_num_units(view.lines[line - 1][:column])
        )

    def range(self, view: FileView, span: Span) -> types.Range:
        """A span as the editor counts it."""
        return types.Range(self.position(view, *span[:2]), self.position(view, *span[2:]))

    async def _renew(self) -> None:
        while self._stale:
            await asyncio.sleep(_PAUSE_SECONDS)
            uri = next(reversed(self._stale))
            version, before = self._versions[uri], self._views.get(uri)
            view = await self._analysed(uri)
            if version != self._versions[uri]:
                continue
            self._stale.pop(uri).set()
            if view is None:
                self._views.pop(uri, None)
            else:
                self._views[uri] = view
            self._publish(uri, view or FileView([]))
            # An editor asks for hints after an edit of the file itself, but not of one that it imports.
            by_import = view and before and view.lines == before.lines and view.hints != before.hints
            if self._can_refresh() and (by_import or uri in self._drafted):
                self._drafted.discard(uri)
                self.workspace_inlay_hint_refresh(None)
            if self._can_refresh() and view and view.hints and len(view.lines) >= _LONG_FILE:
                self._drafting_mypy = self._drafting_mypy or ResidentMypy()

    async def _analysed(self, uri: str) -> FileView | None:
        texts = self._texts()
        if self._path(uri) not in texts:
            return None
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._thread, view_of, self._path(uri), texts, self._mypy)
        except Exception as error:  # Shown in the editor. Raised, it would leave requests waiting for ever.
            span, lines = Span(1, 0, 1, 0), texts[self._path(uri)].split("\n")
            return FileView(lines, [Problem("", span, "unread", str(error), "")])

    def _publish(self, uri: str, view: FileView) -> None:
        diagnostics = [
            types.Diagnostic(
                self.range(view, span),
                "not checked: " * (severity == "unread") + message,
                _SEVERITIES[severity],
                code if severity == "error" else None,
                source="shapetape",
            )
            for _, span, severity, message, code in view.problems
        ]
        version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    def _can_refresh(self) -> bool:
        workspace = self.client_capabilities.workspace
        return bool(workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support)

    def _texts(self) -> dict[Path, str]:
        documents = self.workspace.text_documents.values()
        return {self._path(d.uri): re.sub(r"\r\n?", "\n", d.source) for d in documents}

    def _path(self, uri: str) -> Path:
        """A buffer that was never saved counts as a file at the top of the workspace."""
        if uri.startswith("file:"):
            return Path(to_fs_path(uri) or "").resolve()
        return Path(self.workspace.root_path or "", re.sub(r"\W", "_", uri) + ".py").resolve()


def create_server() -> ShapeServer:
    """A server that is ready to start."""
    server = ShapeServer()
    for method in (
        types.TEXT_DOCUMENT_DID_OPEN,
        types.TEXT_DOCUMENT_DID_CHANGE,
        types.TEXT_DOCUMENT_DID_SAVE,
        types.TEXT_DOCUMENT_DID_CLOSE,
    ):
        server.feature(method)(lambda params: server.changed(params.text_document.uri))

    @server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
    async def inlay_hints(params: types.InlayHintParams) -> list[types.InlayHint]:
        view = await server.view_or_draft(params.text_document.uri)
        return [
            types.InlayHint(place, hint.label, types.InlayHintKind.Type, padding_left=True)
            for hint in view.hints
            if params.range.start.line
            <= (place := server.position(view, *hint[:2])).line
            <= params.range.end.line
        ]

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    async def hover(params: types.HoverParams) -> types.Hover | None:
        view = await server.view(params.text_document.uri)
        if params.position.line >= len(view.lines):
            return None
        place = server.workspace.position_codec.position_from_client_units(view.lines, params.position)
        if not (found := view.shape_at(place.line + 1, place.character)):
            return None
        span, text = found
        return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text), server.range(view, span))

    return server
