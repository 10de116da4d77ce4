"""The tables of call sites, seedings, runs and environments."""

import shlex
from collections.abc import Iterator, Sequence

from detlint.output.html_report.markup import (
    Content,
    Markup,
    note,
    prose,
    row,
    section,
    shorten,
    table,
    tag,
    wide_row,
)
from detlint.output.html_report.runs import ShownRun
from detlint.output.runtime_summary import beneath_site, how_seeded
from detlint.output.terminal import plural
from detlint.runtime.compare import observation
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.summary import Seeding, SiteSummary
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Trace

_MOST_ROWS = 200
_LONGEST_COMMAND = 1000


def site_section(sites: Sequence[SiteSummary]) -> Content:
    if not sites:
        return None
    # What is never seeded stays in the table, however little it draws.
    ranked = sorted(sites, key=lambda site: (site.how not in ("never", "entropy"), -site.draws))
    kept = set(map(id, ranked[:_MOST_ROWS]))
    rows = [_site(site) for site in sites if id(site) in kept]
    if rest := ranked[_MOST_ROWS:]:
        draws = plural(sum(site.draws for site in rest), "draw")
        rows.append(wide_row(4, f"{draws} at {plural(len(rest), 'other site')}"))
    return section("sites", "Call sites", table(["draws", "site", "generator", "seeded"], rows))


def _site(site: SiteSummary) -> Markup:
    seeded = how_seeded(site)
    return row(
        f"{site.draws:,}",
        [source_line(site.place), (tag("div.detail", detail) for detail in beneath_site(site))],
        site.generator,
        tag("span.badge.different", seeded) if site.how in ("never", "entropy") else seeded,
    )


def seeding_section(seedings: Sequence[Seeding]) -> Content:
    if not seedings:
        return None
    rows = [
        row(f"{s.count:,}", source_line(s.place), s.generator, s.kind)
        for s in seedings[:_MOST_ROWS]
    ]
    if len(seedings) > _MOST_ROWS:
        rows.append(wide_row(4, plural(len(seedings) - _MOST_ROWS, "more site")))
    return section("seedings", "Seedings", table(["times", "site", "generator", "kind"], rows))


def source_line(place: Place | None) -> Content:
    return tag("div.line", tag("b", str(place)), " ", shorten(place.text, 160)) if place else "-"


def command(trace: Trace) -> Markup:
    return tag("code", shorten(shlex.join(trace.launches[0].command), _LONGEST_COMMAND))


def set_aside_section(report: Report) -> Content:
    rows = [
        row(prose(entry.what), entry.reason, str(entry.site or ""))
        for entry in report.set_aside[:_MOST_ROWS]
    ]
    if (left := len(report.set_aside) - _MOST_ROWS) > 0:
        rows.append(wide_row(3, f"The JSON output lists {left:,} more."))
    return (
        section("set-aside", "Set aside", table(["what", "why", "where"], rows)) if rows else None
    )


def run_section(report: Report, traces: Sequence[Trace]) -> Content:
    rows = [
        row(
            str(number),
            [tag("div", command(traces[number - 1])) if traces else None, tag("div", run.trace)],
            *([_exit(run.exit_code), f"{run.draws:,}", f"{run.steps:,}"] if traces else []),
        )
        for number, run in enumerate(report.runs[:_MOST_ROWS], 1)
    ]
    headings = ["command and trace", "exit status", "draws", "steps"] if traces else ["path"]
    return section("runs", "Runs", table(["run", *headings], rows)) if rows else None


def _exit(code: int | None) -> str:
    return "unknown" if code is None else str(code)


def environment_section(runs: Sequence[ShownRun], report: Report | None = None) -> Content:
    if not runs:
        return None
    differences = report.environment if report else {}
    shared = {
        name: value
        for name, value in sorted(observation.environment(runs[0].trace).items())
        if name not in differences
    }
    settings = tag(
        "dl.settings", (tag("div", tag("dt", k), tag("dd", v)) for k, v in shared.items())
    )
    if report is None:
        return section("environment", "Environment", settings) if shared else None
    return section(
        "environment",
        "Environments",
        _differences(runs, report) if differences else tag("p", "No recorded setting differs."),
        [note("The same in both:"), settings] if shared else None,
    )


def _differences(runs: Sequence[ShownRun], report: Report) -> Iterator[Markup]:
    headings: list[Content] = ["differs", *(tag(f"span.run{run.side}", run.name) for run in runs)]
    headings += ["snapshot"] * (len(runs) == 1)
    rows = (
        row(name, *(tag("code", value) if value else "unset" for value in values))
        for name, values in report.environment.items()
    )
    yield table(headings, rows, "named")
