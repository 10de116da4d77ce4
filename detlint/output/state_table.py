"""The table of a resumed run's state, for a person."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from detlint.output.runtime_text import help_line, source_line
from detlint.output.terminal import Painter, Style
from detlint.runtime.compare.report import Evidence, StateRow

_STYLES: dict[str, Style] = {"restored": "green", "shifted": "yellow", "lost": "red"}
_INDENT = " " * 10
_WIDTH = 88  # of the names on one line


def merged_ranks(rows: Sequence[StateRow]) -> list[StateRow]:
    """Rows that say the same become one. It names its ranks unless it speaks for them all."""
    ranks = {row.process for row in rows}
    alike: dict[tuple[str, ...], list[StateRow]] = {}
    for row in rows:
        alike.setdefault((row.name, row.status, row.detail), []).append(row)
    merged = []
    for first, *others in alike.values():
        own = dict.fromkeys(row.process for row in (first, *others))
        name = first.name if own.keys() == ranks else f"{first.name} ({', '.join(own)})"
        merged.append(replace(first, name=name))
    return merged


def described(row: StateRow) -> str:
    doubt = " (it may not matter)" if row.kind == "attribute" else " (a guess)"
    return row.detail + doubt * (row.evidence is Evidence.SUSPECTED)


def lines_to_paste(rows: Sequence[StateRow]) -> tuple[str, ...]:
    return next((row.paste for row in rows if row.paste), ())


def state_lines(rows: Sequence[StateRow], paint: Painter) -> Iterator[str]:
    rows = merged_ranks(rows)
    if rows:
        yield ""
    for number, names in enumerate(_wrapped([r.name for r in rows if r.status == "restored"])):
        yield (_INDENT if number else _status("restored", paint)) + paint(names)
    for row in (row for row in rows if row.status != "restored"):
        yield f"{_status(row.status, paint)}{paint(row.name, 'bold')}: {paint(described(row))}"
        if row.origin:
            yield _INDENT + source_line(row.origin, paint)
        yield _INDENT + help_line(row.help, None, paint)
    if lines := lines_to_paste(rows):
        yield ""
        yield from (paint(f"    {line}") for line in lines)


def _status(status: str, paint: Painter) -> str:
    return paint(status, _STYLES[status]) + _INDENT[len(status) :]


def _wrapped(names: list[str]) -> list[str]:
    lines: list[str] = []
    for name in names:
        if lines and len(lines[-1]) + len(name) < _WIDTH:
            lines[-1] += f", {name}"
        else:
            lines[-1:] = [*(f"{line}," for line in lines[-1:]), name]
    return lines
