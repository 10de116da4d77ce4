"""The answer of `verify` and `diff`, for a person."""

import math
from collections.abc import Iterator

from detlint.output import repairs
from detlint.output.runtime_revisions import bisection_lines, edit_lines
from detlint.output.runtime_tensors import tensor_lines
from detlint.output.runtime_text import hazard_lines, help_line, numbers, source_line
from detlint.output.set_aside import set_aside_lines
from detlint.output.state_table import state_lines
from detlint.output.sync_text import change_lines
from detlint.output.terminal import Painter, Style, plural
from detlint.runtime.compare.report import FROM_TABLE, Divergence, Evidence, Report, Side

_STYLES: dict[str, Style] = {"identical": "green", "diverged": "red", "inconclusive": "yellow"}
_SINGULAR = {"losses": "loss", "processes": "process", "hashes": "hash"}
_MOST_LEFTOVERS = 5


def report_lines(report: Report, paint: Painter) -> Iterator[str]:
    asked = report.repairs
    if asked and asked.mended:
        report = asked.patched
        yield from repairs.cause_lines(asked, paint)
        yield paint(repairs.conclusion(asked), _STYLES[report.verdict])
        yield from [repairs.FOLLOWS_SEED] * asked.follows_seed
        if report.verdict == "identical":
            yield from map(paint, report.notes)
            yield from hazard_lines(report.hazards, paint)
            return
        yield ""
    yield from _verdict_lines(report, paint)
    if asked and report.divergence:
        yield from repairs.refusal_lines(asked, paint)


def _verdict_lines(report: Report, paint: Painter) -> Iterator[str]:
    yield from bisection_lines(report.bisection, paint)
    yield from _leftovers(report, paint)
    prefix = "Inconclusive. " if report.verdict == "inconclusive" else ""
    headline = paint(prefix + report.outcome, _STYLES[report.verdict])
    found = report.divergence
    if report.state:
        yield headline
        yield from state_lines(report.state, paint)
        if found and found.reason != FROM_TABLE:
            yield from _divergence(found, report.pair, paint)
    elif found:
        where = f" The runs part in {paint(found.process)} at step {found.step}."
        yield headline + where * bool(found.process)  # two checkpoints have no processes
        yield from _divergence(found, report.pair, paint)
    else:
        yield headline
    yield from edit_lines(report.edits, report.blame, paint)
    yield from map(paint, report.unobserved)
    # One that the divergence has just explained would only say it again.
    said = (found.site, found.origin) if found else None
    others = [h for h in report.hazards if h.kind != "unseeded" or (h.site, h.origin) != said]
    yield from hazard_lines(others, paint)
    yield from tensor_lines(report.tensors, paint)
    if found or others or report.state or report.tensors:
        yield ""
    yield from _footer(report, paint)


def _leftovers(report: Report, paint: Painter) -> Iterator[str]:
    for leftover in report.leftovers[:_MOST_LEFTOVERS]:
        where = f" ({leftover.site})" if leftover.site else ""
        message = f"run {leftover.run} read {leftover.file}, which an earlier run wrote{where}."
        yield f"{paint('warning:', 'yellow')} {paint(message)}"
    if report.leftovers:
        action = "reset such files with --before-each CMD, or write them beneath $DETLINT_RUN_DIR"
        yield help_line(action, None, paint)
        yield ""


def _divergence(found: Divergence, pair: tuple[int, int], paint: Painter) -> Iterator[str]:
    if found.site:
        yield ""
    shown = next((side for side in found.sides if side and side.place == found.site), None)
    if found.site:
        yield source_line(found.site, paint)
    if shown:
        yield from _beneath(shown, paint)
    for number, side in zip(pair, found.sides, strict=True):
        if side and (detail := _side(side, found)):
            yield f"    run {number}   {paint(detail)}"
    yield ""
    heading = "Possible cause" if found.evidence is Evidence.SUSPECTED else "Cause"
    yield f"{paint(f'{heading} ({found.cause}):', 'bold')} {paint(found.message)}"
    if found.origin and (found.origin != found.site or found.culprit):
        yield source_line(found.origin, paint)
        if found.culprit and found.culprit != shown:
            yield from _beneath(found.culprit, paint)
    if found.caller:
        yield f"    called from {source_line(found.caller, paint)}"
    yield help_line(found.help, found.rule, paint)


def _beneath(side: Side, paint: Painter) -> Iterator[str]:
    parts = [f"module {side.module}"] if side.module else []
    if side.library:
        parts.append(f"{side.library} in {side.library.function}")
    if parts:
        yield paint(f"    beneath it: {', '.join(parts)}", "dim")


def _side(side: Side, found: Divergence) -> str:
    parts = []
    alike = all(other and other.numbers == side.numbers for other in found.sides)
    if side.numbers and not alike:  # two dropout masks often begin alike
        parts.append(numbers(side.numbers, math.prod(side.shape) > len(side.numbers)))
    if side.place and side.place[:2] != (found.site or ())[:2]:
        parts.append(f"at {side.place}  {side.place.text}")
    return "  ".join(parts)


def _footer(report: Report, paint: Painter) -> Iterator[str]:
    if report.compared:
        counts = (
            plural(n, _SINGULAR.get(name, name[:-1]), name) for name, n in report.compared.items()
        )
        yield f"Compared {', '.join(counts)}."
    yield from change_lines([run.syncs for run in report.runs], report.newer_first, paint)
    yield from map(paint, report.notes)
    yield from map(paint, set_aside_lines(report.set_aside))
    for name, (first, second) in report.environment.items():
        yield paint(
            f"The environments differ in {name}: {first or 'unset'} and {second or 'unset'}."
        )
    if (
        report.divergence
        and any(report.divergence.sides)  # a folder of dumps says nothing of its environment
        and not report.environment
        and report.divergence.cause in ("other", "arithmetic")
    ):
        yield "The environments are the same."
    for number, run in enumerate(report.runs, 1):
        output = f"; its output is in {run.log}" if run.log and run.exit_code != 0 else ""
        yield paint(f"Run {number}: {run.trace}{output}", "dim")
