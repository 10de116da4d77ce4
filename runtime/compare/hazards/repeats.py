"""Training draws that repeat across workers, epochs or steps."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.hazards.training_draws import Usage, experiments, is_permutation
from detlint.runtime.compare.provenance import Origin, Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.compare.slices import later_slices
from detlint.runtime.store.layout import FROM_ELSEWHERE, FROM_PARENT, Flag, Kind, Place
from detlint.runtime.store.trace import Array, Event, Process

_CHANCE = 0.2  # a smaller share of repeats may be seeds that happen to collide
_KIND = "duplicate-stream"


def repeat_hazards(usage: Usage, provenance: Provenance) -> Iterator[Hazard]:
    explained = set()
    for draws in usage.lines.values():
        hazard = _judge(draws, usage, provenance) or _workers_disagree(draws)
        loader = draws.event(0).site.loader
        # A sampler that repeats because its seed does is the same mistake.
        if hazard and (loader is None or loader not in explained):
            explained.add(loader)
            yield hazard


def draw_keys(draws: Table) -> Array:
    return mix(draws["before"], draws["after"], draws["value"])


def _judge(draws: Table, usage: Usage, provenance: Provenance) -> Hazard | None:
    keys = draw_keys(draws)
    if len(np.unique(keys)) > (1 - _CHANCE) * len(keys):
        return None
    keys = mix(keys, draws.column(experiments))
    first = draws.event(0)
    training = usage.feeds_training(draws)
    if training or not usage.trains(first.process) or not first.loader:
        at = _repeat(mix(keys, draws.column(_siblings)), draws.column(lambda p, _: p.started))
        if at is not None and not _is_meant_across_workers(draws, draws.event(at), provenance):
            return _across_workers(draws.event(at), provenance)
    if training:
        moments = mix(draws.column(_moments), draws.column(lambda p, _: p.cohort))
        at = _repeat(mix(keys, draws.column(lambda p, _: p.worker)), moments)
        if at is not None and not _is_meant_across_time(draws, draws.event(at), provenance):
            return _across_time(draws.event(at), provenance)
    return None


def _workers_disagree(draws: Table) -> Hazard | None:
    draw = draws.event(0)
    if not (draw.process.role == "worker" and is_permutation(draw)):
        return None
    siblings = [(p, rows[:1]) for p, rows in draws.parts if p.cohort == draw.process.cohort]
    differ = len(np.unique(Table(siblings)["before"])) > 1
    if not differ or not any(part.by_worker for part in later_slices(draw)):
        return None
    message = "each worker shuffles in its own way and then takes its slice, so the slices overlap."
    action = "shuffle with one seed in every worker, or take the slice first"
    return Hazard("ranks-disagree", message, action, draw.place, None)


def _repeat(keys: Array, occasions: Array) -> int | None:
    """The first position whose key came before on another occasion, if that is common."""
    order = np.argsort(keys, kind="stable")
    again = (keys[order][1:] == keys[order][:-1]) & (occasions[order][1:] != occasions[order][:-1])
    distinct = len(np.unique(mix(keys, occasions)))
    return int(order[1:][again].min()) if again.sum() >= max(1, _CHANCE * distinct) else None


def _siblings(process: Process, rows: Array) -> int:
    if process.parent is None or process.role not in ("worker", "pool", "process"):
        return process.started
    return process.parent.started + 1 + (process.cohort if process.role == "worker" else 0)


def _moments(process: Process, rows: Array) -> Array:
    """A dataset's draws are told apart by their batch, and others by their step."""
    if not process.flagged(rows, Flag.FETCHING).all():
        return process.steps(rows)
    return np.searchsorted(process.rows(Kind.FETCH, Kind.BATCH), rows)


def _is_inherited(draw: Event, provenance: Provenance) -> bool:
    """Whether the generator came from the parent as it is, by a fork or a pickle."""
    anchor = provenance.anchor(draw)
    if anchor is None or anchor.form.operator in (FROM_ELSEWHERE, FROM_PARENT):
        return True
    return (
        anchor.kind == Kind.RESTORE and anchor.site.user is None and not anchor.has(Flag.FETCHING)
    )


def _is_seeded_by_dataset(draw: Event, provenance: Provenance) -> bool:
    anchor = provenance.anchor(draw)
    return bool(anchor and anchor.has(Flag.FETCHING)) and not _is_inherited(draw, provenance)


