"""The lines that differ between two versions of a file, without comments, docstrings and layout."""

import difflib
import io
import tokenize
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from detlint.runtime.compare.report import Edit
from detlint.runtime.store.layout import LONGEST_LINE, Place

_LARGEST = 500_000  # bytes; a larger file is data
_NO_CODE = (tokenize.COMMENT, tokenize.NL, tokenize.ENCODING, tokenize.INDENT, tokenize.DEDENT)


class _Line(NamedTuple):
    number: int
    text: str
    meaning: str


def edits_of(file: str, before: bytes, after: bytes) -> Iterator[Edit]:
    if any(len(content) > _LARGEST or b"\0" in content for content in (before, after)):
        yield Edit(Place(file, 1, text="(data)"), None)
        return
    old, new = (_lines(file, content) for content in (before, after))
    matcher = difflib.SequenceMatcher(None, *([x.meaning for x in lines] for lines in (old, new)))
    for change, old_start, old_end, start, end in matcher.get_opcodes():
        if change == "equal":
            continue
        for was, line in zip_longest(old[old_start:old_end], new[start:end]):
            following = new[min(end, len(new) - 1)].number if new else 1
            place = Place(file, line.number, text=line.text) if line else Place(file, following)
            yield Edit(place, was.text if was else None)


def _lines(file: str, content: bytes) -> list[_Line]:
    texts = [x.decode("utf-8-sig", "replace").strip()[:LONGEST_LINE] for x in content.splitlines()]
    code = _code(content) if file.endswith(".py") else None
    if code is None:
        return [_Line(n, text, text) for n, text in enumerate(texts, 1) if text and text[0] != "#"]
    return [_Line(n, texts[n - 1], meaning) for n, meaning in code.items()]


def _code(source: bytes) -> dict[int, str] | None:
    """Each line's tokens, after its depth. None if it is not Python that we can read."""
    lines: dict[int, str] = {}
    statement: list[tokenize.TokenInfo] = []
    depth = 0
    try:
        for token in tokenize.tokenize(io.BytesIO(b"\n".join(source.splitlines())).readline):
            depth += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
            if token.type == tokenize.NEWLINE:
                is_docstring = all(each.type == tokenize.STRING for each in statement)
                for each in () if is_docstring else statement:
                    row = each.start[0]
                    lines[row] = f"{lines.get(row, depth)} {each.string}"
                statement = []
            elif token.type not in _NO_CODE:
                statement.append(token)
    except (SyntaxError, ValueError, tokenize.TokenError):
        return None
    return lines
