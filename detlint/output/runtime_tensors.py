"""The table of dumps, or of what two checkpoints hold."""

from collections import Counter
from collections.abc import Iterator, Sequence

from detlint.output.terminal import Painter, Style, plural
from detlint.runtime.compare.report import Shape, TensorRow

HEADINGS = (
    "name",
    "step",
    "status",
    "shape",
    "dtype",
    "rel_diff",
    "max_abs",
    "mean_abs",
    "at",
    "values",
)
_MOST_ROWS = 60
_FEW_SAVED = 20  # with more rows than this, a checkpoint's identical ones are left out
_WIDEST_KEY = 80
_ROWS_BEFORE = 10  # of the first difference, when not all are shown
_STYLES: dict[str, Style] = {"different": "red", "shape-mismatch": "red", "skipped": "yellow"}


def shown_rows(rows: Sequence[TensorRow], most: int, before: int) -> range:
    """At most so many, starting `before` rows ahead of the first difference."""
    first = next((at for at, row in enumerate(rows) if row.differs), 0)
    start = max(0, min(first - before, len(rows) - most))
    return range(start, min(len(rows), start + most))


def status_counts(rows: Sequence[TensorRow]) -> str:
    statuses = sorted(Counter(row.status for row in rows).items())
    return ", ".join(f"{count:,} {status}" for status, count in statuses)


def cells(row: TensorRow) -> list[str]:
    measures = (row.rel_diff, row.max_abs_diff, row.mean_abs_diff)
    return [
        row.name + (f" #{row.occurrence + 1}" if row.occurrence else ""),
        "" if row.is_saved else str(row.step),
        row.status,
        _once_if_equal([_brackets(shape) for shape in row.shapes]),
        _once_if_equal([dtype or "" for dtype in row.dtypes]),
        *("" if size is None or row.status == "identical" else f"{size:.2e}" for size in measures),
        _brackets(row.max_at) if row.max_at else "",
        _both(*row.values) if row.values else row.note if row.is_saved and row.differs else "",
    ]


def _brackets(numbers: Shape | None) -> str:
    return "" if numbers is None else str(list(numbers))


def _once_if_equal(texts: list[str]) -> str:
    return " / ".join(dict.fromkeys(filter(None, texts)))


def _both(first: float, second: float) -> str:
    """With as many digits as it takes to tell them apart."""
    if isinstance(first, int) or isinstance(second, int):
        return f"{first} / {second}"
    digits = next((n for n in range(5, 17) if f"{first:.{n}g}" != f"{second:.{n}g}"), 17)
    return f"{first:.{digits}g} / {second:.{digits}g}"


def tensor_lines(rows: Sequence[TensorRow], paint: Painter) -> Iterator[str]:
    if rows and rows[0].is_saved and len(rows) > _FEW_SAVED:
        yield from _notable_lines(rows, paint)
    elif rows:
        yield from _table_lines(rows, paint)


def _notable_lines(rows: Sequence[TensorRow], paint: Painter) -> Iterator[str]:
    """A checkpoint is in no order of execution, so the rows around a difference say nothing."""
    if notable := notable_rows(rows):
        yield from _table_lines(notable, paint)
        if hidden := len(rows) - len(notable):
            yield paint(f"Not shown: {plural(hidden, 'identical row')}.", "dim")


def notable_rows(rows: Sequence[TensorRow]) -> list[TensorRow]:
    return [row for row in rows if row.status != "identical"]


def _table_lines(rows: Sequence[TensorRow], paint: Painter) -> Iterator[str]:
    window = shown_rows(rows, _MOST_ROWS, _ROWS_BEFORE)
    shown = rows[window.start : window.stop]
    table = [list(HEADINGS), *map(cells, shown)]
    for line in table if rows[0].is_saved else ():
        line[0] = _shortened(line[0])
    if len({row.process for row in rows}) > 1:
        for line, process in zip(table, ["process", *(row.process for row in shown)], strict=True):
            line.insert(2, process)
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    heading, *lines = ("  ".join(line).rstrip() for line in zip(*padded, strict=True))
    first = next((row for row in shown if row.differs), None)
    yield ""
    yield paint(f"  {heading}", "dim")
    yield from _left_out(rows[: window.start], "before", paint)
    for row, text in zip(shown, lines, strict=True):
        yield paint(f"{'>' if row is first else ' '} {text}", _STYLES.get(row.status))
        if row.smaller and row.status != "identical":
            yield paint(f"      in {row.smaller.dtype}: {_rounded(row)}", "dim")
    yield from _left_out(rows[window.stop :], "more", paint)
    if len(shown) < len(rows):
        options = "--filter" if rows[0].is_saved else "--filter and --start-step"
        yield f"Narrow the table with {options}, or use --output-format json."
    yield from map(paint, _skipped(rows))


def _shortened(name: str) -> str:
    """A key may be a path, or all of a callback's settings."""
    half = _WIDEST_KEY // 2
    return name if len(name) <= _WIDEST_KEY else f"{name[: half - 3]}...{name[-half:]}"


def _rounded(row: TensorRow) -> str:
    if row.smaller is None or not row.smaller.max_abs_diff:
        return "equal"
    return f"rel_diff {row.smaller.rel_diff:.2e}, max_abs {row.smaller.max_abs_diff:.2e}"


def _left_out(rows: Sequence[TensorRow], where: str, paint: Painter) -> Iterator[str]:
    if rows:
        yield paint(f"  ... {len(rows):,} {where}: {status_counts(rows)}", "dim")


def _skipped(rows: Sequence[TensorRow]) -> Iterator[str]:
    names: dict[str, Counter[str]] = {}
    for row in rows:
        if row.status == "skipped" and not row.unreadable:  # those head the report
            names.setdefault(row.note, Counter())[row.name] += 1
    for note, counts in names.items():
        listed = [name + (f" ({plural(n, 'time')})" if n > 1 else "") for name, n in counts.items()]
        if rows[0].is_saved and len(listed) > _FEW_SAVED:  # a whole optimiser, say
            listed[_FEW_SAVED:] = [f"and {len(listed) - _FEW_SAVED:,} more"]
        yield f"Skipped, since {note}: {', '.join(listed)}."
