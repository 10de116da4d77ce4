"""Why two generators that should be in one state are not: how each was seeded."""

import os

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation, Shown
from detlint.runtime.compare.provenance import Origin, later_seeding
from detlint.runtime.compare.source_facts import Varying, source_facts
from detlint.runtime.store.layout import FROM_CONSTRUCTOR, FROM_ELSEWHERE, Kind, Place, is_global
from detlint.runtime.store.trace import Event, Process

_SEED_SOURCES = {
    Varying.CLOCK: "the clock",
    Varying.PROCESS_ID: "the process id",
    Varying.ENTROPY: "the operating system",
    Varying.HASH: "hash(), which Python changes on every run",
    Varying.ADDRESS: "an object's address",
}


def unseeded(draw: Event, origin: Origin, shown: Shown | None = None) -> Explanation:
    """For a draw whose `origin` is random. One run is enough to show it."""
    label = origin.event.form.name if origin.event else ""
    label = label if is_global(label) else draw.form.name
    shown = shown or (draw, None)
    words = {"generator": catalogue.generator_name(label), "call": catalogue.seeding_call(label)}
    if origin.how != "never":
        if origin.event and origin.event.form.operator == "fork":
            return Explanation(Reason.RESEEDED_BY_FORK, shown, None, words)
        reason = Reason.GLOBAL_FROM_SYSTEM if is_global(label) else Reason.OWN_FROM_SYSTEM
        return Explanation(reason, shown, origin.place, words)
    if seeding := later_seeding(draw):
        reason = Reason.DRAWN_AT_IMPORT if _runs_at_import(draw) else Reason.SEEDED_LATE
        return Explanation(reason, shown, seeding.place, words)
    started = origin.event.process if origin.event else draw.process
    if started.role != "rank" and started.parent and _seedings(started.parent, label):
        return Explanation(Reason.FRESH_INTERPRETER, shown, None, words)
    if skipped := _skipped_seeding(started, label):
        return Explanation(Reason.SEEDING_SKIPPED, shown, None, {**words, "seeding": skipped})
    return Explanation(Reason.NEVER_SEEDED, shown, None, words)


def _seedings(process: Process, label: str) -> bool:
    return bool(process.by_form(process.rows(Kind.SEED), lambda form: form.name == label).any())


def _skipped_seeding(process: Process, label: str) -> Place | None:
    if not is_global(label) or _seedings(process, label):
        return None
    return next(iter(source_facts().conditional_seedings(process, label)), None)


def _runs_at_import(draw: Event) -> bool:
    """The top level of the script itself is no import: the seeding can be moved above it."""
    line = draw.site.user
    if line is None:
        return False
    scripts = map(os.path.basename, draw.process.arguments)
    if line.function == "<module>" and os.path.basename(line.file) in scripts:
        return False
    seeding = later_seeding(draw)
    if (
        line.function == "<module>"
        and seeding
        and seeding.place
        and seeding.place.file == line.file
    ):
        return False
    return source_facts().runs_at_definition(draw.process, line)


def random_start(draws: Pair, origins: tuple[Origin, Origin]) -> Explanation | None:
    found = (unseeded(d, o, draws) for d, o in zip(draws, origins, strict=True) if o.is_random)
    return next(found, None)


def same_start(origins: tuple[Origin, Origin]) -> bool:
    first, second = (origin.event for origin in origins)
    return first is not None and second is not None and first["after"] == second["after"]


def other_start(draws: Pair, anchors: Shown, ranks: RankPair) -> Explanation:
    """`anchors` are what set each state since the last draw that both runs made."""
    words: dict[str, object] = {"generator": catalogue.generator_name(draws[0].form.name)}
    found_as_is = [a is not None and a.form.operator == FROM_ELSEWHERE for a in anchors]
    if all(found_as_is):
        return Explanation(Reason.FOUND_UNSEEDED, draws, None, words)
    first, second = (None if old else a for a, old in zip(anchors, found_as_is, strict=True))
    anchor = first or second
    if any(a and a.kind == Kind.GAP for a in anchors):
        return Explanation(Reason.MOVED_UNSEEN, draws, None, words)
    if anchor is None:
        return Explanation(Reason.OTHER_STATE, draws, None, words)
    if first is None or second is None:
        verb = "restores" if anchor.kind == Kind.RESTORE else "seeds"
        words |= {"run": ranks.run_name(anchor.process), "verb": verb, "step": anchor.step}
        return Explanation(Reason.ONE_SIDED_SEEDING, draws, anchor.place, words)
    if Kind.RESTORE in (first.kind, second.kind):
        restore = first if first.kind == Kind.RESTORE else second
        return Explanation(Reason.OTHER_RESTORE, draws, restore.place, words)
    return _other_seed(draws, first, second, words)


def _other_seed(draws: Pair, first: Event, second: Event, words: dict[str, object]) -> Explanation:
    seeds = first["value"], second["value"]
    is_built = any(each.form.operator == FROM_CONSTRUCTOR for each in (first, second))
    if seeds[0] == seeds[1] and (is_built or first.form.name != second.form.name):
        return Explanation(Reason.OTHER_ALGORITHM, draws, second.place, {"seed": seeds[0]})
    if seeds[0] == seeds[1] and first.kind == Kind.SEED:
        return Explanation(Reason.MOVED_AFTER_SEEDING, draws, draws[0].place, words)
    words["seeds"] = f": {seeds[0]} and {seeds[1]}" if seeds[0] != seeds[1] else ""
    line = first.site.user
    found = source_facts().origins(first.process, line) if line else []
    # hash() of numbers is the same in every run, so what it is given is the likelier source.
    for suspect in sorted(found, key=lambda suspect: suspect.kind is Varying.HASH):
        if suspect.kind in _SEED_SOURCES:
            words |= {"source": _SEED_SOURCES[suspect.kind], "line": suspect.place}
            return Explanation(Reason.VARYING_SEED, draws, first.place, words)
    return Explanation(Reason.OTHER_SEED, draws, first.place, words)
