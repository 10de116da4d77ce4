"""Why a result differs when no draw explains it, as far as the traces themselves can say."""

import re
from dataclasses import replace

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.overwritten import seen_overwritten
from detlint.runtime.compare.causes import catalogue, sizes, suspects
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.report import Evidence
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Array, Event, Process

_ASSIGNED = re.compile(r"(?:\w+\.)*(\w+)\s*=[^=]")
_NOUNS = {
    Kind.BATCH: "batch",
    Kind.DUMP: "tensor",
    Kind.LOSS: "loss",
    Kind.READBACK: "value",
    Kind.SAVED: "saved tensor",
}


def swapped_weights(differences: list[Pair]) -> Explanation | None:
    """Two parameters start from each other's values."""
    pair = next((pair for pair in differences if pair[0].kind == Kind.INITIAL), None)
    if pair is None:
        return _swapped_layers(differences[0])
    x, y = pair
    values = [e.process.events["value"][_initial_rows(e)].tolist() for e in pair]
    if x["value"] not in values[1] or y["value"] not in values[0]:
        return None
    if values[0].count(x["value"]) != values[1].count(x["value"]):
        return None  # constants, of which one run has more
    draws = _initialisations(x.process, x.row)
    hits = [draw for draw in draws if draw["value"] == x["value"]]
    size = np.prod(x.form.shape)
    hits = hits or [draw for draw in draws if np.prod(draw.form.shape) == size]
    return misplaced_draws(pair, hits[-1]) if hits else None


def _initial_rows(weight: Event) -> Array:
    rows = weight.process.rows(Kind.INITIAL)
    return rows.compress(weight.process.steps(rows) == weight.step)


def misplaced_draws(shown: Pair, draw: Event) -> Explanation:
    found = Explanation(Reason.SWAPPED_WEIGHTS, shown, draw.place, site=draw.place)
    return suspects.behind_order(found, draw)


def _initialisations(process: Process, before: int) -> list[Event]:
    rows = process.rows(Kind.DRAW)
    rows = rows[(rows < before) & process.flagged(rows, Flag.INIT)]
    return process.each(np.setdiff1d(rows, seen_overwritten(process)))


def _swapped_layers(pair: Pair) -> Explanation | None:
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
            return replace(misplaced_draws((x, y), x), evidence=Evidence.SUSPECTED)  # by names
    return None


def unexplained(pair: Pair) -> Explanation:
    """Only behind a batch is the source's best guess better than hashing every operator."""
    x = pair[0]
    noun = _NOUNS.get(x.kind) or ("buffer" if x.form.operator == "buffer" else "weight")
    size = sizes.of_numbers(pair)
    words = {
        "result": f"{noun} `{x.form.name}`" if x.form.name else noun,
        "size": catalogue.SIZE.format(size=size) if size else "",
    }
    found = suspects.behind_data(pair) if x.kind == Kind.BATCH else ()
    return Explanation(Reason.UNEXPLAINED, pair, None, words, suspects=found, blames_suspect=True)
