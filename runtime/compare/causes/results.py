"""Why a result differs when no draw explains it, as far as the traces themselves can say."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detlint.runtime.compare import source
from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.keys import match, token
from detlint.runtime.compare.align.overwritten import seen_overwritten
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.causes import seeds as seed_causes
from detlint.runtime.compare.report import Divergence, Leftover
from detlint.runtime.store.layout import Flag, Kind, Place
from detlint.runtime.store.trace import Event, Process

_ASSIGNED = re.compile(r"(?:\w+\.)*(\w+)\s*=[^=]")
_NUMPY = re.compile(r"\b(np|numpy)\.(empty|ndarray)")
_NOUNS = {
    Kind.BATCH: "batch",
    Kind.DRAW: "draw's input",
    Kind.DUMP: "tensor",
    Kind.LOSS: "loss",
    Kind.READBACK: "value",
    Kind.SAVED: "saved tensor",
}
_SUSPECTS = {
    "set": (
        "order",
        "the order of a set reaches the data, and it changes from run to run.",
        "iterate over sorted(...), or use a list or a dict",
        "DET401",
    ),
    "listing": (
        "order",
        "a directory is listed in another order in each run, and that order reaches the data.",
        "wrap the listing in sorted(...)",
        "DET402",
    ),
    "completion": (
        "race",
        "results are gathered in the order in which they finish.",
        "gather them in the order in which they were submitted",
        "DET403",
    ),
    "thread": (
        "race",
        "threads or processes add their results in the order in which they finish.",
        "give each result a fixed position",
        "DET403",
    ),
    "clock": (
        "other",
        "a value from the clock or the process id reaches the computation.",
        "replace it with something that every run agrees on",
        None,
    ),
    "entropy": (
        "unseeded",
        "randomness from the operating system, which no seed reaches, enters the computation.",
        "draw from a seeded generator instead",
        "DET501",
    ),
    "hash": (
        "other",
        "hash() or id() reaches the computation, and Python changes them on every run.",
        "use a fixed hash, such as zlib.crc32",
        None,
    ),
    "empty": (
        "uninitialised",
        "the data differs as it reaches torch, and comes from memory that was never cleared.",
        "fill all of it, or allocate it with zeros",
        "DET404",
    ),
}
# Lowest first. Correct programs are full of the last two.
_RANKS = {"listing": -1, "completion": -1, "thread": 1, "empty": 2}


def evident(differences: list[Pair]) -> Divergence | None:
    """A cause that needs no further run."""
    first = differences[0]
    loader = first[0].loader
    if first[0].kind == Kind.BATCH and loader and not loader.in_order:
        message = "with in_order=False, the loader yields whichever worker's batch is ready first."
        action = "remove in_order=False"
        return Divergence.at(first, "race", message, action, loader.place, "DET403")
    initial = next((pair for pair in differences if pair[0].kind == Kind.INITIAL), None)
    swapped = _swapped_weights(initial) if initial else _swapped_layers(first)
    raced = _shared_generator(first) or _training_threads(first) or _training_processes(first)
    return swapped or raced or _reading_thread(differences)


def _swapped_weights(pair: Pair) -> Divergence | None:
    x, y = pair
    values = [e.process.events["value"][e.process.rows(Kind.INITIAL)] for e in pair]
    if x["value"] not in values[1].tolist() or y["value"] not in values[0].tolist():
        return None
    draws = _initialisations(x.process, x.row)
    hits = [draw for draw in draws if draw["value"] == x["value"]]
    size = np.prod(x.form.shape)
    hits = hits or [draw for draw in draws if np.prod(draw.form.shape) == size]
    return misplaced_draws(pair, hits[-1]) if hits else None


def misplaced_draws(shown: Pair, draw: Event) -> Divergence:
    message = "both runs make the same draws, but they go to different parameters."
    action = "build or initialise the layers in the same order"
    found = replace(
        Divergence.at(shown, "order", message, action), site=draw.place, origin=draw.place
    )
    return seed_causes.with_unordered_source(found, draw)


def _initialisations(process: Process, before: int) -> list[Event]:
    rows = process.rows(Kind.DRAW)
    rows = rows[(rows < before) & process.flagged(rows, Flag.INIT)]
    return process.each(np.setdiff1d(rows, seen_overwritten(process)))


def _swapped_layers(pair: Pair) -> Divergence | None:
    """Two programs that give their layers the same names, and build them in another order."""
    draws = [_initialisations(event.process, event.row) for event in pair]
    names = [
        [
            found[1] if (found := _ASSIGNED.match(d.place.text if d.place else "")) else ""
            for d in side
        ]
        for side in draws
    ]
    if sorted(names[0]) != sorted(names[1]):
        return None
    for x, y, name, other in zip(*draws, *names, strict=True):
        if name != other and x["value"] == y["value"]:
            return misplaced_draws((x, y), x)
    return None


def _shared_generator(pair: Pair) -> Divergence | None:
    """Threads that make like draws from one generator leave equal draws, in other hands."""
    first, second = (Table([(event.process, event.process.rows(Kind.DRAW))]) for event in pair)
    at_a, at_b = match(first["before"], second["before"])
    threads = [table.by_site(lambda site: token(site.thread)) for table in (first, second)]
    generators = first["generator"]
    moved = (threads[0][at_a] != threads[1][at_b]) & (first["time"][at_a] <= pair[0]["time"])
    for generator in np.unique(generators[at_a[moved]])[:100]:
        own = generators == generator
        seedings = pair[0].process.rows(Kind.SEED)
        reseeded = (pair[0].process.events["generator"][seedings] == generator).sum() > 1
        if len(np.unique(threads[0][own])) > 1 and not reseeded:
            at = np.flatnonzero(moved & own[at_a])[0]
            x, y = first.event(at_a[at]), second.event(at_b[at])
            return seed_causes.thread_race((x, y), x if x.site.thread else y)
    return None


def _training_threads(pair: Pair) -> Divergence | None:
    process = pair[0].process
    rows = process.rows(Kind.LOSS)
    threads = process.by_site(rows, lambda site: site.thread, object)
    if len(set(threads)) < 2:
        return None
    message = "several threads train at once, so scheduling decides what each one sees."
    loss = Event(process, int(rows[threads != ""][0]))
    return Divergence.at(pair, "race", message, "train on one thread", loss.place)


def _training_processes(pair: Pair) -> Divergence | None:
    process = pair[0].process
    losses = process.rows(Kind.LOSS)
    if "shared-weights" not in process.facts or process.role != "process" or not len(losses):
        return None
    message = "processes update shared weights at once, so scheduling decides what each one sees."
    action = "average their gradients in a fixed order, as DistributedDataParallel does"
    return Divergence.at(pair, "race", message, action, Event(process, int(losses[0])).place)


def _reading_thread(differences: list[Pair]) -> Divergence | None:
    """Training agrees at every step, and what a side thread saves of it does not."""
    if any(x.kind != Kind.SAVED or not x.site.thread for x, _ in differences):
        return None
    saved = differences[0][0]
    process = saved.process
    later = process.rows(Kind.WEIGHT)
    if saved.site.thread == process.lead_thread or not (later > saved.row).any():
        return None
    message = "a thread saves these tensors while training goes on changing them."
    action = "hand the thread a copy: state_dict() alone shares the model's memory"
    return Divergence.at(differences[0], "race", message, action, saved.place)


def unexplained(pair: Pair) -> Divergence:
    x = pair[0]
    noun = _NOUNS.get(x.kind) or f"{'buffer' if x.form.operator == 'buffer' else 'weight'}"
    name = f" `{x.form.name}`" if x.form.name and x.kind != Kind.DRAW else ""
    message = f"this {noun}{name} differs, though every draw before it agrees."
    action = "`detlint verify` can rerun the program with every operator hashed, to find the line"
    return Divergence.at(pair, "other", message, action, settled=False)


def from_outside(
    pair: Pair, reordered: bool = False, later_lines: Sequence[Place] = ()
) -> Divergence | None:
    """Data that differs as it enters torch: what Python did to it is in the source."""
    x = pair[0]
    start = x.loader.place if x.kind == Kind.BATCH and x.loader else None
    suspects = [found for line in (start, *later_lines) for found in source.suspects(x, line)]
    listings = _differing_listings(pair)
    unsorted = [place for place in listings if "sorted(" not in place.text]
    kinds = {suspect.kind for suspect in suspects}
    if x.kind == Kind.OPERATOR:  # the operators themselves have cleared torch's allocations
        suspects = [s for s in suspects if s.kind != "empty" or _NUMPY.search(s.place.text)]
    suspects.sort(key=lambda suspect: _RANKS.get(suspect.kind, 0))
    unproved = ("clock", "empty") if reordered else ()
    for suspect in suspects:
        if suspect.kind == "empty" and unsorted and "listing" not in kinds:
            break
        proved = suspect.kind != "listing" or str(suspect.place) in map(str, listings)
        if proved and suspect.kind not in unproved:
            found = _blame(pair, suspect.kind, suspect.place)
            return replace(found, cause="order") if reordered and suspect.kind == "hash" else found
    if unsorted and "listing" not in kinds:
        return _blame(pair, "listing", unsorted[-1])
    return None


def _blame(pair: Pair, kind: str, place: Place) -> Divergence:
    cause, message, action, rule = _SUSPECTS[kind]
    return Divergence.at(pair, cause, message, action, place, rule, settled=kind != "empty")


def _differing_listings(pair: Pair) -> list[Place]:
    first, second = (
        Table((p, p.rows(Kind.LISTING)) for p in {event.process: 0, event.process.leader: 0})
        for event in pair
    )
    keys = [table.by_form(lambda form: token(form.shape)) for table in (first, second)]
    at_a, at_b = match(*keys)
    differ = (first["value"][at_a] != second["value"][at_b]) & (
        first["time"][at_a] < pair[0]["time"]
    )
    return [place for at in np.sort(at_a[differ])[:1000] if (place := first.event(at).place)]


def not_repeated(found: Divergence, leftovers: tuple[Leftover, ...]) -> Divergence:
    """For a difference that the extra runs did not show again."""
    if leftovers:
        message = f"{found.message} Later runs agree, and read {leftovers[0].file} as run 2 did."
        action = "make what is loaded from that file equal to what the first run computes"
        return replace(found, message=message, help=action, origin=leftovers[0].site)
    if found.if_timing:
        return found.if_timing
    message = f"{found.message} Two more runs, with every operator hashed, agreed."
    action = "suspect timing, compiled kernels, or memory that nothing has filled"
    return replace(found, message=message, help=action)


def blame_string_hashes(found: Divergence) -> Divergence:
    return replace(
        found,
        cause="order",
        message="the runs agree once PYTHONHASHSEED is fixed, so the order of a set of strings, or "
        "a string's hash, reaches this line.",
        help="find the set that feeds it, and iterate over sorted(...)",
        rule="DET401",
        origin=None,
        settled=True,
    )