def _is_meant_across_workers(draws: Table, draw: Event, provenance: Provenance) -> bool:
    loader = draw.loader
    if loader is None:  # tasks that seed themselves alike have asked for it
        return not _is_inherited(draw, provenance) or len(draw.process.step_ends) > 0
    if loader.iterable and (is_permutation(draw) or _is_seeded_by_dataset(draw, provenance)):
        return not _batches_repeat(draw.process)  # each worker takes its slice of one order
    return _is_seeded_by_dataset(draw, provenance) and _is_seeded_per_sample(draws, provenance)


def _is_meant_across_time(draws: Table, draw: Event, provenance: Provenance) -> bool:
    """A dataset that makes each sample from its index is a fixed dataset, unless it has epochs."""
    loader = draw.loader
    if loader is None:  # batches that are put together by hand
        return _seedings_per_batch(draws, provenance)[1] >= 2
    if loader.knows_epoch or not _is_seeded_by_dataset(draw, provenance):
        return False
    return not is_permutation(draw) if loader.iterable else _is_seeded_per_sample(draws, provenance)


def _is_seeded_per_sample(draws: Table, provenance: Provenance) -> bool:
    seeds, per_batch = _seedings_per_batch(draws, provenance)
    return seeds > 4 or per_batch >= 2


def _seedings_per_batch(draws: Table, provenance: Provenance) -> tuple[int, float]:
    """How many different seeds these draws have in all, and within a batch on average."""
    seeds = draws.column(lambda p, rows: p.events["after"][provenance.anchors(p)[rows]])
    batches = mix(draws.column(_moments), draws.column(lambda process, _: process.started))
    in_batches = len(np.unique(mix(seeds, batches)))
    return len(np.unique(seeds)), in_batches / len(np.unique(batches))


def _batches_repeat(worker: Process) -> bool:
    """Whether the first batches that the parent got from these workers are copies."""
    parent = worker.parent
    if parent is None:
        return False
    rows = parent.rows(Kind.BATCH)
    rows = rows[parent.by_site(rows, lambda site: site.loader == worker.loader)]
    rows = rows[parent.events["time"][rows] > worker.launched]
    batches = np.split(
        parent.events["value"][rows], np.flatnonzero(parent.events["generator"][rows] == 0)
    )
    return len(batches) > 2 and np.array_equal(batches[1], batches[2])


def _across_workers(draw: Event, provenance: Provenance) -> Hazard:
    origin = provenance.origin(draw)
    message = "workers make the same draws, since each has a copy of one generator or one seed."
    action = "seed it in each worker, from torch.utils.data.get_worker_info().seed"
    if draw.loader is None:
        action = "seed a generator in each task, from the task's own number"
    return Hazard(_KIND, message, action, draw.place, origin.place, "DET506")


def _across_time(draw: Event, provenance: Provenance) -> Hazard:
    origin, loader, library = _restart(draw, provenance), draw.loader, draw.site.library
    place: Place | None = origin.place
    rule, message = "DET505", "training repeats its draws, since their generator starts over."
    action = "seed it once, or from the step; give previews a generator of their own"
    if origin.how == "constant":
        message = "training repeats its draws: every new torch.Generator() starts from one seed."
        action = "create the generator once, outside the loop, and pass it in"
    elif loader and library and library.file.endswith("data/distributed.py"):
        rule, message = "DET507", "the sampler shuffles every epoch in the same order."
        action, place = "call sampler.set_epoch(epoch) before each epoch", loader.place
    elif loader and loader.knows_epoch and draw.has(Flag.FETCHING):
        rule, message = "DET507", "the dataset makes the same draws in every epoch."
        action = "seed it from the epoch; persistent workers never see set_epoch on the original"
    elif draw.process.role == "worker" and _is_inherited(draw, provenance):
        rule, message = "DET506", "every epoch's workers start from the same copy of a generator."
        action = "seed it in each worker, from torch.utils.data.get_worker_info().seed"
    return Hazard(_KIND, message, action, draw.place, place, rule)


def _restart(draw: Event, provenance: Provenance) -> Origin:
    """The line that rewinds: a restore itself, rather than the seeding that it goes back to."""
    anchor = provenance.anchor(draw)
    if anchor and anchor.kind == Kind.RESTORE and anchor.site.user:
        return Origin("restored", anchor)
    return provenance.origin(draw)
