"""What a rank's draws are for. A repeat is a fault in training, and the point of a preview."""

import weakref
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from detlint.runtime.compare.align.keys import token
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.hazards.source_questions import source_questions
from detlint.runtime.store.layout import Flag, Kind, Loader, LoaderDetail, Place, Site, Use
from detlint.runtime.store.trace import Array, Event, Process

_PERMUTATIONS = ("randperm", "shuffle", "permutation", "permuted", "random.sample")
NOT_DATA = Flag.INIT | Flag.BACKWARD | Flag.LOADER_SEED | Flag.PRETRAINED
_DENSE = 0.45  # of all steps; with two optimisers, each sees half


def line_identity(site: Site) -> int:
    return token(site.user, site.library, site.loader)


def is_permutation(draw: Event) -> bool:
    return any(name in draw.form.operator for name in _PERMUTATIONS)


class Usage:
    """The draws of one rank and of all that works for it, line by line."""

    def __init__(self, lane: list[Process]) -> None:
        self.leader = lane[0].leader
        self.processes = lane
        self._training_loaders: dict[Process, set[Loader | None]] = {}

    @cached_property
    def lines(self) -> dict[int, Table]:
        """The draws of each line, but for those that set up weights or are recomputed."""
        parts: dict[int, list[tuple[Process, Array]]] = {}
        for process in self.processes:
            rows = process.rows(Kind.DRAW)
            rows = rows[~process.flagged(rows, NOT_DATA)]
            # Training and validation may share one loss function.
            lines = process.by_site(rows, line_identity, np.uint64)
            lines += process.flagged(rows, Flag.NO_GRAD) & ~process.flagged(rows, Flag.FETCHING)
            order = np.argsort(lines, kind="stable")
            distinct, starts = np.unique(lines[order], return_index=True)
            for line, own in zip(
                distinct.tolist(), np.split(rows[order], starts[1:]), strict=False
            ):
                parts.setdefault(token(line, process.loader), []).append((process, own))
        tables = {line: Table(own) for line, own in parts.items()}
        return dict(sorted(tables.items(), key=lambda item: item[1].event(0)["time"]))

    def feeds_training(self, draws: Table) -> bool:
        first = draws.event(0)
        trainer = _trainer_of(first.process)
        if trainer is None:
            return False
        if first.loader:
            return first.loader in self._loaders_of(trainer)
        steps = np.unique(draws.column(lambda process, rows: process.steps(rows)))
        steps = steps[steps < len(trainer.step_ends)]
        if len(steps) < 2:
            return False
        dense = len(steps) >= _DENSE * (steps[-1] - steps[0] + 1) + 0.5
        if first.process.omitted.draws:  # only stretches of its draws are here
            dense = len(steps) > 8 and np.median(np.diff(steps)) <= 1 / _DENSE
        # Now and then comes a preview; or, from the first step on, an order or an episode.
        if not dense and (steps[0] > 0 or not is_permutation(first)):
            return bool(steps[0] == 0) and self.is_consumed(first)
        used = _is_used(first)
        return not first.has(Flag.NO_GRAD) if used is None else used

    def is_consumed(self, draw: Event) -> bool:
        """Whether the source shows a backward pass using what the line draws, however seldom."""
        return bool(_is_used(draw, by_source=True))

    def _loaders_of(self, trainer: Process) -> set[Loader | None]:
        """Those that yield a batch on most steps."""
        if trainer not in self._training_loaders:
            rows = trainer.rows(Kind.BATCH)
            rows = rows[~trainer.flagged(rows, Flag.NO_GRAD)]
            steps: dict[Loader | None, set[int]] = {}
            sites = trainer.events["site"][rows]
            for site in np.unique(sites):
                own = trainer.steps(rows[sites == site]).tolist()
                steps.setdefault(trainer.sites[site].loader, set()).update(own)
            self._training_loaders[trainer] = {
                loader
                for loader, own in steps.items()
                if min(own) < len(trainer.step_ends)
                and len(own) >= _DENSE * (max(own) - min(own) + 1) + 0.5
                and (len(own) > 1 or len(trainer.step_ends) == 1)
            }
        return self._training_loaders[trainer]

    def trains(self, process: Process) -> bool:
        return _trainer_of(process) is not None


