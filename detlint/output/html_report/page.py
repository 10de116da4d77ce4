"""The two pages: which sections they have, and the document around them."""

from collections.abc import Sequence
from importlib import resources

from detlint import __version__
from detlint.output.html_report import findings, tables
from detlint.output.html_report.aligned import aligned_section
from detlint.output.html_report.huge_runs import thinned_runs
from detlint.output.html_report.losses import loss_section
from detlint.output.html_report.markup import Content, Markup, render, tag
from detlint.output.html_report.repairs import repair_section
from detlint.output.html_report.runs import ShownRun, compared_runs, find_parting
from detlint.output.html_report.state import state_section
from detlint.output.html_report.syncs import sync_section
from detlint.output.html_report.tensors import tensor_section
from detlint.output.html_report.timeline import timeline_section
from detlint.output.terminal import plural
from detlint.runtime.compare.dumps.verdict import unmatched_patterns
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.summary import Summary
from detlint.runtime.store.trace import Trace

# With this the browser itself refuses to run a script or to fetch anything.
_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
    '<link rel="icon" href="data:,">'
)


def comparison_page(report: Report, traces: Sequence[Trace]) -> str:
    runs = thinned_runs(compared_runs(report, traces), report.divergence)
    parting = find_parting(report, runs)
    found = report.divergence
    explained = ("unseeded", found.site, found.origin) if found else None
    hazards = [h for h in report.hazards if (h.kind, h.site, h.origin) != explained]
    return _document(
        report.outcome,
        findings.verdict_banner(report),
        findings.report_warnings(report),
        repair_section(report),
        findings.cause_section(report, traces),
        state_section(report),
        findings.hazard_section(hazards, traces),
        tensor_section(report),
        sync_section([run.syncs for run in report.runs], report.newer_first),
        loss_section(runs, parting),
        timeline_section(runs, parting),
        aligned_section(runs, parting, racing=found is not None and found.cause == "race"),
        tables.set_aside_section(report),
        tables.environment_section(runs, report),
        tables.run_section(report, traces),
    )


def summary_page(summary: Summary) -> str:
    trace = summary.trace
    runs = [ShownRun(trace)]
    gaps = [f"The program {summary.failure}."] if summary.failure else []
    gaps += [f"In this run, {spot}." for spot in (*summary.unobserved, *unmatched_patterns(trace))]
    if summary.hazards:
        kind, title = "hazards", f"{plural(len(summary.hazards), 'hazard')} in this run."
    elif gaps:
        kind, title = "incomplete", "No hazard in what was seen."
    else:
        kind, title = "trace", "No hazard in this run."
    counts = {
        "draws": trace.draw_count,
        "steps": trace.step_count,
        "call sites": len({site.place for site in summary.sites}),
        "processes": len(trace.processes),
    }
    return _document(
        title,
        findings.banner(
            kind, title, [tables.command(trace), f" · {trace.path}"], counts, "Recorded"
        ),
        findings.warnings(gaps),
        findings.hazard_section(summary.hazards, [trace]),
        sync_section([summary.syncs]),
        loss_section(runs, None),
        timeline_section(runs, None),
        tables.site_section(summary.sites),
        tables.seeding_section(summary.seedings),
        tables.environment_section(runs),
    )


def _document(title: str, *content: Content) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    head = tag("head", _HEAD, tag("title", f"detlint: {title}"), tag("style", Markup(style)))
    body = tag("body", tag("main", content), tag("footer", f"Written by detlint {__version__}."))
    return f"<!doctype html>\n{render(tag('html', head, body, lang='en'))}\n"
