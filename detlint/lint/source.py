"""Reads source files as people save them, and encodes them again with no other byte changed."""

import codecs
import re
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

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

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(match.end() for match in _LINE_BREAK.finditer(self.text))]

    @property
    def end(self) -> Location:
        return self.location(len(self.text))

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


def _codec(declared: str) -> str:
    """Python reads Emacs's `utf-8-unix` and `latin-1-dos` as their first part."""
    known = re.match(r"(utf-8|latin-1|iso-8859-1)-", declared.lower().replace("_", "-"))
    return known[1] if known else declared


@dataclass(frozen=True)
class Source:
    text: str  # with the line endings of the file
    encoding: str
    _mark: bytes
    _raw: bytes

    @classmethod
    def decode(cls, raw: bytes) -> "Source":
        mark = next((mark for mark in _MARKS if raw.startswith(mark)), b"")
        declared = _CODING_LINE.match(raw)
        encoding = _MARKS.get(mark) or (_codec(declared[1].decode()) if declared else "utf-8")
        body = raw.removeprefix(mark)
        if b"\0" in body and not encoding.startswith("utf-16"):
            raise UnreadableError("this is a binary file, not Python source", "exclude it")
        try:
            return cls(body.decode(encoding), encoding, mark, raw)
        except UnicodeDecodeError as error:
            before = body[: error.start].decode("utf-8" if not mark else encoding, "replace")
            raise UnreadableError(
                f"byte 0x{body[error.start : error.start + 1].hex()} is not valid {encoding}",
                "save the file as UTF-8, or declare its encoding on the first line",
                Lines(before).location(len(before)),
            ) from None
        except (LookupError, UnicodeError):
            raise UnreadableError(
                f"the coding line names an unknown encoding, {encoding}", "correct or remove it"
            ) from None

    def replaced_by(self, text: str) -> bytes | None:
        """The file with this text, or nothing if the encoding cannot keep every other byte."""
        with suppress(UnicodeError, UnreadableError):
            old, new = (self._mark + each.encode(self.encoding) for each in (self.text, text))
            if old == self._raw and Source.decode(new).text == text:
                return new
        return None
