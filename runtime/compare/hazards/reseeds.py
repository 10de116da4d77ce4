"""A constant seed, in a library or a helper, that replaces the seed of the run."""

import re
from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.causes.catalogue import generator_name
from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.source_questions import source_questions
from detlint.runtime.compare.hazards.training_draws import Usage
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Flag, Kind, Place, Seeding
from detlint.runtime.store.sources import source_text
from detlint.runtime.store.trace import Event, Process


def reseed_hazards(usage: Usage, provenance: Provenance) -> Iterator[Hazard]:
    process = usage.leader
    facts: list[Seeding] = process.facts.get("seeding", [])
    seedings = {event: fact for fact in facts if (event := _event(process, fact))}
    if not any(fact.ordinal for fact in facts):
        return
    lines = [(draws.event(len(draws) - 1), draws) for draws in usage.lines.values()]
    for draw, draws in [*lines, *((draw, None) for draw in _first_weight(process, provenance))]:
        seeding = provenance.origin(draw).event
        if seeding is None or seeding not in seedings or not seedings[seeding].ordinal:
            continue
        is_training = draws is not None and usage.feeds_training(draws)
        if not is_training and draws is not None and usage.trains(process):
            continue
        later, seed = seedings[seeding], seeding["value"]
        name = generator_name(later.generator)
        if later.default_of and is_training and _was_not_chosen(seeding, later, seedings):
            first = next(e for e, fact in seedings.items() if fact.default_of == later.default_of)
            blanks = {"generator": name, "seed": seed, "setting": later.default_of}
            yield Fault.SEED_DEFAULTED.at(draw.place, first.place, **blanks)
            continue
        fixed = source_questions().seed_written_at(process, later.stack, seed)
        if fixed is None or _is_own_draw(draw, fixed, later, is_training):
            continue
        if any(
            _is_seed_of_run(event, fact, fixed, seed)
            for event, fact in seedings.items()
            if fact.generator == later.generator and fact.ordinal < later.ordinal
        ):
            blanks = {"generator": name, "seed": seed, "fixed": fixed}
            yield Fault.SEED_REPLACED.at(draw.place, seeding.site.user or fixed, **blanks)


def _event(process: Process, fact: Seeding) -> Event | None:
    rows = process.rows(Kind.SEED, background=True)
    rows = rows[process.by_form(rows, lambda form: form.name == fact.generator)]
    return Event(process, int(rows[fact.ordinal])) if fact.ordinal < len(rows) else None


def _was_not_chosen(seeding: Event, later: Seeding, seedings: dict[Event, Seeding]) -> bool:
    """Whether the program seeded with other numbers alone, and nowhere mentions this one."""
    process, seed = seeding.process, seeding["value"]
    own = {
        event["value"]
        for event, fact in seedings.items()
        if fact.generator == later.generator
        and fact.ordinal < later.ordinal
        and not fact.default_of
    }
    texts = [source_text(process, file) or "" for file in {place.file for place in later.stack}]
    is_mentioned = _mentions(" ".join([*texts, *process.arguments]), seed)
    return bool(own) and seed not in own and not is_mentioned


def _mentions(text: str, number: int) -> bool:
    return str(number) in re.findall(r"\b\d+\b", text)


def _first_weight(process: Process, provenance: Provenance) -> list[Event]:
    """Unless the initial weights have several seeds: a frozen part may well have its own."""
    rows = process.rows(Kind.DRAW)
    rows = rows[process.flagged(rows, Flag.INIT) & (process.steps(rows) == 0)]
    return process.each(rows[:1]) if len(np.unique(provenance.streams(process, rows))) == 1 else []


def _is_own_draw(draw: Event, fixed: Place, seeding: Seeding, is_training: bool) -> bool:
    """Code that seeds for its own draws means to. The harm is in what it leaves to the rest."""
    places = list(filter(None, (draw.site.user, draw.site.library, *draw.site.callers)))
    if not is_training:
        return any(place.file == fixed.file for place in places)
    in_script = fixed.file == seeding.stack[-1].file
    return in_script and any(_same_function(place, fixed) for place in places)


def _is_seed_of_run(event: Event, seeding: Seeding, later: Place, later_seed: int) -> bool:
    """One that the user chooses: an option, a named constant against a bare number, or any in the
    script against one in another file. Two seeds in one function are both meant."""
    own = [place for place in seeding.stack if place.text]
    if not own or any(_same_function(place, later) for place in own):
        return False
    written = source_questions().seed_written_at(event.process, own, event["value"])
    if written is None:
        return True
    is_named = not _mentions(written.text, event["value"]) and _mentions(later.text, later_seed)
    if is_named and event["value"] != later_seed:
        return True
    return written.file == own[-1].file and all(place.file != later.file for place in own)


def _same_function(first: Place, second: Place) -> bool:
    return (first.file, first.function) == (second.file, second.function)
