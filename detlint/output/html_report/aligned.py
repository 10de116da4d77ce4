"""The table of both runs' draws around the divergence."""

import math
from collections.abc import Iterator, Sequence

from detlint.output.html_report.markup import (
    Content,
    Markup,
    note,
    row,
    section,
    shorten,
    table,
    tag,
    wide_row,
)
from detlint.output.html_report.neighbourhood import Neighbourhood, Pairing, around
from detlint.output.html_report.runs import Parting, ShownRun
from detlint.output.runtime_text import numbers
from detlint.output.terminal import plural
from detlint.runtime.compare.causes.catalogue import describe
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Event

_CONTEXT = 3
_HAPPENINGS = {
    Kind.RESEED: "seeded from the operating system",
    Kind.RESTORE: "state restored",
    Kind.GAP: "moved by code that detlint cannot see",
}


def aligned_section(runs: Sequence[ShownRun], parting: Parting | None, racing: bool) -> Content:
    near = parting and around(runs, parting, racing)
    if not parting or not near:
        return None
    headings: list[Content] = ["step", *(tag(f"span.run{run.side}", run.name) for run in runs), ""]
    names = " and ".join(dict.fromkeys(process.name for process in near.processes))
    remarks = [f"What {names} did, in order. Equal rows have the same generator state and values."]
    if all(pairing.status == "equal" for pairing in near.pairings) and not any(parting.events):
        remarks.append("The runs part in a result, not in these draws.")
    return section(
        "aligned",
        "Draws around the divergence",
        table(headings, _rows(near, runs, parting), "aligned"),
        note(" ".join(remarks)),
    )


def _rows(near: Neighbourhood, runs: Sequence[ShownRun], parting: Parting) -> Iterator[Markup]:
    pairings = near.pairings
    culprits = [
        index
        for index, pairing in enumerate(pairings)
        if parting.culprit and parting.culprit in (pairing.first, pairing.second)
    ]
    shown = {
        index
        for middle in (near.centre, *culprits)
        for index in range(max(0, middle - _CONTEXT), min(len(pairings), middle + _CONTEXT + 1))
    }
    for index in sorted(shown):
        if index > min(shown) and index - 1 not in shown:
            skipped = index - max(earlier for earlier in shown if earlier < index) - 1
            yield wide_row(4, plural(skipped, "more row"))
        central = index == near.centre and any(parting.events)
        mark = "the cause" if index in culprits else "the runs part" if central else None
        yield _row(pairings[index], runs, mark)


def _row(pairing: Pairing, runs: Sequence[ShownRun], mark: str | None) -> Markup:
    events = pairing.first, pairing.second
    run, event = next((run, event) for run, event in zip(runs, events, strict=True) if event)
    status = pairing.status
    word: str = f"only {run.name}" if status == "one-sided" else status
    if mark and status == "equal" and event.kind == Kind.DRAW:  # two layers swap their weights
        status, word = "different", "other use"
    verdict = tag(f"span.badge.{status}", word)
    return row(
        f"{event.step + run.offset:,}",
        *(_cell(event) if event else None for event in events),
        [verdict, tag("div.mark", mark) if mark else None],
        style=f"{status}.marked" if mark else status,
    )


def _cell(event: Event) -> Content:
    place, site, values = event.place, event.site, event.numbers
    beneath = site.module and f"module {site.module}"
    if site.library and site.library != place and not beneath:
        beneath = f"in {site.library}"
    details = [_happening(event), event.form.name, beneath, site.thread]
    more = math.prod(event.form.shape) > len(values)
    return [
        tag("div.line", tag("b", str(place)), " ", shorten(place.text, 120)) if place else None,
        tag("div.detail", " · ".join(filter(None, details))),
        tag("div.values", numbers(values, more)) if values else None,
    ]


def _happening(event: Event) -> str:
    if event.kind == Kind.SEED:
        return f"seed {event['value']}"
    if event.kind in _HAPPENINGS:
        return _HAPPENINGS[event.kind]
    what = describe(event.form).replace("`", "")
    if event.kind != Kind.DRAW:
        return what
    return f"{what}, {event['count']:,} times" if event["count"] > 1 else what
