"""Finds strings, comments and the ends of statements without parsing, so on any text at all."""

import re
from collections.abc import Iterator
from itertools import pairwise

# A string that is never closed still matches, so no text makes these backtrack.
STRING = "|".join(
    [rf"{q}{{3}}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*(?:{q}{{3}})?" for q in "\"'"]
    + [rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}?" for q in "\"'"]
)
COMMENT = r"#[^\n]*"
OPENING, CLOSING = frozenset("([{"), frozenset(")]}")

_LANDMARK = re.compile(rf"\n|\(|\)|\[|\]|\{{|\}}|{STRING}|{COMMENT}|\\\n", re.DOTALL)
# The same, less the brackets that open and close with no other landmark but line breaks between.
_PLAIN = r"""[^"'#()\[\]{}]*"""
_LINE_MARK = re.compile(rf"\({_PLAIN}\)|\[{_PLAIN}\]|{_LANDMARK.pattern}", re.DOTALL)


def landmarks(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """The strings, comments, brackets and line breaks of a text that has plain newlines."""
    return _LANDMARK.finditer(text, start)


def _logical_line_ends(text: str, start: int) -> Iterator[int]:
    depth = 0
    for match in _LINE_MARK.finditer(text, start):
        token = match.group()
        if token in OPENING:
            depth += 1
        elif token in CLOSING:
            depth -= 1
        elif token == "\n" and depth <= 0:
            depth = 0
            yield match.start()
    yield len(text)


def logical_line_end(text: str, start: int) -> int:
    """The offset of the line break that ends the statement, or the header, begun at `start`."""
    return next(_logical_line_ends(text, start))


def logical_lines(text: str) -> list[tuple[int, int]]:
    """The start and end of each. Blank lines and comments count, so together they cover `text`."""
    ends = [-1, *_logical_line_ends(text, 0)]
    return [(before + 1, end) for before, end in pairwise(ends)]
