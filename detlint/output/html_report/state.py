"""The table of a resumed run's state."""

from detlint.output.html_report.markup import Content, Markup, note, prose, row, section, table, tag
from detlint.output.state_table import described, lines_to_paste, merged_ranks
from detlint.runtime.compare.report import Report, StateRow

_BADGES = {"restored": "equal", "shifted": "one-sided", "lost": "different"}


def state_section(report: Report) -> Content:
    if not report.state:
        return None
    rows = sorted(merged_ranks(report.state), key=lambda each: each.status == "restored")
    code: list[Content] = [(line, Markup("\n")) for line in lines_to_paste(rows)]
    return section(
        "state",
        "State after the resume",
        note("Where two values are given, the first is the unbroken run's."),
        table(["", "state", "what differs", "the line to change"], map(_row, rows)),
        tag("pre", code) if code else None,
    )


def _row(state: StateRow) -> Markup:
    origin = state.origin
    return row(
        tag(f"span.badge.{_BADGES[state.status]}", state.status),
        prose(state.name),
        [prose(described(state)), tag("div.detail", prose(state.help)) if state.help else None],
        origin and [str(origin), tag("div.detail", tag("code", origin.text))],
    )
