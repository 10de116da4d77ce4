"""Colour, and keeping users' text from acting on the terminal."""

import os
import re
import sys
from dataclasses import dataclass
from typing import Literal, TextIO

Style = Literal["bold", "dim", "red", "green", "yellow", "blue", "cyan"]

_CODES: dict[Style, str] = {
    "bold": "1",
    "dim": "2",
    "red": "1;31",
    "green": "1;32",
    "yellow": "1;33",
    "blue": "1;34",
    "cyan": "1;36",
}
# Control characters, line separators, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with every character that a terminal would act on replaced, one for one."""
    return _UNPRINTABLE.sub("\ufffd", text)


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


@dataclass(frozen=True)
class Painter:
    """Makes one line's worth of text printable, and colours it if the stream wants colour."""

    enabled: bool = False

    @classmethod
    def for_stream(cls, stream: TextIO) -> "Painter":
        if os.environ.get("NO_COLOR"):
            return cls(enabled=False)
        if os.environ.get("FORCE_COLOR"):
            return cls(enabled=True)
        return cls(enabled=stream.isatty() and os.environ.get("TERM") != "dumb")

    def __call__(self, text: str, style: Style | None = None) -> str:
        text = printable(text)
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.enabled and style else text


def print_error(message: str) -> None:
    paint = Painter.for_stream(sys.stderr)
    print(f"{paint('error:', 'red')} {paint(message)}", file=sys.stderr)


def print_warning(message: str) -> None:
    paint = Painter.for_stream(sys.stderr)
    print(f"{paint('warning:', 'yellow')} {paint(message)}", file=sys.stderr)
