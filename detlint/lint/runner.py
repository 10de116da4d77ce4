"""Checks and fixes many files, on all cores. Nothing that goes wrong in one stops the others."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from pathlib import Path

from detlint.errors import DetlintError
from detlint.lint.baseline import Baseline, not_accepted
from detlint.lint.cache import Cache
from detlint.lint.checker import Checked
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.discovery import Discovery
from detlint.lint.fixing import Fixer
from detlint.lint.observations import FileObservations
from detlint.lint.projects import ProjectFinder, ProjectFolder
from detlint.lint.settings import SettingsFinder, display_name
from detlint.lint.source import Source, UnreadableError
from detlint.lint.workers import Pool, usable_cores
from detlint.lint.workspace import Workspace, workspace_for
from detlint.lint.writing import Change, NotWrittenError, rewrite


class Mode(Enum):
    """What becomes of fixes."""

    CHECK = auto()
    FIX = auto()
    DIFF = auto()


@dataclass(frozen=True)
class RunOptions:
    """What the command line says, apart from the settings."""

    mode: Mode = Mode.CHECK
    unsafe_fixes: bool = False
    use_cache: bool = True
    jobs: int | None = None
    baseline: Baseline | None = None
    observed: Callable[[Path, str], FileObservations] | None = None  # from a path and its text


@dataclass
class FileResult:
    """The findings of one file that was asked for."""

    path: Path
    filename: str
    codes: frozenset[str] = frozenset()  # the rules that ran to the end
    diagnostics: list[Diagnostic] = field(default_factory=list)
    accepted: int = 0  # findings that the baseline hides
    fixed: int = 0


@dataclass
class Run:
    """All that came of one command."""

    results: list[FileResult] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)  # those that have not been written
    also_edited: list[str] = field(default_factory=list)  # not asked for, but on a fix's route
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def run(paths: list[Path], settings: SettingsFinder, options: RunOptions) -> Run:
    discovery = Discovery(settings)
    files = discovery.files(paths)
    outcome = Run(errors=discovery.errors)
    projects = ProjectFinder(settings, Path.cwd(), discovery.walked)
    by_project: defaultdict[ProjectFolder, list[Path]] = defaultdict(list)
    for path in files:
        by_project[projects.for_file(path)].append(path)
    with closing(Pool(options.jobs or usable_cores())) as pool:
        for project, wanted in by_project.items():
            _ProjectRun(projects, project, wanted, pool, options, outcome).run()
    outcome.results.sort(key=lambda result: result.filename)
    return outcome


def run_on_content(path: Path, raw: bytes, settings: SettingsFinder, options: RunOptions) -> Run:
    """Checks `raw` as if it were the file at `path`, which is neither read nor written."""
    path, outcome = Path(os.path.abspath(path)), Run()
    projects = ProjectFinder(settings, Path.cwd(), {})
    with closing(Pool(options.jobs or usable_cores())) as pool:
        _ProjectRun(projects, projects.for_file(path), [path], pool, options, outcome).run(raw)
    return outcome


class _ProjectRun:
    """Adds the results for the wanted files of one project to a `Run`."""

    def __init__(
        self,
        projects: ProjectFinder,
        project: ProjectFolder,
        wanted: list[Path],
        pool: Pool,
        options: RunOptions,
        outcome: Run,
    ) -> None:
        self._options, self._outcome = options, outcome
        self._cache = Cache(project if options.use_cache else None)
        listing = projects.listing(project)
        outcome.warnings += filter(None, [listing.warning])
        self._workspace: Workspace = workspace_for(
            projects, project, listing, wanted, self._cache, pool
        )
        baseline = options.baseline
        self._accepted = {
            project.name_of(path): baseline.accepted(path) if baseline else [] for path in wanted
        }
        self._shown: Callable[[str], str] = cache(lambda name: display_name(project.root / name))

    def run(self, piped: bytes | None = None) -> None:
        if piped is not None:
            [name] = self._accepted
            self._workspace.substitute(name, piped)
        if observed := self._options.observed:
            for name in self._accepted:
                file = self._workspace.files[name]
                with suppress(DetlintError, UnreadableError):  # the check will report it
                    seen = observed(file.path, self._workspace.version(name).text)
                    file.profile = replace(file.profile, observed=seen)
        unsafe = self._options.unsafe_fixes
        fixer = Fixer(self._workspace, self._accepted, unsafe=unsafe, across_files=piped is None)
        if self._options.mode is Mode.CHECK:
            checked = fixer.remaining()
        else:
            checked = self._fix(fixer, write=self._options.mode is Mode.FIX and piped is None)
        self._cache.save_summaries()
        for name in self._accepted:
            self._report(name, checked[name], fixer.counts[name])

    def _fix(self, fixer: Fixer, *, write: bool) -> dict[str, Checked]:
        checked = fixer.run()
        refused = len(fixer.refusals)
        for group in fixer.groups():
            names = {self._workspace.files[name].path: name for name in group}
            try:
                changes = [_change(fixer, name) for name in group]
                if write:
                    rewrite(changes)
                else:
                    self._outcome.changes += changes
            except NotWrittenError as error:
                fixer.abandon(names[error.path], str(error))
        for name, reason in sorted(fixer.refusals.items()):
            tied = ", ".join(sorted(map(self._shown, fixer.tied_to(name))))
            nor = f"; nor {tied}, which the same fix edits" * bool(tied)
            self._outcome.errors.append(f"{self._shown(name)}: not fixed: {reason}{nor}")
        self._outcome.also_edited += sorted(map(self._shown, fixer.edited - self._accepted.keys()))
        return checked if len(fixer.refusals) == refused else fixer.remaining()

    def _report(self, name: str, checked: Checked, fixed: int) -> None:
        file, filename = self._workspace.files[name], self._shown(name)
        new = not_accepted(checked.diagnostics, self._accepted[name])
        self._outcome.errors += [f"{filename}: {error}" for error in checked.errors]
        finished = checked.readable and not checked.errors
        self._outcome.results.append(
            FileResult(
                file.path,
                filename,
                codes=file.profile.codes if finished else frozenset(),
                diagnostics=[each.renamed(self._shown) for each in new],
                accepted=len(checked.diagnostics) - len(new),
                fixed=fixed,
            )
        )


def _change(fixer: Fixer, name: str) -> Change:
    edited = fixer.edited[name]
    path, old = edited.original.path, edited.before.content
    assert isinstance(old, bytes)
    source = Source.decode(old)
    if (new := source.replaced_by(edited.text)) is None:
        raise NotWrittenError(path, f"other bytes would change, in {source.encoding}")
    return Change(path, old, new)
