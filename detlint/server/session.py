"""Keeps the findings of an editor's open buffers up to date."""

import asyncio
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from detlint.errors import DetlintError
from detlint.lint.settings import Profile
from detlint.server.review import Review
from detlint.server.reviewer import Draft, Reviewer, profile_for

_TYPING_PAUSE = 0.3
# Several editors cannot watch files for a server, so it looks for itself.
_SETTINGS_INTERVAL = 1.0
_NOTHING = Profile(frozenset())


class Session:
    def __init__(self, server: LanguageServer, started_in: Path) -> None:
        self.reviewer = Reviewer()
        self._server, self._started_in = server, started_in
        self._reviews: dict[str, Review] = {}
        self._pending: dict[str, asyncio.Task[None]] = {}
        self._complaints: dict[str, str] = {}

    def schedule(self, uri: str, *, typing: bool = False) -> None:
        """Publishes the buffer's findings soon, in place of any that were still to come."""
        if earlier := self._pending.pop(uri, None):
            earlier.cancel()
        self._pending[uri] = asyncio.create_task(self._publish(uri, _TYPING_PAUSE * typing))

    def forget(self, uri: str) -> None:
        if pending := self._pending.pop(uri, None):
            pending.cancel()
        self._reviews.pop(uri, None)
        self._complaints.pop(uri, None)
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    async def follow_settings(self) -> None:
        while True:
            await asyncio.sleep(_SETTINGS_INTERVAL)
            for uri, review in list(self._reviews.items()):
                if self._pending[uri].done() and self._profile(uri) != review.draft.profile:
                    self.schedule(uri)

    async def review(self, uri: str) -> Review | None:
        """The findings in the buffer as it is now; nothing if it was edited or closed meanwhile."""
        if (text := self.text_of(uri)) is None:
            return None
        # Whatever the file is called, an editor's buffer holds Python and not a notebook's JSON.
        name = self._path(uri).name.removesuffix(".ipynb")
        draft = Draft(text, name, self._profile(uri))
        if (known := self._reviews.get(uri)) and known.draft == draft:
            return known
        checked = await self.reviewer.check(draft) if draft.profile.codes else None
        for error in checked.errors if checked else ():
            self._server.window_log_message(types.LogMessageParams(types.MessageType.Error, error))
        if self.text_of(uri) != text:
            return None
        findings = checked.diagnostics if checked else []
        return Review(draft, findings, self._server.workspace.position_codec)

    def text_of(self, uri: str) -> str | None:
        return (
            self._server.workspace.get_text_document(uri).source if uri in self._pending else None
        )

    async def _publish(self, uri: str, delay: float) -> None:
        await asyncio.sleep(delay)
        if review := await self.review(uri):
            self._reviews[uri] = review
            version = self._server.workspace.get_text_document(uri).version
            self._server.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(uri, review.diagnostics(), version)
            )

    def _profile(self, uri: str) -> Profile:
        """Broken settings are announced once, and nothing is reported until they are mended."""
        path = self._path(uri)
        project = next((each for each in self._projects() if path.is_relative_to(each)), None)
        try:
            profile = profile_for(path, project or self._started_in)
        except DetlintError as error:
            if str(error) not in self._complaints.values():
                self._server.window_show_message(
                    types.ShowMessageParams(types.MessageType.Error, f"detlint: {error}")
                )
            self._complaints[uri] = str(error)
            return _NOTHING
        self._complaints.pop(uri, None)
        return profile or _NOTHING

    def _path(self, uri: str) -> Path:
        """A buffer that was never saved takes the settings of the workspace."""
        saved = to_fs_path(uri)
        return Path(saved) if saved else [*self._projects(), self._started_in][0] / "untitled.py"

    def _projects(self) -> list[Path]:
        workspace = self._server.workspace
        uris = [*(folder.uri for folder in workspace.folders.values()), workspace.root_uri]
        return [Path(path) for uri in uris if uri and (path := to_fs_path(uri))]
