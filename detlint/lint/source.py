"""Reads source files as people save them, and writes them back with no other byte changed."""

import codecs
import os
import re
import shutil
import tempfile
from bisect import bisect_right
from dataclasses import dataclass
from pathlib import Path

from detlint.errors import DetlintError
from detlint.lint.diagnostic import Location

_LINE_BREAK = re.compile(r"\r\n|\r|\n")
_CODING_LINE = re.compile(
    rb"(?:[ \t\f]*(?:#[^\r\n]*)?(?:\r\n|\r|\n))??[ \t\f]*#[^\r\n]*?coding[:=][ \t]*([-\w.]+)"
)
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class UnreadableError(Exception):
    """The content is not Python source. It becomes a DET001 finding."""

    def __init__(self, cause: str, help: str, location: Location | None = None) -> None:
        super().__init__(cause)
        self.help = help
        self.location = location or Location(1, 1)


class Lines:
    """Converts between offsets and locations, with any mix of line endings."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._starts = [0, *(match.end() for match in _LINE_BREAK.finditer(text))]

    def location(self, offset: int) -> Location:
        row = bisect_right(self._starts, offset)
        return Location(row, offset - self._starts[row - 1] + 1)

    def offset(self, location: Location) -> int:
        return self._starts[location.row - 1] + location.column - 1

    def line(self, row: int) -> str:
        """The text of a row without its ending; empty past the end."""
        if row > len(self._starts):
            return ""
        end = self._starts[row] if row < len(self._starts) else len(self.text)
        return self.text[self._starts[row - 1] : end].rstrip("\r\n")

    def ending(self, row: int) -> str:
        """The line break that new text near `row` should use."""
        near = self._starts[max(min(row, len(self._starts) - 1) - 1, 0)]
        found = _LINE_BREAK.search(self.text, near)
        return found.group() if found else "\n"


def with_plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class Source:
    text: str  # with the line endings of the file
    encoding: str
    byte_order_mark: bytes

    @classmethod
    def decode(cls, raw: bytes) -> "Source":
        mark = next((mark for mark in _MARKS if raw.startswith(mark)), b"")
        declared = _CODING_LINE.match(raw)
        encoding = _MARKS.get(mark) or (declared.group(1).decode() if declared else "utf-8")
        body = raw.removeprefix(mark)
        if b"\0" in body and not encoding.startswith("utf-16"):
            raise UnreadableError("this is a binary file, not Python source", "exclude it")
        try:
            return cls(body.decode(encoding), encoding, mark)
        except UnicodeDecodeError as error:
            before = body[: error.start].decode(encoding, "replace")
            raise UnreadableError(
                f"byte 0x{body[error.start]:02x} is not valid {encoding}",
                "save the file as UTF-8, or declare its encoding on the first line",
                Lines(before).location(len(before)),
            ) from None
        except (LookupError, UnicodeError):
            raise UnreadableError(
                f"the coding line names an unknown encoding, {encoding}", "correct or remove it"
            ) from None

    def encode(self, text: str) -> bytes:
        return self.byte_order_mark + text.encode(self.encoding)


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever stops the process, `path` holds its old content or the new, never a part."""
    descriptor, scratch = tempfile.mkstemp(dir=path.parent, prefix=".detlint-", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
        if path.exists():
            _take_over_from(path, scratch)
        os.replace(scratch, path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def _take_over_from(path: Path, scratch: str) -> None:
    with open(scratch, "rb+") as stream:
        os.fsync(stream.fileno())
    status = path.stat()
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in a container, on a user's checkout
        os.chown(scratch, status.st_uid, status.st_gid)
    shutil.copymode(path, scratch)


def rewrite(path: Path, old: bytes, new: bytes) -> None:
    """Replaces a user's file, through any symlink, unless someone else has just changed it."""
    target = path.resolve()
    if not os.access(target, os.W_OK):
        raise DetlintError(f"{path}: not fixed: the file is read-only")
    try:
        if target.read_bytes() != old:
            raise DetlintError(f"{path}: not fixed: the file changed while it was being checked")
        write_atomically(target, new)
    except OSError as error:
        raise DetlintError(f"{path}: not fixed: {error.strerror}") from None
