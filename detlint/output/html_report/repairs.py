"""The causes that `verify --fix` took away, and its patch."""

from detlint.output import patches
from detlint.output.html_report.markup import Content, note, prose, row, section, table, tag
from detlint.output.repairs import FOLLOWS_SEED, NO_REPAIR, conclusion
from detlint.output.terminal import Painter
from detlint.runtime.compare.report import PatchedFile, Report

_STYLES = {"+": "added", "-": "removed", "@": "hunk"}


def repair_section(report: Report) -> Content:
    repairs = report.repairs
    if repairs is None or not (repairs.mended or repairs.patched.divergence):
        return None
    rows = (
        row(tag("code", str(m.origin)), prose(m.problem), prose(m.action)) for m in repairs.mended
    )
    return section(
        "repairs",
        "Repairs",
        [
            tag("p.message", conclusion(repairs), f" {FOLLOWS_SEED}" * repairs.follows_seed),
            table(("Line", "Cause", "Repair"), rows, "named"),
            map(_patch, repairs.files),
        ]
        if repairs.mended
        else tag("p.message", NO_REPAIR),
        note(repairs.obstacle) if repairs.obstacle else None,
        (note("Tried at ", prose(refusal)) for refusal in repairs.refused),
    )


def _patch(file: PatchedFile) -> Content:
    lines = list(patches.for_terminal(*file, Painter()))[2:]
    shown = (tag(f"div.{_STYLES.get(line[0], '')}", tag("code", line)) for line in lines)
    return tag(
        "div.excerpt", tag("div.heading", tag("b", file.name)), tag("div.source.patch", shown)
    )
