"""Checks an editor's buffers as parts of their projects, in processes that may safely crash."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from detlint.errors import DetlintError
from detlint.lint.cache import Cache
from detlint.lint.checker import Checked
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.fixing import Fixer
from detlint.lint.projects import ProjectFinder, ProjectFolder
from detlint.lint.settings import Profile, SettingsFinder
from detlint.lint.source import UnreadableError
from detlint.lint.workers import Pool, usable_cores
from detlint.lint.workspace import Workspace, workspace_for

_MOST_WORKERS = 4  # they stay for as long as the editor does


@dataclass(frozen=True)
class Draft:
    """One buffer as it is now."""

    text: str
    path: Path
    folder: Path  # the one that the editor has open
    profile: Profile


@dataclass(frozen=True)
class Reviewed:
    """A buffer's findings, in which files go by their absolute paths."""

    findings: list[Diagnostic] = field(default_factory=list)
    texts: dict[str, str] = field(default_factory=dict)  # of the other files that they name
    problems: list[str] = field(default_factory=list)


def profile_for(path: Path, project: Path) -> Profile | None:
    """Read from disk each time, so it is never stale. Nothing if the file is excluded."""
    finder = SettingsFinder(project=project)
    return None if finder.excludes(path) else finder.for_file(path).profile_for(path)


class _Opened(NamedTuple):
    """A project as it is on disk, with its open buffers in place of their files."""

    project: ProjectFolder
    workspace: Workspace
    drafts: dict[str, Draft]
    warning: str | None


class Reviewer:
    """Does one thing at a time, on a thread of its own."""

    def __init__(self) -> None:
        self._pool = Pool(min(usable_cores(), _MOST_WORKERS))
        self._queue = ThreadPoolExecutor(1)
        self._caches: dict[ProjectFolder, Cache] = {}
        self._latest: dict[ProjectFolder, tuple[str, dict[Draft, Reviewed]]] = {}

    async def check(self, drafts: list[Draft]) -> dict[Draft, Reviewed]:
        """`drafts` are all the open buffers."""
        return await asyncio.wrap_future(self._queue.submit(self._check, drafts))

    async def fix_safely(self, draft: Draft, drafts: list[Draft]) -> str:
        return await asyncio.wrap_future(self._queue.submit(self._fix_safely, draft, drafts))

    def close(self) -> None:
        self._pool.retire()
        self._queue.shutdown(cancel_futures=True)

    def _check(self, drafts: list[Draft]) -> dict[Draft, Reviewed]:
        earlier, self._latest = self._latest, {}
        reviewed = dict.fromkeys(drafts, Reviewed())
        for opened in self._open(drafts):
            fingerprint = opened.workspace.fingerprint()
            was, found = earlier.get(opened.project, ("", {}))
            if was != fingerprint or found.keys() != set(opened.drafts.values()):
                checked = opened.workspace.check(opened.drafts)
                found = {opened.drafts[n]: _reviewed(opened, n, checked[n]) for n in checked}
            self._latest[opened.project] = fingerprint, found
            reviewed |= found
        self._caches = {project: self._caches[project] for project in self._latest}
        return reviewed

    def _fix_safely(self, draft: Draft, drafts: list[Draft]) -> str:
        for opened in self._open(drafts):
            for name in (name for name, each in opened.drafts.items() if each == draft):
                fixer = Fixer(opened.workspace, {name: []}, unsafe=False)
                fixer.run()
                return fixer.edited[name].text if name in fixer.edited else draft.text
        return draft.text

    def _open(self, drafts: list[Draft]) -> Iterator[_Opened]:
        finders: dict[Path, ProjectFinder] = {}
        grouped: defaultdict[ProjectFolder, list[Draft]] = defaultdict(list)
        for draft in (each for each in drafts if each.profile.codes):
            if draft.folder not in finders:
                settings = SettingsFinder(project=draft.folder)
                finders[draft.folder] = ProjectFinder(settings, draft.folder, {})
            with suppress(DetlintError):  # settings that broke just now; the session will say so
                grouped[finders[draft.folder].for_file(draft.path)].append(draft)
        for project, own in grouped.items():
            if project not in self._caches:
                self._caches[project] = Cache(project, read_only=True)
            projects, cache = finders[own[0].folder], self._caches[project]
            listing, paths = projects.listing(project), [draft.path for draft in own]
            workspace = workspace_for(projects, project, listing, paths, cache, self._pool)
            for draft in drafts:  # those of a project inside this one too
                if (name := project.name_of(draft.path)) in workspace.files:
                    workspace.substitute(name, draft.text)
            named = {project.name_of(draft.path): draft for draft in own}
            yield _Opened(project, workspace, named, listing.warning)


def _reviewed(opened: _Opened, name: str, checked: Checked) -> Reviewed:
    def absolute(name: str) -> str:
        return str(opened.project.root / name)

    named = {link.filename for each in checked.diagnostics for link in each.related}
    named.update(
        n for each in checked.diagnostics if each.project_fix for n in each.project_fix.edits
    )
    texts = {}
    for other in named - {name}:
        with suppress(DetlintError, UnreadableError):  # it changed just now
            texts[absolute(other)] = opened.workspace.version(other).text
    problems = [f"{name}: {error}" for error in checked.errors]
    findings = [each.renamed(absolute) for each in checked.diagnostics]
    return Reviewed(findings, texts, [*problems, *filter(None, [opened.warning])])
