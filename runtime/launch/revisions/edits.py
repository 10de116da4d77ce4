"""What differs between two versions of a file, leaving out comments, docstrings and layout."""

import codecs
import difflib
import io
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from detlint.runtime.compare.report import Edit
from detlint.runtime.store.layout import LONGEST_LINE, Place

_LARGEST = 500_000  # bytes; a larger file is data
_NO_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.ENCODING, tokenize.INDENT, tokenize.DEDENT)


class Statement(NamedTuple):
    """A logical line of Python, or a line of any other text."""

    rows: range  # from 0
    depth: int
    code: str  # its tokens
    lines: dict[int, str]  # those of each row


@dataclass(frozen=True, eq=False)
class ChangedFile:
    """`name` and `old_name` are from the repository's root, and differ if the file has moved."""

    name: str
    old_name: str
    shown: str  # as a report names it
    before: bytes
    after: bytes

    @cached_property
    def is_data(self) -> bool:
        return any(len(each) > _LARGEST or b"\0" in each for each in (self.before, self.after))

    def statements(self, content: bytes) -> list[Statement]:
        if self.is_data:
            return []
        python = _python_statements(content) if self.name.endswith(".py") else None
        if python is not None:
            return python
        texts = (row.decode(errors="backslashreplace").rstrip() for row in _rows(content))
        return [
            Statement(range(n, n + 1), len(text) - len(code), code, {n: code})
            for n, text in enumerate(texts)
            if (code := text.lstrip()) and not (code[0] == "#" and self.has_comments)
        ]

    @property
    def has_comments(self) -> bool:
        """In a list of labels or a text to train on, `#` is a character like any other."""
        return self.name.endswith((".py", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".sh"))

    def with_undone(self, hunks: Iterable["Hunk"]) -> bytes:
        if self.is_data:
            return self.before
        before, rows = _rows(self.before), _rows(self.after)
        for hunk in sorted(hunks, key=lambda hunk: (-hunk.rows.start, -hunk.old_rows.start)):
            rows[hunk.rows.start : hunk.rows.stop] = (before[n] for n in hunk.old_rows)
        return b"".join(rows)


@dataclass(frozen=True, eq=False)
class Hunk:
    """The statements `old` have become `new`. Either may be empty."""

    file: ChangedFile
    old: Sequence[Statement]
    new: Sequence[Statement]
    rows: range  # in the new version
    edits: tuple[Edit, ...]

    @property
    def old_rows(self) -> range:
        return _span(self.old, 0)


def hunks_of(file: ChangedFile) -> Iterator[Hunk]:
    if file.is_data:
        if file.before != file.after:
            sizes = [f"({len(each):,} bytes of data)" for each in (file.before, file.after)]
            edit = Edit(Place(file.shown, 1, text=sizes[1]), sizes[0])
            yield Hunk(file, (), (), range(0), (edit,))
        return
    old, new = file.statements(file.before), file.statements(file.after)
    texts = _texts(file.before), _texts(file.after)
    first, second = ([(each.depth, each.code) for each in version] for version in (old, new))
    for change, i, j, k, m in difflib.SequenceMatcher(None, first, second).get_opcodes():
        if change == "equal":
            continue
        was, now = old[i:j], new[k:m]
        # Settings on neighbouring lines are separate edits.
        in_step = [each.depth for each in was] == [each.depth for each in now]
        parts = [([a], [b]) for a, b in zip(was, now, strict=True)] if in_step else [(was, now)]
        following = new[k].rows.start if k < len(new) else len(texts[1])
        for a, b in parts:
            rows = _span(b, following)
            if edits := tuple(_edits(file.shown, a, b, rows, *texts)):
                yield Hunk(file, a, b, rows, edits)


def _span(statements: Sequence[Statement], otherwise: int) -> range:
    if not statements:
        return range(otherwise, otherwise)
    return range(statements[0].rows.start, statements[-1].rows.stop)


def _edits(
    file: str,
    was: Sequence[Statement],
    now: Sequence[Statement],
    rows: range,
    before: list[str],
    after: list[str],
) -> Iterator[Edit]:
    """The rows that differ within statements that do."""
    old, new = (
        [(row, (each.depth, code)) for each in version for row, code in each.lines.items()]
        for version in (was, now)
    )
    matcher = difflib.SequenceMatcher(None, [code for _, code in old], [code for _, code in new])
    for change, i, j, k, m in matcher.get_opcodes():
        if change == "equal":
            continue
        following = new[m][0] if m < len(new) else rows.stop
        gap = Place(file, max(1, min(following + 1, len(after))))
        for gone, come in zip_longest(old[i:j], new[k:m]):
            place = Place(file, come[0] + 1, text=after[come[0]]) if come else gap
            yield Edit(place, before[gone[0]] if gone else None)


def _rows(content: bytes) -> list[bytes]:
    return [row + b"\n" for row in content.removeprefix(codecs.BOM_UTF8).splitlines()]


def _texts(content: bytes) -> list[str]:
    return [row.decode(errors="replace").strip()[:LONGEST_LINE] for row in _rows(content)]


def _python_statements(source: bytes) -> list[Statement] | None:
    """None if it is not Python that we can read."""
    found = []
    tokens: list[tokenize.TokenInfo] = []
    depth = 0
    try:
        for token in tokenize.tokenize(io.BytesIO(b"".join(_rows(source))).readline):
            depth += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
            if token.type == tokenize.NEWLINE:
                if not all(each.type == tokenize.STRING for each in tokens):  # a docstring
                    found.append(_statement(tokens, depth))
                tokens = []
            elif token.type not in _NO_CODE:
                tokens.append(token)
    except (SyntaxError, ValueError, tokenize.TokenError):
        return None
    return found


def _statement(tokens: list[tokenize.TokenInfo], depth: int) -> Statement:
    words: dict[int, list[str]] = {}
    for token in tokens:
        words.setdefault(token.start[0] - 1, []).append(token.string)
    lines = {row: " ".join(each) for row, each in words.items()}
    rows = range(tokens[0].start[0] - 1, tokens[-1].end[0])
    return Statement(rows, depth, " ".join(lines.values()), lines)
