"""Checks files as parts of their project: summarise them all, link, then check those wanted."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from xxhash import xxh3_128

from detlint.errors import DetlintError
from detlint.lint import jobs
from detlint.lint.cache import Cache, StoredFindings, StoredSummary, key_of
from detlint.lint.checker import Checked, unreadable
from detlint.lint.diagnostic import Diagnostic, Related
from detlint.lint.documents import Notebook
from detlint.lint.linked import Linked
from detlint.lint.notebook import is_notebook
from detlint.lint.project_file import Content, ProjectFile
from detlint.lint.projects import Listing, ProjectFinder, ProjectFolder
from detlint.lint.settings import Profile
from detlint.lint.source import UnreadableError
from detlint.lint.workers import Pool

Failure = DetlintError | UnreadableError
_FAILURES = (DetlintError, UnreadableError)


class Workspace:
    """The files of one project, by their names from its root.

    A guest is checked although the project excludes it. It sees the project's files, but they do
    not see it, so naming one changes no other file's findings.
    """

    def __init__(self, cache: Cache, pool: Pool) -> None:
        self.pool = pool
        self.files: dict[str, ProjectFile] = {}
        self._cache = cache
        self._guests: set[str] = set()
        self._foreign: set[str] = set()
        self._failures: dict[str, Failure] = {}
        self._bugs: dict[str, str] = {}  # our own failures to summarise
        self._notebooks: dict[str, Notebook] = {}

    def add(
        self,
        name: str,
        path: Path,
        profile: Profile,
        *,
        guest: bool = False,
        foreign: bool = False,
    ) -> None:
        """A foreign file belongs to a project inside this one: it is read, but no fix edits it."""
        self.files[name] = ProjectFile(path, profile)
        if guest:
            self._guests.add(name)
        if foreign:
            self._foreign.add(name)

    def substitute(self, name: str, content: Content) -> None:
        """Has `content` stand in for the file, as for an unsaved buffer."""
        self.restore(name, ProjectFile(self.files[name].path, self.files[name].profile, content))

    def restore(self, name: str, file: ProjectFile) -> None:
        self.files[name] = file
        self._failures.pop(name, None)
        self._bugs.pop(name, None)
        self._notebooks.pop(name, None)

    def version(self, name: str) -> jobs.Version:
        file = self.files[name]
        return jobs.Version(name, file.content(), file.profile.options)

    def fingerprint(self) -> str:
        """It changes whenever a finding could."""
        states = [(name, self._digest(name), file.profile.key) for name, file in self.files.items()]
        return key_of(states, sorted(self._guests))

    def check(self, names: Collection[str]) -> dict[str, Checked]:
        for name in names:
            with self._noting_failure(name):
                self.files[name].digest()  # from its bytes, whatever the times say
        summaries = self._summaries(set(names))
        results: dict[str, Checked] = {}
        if members := [name for name in names if name not in self._guests]:
            own = {name: each for name, each in summaries.items() if name not in self._guests}
            results |= self._check(members, Linked(own, self._cache.outside_digests(_key(own))))
        if guests := [name for name in names if name in self._guests]:
            results |= self._check(guests, Linked(summaries, {}))
        return results

    def _summaries(self, wanted: set[str]) -> dict[str, bytes]:
        found = {name: self._stored_summary(name) for name in sorted(self.files)}

        def job_for(name: str) -> jobs.SummaryJob | None:
            with self._noting_failure(name):
                return jobs.SummaryJob(self.version(name), keep=name in wanted)
            return None

        missing = self._largest_first([name for name in found if found[name] is None])
        for name, outcome in self.pool.map(jobs.summarise, missing, job_for):
            if isinstance(outcome, UnreadableError):
                self._failures[name] = self._cache.crashes[self.files[name].digest()] = outcome
            elif outcome.error:  # the file is then checked as if it stood alone
                self._bugs[name] = outcome.error
            else:
                found[name] = outcome.encoded
                self._store_summary(name, outcome.encoded)
        if len(self._guests) < len(self.files):  # else the project was too large to list
            for name in self._cache.summaries.keys() - self.files.keys():
                del self._cache.summaries[name]
        return {name: encoded or b"null" for name, encoded in found.items()}

    def _stored_summary(self, name: str) -> bytes | None:
        """`null` for a file that cannot be read, and nothing if it has to be summarised."""
        file, digest = self.files[name], self._digest(name)
        if digest in self._cache.crashes:
            self._failures[name] = self._cache.crashes[digest]
        if name in self._failures or name in self._bugs:
            return b"null"
        for stored in (self._cache.summaries.get(name), self._cache.unsaved_summaries.get(name)):
            if stored and (stored.content, stored.options) == (digest, file.profile.options_key):
                self._store_summary(name, stored.encoded)  # with the times that it has now
                return stored.encoded
        return None

    def _store_summary(self, name: str, encoded: bytes) -> None:
        file = self.files[name]
        store = self._cache.unsaved_summaries if file.is_unsaved else self._cache.summaries
        store[name] = StoredSummary(file.stamp, file.digest(), file.profile.options_key, encoded)

    def _check(self, names: list[str], linked: Linked) -> dict[str, Checked]:
        linked.prepare(names)
        results: dict[str, Checked] = {}
        for name in names:
            if (known := self._stored_findings(name, linked)) is not None:
                results[name] = Checked(known)

        def job_for(name: str) -> jobs.CheckJob | None:
            if name not in self._failures:
                with self._noting_failure(name):
                    profile = self.files[name].profile
                    return jobs.CheckJob(self.version(name), profile, linked.outside(name))
            return None

        def open_for_fix(name: str) -> jobs.CheckJob | None:
            return job_for(name) if self._may_edit(name, linked) else None

        missing = self._largest_first([name for name in names if name not in results])
        for name, outcome in self.pool.map(jobs.check, missing, job_for, open_for_fix):
            if isinstance(outcome, UnreadableError):
                self._failures[name] = outcome
                continue
            results[name] = outcome
            earlier = filter(None, [self._bugs.get(name), linked.errors.get(name)])
            outcome.errors = list(dict.fromkeys([*earlier, *outcome.errors]))
            if outcome.readable and not outcome.errors:
                self._store_findings(name, outcome, linked)
        return {name: self._placed(results.get(name) or self._failed(name)) for name in names}

    def _may_edit(self, name: str, linked: Linked) -> bool:
        return name in linked and name not in self._foreign and not is_notebook(name)

    def _stored_findings(self, name: str, linked: Linked) -> list[Diagnostic] | None:
        went_wrong = name in self._failures or name in self._bugs
        stored = None if went_wrong else self._cache.findings(name)
        if stored is None or stored.key != self._state(name, linked):
            return None
        same = all(
            self._state_for_fix(other, linked) == was for other, was in stored.opened.items()
        )
        return stored.diagnostics if same else None

    def _store_findings(self, name: str, checked: Checked, linked: Linked) -> None:
        opened = {other: self._state_for_fix(other, linked) for other in checked.opened}
        findings = StoredFindings(self._state(name, linked), opened, checked.diagnostics)
        self._cache.store_findings(name, findings, unsaved=self.files[name].is_unsaved)

    def _state(self, name: str, linked: Linked) -> str:
        """All that a file's findings depend on, but for the other files that its fixes read."""
        return key_of(self._digest(name), self.files[name].profile.key, linked.digest(name))

    def _state_for_fix(self, name: str, linked: Linked) -> str:
        return self._state(name, linked) if self._may_edit(name, linked) else ""

    def _digest(self, name: str) -> str | None:
        if name not in self._failures:
            with self._noting_failure(name):
                return self.files[name].digest(self._cache.summaries.get(name))
        return None

    def _failed(self, name: str) -> Checked:
        failure = self._failures[name]
        if isinstance(failure, UnreadableError):
            return unreadable([failure], name, self.files[name].profile)
        return Checked(errors=[str(failure)], readable=False)

    def _placed(self, checked: Checked) -> Checked:
        """A link into a notebook counts rows through all of its cells, until here."""
        diagnostics = [
            replace(each, related=tuple(map(self._in_its_cell, each.related)))
            if any(is_notebook(link.filename) for link in each.related)
            else each
            for each in checked.diagnostics
        ]
        return replace(checked, diagnostics=diagnostics)

    def _in_its_cell(self, link: Related) -> Related:
        if is_notebook(name := link.filename):
            with suppress(*_FAILURES):  # it changed since it was summarised
                if name not in self._notebooks:
                    self._notebooks[name] = Notebook(self.version(name).text)
                return self._notebooks[name].placed_link(link)
        return link

    def _largest_first(self, names: list[str]) -> list[str]:
        """So that no core is left with a large file at the end."""
        return sorted(names, key=lambda name: self.files[name].size, reverse=True)

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            self._failures[name] = error


def workspace_for(
    projects: ProjectFinder,
    project: ProjectFolder,
    listing: Listing,
    wanted: Iterable[Path],
    cache: Cache,
    pool: Pool,
) -> Workspace:
    """The listed files, and as guests those of `wanted` that are not among them."""
    workspace = Workspace(cache, pool)
    for paths, guest in ((listing.files, False), (wanted, True)):
        for path in paths:
            if (name := project.name_of(path)) not in workspace.files:
                profile = projects.settings.for_file(path).profile_for(path)
                foreign = projects.for_file(path) != project
                workspace.add(name, path, profile, guest=guest, foreign=foreign)
    return workspace


def _key(summaries: dict[str, bytes]) -> str:
    digest = xxh3_128(ascii(list(summaries)).encode())
    for encoded in summaries.values():
        digest.update(encoded)
    return digest.hexdigest()
