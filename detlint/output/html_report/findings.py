"""What a page says in words: the verdict, the cause, warnings and hazards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from detlint.output.html_report.excerpts import excerpt
from detlint.output.html_report.markup import Content, Markup, note, prose, section, tag
from detlint.output.runtime_text import numbers
from detlint.output.terminal import plural
from detlint.runtime.compare.report import Divergence, Evidence, Hazard, Report, Side
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Trace

_MOST_LISTED = 20


def banner(
    kind: str, title: str, subtitle: Content, counts: dict[str, int], caption: str
) -> Markup:
    figures = (tag("div", tag("dt", name), tag("dd", f"{n:,}")) for name, n in counts.items())
    return tag(
        f"header.{kind}",
        tag("p.kind", kind),
        tag("h1", prose(title)),
        tag("p", subtitle) if subtitle else None,
        tag("div.counts", note(caption), tag("dl", figures)) if counts else None,
    )


def verdict_banner(report: Report) -> Markup:
    found = report.divergence
    where: Content = None
    if found and found.process:  # two checkpoints have none
        step = "" if found.step is None else f" at step {found.step:,}"
        where = ["The runs part in ", tag("b", found.process), f"{step}."]
    return banner(report.verdict, report.outcome, where, report.compared, "Compared")


def warnings(sentences: Sequence[str]) -> Content:
    if not sentences:
        return None
    items = [tag("li", prose(sentence)) for sentence in sentences[:_MOST_LISTED]]
    return tag("aside", tag("ul", items), _rest(len(sentences), "more warning"), id="warnings")


def report_warnings(report: Report) -> Content:
    leftovers = [
        f"Run {left.run} read {left.file}{f' at {left.site}' if left.site else ''}, which an "
        "earlier run wrote. Reset it with `--before-each CMD`, or write it beneath "
        "`$DETLINT_RUN_DIR`."
        for left in report.leftovers
    ]
    return warnings([*leftovers, *report.unobserved, *report.notes])


def cause_section(report: Report, traces: Sequence[Trace]) -> Content:
    found = report.divergence
    if found is None:
        return None
    return section(
        "cause",
        "Possible cause" if found.evidence is Evidence.SUSPECTED else "Cause",
        tag("p.message", tag("span.badge.different", found.cause), " ", _sentence(found.message)),
        _excerpts(found, report.pair, traces),
        _help(found.help, found.rule),
    )


def _excerpts(
    found: Divergence, pair: tuple[int, int], traces: Sequence[Trace]
) -> Iterator[Markup]:
    roles: dict[Place, str] = {}
    if found.origin:
        roles[found.origin] = "the line to change"
    if found.caller:
        roles.setdefault(found.caller, "the call that only one run makes")
    if found.site:
        roles.setdefault(found.site, "where it shows")
    for number, side in zip(pair, found.sides, strict=True):
        if side and side.place:
            roles.setdefault(side.place, f"where it shows in run {number}")
    sides = found.sides
    if sides[0] and sides[1] and sides[0].numbers == sides[1].numbers:  # they would prove nothing
        sides = replace(sides[0], numbers=()), replace(sides[1], numbers=())
    for place, role in roles.items():
        details = [
            _side(f"run{index}", f"run {number}", side)
            for index, (number, side) in enumerate(zip(pair, sides, strict=True))
            if side and side.place == place
        ]
        if found.culprit and place == found.origin and found.culprit not in found.sides:
            details.insert(0, _side("", "the cause", found.culprit))
        yield excerpt(place, traces, role, details)


def _side(style: str, name: str, side: Side) -> Content:
    values = side.numbers and numbers(side.numbers, math.prod(side.shape) > len(side.numbers))
    beneath = [f"module {side.module}"] if side.module else []
    beneath += [f"{side.library} in {side.library.function}"] if side.library else []
    if not values and not beneath:
        return None
    return tag(
        "div.side",
        tag(f"span.{style}", name),
        tag("span.values", values) if values else None,
        tag("span.detail", ", ".join(beneath)),
    )


def hazard_section(hazards: Sequence[Hazard], traces: Sequence[Trace]) -> Content:
    if not hazards:
        return None
    articles = [_hazard(hazard, traces) for hazard in hazards[:_MOST_LISTED]]
    return section("hazards", "Hazards", articles, _rest(len(hazards), "more hazard"))


def _hazard(hazard: Hazard, traces: Sequence[Trace]) -> Markup:
    roles = {hazard.site: "where it shows", hazard.origin: "the line to change"}
    return tag(
        "article",
        tag("p.message", tag("span.badge.one-sided", hazard.kind), " ", _sentence(hazard.message)),
        (excerpt(place, traces, role) for place, role in reversed(roles.items()) if place),
        _help(hazard.help, hazard.rule),
    )


def _sentence(message: str) -> Content:
    """Messages are written to follow a colon. Names such as torch and rank0 keep their case."""
    first = message.partition(" ")[0]
    plain = first.isalpha() and first not in ("torch", "main")
    return prose(message[0].upper() + message[1:] if plain else message)


def _help(action: str, rule: str | None) -> Markup:
    explain = prose(f" (see `detlint explain {rule}`)") if rule else None
    return tag("p.help", tag("b", "Help: "), prose(action), explain)


def _rest(count: int, noun: str) -> Content:
    left = count - _MOST_LISTED
    return note(f"The JSON output lists {plural(left, noun)}.") if left > 0 else None
