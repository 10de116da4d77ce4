"""The waits and transfers of runs with `--syncs`, ranked."""

from collections.abc import Sequence

from detlint.output import sync_text
from detlint.output.html_report.markup import (
    Content,
    note,
    prose,
    row,
    section,
    table,
    tag,
    wide_row,
)
from detlint.output.html_report.tables import source_line
from detlint.output.terminal import plural
from detlint.runtime.compare.syncs import SyncCounts

_MOST_ROWS = 100


def sync_section(runs: Sequence[SyncCounts | None], newer_first: bool = False) -> Content:
    """Of one run, or of the two that were compared."""
    counted = {number: run for number, run in enumerate(runs[:2], 1) if run}
    if not counted:
        return None
    found = list(counted.values())[:: -1 if newer_first else 1]
    totals = sync_text.change(*found) if len(found) == 2 else sync_text.totals(found[0])
    return section(
        "syncs",
        "Syncs and transfers",
        (tag("p", line) for line in totals),
        (note(prose(caveat)) for caveat in sync_text.caveats(found)),
        (
            [tag("h3", f"Run {number}") if len(runs) > 1 else None, _sites(run)]
            for number, run in counted.items()
        ),
    )


def _sites(counts: SyncCounts) -> Content:
    if not counts.sites:
        return tag("p", "Nothing waits, and nothing is copied.")
    figures = sync_text.headings(counts)
    rows = [
        row(
            *sync_text.columns(site),
            [
                source_line(site.source.place),
                (tag("div.detail", detail) for detail in sync_text.beneath(site)),
            ],
            sync_text.what(site),
        )
        for site in counts.sites[:_MOST_ROWS]
    ]
    if rest := len(counts.sites[_MOST_ROWS:]):
        rows.append(wide_row(len(figures) + 2, plural(rest, "more site")))
    return table([*figures, "site", "what"], rows)
