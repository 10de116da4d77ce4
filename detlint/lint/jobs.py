"""What a worker does with one file. It reads and writes nothing on disk."""

import gc
from dataclasses import dataclass
from typing import NamedTuple

from detlint.analysis.context import RuleOptions
from detlint.analysis.semantic.outside import Outside
from detlint.lint.checker import Checked, OtherFile, bug, check_parsed, guarded
from detlint.lint.documents import Script, document_for
from detlint.lint.parsed_file import ParsedFile
from detlint.lint.parsing import compiles
from detlint.lint.project_file import Content
from detlint.lint.settings import Profile
from detlint.lint.source import Source, UnreadableError
from detlint.lint.workers import Ask

_MOST_BYTES_KEPT = 3_500_000  # of code, whose analysis takes up to 90 times as much
_MOST_BYTES_DROPPED = 500_000
_MOST_BYTES_OPENED = 500_000


class Version(NamedTuple):
    """All that a file's tree and summary depend on."""

    name: str
    content: Content
    options: RuleOptions

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else Source.decode(self.content).text


@dataclass(frozen=True)
class SummaryJob:
    """`keep` says that the file is to be checked next."""

    version: Version
    keep: bool


class Summarised(NamedTuple):
    """A summary as JSON, or `null` and what went wrong in detlint itself."""

    encoded: bytes = b"null"
    error: str | None = None


@dataclass(frozen=True)
class CheckJob:
    """One file, with what the rest of its project tells it."""

    version: Version
    profile: Profile
    outside: Outside


class _KeptFiles:
    """The trees that this process made for summaries, until their files are checked.

    They are hidden from the collector, which would spend a tenth of the run on them. So a tree that
    is dropped is freed only when room is next needed, which in most runs is never.
    """

    def __init__(self) -> None:
        self._files: dict[str, tuple[Version, ParsedFile]] = {}
        self._kept = self._dropped = 0

    def keep(self, version: Version, file: ParsedFile) -> None:
        self._drop(version.name)
        if self._dropped > _MOST_BYTES_DROPPED:
            self._dropped = 0
            gc.unfreeze()
            gc.collect()
        if self._kept + len(version.content) <= _MOST_BYTES_KEPT:
            self._files[version.name] = version, file
            self._kept += len(version.content)
            gc.freeze()

    def parsed(self, version: Version, *, leave: bool = False) -> ParsedFile:
        kept, file = self._files.get(version.name, (None, None))
        if not leave:
            self._drop(version.name)
        if file and kept == version:
            return file
        return ParsedFile(version.text, version.name, version.options)

    def _drop(self, name: str) -> None:
        if name in self._files:
            size = len(self._files.pop(name)[0].content)
            self._kept, self._dropped = self._kept - size, self._dropped + size


class _OpenedFiles:
    """The other files that fixes have asked for. Those of many draws go through the same few."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[CheckJob, OtherFile | None]] = {}
        self._size = 0

    def file(self, job: CheckJob) -> OtherFile | None:
        name = job.version.name
        if name not in self._files or self._files[name][0] != job:
            self._files[name] = job, self._open(job)
            self._size += len(job.version.content)
        return self._files[name][1]

    def make_room(self) -> None:
        if self._size > _MOST_BYTES_OPENED:
            self._files, self._size = {}, 0
            gc.collect()  # after a job, a worker collects only what that job made

    def _open(self, job: CheckJob) -> OtherFile | None:
        try:
            file = _kept.parsed(job.version, leave=True)
        except UnreadableError:
            return None
        if file.problems or not isinstance(file.document, Script):
            return None
        return OtherFile(file.analyse(job.outside, lambda context: context), file.document)


_kept, _opened = _KeptFiles(), _OpenedFiles()


def summarise(job: SummaryJob, ask: Ask) -> Summarised:
    try:
        file = _kept.parsed(job.version)
        encoded = file.encoded_summary()
    except UnreadableError:
        return Summarised()
    except Exception as error:
        return Summarised(error=bug("the check", error))
    if job.keep:
        _kept.keep(job.version, file)
    return Summarised(encoded)


def check(job: CheckJob, ask: Ask) -> Checked:
    """`ask` takes the name of a file that a fix needs, and gives a `CheckJob` for it or `None`."""

    def open_other(name: str) -> OtherFile | None:
        other: CheckJob | None = ask(name)
        return _opened.file(other) if other else None

    def work() -> Checked:
        file = _kept.parsed(job.version)
        return check_parsed(file, job.version.name, job.profile, job.outside, open_other)

    _opened.make_room()
    return guarded(work, job.version.name, job.profile, lambda: job.version.text)


def is_still_valid(job: tuple[Version, str], ask: Ask) -> bool:
    """Whether the text that fixes made of a file compiles, if the file did."""
    version, fixed = job
    before, after = (document_for(each, version.name).python for each in (version.text, fixed))
    return compiles(after) or not compiles(before)
