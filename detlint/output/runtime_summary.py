"""The summary of one run, as `trace` and `show` print it."""

from collections.abc import Iterator, Sequence

from detlint.output.runtime_text import hazard_lines, help_line, table_lines
from detlint.output.sync_text import sync_lines
from detlint.output.terminal import Painter, plural
from detlint.runtime.compare.dumps.verdict import unmatched_patterns
from detlint.runtime.compare.summary import SiteSummary, Summary
from detlint.runtime.store.layout import Kind, is_global

_WIDEST_SOURCE = 60
_MOST_BENEATH = 8
_UNPLACED = {"never": "never", "unknown": "before the trace", "constant": "default seed"}


def summary_lines(summary: Summary, paint: Painter, seedings: bool) -> Iterator[str]:
    trace = summary.trace
    counts = [plural(trace.draw_count, "draw"), plural(trace.step_count, "step")]
    drawing = sum(process.draw_count > 0 for process in trace.processes)
    counts += [plural(drawing, "process", "processes")] if drawing > 1 else []
    dumps = sum(len(process.rows(Kind.DUMP)) for process in trace.processes)
    counts += [plural(dumps, "dump")] if dumps else []
    yield paint(f"{', '.join(counts)}: {trace.path}", "bold")
    if summary.failure:
        yield paint(f"The program {summary.failure}.")
    for spot in (*summary.unobserved, *unmatched_patterns(trace)):
        yield f"{paint('warning:', 'yellow')} {paint(spot)}"
    if summary.sites:
        yield ""
        yield from _sites(summary.sites, paint)
    if seedings and summary.seedings:
        yield ""
        rows = [
            [f"{s.count:,}", str(s.place or "-"), s.generator, s.kind] for s in summary.seedings
        ]
        yield from table_lines([["times", "seeding", "generator", "kind"], *rows], paint)
    yield from sync_lines(summary.syncs, paint)
    yield from hazard_lines(summary.hazards, paint)


def global_draw_lines(summary: Summary, paint: Painter) -> Iterator[str]:
    """Nothing, if the run is known to have left every global generator alone."""
    sites = [site for site in summary.sites if is_global(site.generator)]
    if sites:
        yield f"Global generators gave {plural(sum(site.draws for site in sites), 'draw')}."
        yield ""
        yield from _sites(sites, paint)
        yield ""
        yield help_line("give each of these a generator of its own", None, paint)
    moved = (
        gap for process in summary.trace.processes for gap in process.each(process.rows(Kind.GAP))
    )
    if gaps := any(is_global(gap.form.name) for gap in moved):
        yield from hazard_lines([h for h in summary.hazards if h.kind == "gap"], paint)
    if summary.unobserved and not sites and not gaps:
        yield paint(f"Inconclusive: {'; '.join(summary.unobserved)}.")


def _sites(sites: Sequence[SiteSummary], paint: Painter) -> Iterator[str]:
    rows = [["draws", "site", "generator", "seeded", "source"]]
    for site in sites:
        text = site.place.text if site.place else ""
        text = text if len(text) <= _WIDEST_SOURCE else text[: _WIDEST_SOURCE - 3] + "..."
        rows.append(
            [f"{site.draws:,}", str(site.place or "-"), site.generator, how_seeded(site), text]
        )
    lines = table_lines(rows, paint)
    yield next(lines)
    indent = " " * (max(len(row[0]) for row in rows) + 4)
    for site, line in zip(sites, lines, strict=True):
        yield line
        yield from (paint(indent + detail, "dim") for detail in beneath_site(site))


def how_seeded(site: SiteSummary) -> str:
    if site.how in _UNPLACED:
        return _UNPLACED[site.how]
    where = str(site.seeded_at or "-")
    if site.how == "seed":
        small = len(site.seeds) == 1 and 0 <= min(site.seeds) < 2**32
        many = f" ({len(site.seeds):,} seeds)" if len(site.seeds) > 1 else ""
        return where + (f" (seed {min(site.seeds)})" if small else many)
    return f"{where} ({'from the OS' if site.how == 'entropy' else 'restored'})"


def beneath_site(site: SiteSummary) -> Iterator[str]:
    """Under a trainer one line of the user's makes every draw, so show what is beneath it."""
    parts: dict[str, int] = {}
    for (library, module), count in site.beneath.items():
        inside_torch = library is None or library.file.startswith("torch/nn/")
        name = module or ("" if inside_torch or not library else f"{library} {library.function}")
        parts[name] = parts.get(name, 0) + count
    if set(parts) == {""}:
        return
    ordered = sorted(parts.items(), key=lambda part: (-part[1], part[0]))
    for name, count in ordered[:_MOST_BENEATH]:
        yield f"{count:,} in {name or 'the line itself'}"
    if len(ordered) > _MOST_BENEATH:
        rest = ordered[_MOST_BENEATH:]
        yield f"{sum(count for _, count in rest):,} in {plural(len(rest), 'other place')}"
