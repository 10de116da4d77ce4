"""Checks and fixes many files, on all cores. Nothing that goes wrong in one stops the others."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from detlint.errors import DetlintError
from detlint.lint import limits
from detlint.lint.baseline import Baseline, Entry, not_accepted
from detlint.lint.cache import CacheEntry
from detlint.lint.checker import Checked, check_text, unreadable
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.fixing import fix_text, fixable
from detlint.lint.settings import Profile, SettingsFinder, display_name
from detlint.lint.source import Source, UnreadableError
from detlint.lint.workers import map_in_workers
from detlint.lint.writing import rewrite


class Mode(Enum):
    CHECK = auto()
    FIX = auto()
    DIFF = auto()


@dataclass(frozen=True)
class RunOptions:
    mode: Mode = Mode.CHECK
    unsafe_fixes: bool = False
    use_cache: bool = True
    jobs: int | None = None
    baseline: Baseline | None = None


@dataclass
class FileResult:
    path: Path
    filename: str
    codes: frozenset[str] = frozenset()  # the rules that ran to the end
    diagnostics: list[Diagnostic] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    accepted: int = 0  # findings that the baseline hides
    fixed: int = 0
    change: tuple[bytes, bytes] | None = None  # before and after, unless it has been written


@dataclass(frozen=True)
class _Job:
    path: Path
    filename: str
    raw: bytes
    profile: Profile
    accepted: list[Entry]
    fixing: bool
    unsafe_fixes: bool
    cache: CacheEntry | None


@dataclass
class _Outcome:
    checked: Checked
    fixed: int = 0
    content: bytes | None = None  # the fixed file
    before: list[Diagnostic] = field(default_factory=list)  # if it cannot be written


def run(files: list[Path], finder: SettingsFinder, options: RunOptions) -> list[FileResult]:
    results: list[FileResult] = []

    def unanswered() -> Iterator[_Job]:
        for path in sorted(files, key=_size, reverse=True):  # no core is left with a large one
            prepared = _prepare(path, finder, options)
            if isinstance(prepared, _Job):
                yield prepared
            else:
                results.append(prepared)

    for job, outcome in map_in_workers(_work, unanswered(), options.jobs or _usable_cores()):
        results.append(_finish(job, outcome, write=options.mode is Mode.FIX))
    return sorted(results, key=lambda result: result.filename)


def run_on_content(
    path: Path, raw: bytes, finder: SettingsFinder, options: RunOptions
) -> FileResult:
    """Checks `raw` as if it were the file at `path`, which is neither read nor written."""
    job = _job(path, raw, finder.for_file(path).profile_for(path), options, cache=None)
    [(_, outcome)] = map_in_workers(_work, [job], 1)
    return _finish(job, outcome, write=False)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _job(
    path: Path, raw: bytes, profile: Profile, options: RunOptions, cache: CacheEntry | None
) -> _Job:
    accepted = options.baseline.accepted(path) if options.baseline else []
    fixing = options.mode is not Mode.CHECK
    return _Job(
        path, display_name(path), raw, profile, accepted, fixing, options.unsafe_fixes, cache
    )


def _prepare(path: Path, finder: SettingsFinder, options: RunOptions) -> _Job | FileResult:
    filename, settings = display_name(path), finder.for_file(path)
    profile = settings.profile_for(path)
    if _size(path) > limits.MOST_FILE_BYTES:
        refusal = limits.too_large(f"{limits.MOST_FILE_BYTES:,} bytes")
        return _finish(_job(path, b"", profile, options, cache=None), refusal, write=False)
    try:
        raw = path.read_bytes()
    except OSError as error:
        return FileResult(path, filename, errors=[f"{filename}: {error.strerror}"])
    cache = CacheEntry(settings.root, filename, raw, profile) if options.use_cache else None
    job, known = _job(path, raw, profile, options, cache), cache.load() if cache else None
    if known is None or (job.fixing and fixable(known, job.accepted, unsafe=job.unsafe_fixes)):
        return job
    return _result(job, Checked(known))


def _work(job: _Job) -> _Outcome:
    """Runs in a worker, and writes nothing."""
    try:
        source = Source.decode(job.raw)
    except UnreadableError as error:
        return _Outcome(unreadable(error, job.filename, job.profile))
    if not job.fixing:
        return _Outcome(check_text(source.text, job.filename, job.profile))
    fixed = fix_text(
        source.text, job.filename, job.profile, unsafe=job.unsafe_fixes, accepted=job.accepted
    )
    if not fixed.count:
        return _Outcome(fixed.remaining)
    if (content := source.replaced_by(fixed.text)) is None:
        reason = f"other bytes would change, in {source.encoding}"
        return _Outcome(_unfixed(job, fixed.before, reason))
    return _Outcome(fixed.remaining, fixed.count, content, fixed.before)


def _unfixed(job: _Job, diagnostics: list[Diagnostic], reason: str) -> Checked:
    return Checked(diagnostics, [f"{job.filename}: not fixed: {reason}"])


def _finish(job: _Job, outcome: _Outcome | UnreadableError, *, write: bool) -> FileResult:
    if isinstance(outcome, UnreadableError):  # never cached: the cause may be the machine
        return _result(job, unreadable(outcome, job.filename, job.profile))
    result = _result(job, outcome.checked, outcome.fixed)
    if outcome.content is None:
        if job.cache and outcome.checked.readable and not outcome.checked.errors:
            job.cache.store(outcome.checked.diagnostics)
    elif not write:
        result.change = (job.raw, outcome.content)
    else:
        try:
            rewrite(job.path, job.raw, outcome.content)
        except DetlintError as error:
            return _result(job, _unfixed(job, outcome.before, str(error)))
    return result


def _result(job: _Job, checked: Checked, fixed: int = 0) -> FileResult:
    new = not_accepted(checked.diagnostics, job.accepted)
    return FileResult(
        job.path,
        job.filename,
        codes=job.profile.codes if checked.readable and not checked.errors else frozenset(),
        diagnostics=new,
        errors=checked.errors,
        accepted=len(checked.diagnostics) - len(new),
        fixed=fixed,
    )
