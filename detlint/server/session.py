"""Keeps the findings of an editor's open buffers up to date."""

import asyncio
import os
import time
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from detlint.errors import DetlintError
from detlint.lint.cache import key_of
from detlint.lint.notebook import is_notebook
from detlint.lint.settings import Profile
from detlint.server.review import Review
from detlint.server.reviewer import Draft, Reviewer, profile_for

_TYPING_PAUSE = 0.3
# Several editors cannot watch files for a server, so it looks for itself.
_DISK_INTERVAL = 1.0
_REST_PER_SECOND = 20  # of looking, so that a large project does not keep a core busy
_LONGEST_LOOK = 0.5
_NOTHING = Profile(frozenset())


class Session:
    """All buffers are reviewed together, since an edit to one can change another's findings."""

    def __init__(self, server: LanguageServer, started_in: Path) -> None:
        self.reviewer = Reviewer()
        self._server, self._started_in = server, started_in
        self._reviews: dict[str, Review] = {}
        self._pending: dict[str, asyncio.Task[None]] = {}
        self._complaints: dict[str, str] = {}
        self._logged: set[str] = set()

    def schedule(self, uri: str, *, typing: bool = False) -> None:
        """Publishes the buffer's findings soon, in place of any that were still to come."""
        if earlier := self._pending.pop(uri, None):
            earlier.cancel()
        self._pending[uri] = asyncio.create_task(self._publish_after(uri, _TYPING_PAUSE * typing))

    def forget(self, uri: str) -> None:
        if pending := self._pending.pop(uri, None):
            pending.cancel()
        self._reviews.pop(uri, None)
        self._complaints.pop(uri, None)
        self._server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

    async def follow_files(self) -> None:
        """Notices changes on disk, to settings and to the files that open ones depend on."""
        spent = 0.0
        while True:
            await asyncio.sleep(max(_DISK_INTERVAL, spent * _REST_PER_SECOND))
            if all(task.done() for task in self._pending.values()):
                started = time.process_time()  # not the workers', which is spent only on a change
                self._publish_changes(await self._review_all())
                spent = min(time.process_time() - started, _LONGEST_LOOK)

    async def review(self, uri: str, *, fresh: bool = False) -> Review | None:
        """The findings in the buffer as it is now; nothing if it was edited or closed meanwhile.

        With `fresh` they also follow every other file as it is now.
        """
        if uri not in self._pending:
            return None
        known = self._reviews.get(uri)
        if known and not fresh and known.draft == self._draft(uri):
            return known
        return (await self._review_all()).get(uri)

    async def fix_safely(self, review: Review) -> str:
        return await self.reviewer.fix_safely(review.draft, list(map(self._draft, self._pending)))

    def is_current(self, review: Review) -> bool:
        """Whether the open files that its fixes edit are as they were when it was made."""
        texts = review.reviewed.texts | {str(review.draft.path): review.draft.text}
        now = {str(self._script(uri)): self.text_of(uri) for uri in self._pending}
        edited = (each.project_fix.edits for each in review.reviewed.findings if each.project_fix)
        paths = {str(review.draft.path), *(path for each in edited for path in each)}
        return all(now[path] == texts.get(path) for path in paths & now.keys())

    def text_of(self, uri: str) -> str | None:
        return (
            self._server.workspace.get_text_document(uri).source if uri in self._pending else None
        )

    async def _review_all(self) -> dict[str, Review]:
        """Less those that were edited or closed meanwhile."""
        drafts = {uri: self._draft(uri) for uri in self._pending}
        found = await self.reviewer.check(list(drafts.values()))
        problems = {problem for each in found.values() for problem in each.problems}
        for problem in sorted(problems - self._logged):
            self._server.window_log_message(
                types.LogMessageParams(types.MessageType.Error, problem)
            )
        self._logged = problems
        uris = {str(draft.path): uri for uri, draft in drafts.items()}
        codec, reviews = self._server.workspace.position_codec, {}
        for uri, draft in drafts.items():
            if self.text_of(uri) == draft.text:
                known = self._reviews.get(uri)
                same = known and known.draft == draft and known.reviewed is found[draft]
                reviews[uri] = known if known and same else Review(draft, found[draft], codec, uris)
        return reviews

    async def _publish_after(self, uri: str, delay: float) -> None:
        await asyncio.sleep(delay)
        reviews = await self._review_all()
        if uri in reviews:
            self._publish(uri, reviews[uri])
        self._publish_changes(reviews)

    def _publish_changes(self, reviews: dict[str, Review]) -> None:
        """A buffer that is being typed in is left to its own turn."""
        for uri, review in reviews.items():
            known = self._reviews.get(uri)
            if known is review or not self._pending[uri].done():
                continue
            self._reviews[uri] = review
            if not known or (known.draft, known.diagnostics()) != (
                review.draft,
                review.diagnostics(),
            ):
                self._publish(uri, review)

    def _publish(self, uri: str, review: Review) -> None:
        self._reviews[uri] = review
        version = self._server.workspace.get_text_document(uri).version
        self._server.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri, review.diagnostics(), version)
        )

    def _draft(self, uri: str) -> Draft:
        path = self._path(uri)
        folder = next((each for each in self._folders() if path.is_relative_to(each)), None)
        profile = self._profile(uri, path, folder or self._started_in)
        return Draft(
            self.text_of(uri) or "", self._script(uri), folder or self._started_in, profile
        )

    def _script(self, uri: str) -> Path:
        """Whatever the file is called, a buffer holds Python and not a notebook's JSON."""
        path = self._path(uri)
        return path.with_name(f"{path.name}.cell") if is_notebook(path.name) else path

    def _profile(self, uri: str, path: Path, folder: Path) -> Profile:
        """Broken settings are announced once, and nothing is reported until they are mended."""
        try:
            profile = profile_for(path, folder)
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
        if saved := to_fs_path(uri):
            return Path(os.path.abspath(saved))
        return [*self._folders(), self._started_in][0] / f"untitled-{key_of(uri)[:8]}.py"

    def _folders(self) -> list[Path]:
        workspace = self._server.workspace
        uris = [*(folder.uri for folder in workspace.folders.values()), workspace.root_uri]
        return [Path(path) for uri in uris if uri and (path := to_fs_path(uri))]
