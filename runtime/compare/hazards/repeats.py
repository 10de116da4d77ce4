"""Training draws that repeat across workers, epochs or steps."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.shares import is_sliced_by
from detlint.runtime.compare.hazards.training_draws import (
    Usage,
    experiments,
    is_permutation,
    loader_details,
)
from detlint.runtime.compare.hazards.whole_datasets import whole_dataset_hazards
from detlint.runtime.compare.provenance import Origin, Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import FROM_ELSEWHERE, FROM_PARENT, Flag, Kind, Loader
from detlint.runtime.store.trace import Array, Event, Process

_CHANCE = 0.2  # a smaller share of repeats may be seeds that happen to collide


def repeat_hazards(usage: Usage, provenance: Provenance) -> Iterator[Hazard]:
    explained: set[Loader | None] = set()
    for draws in usage.lines.values():
        hazard = _judge(draws, usage, provenance) or _workers_disagree(draws)
        loader = draws.event(0).site.loader
        # A sampler that repeats because its seed does is the same mistake.
        if hazard and (loader is None or loader not in explained):
            explained.add(draws.event(0).loader)  # a worker's too, whose sites name none
            yield hazard
    yield from whole_dataset_hazards(usage.processes, explained)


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
        occasions = mix(draws.column(moments), draws.column(lambda p, _: p.cohort))
        at = _repeat(mix(keys, draws.column(lambda p, _: p.worker)), occasions)
        if at is not None and not _is_meant_across_time(draws, draws.event(at), provenance):
            return _across_time(draws.event(at), provenance)
    return None


def _workers_disagree(draws: Table) -> Hazard | None:
    draw = draws.event(0)
    if not (draw.process.role == "worker" and is_permutation(draw)):
        return None
    siblings = [
        Event(p, int(rows[0])) for p, rows in draws.parts if p.cohort == draw.process.cohort
    ]
    differ = len({sibling["before"] for sibling in siblings}) > 1
    return (
        Fault.WORKERS_SPLIT.at(draw.place) if differ and is_sliced_by("worker", siblings) else None
    )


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


def moments(process: Process, rows: Array) -> Array:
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
        # Each worker may take its slice of one order.
        return not _batches_repeat(draw.process) and not _is_one_for_each_item(draws, draw)
    return _is_seeded_by_dataset(draw, provenance) and _is_seeded_per_sample(draws, provenance)


def _is_meant_across_time(draws: Table, draw: Event, provenance: Provenance) -> bool:
    """A dataset that makes each sample from its index is a fixed dataset, unless it has epochs."""
    loader = draw.loader
    if _runs_beside_first(draws, draw, provenance):
        return True  # several models, each with its own copy of one stream
    if loader is None:  # batches that are put together by hand
        return _seedings_per_batch(draws, provenance)[1] >= 2
    if _has_epochs(draw) or not _is_seeded_by_dataset(draw, provenance):
        return False
    return not is_permutation(draw) if loader.iterable else _is_seeded_per_sample(draws, provenance)


def _runs_beside_first(draws: Table, draw: Event, provenance: Provenance) -> bool:
    """Whether the line's first stream, of another generator, goes on after this draw."""
    process, rows = draws.parts[0]
    streams = provenance.streams(process, rows)
    is_other = draw.process is process and draw["generator"] != draws.event(0)["generator"]
    return is_other and bool(rows[streams == streams[0]][-1] > draw.row)


def _has_epochs(draw: Event) -> bool:
    has_setter = draw.loader is not None and draw.loader.knows_epoch
    return has_setter or any(detail.counts_epochs for detail in loader_details(draw))


def _is_seeded_per_sample(draws: Table, provenance: Provenance) -> bool:
    seeds, per_batch = _seedings_per_batch(draws, provenance)
    return seeds > 4 or per_batch >= 2


def _seedings_per_batch(draws: Table, provenance: Provenance) -> tuple[int, float]:
    """How many different seeds these draws have in all, and within a batch on average."""
    seeds = draws.column(lambda p, rows: p.events["after"][provenance.anchors(p)[rows]])
    batches = mix(draws.column(moments), draws.column(lambda process, _: process.started))
    in_batches = len(np.unique(mix(seeds, batches)))
    return len(np.unique(seeds)), in_batches / len(np.unique(batches))


def _is_one_for_each_item(draws: Table, draw: Event) -> bool:
    """A worker that slices a shared stream draws for the others' items too."""
    worker, batches = draw.process, _batch_rows(draw.process)
    if worker.parent is None or is_permutation(draw) or not len(batches):
        return False
    size = next(iter(Event(worker.parent, int(batches[0])).form.shape), 0)
    made = sum(int(p.events["count"][rows].sum()) for p, rows in draws.parts if p is worker)
    fetches = len(worker.rows(Kind.FETCH))  # the last may be short, or empty
    return size > 1 and fetches > 3 and (fetches - 2) * size < made <= fetches * size


def _batch_rows(worker: Process) -> Array:
    """What the parent got from this worker's loader, once the worker had started."""
    parent = worker.parent
    if parent is None:
        return np.empty(0, np.int64)
    rows = parent.rows(Kind.BATCH)
    rows = rows[parent.by_site(rows, lambda site: site.loader == worker.loader)]
    later: Array = rows[parent.events["time"][rows] > worker.launched]
    return later


def _batches_repeat(worker: Process) -> bool:
    """Whether the first batches that the parent got from these workers are copies."""
    parent = worker.parent
    if parent is None:
        return False
    rows = _batch_rows(worker)
    batches = np.split(
        parent.events["value"][rows], np.flatnonzero(parent.events["generator"][rows] == 0)
    )
    return len(batches) > 2 and np.array_equal(batches[1], batches[2])


def _across_workers(draw: Event, provenance: Provenance) -> Hazard:
    fault = Fault.WORKERS_REPEAT if draw.loader else Fault.TASKS_REPEAT
    return fault.at(draw.place, provenance.origin(draw).place)


def _across_time(draw: Event, provenance: Provenance) -> Hazard:
    origin, loader, library = _restart(draw, provenance), draw.loader, draw.site.library
    fault = Fault.STREAM_RESTARTS
    if origin.how == "constant":
        fault = Fault.FRESH_GENERATOR
    elif loader and library and library.file.endswith("data/distributed.py"):
        return Fault.SAMPLER_EPOCH.at(draw.place, loader.place)
    elif _has_epochs(draw) and draw.has(Flag.FETCHING):
        fault = Fault.DATASET_EPOCH
    elif draw.process.role == "worker" and _is_inherited(draw, provenance):
        fault = Fault.WORKERS_RESTART
    return fault.at(draw.place, origin.place)


def _restart(draw: Event, provenance: Provenance) -> Origin:
    """The line that rewinds: a restore itself, rather than the seeding that it goes back to."""
    anchor = provenance.anchor(draw)
    if anchor and anchor.kind == Kind.RESTORE and anchor.site.user:
        return Origin("restored", anchor)
    return provenance.origin(draw)
