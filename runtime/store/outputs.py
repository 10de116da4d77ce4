"""What a launch's manifest says of the files that the program left behind."""

import operator
from dataclasses import asdict, dataclass, field
from typing import Any

from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.layout import COPY_SUFFIX, OUTLINE_SUFFIX


@dataclass(frozen=True)
class Writer:
    """A process, by its id and start time; one of its sites; and when it began and last wrote."""

    pid: int
    started: int
    site: int
    first: int
    last: int


@dataclass(frozen=True)
class WrittenFile:
    """Of a file that the run appended to, all of this describes the part that it added."""

    path: str  # relative to the working folder where it lies beneath it
    size: int
    hash: str
    format: Format
    modified: int
    writer: Writer | None = None  # None if only a search found it
    is_log: bool = False
    outline_hash: str = ""
    has_copy: bool = False

    @property
    def copy_name(self) -> str:
        return self.hash + COPY_SUFFIX

    @property
    def outline_name(self) -> str:
        return self.hash + OUTLINE_SUFFIX


@dataclass(frozen=True)
class Skipped:
    """A file or folder that was not recorded."""

    path: str
    reason: str
    writer: Writer | None = None
    may_be_result: bool = False


@dataclass
class Outputs:
    """Every file of one launch."""

    files: list[WrittenFile] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def parse(cls, raw: Any) -> "Outputs":
        return cls([_file(file) for file in raw["files"]], [_skipped(s) for s in raw["skipped"]])


def _writer(raw: Any) -> Writer | None:
    if raw is None:
        return None
    numbers = [operator.index(raw[name]) for name in ("pid", "started", "site", "first", "last")]
    if not all(0 <= number < 2**63 for number in numbers):
        raise ValueError(raw)
    return Writer(*numbers)


def _file(raw: Any) -> WrittenFile:
    return WrittenFile(
        path=str(raw["path"]),
        size=operator.index(raw["size"]),
        hash=f"{int(raw['hash'], 16):016x}",  # it becomes a file's name
        format=next((known for known in Format if known == raw["format"]), Format.BYTES),
        modified=operator.index(raw["modified"]),
        writer=_writer(raw["writer"]),
        is_log=bool(raw["is_log"]),
        outline_hash=str(raw["outline_hash"]),
        has_copy=bool(raw["has_copy"]),
    )


def _skipped(raw: Any) -> Skipped:
    writer = _writer(raw["writer"])
    return Skipped(str(raw["path"]), str(raw["reason"]), writer, bool(raw["may_be_result"]))
