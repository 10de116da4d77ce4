"""Draws that ranks should not share, and those that they must."""

import math
import re
from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare import source
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.hazards.repeats import draw_keys
from detlint.runtime.compare.hazards.training_draws import Usage, is_permutation
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.compare.slices import later_slices
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Event, Process

_HELD_OUT = re.compile(r"[\w., ]*(val|test|hold_?out|held)\w* *=")
# Trainers seed every rank alike, and equal masks over different samples do no harm.
_DROPOUT = ("bernoulli_.float", "dropout", "attention", "rnn")


def rank_hazards(usages: list[Usage], provenance: Provenance) -> Iterator[Hazard]:
    for other in usages[1:]:
        twins = _do_the_same_work(usages[0].leader, other.leader)
        for line, draws in usages[0].lines.items():
            if line in other.lines and (
                hazard := _judge(draws, other.lines[line], usages[0], provenance, twins)
            ):
                yield hazard


def _judge(
    draws: Table, others: Table, usage: Usage, provenance: Provenance, twins: bool
) -> Hazard | None:
    draw, other = draws.event(0), others.event(0)
    origin = provenance.origin(draw).place
    if draw["before"] != other["before"] and draw.form == other.form and _must_agree(draws):
        message = "ranks split or shuffle one dataset differently, so their shares overlap."
        action = "give this draw a generator with the same seed on every rank"
        if sampler := source.sampler_of(draw):
            action, origin = "give the sampler the same seed on every rank", sampler
        return Hazard("ranks-disagree", message, action, draw.place, origin)
    shared = np.isin(draw_keys(draws), draw_keys(others)).mean() > 0.5
    if shared and twins and not _is_dropout(draw) and usage.feeds_training(draws):
        message = (
            "every rank draws alike and trains on the same batches, so their losses are equal."
        )
        action = "give each rank its share with a DistributedSampler, or add the rank to the seed"
        return Hazard("duplicate-stream", message, action, draw.place, origin, "DET505")
    if shared and _must_differ(draws, provenance) and usage.feeds_training(draws):
        message = "every rank makes the same training draws, since all have one seed."
        action = "add the rank to the seed, once the model is built"
        return Hazard("duplicate-stream", message, action, draw.place, origin, "DET505")
    return None


def _do_the_same_work(first: Process, second: Process) -> bool:
    """Ranks that split one model have equal losses too, but other weights."""
    for kind in (Kind.LOSS, Kind.INITIAL):
        a, b = (process.events["value"][process.rows(kind)] for process in (first, second))
        if len(a) < 2 or not a.all() or not np.array_equal(a, b):
            return False
    return True


def _must_agree(draws: Table) -> bool:
    draw = draws.event(0)
    library = draw.site.library
    if library is not None:
        splits = library.function == "random_split" or "model_selection" in library.file
        if splits or library.file.endswith("data/distributed.py"):
            return True
    found = later_slices(draw)
    slices = [part.text for part in found]
    once = len(draws) == 1
    if once and any(text.startswith("~") for text in slices):  # a mask, and its complement
        return True
    if not is_permutation(draw) and draw.form.operator != "numpy.choice":
        return False
    head, tail = any(s.startswith(":") for s in slices), any(s.endswith(":") for s in slices)
    held_out = draw.place is not None and _HELD_OUT.match(draw.place.text) is not None
    return (once and (held_out or (head and tail))) or any(part.by_rank for part in found)


def _must_differ(draws: Table, provenance: Provenance) -> bool:
    draw = draws.event(0)
    if draw.has(Flag.FETCHING):
        anchor = provenance.anchor(draw)
        per_sample = anchor is not None and anchor.has(Flag.FETCHING)
        return not per_sample and not is_permutation(draw)
    if draw.loader or is_permutation(draw) or _is_dropout(draw):
        return False
    # One number is a decision that ranks take together, such as the size of this step's images.
    sliced_by_rank = any(part.by_rank for part in later_slices(draw))
    return math.prod(draw.form.shape) > 1 and not sliced_by_rank


def _is_dropout(draw: Event) -> bool:
    operator = draw.form.operator
    if operator == "random_.from":  # randint's, and also the seed of a compiled graph's dropout
        return draw.site.library is not None and draw.site.library.file.startswith("torch/_")
    return any(name in operator for name in _DROPOUT)
