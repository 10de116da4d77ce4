"""Why two generators that should be in one state are not: seeds and races."""

from dataclasses import replace

from detlint.runtime.compare import source
from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.provenance import Origin
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import FROM_ELSEWHERE, Kind
from detlint.runtime.store.trace import Event

_SEED_SOURCES = {
    "clock": "the clock or the process id",
    "entropy": "the operating system",
    "hash": "hash() or id(), which Python changes on every run",
}


def random_start(draws: Pair, origins: tuple[Origin, Origin]) -> Divergence | None:
    for draw, origin in zip(draws, origins, strict=True):
        if origin.is_random:
            said = catalogue.unseeded(draw, origin)
            return Divergence.at(draws, said.cause, said.message, said.help, said.origin, said.rule)
    return None


def same_start(origins: tuple[Origin, Origin]) -> bool:
    first, second = (origin.event for origin in origins)
    return first is not None and second is not None and first["after"] == second["after"]


def other_start(
    draws: Pair, anchors: tuple[Event | None, Event | None], ranks: RankPair
) -> Divergence:
    """`anchors` are what set each state since the last draw that both runs made."""
    name = catalogue.generator_name(draws[0].form.name)
    found_as_is = [a is not None and a.form.operator == FROM_ELSEWHERE for a in anchors]
    if all(found_as_is):
        message = f"nothing in the trace seeds {name}, and each run finds it in another state."
        return Divergence.at(draws, "unseeded", message, "seed it inside the traced code")
    first, second = (None if old else a for a, old in zip(anchors, found_as_is, strict=True))
    anchor = first or second
    if anchor is None or any(a and a.kind == Kind.GAP for a in anchors):
        message = f"{name} is in another state here, and nothing that was recorded says why."
        return Divergence.at(draws, "other", message, "look for compiled code that draws from it")
    if first is None or second is None:
        verb = "restores" if anchor.kind == Kind.RESTORE else "seeds"
        message = f"only {ranks.run_name(anchor.process)} {verb} {name} at step {anchor.step}."
        action = "do so in both runs, or use a generator of its own for what needs that state"
        return Divergence.at(draws, "different-seed", message, action, anchor.place)
    if Kind.RESTORE in (first.kind, second.kind):
        restore = first if first.kind == Kind.RESTORE else second
        message = f"{name} is restored to a state that the other run does not have."
        action = "check where that state was saved"
        return Divergence.at(draws, "state-not-restored", message, action, restore.place)
    return _other_seed(draws, first, second, name)


def _other_seed(draws: Pair, first: Event, second: Event, name: str) -> Divergence:
    seeds = first["value"], second["value"]
    if seeds[0] == seeds[1] and first.kind == Kind.SEED:
        message = f"this draw depends on {name}, which has one seed but two states."
        action = "give the draw a seeded generator of its own, so that other draws cannot move it"
        return Divergence.at(draws, "different-seed", message, action, draws[0].place, "DET101")
    numbers = f": {seeds[0]} and {seeds[1]}" if seeds[0] != seeds[1] else ""
    message = f"{name} gets another seed in each run{numbers}."
    suspect = source.nearest(first, tuple(_SEED_SOURCES))
    if suspect:
        message += f" It comes from {_SEED_SOURCES[suspect.kind]} ({suspect.place})."
    action = "derive the seed from fixed values only, such as the step, the rank and the worker"
    rule = "DET502" if suspect else None
    return Divergence.at(draws, "different-seed", message, action, first.place, rule)


def other_workers(draw: Event, batch: Event, counts: list[int]) -> Divergence:
    message = (
        f"the loader has {counts[0]} workers in one run and {counts[1]} in the other, and a sample "
        "draws from the generator of whichever process loads it."
    )
    action = "seed a generator for each sample, from its index and the epoch"
    origin = batch.loader.place if batch.loader else None
    found = Divergence.at((draw, None), "different-seed", message, action, origin)
    return replace(found, sides=(None, None))


def thread_race(draws: Pair, intruder: Event) -> Divergence:
    name = catalogue.generator_name(intruder.form.name)
    message = f"several threads draw from {name}, so scheduling decides which gets which numbers."
    action = "give each thread, or each task, a seeded generator of its own"
    return Divergence.at(draws, "race", message, action, intruder.place)


def pool_race(draws: Pair) -> Divergence:
    message = "a pool's tasks share their worker's generator, and land on any worker."
    action = "seed a generator in each task, from the task's own number"
    return Divergence.at(draws, "race", message, action, draws[0].place)


def with_unordered_source(found: Divergence, event: Event) -> Divergence:
    """Move the blame for an order to the set that the source shows behind it, if there is one."""
    suspect = source.nearest(event, ("set",))
    if suspect is None:
        return found
    action = "the order comes from this set; sort it, or use a list or a dict"
    return replace(found, origin=suspect.place, help=action, rule="DET401")
