"""The waits and transfers of `--syncs`, in words, for the terminal and the page."""

from collections.abc import Iterator, Sequence

from detlint.output.runtime_text import table_lines
from detlint.output.terminal import Painter, plural
from detlint.output.units import byte_size, rate
from detlint.runtime.compare.syncs import Amounts, SyncCounts, SyncSite
from detlint.runtime.store.sync_layout import SyncKind

ESTIMATE = (
    "This is an estimate: no accelerator was used, so it counts what would wait or be copied if "
    "the model, and what goes through `.to(device)`, were on one."
)
COMPILED = (
    "Compiled code ran. Its copies and `.tolist()` are not counted, and an estimate may miss "
    "other waits in it or on its results."
)
_MOST_SITES = 20
_WIDEST_SOURCE = 60
_DETAILS = {
    SyncKind.SHAPE: ": the size depends on values",
    SyncKind.DOWNLOAD: " to the host",
    SyncKind.UPLOAD: " to the device",
    SyncKind.IMPLICIT_UPLOAD: ": sends host data",
}


def what(site: SyncSite) -> str:
    source = site.source
    blocking = "" if site.total.syncs else ", non-blocking"
    detail = _DETAILS.get(source.kind, "")
    if source.kind in (SyncKind.UPLOAD, SyncKind.DOWNLOAD) and source.operator != "backward":
        return f"copy{detail}{blocking}"
    during = ", in backward" if source.in_backward and source.operator != "backward" else ""
    return source.operation.replace("`", "") + during + detail + blocking


def beneath(site: SyncSite) -> Iterator[str]:
    source = site.source
    if source.library:
        yield f"in {source.library} {source.library.function}"
    if widened := source.widened:
        where = f" at {widened.place}" if widened.place not in (None, source.place) else ""
        times = f", so {site.widening_factor:g} times the bytes"
        yield f"widened on the host from {widened.narrow} to {widened.wide}{where}{times}"


def columns(site: SyncSite) -> list[str]:
    """The figures under `headings`."""
    usual = site.per_step or site.total
    size = byte_size(usual.bytes) if usual.bytes else "-"
    return [rate(usual.syncs), size, f"{site.count:,}"]


def headings(counts: SyncCounts) -> list[str]:
    unit = "" if counts.per_step is None else "/step"
    return [f"syncs{unit}", f"bytes{unit}", "times"]


def totals(counts: SyncCounts) -> list[str]:
    usual, unit = counts.usual, _unit([counts])
    return [
        f"syncs{unit}: {rate(usual.syncs)}{_uploads(usual)}{_basis([counts])}",
        f"transfers{unit}: {_transfers(usual)}",
    ]


def change(first: SyncCounts, second: SyncCounts) -> list[str]:
    unit = _unit([first, second])
    before, after = (each.usual if unit else each.total for each in (first, second))
    syncs = f"{rate(before.syncs)} before, {rate(after.syncs)} after"
    lines = [f"syncs{unit}: {syncs}{_basis([first, second])}"]
    if before.blocking_uploads or after.blocking_uploads:
        uploads = f"{rate(before.blocking_uploads)} before, {rate(after.blocking_uploads)} after"
        lines.append(f"of those, blocking copies to the device: {uploads}")
    if before.bytes or after.bytes:
        lines.append(
            f"bytes copied{unit}: {byte_size(before.bytes)} before, {byte_size(after.bytes)} after"
        )
    return lines


def caveats(runs: Sequence[SyncCounts]) -> list[str]:
    notes = [ESTIMATE] * any(run.device is None for run in runs)
    return notes + [COMPILED] * any(run.has_compiled_code for run in runs)


def _unit(runs: Sequence[SyncCounts]) -> str:
    return "" if any(run.per_step is None for run in runs) else " a step"


def _basis(runs: Sequence[SyncCounts]) -> str:
    bases = [f"on {run.device}" if run.device else "estimated" for run in runs]
    named = {run.process for run in runs} - {"main"}
    process = f", in {' and '.join(sorted(named))}" if named else ""
    return f" ({', then '.join(dict.fromkeys(bases))}{process})"


def _uploads(amounts: Amounts) -> str:
    count = amounts.blocking_uploads
    return f", of which {rate(count)} for blocking copies to the device" if count else ""


def _transfers(amounts: Amounts) -> str:
    text = f"{rate(amounts.transfers)}; {byte_size(amounts.bytes_to_device)} to the device"
    if amounts.widened_bytes:
        text += f" ({byte_size(amounts.widened_bytes)} of it from widening on the host)"
    return f"{text}, {byte_size(amounts.bytes_to_host)} to the host"


def sync_lines(counts: SyncCounts | None, paint: Painter) -> Iterator[str]:
    """For `trace` and `show`."""
    if counts is None:
        return
    yield ""
    yield from (paint(line, "bold") for line in totals(counts))
    yield from map(paint, caveats([counts]))
    if not (sites := counts.sites[:_MOST_SITES]):
        return
    yield ""
    figures = headings(counts)
    rows = [[*figures, "site", "what", "source"]]
    for site in sites:
        place = site.source.place
        text = place.text if place else ""
        text = text if len(text) <= _WIDEST_SOURCE else text[: _WIDEST_SOURCE - 3] + "..."
        rows.append([*columns(site), str(place or "-"), what(site), text])
    lines = table_lines(rows, paint, numeric=len(figures))
    yield next(lines)
    indent = " " * (sum(max(len(row[n]) for row in rows) + 2 for n in range(len(figures))) + 2)
    for site, line in zip(sites, lines, strict=True):
        yield line
        yield from (paint(indent + detail, "dim") for detail in beneath(site))
    if rest := len(counts.sites) - len(sites):
        yield f"and {plural(rest, 'more site')}, which `show --output-format json` lists"


def change_lines(
    runs: Sequence[SyncCounts | None], newer_first: bool, paint: Painter
) -> Iterator[str]:
    """For `diff` and `verify`."""
    if not any(runs):
        return
    first, second = runs[:2] if len(runs) > 1 else (runs[0], None)
    if first and second:
        before, after = (second, first) if newer_first else (first, second)
        yield from map(paint, (*change(before, after), *caveats([before, after])))
    elif len(runs) > 1:
        yield f"Syncs were not counted in run {1 if first is None else 2}: trace it with --syncs."