def _is_used(draw: Event, by_source: bool = False) -> bool | None:
    """Whether a backward pass or an optimiser's step consumes what the draw's line makes.

    None if the trace does not say: it is an old one, or a thread or a child made the draw.
    """
    line = draw.site.user, draw.site.library, draw.has(Flag.NO_GRAD)
    uses: list[Use] = [
        use
        for use in draw.process.facts.get("use", [])
        if (next(iter(use.stack), None), use.library, use.no_grad) == line
    ]
    following = _next(draw, Kind.LOSS, Kind.READBACK, Kind.OPTIMIZER_STEP)
    if following and following.kind == Kind.OPTIMIZER_STEP:
        return True  # noise for the gradients
    is_read = bool(following and following.kind == Kind.READBACK and following.has(Flag.NO_GRAD))
    for use in uses:
        stack, end = up_to_shared_function(use.stack, use.backward)
        flows = source_questions().leads_to(draw.process, stack, end) if stack else None
        evaluates = use.in_eval_mode or is_read
        # A call such as `trainer.fit()` holds the evaluation and the backward pass alike.
        if flows and not (evaluates and end in (None, stack[-1])):
            return True
        if flows is None and use.in_graph and not (by_source or evaluates or use.no_grad):
            return True
    return False if uses else None


def up_to_shared_function(
    stack: Sequence[Place], other: Sequence[Place]
) -> tuple[Sequence[Place], Place | None]:
    """`stack` as far as the innermost function that `other` is in too, and `other`'s line there."""
    lines = {(place.file, place.function): place for place in reversed(other)}
    for depth, place in enumerate(stack, 1):
        if end := lines.get((place.file, place.function)):
            return stack[:depth], end
    return stack, None


def _next(draw: Event, *kinds: Kind) -> Event | None:
    rows = draw.process.rows(*kinds)
    return next(iter(draw.process.each(rows[rows > draw.row][:1])), None)


def loader_details(draw: Event) -> list[LoaderDetail]:
    """A worker's loader is described by the process that iterates over it."""
    owners = filter(None, (draw.process, draw.process.parent))
    details = (detail for owner in owners for detail in owner.facts.get("loader", []))
    return [detail for detail in details if detail.loader == draw.loader]


def _trainer_of(process: Process | None) -> Process | None:
    while process is not None and not len(process.step_ends):
        process = None if process.role == "rank" else process.parent
    return process


def experiments(process: Process, rows: Array) -> Array:
    """A number that changes when a model or an optimiser is built: a sweep may repeat itself."""
    trainer = _trainer_of(process) or process
    if trainer is not process:
        rows = np.full(len(rows), trainer.rows_at(np.uint64(process.launched)))
    if trainer not in _beginnings:
        _beginnings[trainer] = _experiments_begin(trainer)
    return np.searchsorted(_beginnings[trainer], rows, "right")


_beginnings: "weakref.WeakKeyDictionary[Process, Array]" = weakref.WeakKeyDictionary()


def _experiments_begin(trainer: Process) -> Array:
    draws, steps = trainer.rows(Kind.DRAW), trainer.rows(Kind.OPTIMIZER_STEP)
    built = draws[trainer.flagged(draws, Flag.INIT)]
    fresh = np.flatnonzero(trainer.events["count"][steps] == 2)
    # A new optimiser shows at its first step. Its experiment began after the step before: at the
    # next seeding if there is one, since a sampler draws once more as it runs out.
    fresh = fresh[fresh > 0]
    seedings = np.append(trainer.rows(Kind.SEED), len(trainer.events))
    following = seedings[seedings.searchsorted(steps[fresh - 1])]
    began = np.where(following < steps[fresh], following, steps[fresh - 1])
    return np.sort(np.concatenate([built, began]))
