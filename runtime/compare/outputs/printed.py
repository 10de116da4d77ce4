"""What the runs printed. It holds times and paths, so it never proves a divergence."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from detlint.runtime.compare.report import Report

_WIDEST = 100


def with_output(report: Report, logs: Sequence[Path], scope: str, variants: bool) -> Report:
    """Qualify an "identical". Where the text is the only result, it casts doubt on the verdict."""
    for number, log in enumerate(logs[1:], 2):
        if lines := _first_difference(logs[0], log):
            note = "The runs printed different text, which is not compared. It begins:"
            notes = (
                *report.notes,
                note,
                f"    run 1   {lines[0]}",
                f"    run {number}   {lines[1]}",
            )
            report = replace(report, notes=notes)
            if scope == "draws" or variants or report.compared.keys() - {"draws", "processes"}:
                return report
            outcome = "The draws agree, but the output differs and no result was recorded."
            return replace(report, verdict="inconclusive", outcome=outcome)
    return report


def _first_difference(first: Path, second: Path) -> tuple[str, str] | None:
    with first.open(errors="replace") as a, second.open(errors="replace") as b:
        for x, y in zip_longest(a, b, fillvalue="(nothing more)"):
            if x != y:
                parting = next(
                    (i for i, p in enumerate(zip(x, y, strict=False)) if p[0] != p[1]), 0
                )
                start = max(0, parting - _WIDEST // 2)
                return x[start : start + _WIDEST].rstrip(), y[start : start + _WIDEST].rstrip()
    return None
