"""Reads the code cells of a Jupyter notebook, and replaces their source and no other byte."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from detlint.lint.diagnostic import Location
from detlint.lint.source import Lines, UnreadableError

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:]*")
_KEPT_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_HELP = "open it in Jupyter and save it again, or exclude it"


@dataclass(frozen=True)
class Cell:
    number: int  # from 1, with Markdown cells counted
    source: str
    span: tuple[int, int]  # of the value of "source" in the notebook's text
    file_rows: range  # the lines of the file that hold the source


def is_notebook(filename: str) -> bool:
    return filename.lower().endswith(".ipynb")


def read_cells(text: str) -> list[Cell]:
    """The cells that hold Python."""
    if not text.strip():  # what an editor's "new file" leaves
        return []
    document = _document(text)
    if not _is_python(document.get("metadata")):
        return []
    lines, cells = Lines(text), []
    places = _children(text, _member(text, text.index("{"), "cells")[0])
    for number, (cell, place) in enumerate(zip(document["cells"], places, strict=True), 1):
        if (source := _python_source(cell, number)) is not None:
            span = _member(text, place[0], "source")
            strings = _strings(text, span) or [span]
            first, last = (lines.location(strings[at][0]).row for at in (0, -1))
            cells.append(Cell(number, source, span, range(first, last + 1)))
    return cells


def with_sources(text: str, sources: dict[Cell, str]) -> str:
    pieces, done = [], 0
    for cell in sorted(sources, key=lambda cell: cell.number):
        pieces += [text[done : cell.span[0]], _spelled(sources[cell], text, cell.span)]
        done = cell.span[1]
    return "".join([*pieces, text[done:]])


def _document(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        where = Location(error.lineno, error.colno)
        raise UnreadableError(f"invalid notebook JSON: {error.msg}", _HELP, where) from None
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"invalid notebook JSON: {error}", _HELP) from None
    if not isinstance(document, dict) or not isinstance(document.get("cells"), list):
        raise UnreadableError("not a notebook of format 4: it has no list of `cells`", _HELP)
    return document


def _lookup(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_python(metadata: object) -> bool:
    places = (("kernelspec", "language"), ("language_info", "name"), ("vscode", "languageId"))
    named = next(filter(None, (_lookup(metadata, *keys) for keys in places)), "python")
    return "python" in str(named).lower()


def _python_source(cell: object, number: int) -> str | None:
    if not isinstance(cell, dict) or "cell_type" not in cell:
        raise UnreadableError(f"invalid notebook: cell {number} has no `cell_type`", _HELP)
    if cell["cell_type"] not in ("code", "markdown", "raw"):  # its code must not pass unread
        raise UnreadableError(f"invalid notebook: cell {number} has an unknown `cell_type`", _HELP)
    if cell["cell_type"] != "code" or not _is_python(cell.get("metadata")):
        return None
    source = cell.get("source")
    lines = source if isinstance(source, list) else [source]
    if not all(isinstance(line, str) for line in lines):
        raise UnreadableError(f"invalid notebook: the `source` of cell {number} is no text", _HELP)
    return "".join(map(str, lines))


def _children(text: str, start: int) -> Iterator[tuple[int, int]]:
    """The span of each item of the valid JSON list at `start`, or of each key and each value."""
    end = start + 1
    while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] not in "]}":
        end = _DECODER.raw_decode(text, gap.end())[1]
        yield gap.end(), end


def _member(text: str, start: int, name: str) -> tuple[int, int]:
    spans = list(_children(text, start))
    keys = (json.loads(text[slice(*span)]) for span in spans[::2])
    return dict(zip(keys, spans[1::2], strict=True))[name]


def _strings(text: str, span: tuple[int, int]) -> list[tuple[int, int]]:
    return list(_children(text, span[0])) if text[span[0]] == "[" else [span]


def _spelled(source: str, text: str, span: tuple[int, int]) -> str:
    """`source` as JSON, with the layout and the escapes of the value that it replaces."""
    strings = _strings(text, span)
    literals = {json.loads(literal): literal for literal in (text[a:b] for a, b in strings)}
    escaped = text[slice(*span)].isascii()
    if strings == [span]:
        return json.dumps(source, ensure_ascii=escaped)
    opening, closing = text[span[0] : strings[0][0]], text[strings[-1][1] : span[1]]
    separator = text[strings[0][1] : strings[1][0]] if len(strings) > 1 else "," + opening[1:]
    items = [
        literals.get(line) or json.dumps(line, ensure_ascii=escaped)
        for line in _KEPT_LINE.findall(source)
    ]
    return opening + separator.join(items) + closing if items else "[]"
