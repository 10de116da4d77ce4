"""Draws that ranks should not share, and those that they must."""

import math
from collections.abc import Iterator
from enum import Enum

import numpy as np

from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.repeats import draw_keys
from detlint.runtime.compare.hazards.shares import is_sliced_by, later_slices
from detlint.runtime.compare.hazards.training_draws import Usage, is_permutation, loader_details
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Event, Process

# Trainers seed every rank alike, and equal masks over different samples do no harm.
_DROPOUT = ("bernoulli_.float", "dropout", "attention", "rnn")


class _Work(Enum):
    """What two ranks compute."""

    THEIR_OWN = "their own"
    THE_SAME = "the same"
    ONE_MODEL = "parts of one model, which must see the same inputs"


def rank_hazards(usages: list[Usage], provenance: Provenance) -> Iterator[Hazard]:
    for other in usages[1:]:
        work = _work_of(usages[0].leader, other.leader)
        for line, draws in usages[0].lines.items():
            if line in other.lines and (
                hazard := _judge(draws, other.lines[line], usages[0], provenance, work)
            ):
                yield hazard


def _judge(
    draws: Table, others: Table, usage: Usage, provenance: Provenance, work: _Work
) -> Hazard | None:
    draw, other = draws.event(0), others.event(0)
    origin = provenance.origin(draw).place
    if draw["before"] != other["before"] and draw.form == other.form and _must_agree(draws, other):
        if sampler := next(filter(None, (each.sampler for each in loader_details(draw))), None):
            return Fault.RANKS_SAMPLER.at(draw.place, sampler)
        return Fault.RANKS_SPLIT.at(draw.place, origin)
    if np.isin(draw_keys(draws), draw_keys(others)).mean() <= 0.5 or work is _Work.ONE_MODEL:
        return None
    if work is _Work.THE_SAME and not _is_dropout(draw) and usage.feeds_training(draws):
        return Fault.RANKS_SAME_BATCHES.at(draw.place, origin)
    if _must_differ(draw, provenance) and usage.feeds_training(draws):
        is_shared_out = not draw.has(Flag.FETCHING) and is_sliced_by("rank", (draw, other))
        return None if is_shared_out else Fault.RANKS_REPEAT.at(draw.place, origin)
    return None


def _work_of(first: Process, second: Process) -> _Work:
    def agree(kind: Kind) -> bool:
        a, b = (process.events["value"][process.rows(kind)] for process in (first, second))
        return len(a) > 1 and bool(a.all()) and np.array_equal(a, b)

    if "pipeline" in first.facts:
        return _Work.ONE_MODEL
    if not agree(Kind.LOSS):
        return _Work.THEIR_OWN
    if agree(Kind.INITIAL):
        return _Work.THE_SAME
    return _Work.ONE_MODEL if len(first.rows(Kind.INITIAL)) > 1 else _Work.THEIR_OWN


def _must_agree(draws: Table, other: Event) -> bool:
    draw = draws.event(0)
    library = draw.site.library
    if library is not None:
        splits = library.function == "random_split" or "model_selection" in library.file
        if splits or library.file.endswith("data/distributed.py"):
            return True
    is_order = is_permutation(draw) or draw.form.operator == "numpy.choice"
    if len(draws) == 1 and draw.form.shape:
        parts = {each.part for each in later_slices(draw)}
        if "complement" in parts or (is_order and parts >= {"head", "tail"}):
            return True  # a part that is held out, and the rest
    return is_order and is_sliced_by("rank", (draw, other))


def _must_differ(draw: Event, provenance: Provenance) -> bool:
    if draw.has(Flag.FETCHING):
        anchor = provenance.anchor(draw)
        per_sample = anchor is not None and anchor.has(Flag.FETCHING)
        return not per_sample and not is_permutation(draw)
    if draw.loader or is_permutation(draw) or _is_dropout(draw):
        return False
    # One number is a decision that ranks take together, such as the size of this step's images.
    return math.prod(draw.form.shape) > 1


def _is_dropout(draw: Event) -> bool:
    operator = draw.form.operator
    if operator == "random_.from":  # randint's, and also the seed of a compiled graph's dropout
        return draw.site.library is not None and draw.site.library.file.startswith("torch/_")
    return any(name in operator for name in _DROPOUT)
