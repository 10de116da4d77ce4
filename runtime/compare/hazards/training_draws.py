"""What a rank's draws are for. A repeat is a fault in training, and the point of a preview."""

import re
import weakref
from functools import cached_property

import numpy as np

from detlint.runtime.compare import source
from detlint.runtime.compare.align.keys import token
from detlint.runtime.compare.align.table import Table
from detlint.runtime.store.layout import Flag, Kind, Loader, Site
from detlint.runtime.store.trace import Array, Event, Process

_PERMUTATIONS = ("randperm", "shuffle", "permutation", "permuted", "random.sample")
_EVALUATION = re.compile(r"eval|valid|(^|_)val($|_)|preview|visual", re.IGNORECASE)
_INFERENCE = re.compile(
    r"^<module>$|^main$|train|fit|sampl(e|es|ing)$|image|generat|infer|log|plot|predict|score|test|probe|"
    r"monitor|snapshot|render|show|report|check",
    re.IGNORECASE,
)
_DENSE = 0.45  # of all steps; with two optimisers, each sees half


def line_identity(site: Site) -> int:
    return token(site.user, site.library, site.loader)


def is_permutation(draw: Event) -> bool:
    return any(name in draw.form.operator for name in _PERMUTATIONS)


class Usage:
    def __init__(self, lane: list[Process]) -> None:
        self.leader = lane[0].leader
        self._lane = lane
        self._training_loaders: dict[Process, set[Loader | None]] = {}

    @cached_property
    def lines(self) -> dict[int, Table]:
        """The draws of each line, but for those that set up weights or are recomputed."""
        parts: dict[int, list[tuple[Process, Array]]] = {}
        skipped = Flag.INIT | Flag.BACKWARD | Flag.LOADER_SEED | Flag.PRETRAINED
        for process in self._lane:
            rows = process.rows(Kind.DRAW)
            rows = rows[~process.flagged(rows, skipped)]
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
        function = first.site.user.function if first.site.user else ""
        steps = np.unique(draws.column(lambda process, rows: process.steps(rows)))
        steps = steps[steps < len(trainer.step_ends)]
        if len(steps) < 2 or _EVALUATION.search(function):
            return False
        dense = len(steps) >= _DENSE * (steps[-1] - steps[0] + 1) + 0.5
        if first.process.omitted.draws:  # only stretches of its draws are here
            dense = len(steps) > 8 and np.median(np.diff(steps)) <= 1 / _DENSE
        helper = not _INFERENCE.search(function)
        if draws.flagged(Flag.NO_GRAD).all():
            # Only on every step: in a helper that is not named for inference, or if a loss uses it.
            if len(steps) < len(trainer.step_ends) or _is_evaluated(first, trainer):
                return False
            return helper or _reaches_loss(first, trainer)
        if dense or steps[0] > 0:
            return bool(dense)
        return is_permutation(first) or (helper and _reaches_loss(first, trainer))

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


def _next_result(draw: Event, trainer: Process) -> Event | None:
    rows = trainer.rows(Kind.LOSS, Kind.READBACK)
    rows = rows[rows > draw.row]
    return Event(trainer, int(rows[0])) if draw.process is trainer and len(rows) else None


def _is_evaluated(draw: Event, trainer: Process) -> bool:
    result = _next_result(draw, trainer)
    return result is not None and result.kind == Kind.READBACK and result.has(Flag.NO_GRAD)


def _reaches_loss(draw: Event, trainer: Process) -> bool:
    """By the source, and only if no value is read back first."""
    result, line = _next_result(draw, trainer), draw.site.user
    return bool(result and line and result.kind == Kind.LOSS and source.depends_on(result, line))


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
