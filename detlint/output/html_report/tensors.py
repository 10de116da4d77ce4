"""The table of dumped tensors, and a picture of the first that differs."""

import math
from collections.abc import Sequence

from detlint.errors import DetlintError
from detlint.output import runtime_tensors
from detlint.output.html_report.heat_map import heat_map
from detlint.output.html_report.markup import (
    Content,
    Markup,
    note,
    row,
    section,
    table,
    tag,
    wide_row,
)
from detlint.output.terminal import plural
from detlint.runtime.compare.report import Report, TensorRow
from detlint.runtime.store.contents.spans import Unparsable

_FEW_ROWS, _MOST_ROWS = 12, 300


def tensor_section(report: Report) -> Content:
    if not report.tensors:
        return None
    rows: Sequence[TensorRow] = report.tensors
    longer = None
    if len(rows) > _FEW_ROWS:
        title = "All" if len(rows) <= _MOST_ROWS else f"{_MOST_ROWS} of"
        longer = tag(
            "details", tag("summary", f"{title} {len(rows):,} rows"), _table(rows, _MOST_ROWS)
        )
    heading = "Tensors and values" if rows[0].is_saved else "Dumped tensors"
    if rows[0].is_saved and longer:
        rows = runtime_tensors.notable_rows(rows) or rows
    return section("tensors", heading, _picture(report), _table(rows, _FEW_ROWS), longer)


def _picture(report: Report) -> Content:
    """The first that differs; failing that, the first that is only within the tolerance."""
    measured = [each for each in report.tensors if each.max_abs_diff is not None]  # not texts
    if report.tensors[0].is_saved:  # a learning rate makes no picture
        measured = [each for each in measured if math.prod(each.shapes[0] or ()) > 1]
    rows = (each for status in ("different", "close") for each in measured if each.status == status)
    found = next(rows, None)
    if found is None or not math.prod(found.shapes[0] or ()):
        return None
    try:
        first, second = (dump.open() for dump in found.dumps if dump)
        picture = heat_map(first, second, [f"run {n}" for n in report.pair], found.max_at)
    except (DetlintError, Unparsable) as error:
        return note(f"{found.name} cannot be drawn: {error}")
    shape = min(first.shape, second.shape, key=len)
    where = f" {list(shape)}"
    where += "" if found.is_saved else f" at step {found.step:,} in {found.process}"
    lead = "differ" if found.differs else "are only within the tolerance"
    return [
        tag("p", tag("code", found.name), f"{where} is the first whose numbers {lead}."),
        picture,
    ]


def _table(rows: Sequence[TensorRow], most: int) -> Content:
    """At most so many rows, with the first difference a quarter of the way down."""
    window = runtime_tensors.shown_rows(rows, most, before=most // 4)
    shown = rows[window.start : window.stop]
    several = len({each.process for each in rows}) > 1
    cells = [_cells(each, several) for each in shown]
    headings = [name for name in runtime_tensors.HEADINGS if any(own[name] for own in cells)]
    first = next((each for each in shown if each.differs), None)
    lines = [
        row(*(own[name] for name in headings), style="marked" if each is first else "")
        for each, own in zip(shown, cells, strict=True)
    ]
    before = _left_out(rows[: window.start], "earlier row", len(headings))
    after = _left_out(rows[window.stop :], "later row", len(headings))
    return table(headings, [*before, *lines, *after], "named.figures")


def _cells(tensor: TensorRow, with_process: bool) -> dict[str, Content]:
    texts = dict(zip(runtime_tensors.HEADINGS, runtime_tensors.cells(tensor), strict=True))
    details = [tensor.process if with_process else "", "" if tensor.differs else tensor.note]
    if (smaller := tensor.smaller) and tensor.status != "identical":
        rounded = f"max_abs {smaller.max_abs_diff:.2e}" if smaller.max_abs_diff else "equal"
        details.append(f"in {smaller.dtype}: {rounded}")
    name = [tag("div.line", texts["name"]), *(tag("div.detail", d) for d in details if d)]
    status = tag(f"span.badge.{tensor.status}", tensor.status)
    pairs = {
        key: [tag("span.half", half) for half in texts[key].split(" / ") if half]
        for key in ("shape", "dtype", "values")
    }
    return {**texts, **pairs, "name": name, "status": status}


def _left_out(rows: Sequence[TensorRow], noun: str, columns: int) -> list[Markup]:
    counts = runtime_tensors.status_counts(rows)
    return [wide_row(columns, f"{plural(len(rows), noun)}: {counts}")] if rows else []
