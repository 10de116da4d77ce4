"""JSON, CSV, plain text, and the figures that carry a date."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator

from detlint.runtime.store.contents import formats
from detlint.runtime.store.contents.entries import Entry, Plain, opaque
from detlint.runtime.store.contents.objects import flatten
from detlint.runtime.store.contents.spans import Span, Unparsable

_LARGEST = 1 << 26  # bytes, of a file that is parsed in memory
_INTEGER = re.compile(r"0|-?[1-9]\d{0,99}")
_FRACTION = re.compile(r"-?\d*\.\d+([eE][-+]?\d+)?|-?\d+[eE][-+]\d+")
_PDF_STAMPS = re.compile(rb"/(CreationDate|ModDate) *\([^)]*\)|/ID *\[[^\]]*\]")
_SVG_DATE = re.compile(r"<dc:date>[^<]*</dc:date>")
_SVG_NAME = re.compile(
    r'(?:(?<=id=")|(?<=#))(?:[hmp]|image|Im_image|C[\da-f]+_[\da-f]+_)[\da-f]{10}\b'
)


def lines(span: Span, newline: str | None = "\n") -> Iterator[str]:
    """With their endings. Bytes that are not UTF-8 stay different from each other."""
    yield from io.TextIOWrapper(span.open(), "utf-8-sig", "surrogateescape", newline)


def read_text(span: Span) -> Iterator[Entry]:
    return (Entry((number,), line) for number, line in enumerate(lines(span), 1))


def read_json(span: Span) -> Iterator[Entry]:
    """In JSON lines, each key begins with the number of its line."""
    source = lines(span)
    try:
        json.loads(next(source))
        one_on_each_line = any(line.strip() for line in source)
    except ValueError:
        one_on_each_line = False
    if not one_on_each_line:
        yield from flatten(json.loads(_whole(span)))
        return
    for number, line in enumerate(lines(span), 1):
        if line.strip():
            yield from flatten(json.loads(line), (number,))


def read_csv(span: Span) -> Iterator[Entry]:
    """Each key is a row, counted from 1 beneath the heading, and a column's name or number."""
    source = lines(span, newline="")
    first = next(source, "")
    if first.startswith("#{"):  # Gym's monitor begins with a line of JSON
        yield from flatten(json.loads(first[1:]), (0,))
        first = next(source, "")
    dialect = {"delimiter": formats.delimiter(first), "strict": True}
    cells = next(csv.reader([first], **dialect), [])  # type: ignore[arg-type]
    has_heading = bool(cells) and isinstance(_cell(cells[0]), str) and _are_names(cells)
    names = cells if has_heading else []
    yield from (Entry((0, name), name) for name in names)
    if not has_heading:
        yield from _row(1, cells, names)
    rows = csv.reader(source, **dialect)  # type: ignore[arg-type]
    for number, row in enumerate(rows, 1 if has_heading else 2):
        yield from _row(number, row, names)


def _are_names(cells: list[str]) -> bool:
    """pandas numbers the columns that have no name, after an empty cell for the index."""
    return not cells[0] or all(isinstance(_cell(cell), str) for cell in cells)


def _row(number: int, cells: list[str], names: list[str]) -> Iterator[Entry]:
    for column, cell in enumerate(cells or [""]):
        name = names[column] if column < len(names) else ""
        yield Entry((number, name or column + 1), _cell(cell))


def _cell(text: str) -> Plain:
    bare = text.strip()
    if _INTEGER.fullmatch(bare):
        return int(bare)
    return float(bare) if _FRACTION.fullmatch(bare) and math.isfinite(float(bare)) else text


def read_pdf(span: Span) -> Iterator[Entry]:
    yield Entry((), opaque(Span.of_bytes(_PDF_STAMPS.sub(b"", _whole(span)))))


def read_svg(span: Span) -> Iterator[Entry]:
    """matplotlib dates a figure, and salts the names of its parts."""
    numbers: dict[str, int] = {}
    for number, line in enumerate(lines(span), 1):
        named = _SVG_NAME.sub(lambda name: str(numbers.setdefault(name[0], len(numbers))), line)
        yield Entry((number,), _SVG_DATE.sub("", named))


def _whole(span: Span) -> bytes:
    if span.size > _LARGEST:
        raise Unparsable("it is too large to parse")
    return span.read()
