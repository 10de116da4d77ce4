"""Checks and fixes many files, on all cores. Nothing that goes wrong in one stops the others."""

import os
import signal
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from detlint.errors import DetlintError
from detlint.lint.cache import CacheEntry
from detlint.lint.checker import Checked, check_text, unreadable
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.fixing import fix_text
from detlint.lint.settings import Profile, SettingsFinder, display_name
from detlint.lint.source import Source, UnreadableError, rewrite

# Less source than this is checked before a pool of processes could start.
_BYTES_WORTH_A_POOL = 200_000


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


@dataclass
class FileResult:
    filename: str
    diagnostics: list[Diagnostic] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    fixed: int = 0
    change: tuple[str, str] | None = None  # the text before and after, for `--diff`


@dataclass(frozen=True)
class _Job:
    path: Path
    filename: str
    raw: bytes
    profile: Profile
    options: RunOptions
    cache: CacheEntry | None


def run(files: list[Path], finder: SettingsFinder, options: RunOptions) -> list[FileResult]:
    prepared = [_prepare(path, finder, options) for path in files]
    results = [each for each in prepared if isinstance(each, FileResult)]
    results += _work_through([each for each in prepared if isinstance(each, _Job)], options.jobs)
    return sorted(results, key=lambda result: result.filename)


def _prepare(path: Path, finder: SettingsFinder, options: RunOptions) -> _Job | FileResult:
    filename, settings = display_name(path), finder.for_file(path)
    try:
        raw = path.read_bytes()
    except OSError as error:
        return FileResult(filename, errors=[f"{filename}: {error.strerror}"])
    profile = settings.profile_for(path)
    cache = CacheEntry(settings.root, filename, raw, profile) if options.use_cache else None
    known = cache.load() if cache else None
    if known is not None and (
        options.mode is Mode.CHECK
        or not any(each.is_fixable(unsafe=options.unsafe_fixes) for each in known)
    ):
        return FileResult(filename, known)
    return _Job(path, filename, raw, profile, options, cache)


def _work_through(jobs: list[_Job], workers: int | None) -> list[FileResult]:
    workers = min(workers or _usable_cores(), len(jobs))
    if workers <= 1 or sum(len(job.raw) for job in jobs) < _BYTES_WORTH_A_POOL:
        return [_work(job) for job in jobs]
    largest_first = sorted(jobs, key=lambda job: -len(job.raw))
    pool = ProcessPoolExecutor(workers, None, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        return list(pool.map(_work, largest_first))
    finally:
        pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _work(job: _Job) -> FileResult:
    try:
        source = Source.decode(job.raw)
    except UnreadableError as error:
        return _finished(job, unreadable(error, job.filename, job.profile))
    if job.options.mode is not Mode.CHECK:
        return _fix(job, source)
    return _finished(job, check_text(source.text, job.filename, job.profile))


def _finished(job: _Job, checked: Checked) -> FileResult:
    if job.cache and not checked.errors:
        job.cache.store(checked.diagnostics)
    return FileResult(job.filename, checked.diagnostics, checked.errors)


def _fix(job: _Job, source: Source) -> FileResult:
    fixed = fix_text(source.text, job.filename, job.profile, unsafe=job.options.unsafe_fixes)
    if not fixed.count:
        return _finished(job, fixed.remaining)
    result = FileResult(
        job.filename, fixed.remaining.diagnostics, fixed.remaining.errors, fixed.count
    )
    if job.options.mode is Mode.DIFF:
        result.change = (source.text, fixed.text)
        return result
    try:
        if source.encode(source.text) != job.raw:
            raise DetlintError(
                f"{job.filename}: not fixed: {source.encoding} would alter other bytes"
            )
        rewrite(job.path, job.raw, source.encode(fixed.text))
    except DetlintError as error:
        unfixed = check_text(source.text, job.filename, job.profile)
        return FileResult(job.filename, unfixed.diagnostics, [str(error)])
    return result
