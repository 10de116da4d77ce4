"""Repairs, and the text that a set of them makes of the user's files.

Every edit is written against the original text, so any subset of the repairs can be tried. An edit
that several repairs need, such as an import, is made once.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from detlint.analysis.edits import Edit
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.spans import Span
from detlint.diagnose.files import SourceFile
from detlint.lint.source import Lines
from detlint.runtime.store.layout import Place


class Position(IntEnum):
    """The order of insertions at one offset."""

    IMPORT = 1
    AFTER_IMPORTS = 2
    DEFINITION = 3
    STATEMENT = 4
    AFTER_STATEMENTS = 5
    HEADER = 6
    INDENT = 7
    IN_LINE = 8


class Change(NamedTuple):
    """An edit to one file."""

    file: SourceFile
    start: int
    end: int
    content: str = ""
    position: Position = Position.IN_LINE
    moved: Span | None = None  # whole lines to bring here, with the changes inside them


def changes(
    file: SourceFile, *edits: Edit, position: Position = Position.IN_LINE
) -> tuple[Change, ...]:
    return tuple(Change(file, edit.start, edit.end, edit.content, position) for edit in edits)


@dataclass(frozen=True)
class Repair:
    """One way to take one cause away."""

    cause: str  # as in a divergence
    origin: Place
    problem: str
    action: str
    changes: tuple[Change, ...]
    follows_seed: bool = False  # it seeds something, which the program's seed must then reach
    may_seed: tuple[Library, ...] = ()  # the global generators on which it may have that effect

    def touches(self, line: Place) -> bool:
        def row(change: Change, offset: int) -> int:
            return change.file.context.editor.layout.location(offset)[0]

        own = (change for change in self.changes if change.file.name == line.file)
        return any(row(c, c.start) <= line.line <= row(c, c.end) for c in own)


class _Piece(NamedTuple):
    text: str
    offset: int  # in the original: where it came from, or where it was inserted
    is_new: bool = False
    is_moved: bool = False


class Row(NamedTuple):
    """A line of a patched file."""

    text: str
    original: int  # the line that it was, or at which it was inserted
    is_written: bool
    is_moved: bool


class Patch:
    """A set of repairs."""

    def __init__(self, repairs: Iterable[Repair] = ()) -> None:
        self.repairs = tuple(repairs)
        self._changes: dict[SourceFile, list[Change]] = {}
        for change in dict.fromkeys(c for repair in self.repairs for c in repair.changes):
            self._changes.setdefault(change.file, []).append(change)

    @property
    def overlaps(self) -> bool:
        pairs = (itertools.combinations(own, 2) for own in self._changes.values())
        return any(itertools.starmap(_overlap, itertools.chain(*pairs)))

    def may_cover(self, other: "Patch") -> bool:
        """Whether it could seed a global generator that `other` is there to seed."""
        wanted = {library for repair in other.repairs for library in repair.may_seed}
        return any(wanted.intersection(repair.may_seed) for repair in self.repairs)

    @cached_property
    def rows(self) -> dict[str, list[Row]]:
        """By the name of each file that changes."""
        return {file.name: list(_rows(file, own)) for file, own in self._changes.items()}

    def text(self, name: str) -> str:
        return "".join(row.text for row in self.rows[name])

    def row(self, place: Place | None) -> Row | None:
        """The line of a patched run, if its file is patched."""
        rows = self.rows.get(place.file, []) if place else []
        return rows[place.line - 1] if place and 0 < place.line <= len(rows) else None

    def original(self, place: Place) -> Place:
        row = self.row(place)
        return place._replace(line=row.original) if row else place


def _overlap(first: Change, second: Change) -> bool:
    if first.start < second.end and second.start < first.end:
        return True
    return any(
        mover.moved and _crosses(mover.moved, other)
        for mover, other in ((first, second), (second, first))
    )


def _crosses(moved: Span, other: Change) -> bool:
    start, end = other.moved or (other.start, other.end)
    is_inside = moved.start <= start and end <= moved.end and not other.moved
    return start < moved.end and moved.start < end and not is_inside


def _pieces(text: str, span: Span, own: list[Change], is_moved: bool = False) -> Iterator[_Piece]:
    moved = [] if is_moved else [change.moved for change in own if change.moved]
    here = [c for c in own if not any(_lies_in(c, each) for each in moved)]
    here += [Change(own[0].file, *each, position=Position.INDENT) for each in moved]
    at = span.start
    for change in sorted(here, key=_order):
        yield _Piece(text[at : change.start], at, is_moved=is_moved)
        if change.moved:
            inside = [other for other in own if _lies_in(other, change.moved)]
            yield from _pieces(text, change.moved, inside, is_moved=True)
        yield _Piece(change.content, change.start, is_new=True)
        at = max(at, change.end)
    yield _Piece(text[at : span.end], at, is_moved=is_moved)


def _order(change: Change) -> tuple[int, bool, int, str]:
    by_name = change.content if change.position is Position.IMPORT else ""
    return change.start, change.end > change.start, change.position, by_name


def _lies_in(change: Change, span: Span) -> bool:
    """Whole lines that are inserted at the span's start go before it."""
    starts_inside = span.start < change.start or change.position >= Position.HEADER
    return span.start <= change.start < span.end and change.end <= span.end and starts_inside


def _rows(file: SourceFile, own: list[Change]) -> Iterator[Row]:
    text = file.context.editor.source
    lines = Lines(text)
    parts: list[_Piece] = []
    for piece in _pieces(text, Span(0, len(text)), own):
        offset = piece.offset
        *whole, rest = piece.text.split("\n")
        for part in filter(None, [*(line + "\n" for line in whole), rest]):
            parts.append(piece._replace(text=part, offset=offset))
            offset += 0 if piece.is_new else len(part)
            if part.endswith("\n"):
                yield _row(parts, lines)
                parts = []
    if parts:
        yield _row(parts, lines)


def _row(parts: list[_Piece], lines: Lines) -> Row:
    code = [part for part in parts if part.text.strip()] or parts
    first = next((part for part in code if not part.is_new), code[0])
    return Row(
        "".join(part.text for part in parts),
        lines.location(first.offset).row,
        any(part.is_new for part in code),
        first.is_moved,
    )
