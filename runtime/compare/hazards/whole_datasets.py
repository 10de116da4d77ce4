"""Workers that each yield the whole of an iterable dataset, in place of a share."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.training_draws import loader_details
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Kind, Loader
from detlint.runtime.store.trace import Array, Event, Process


def whole_dataset_hazards(
    processes: list[Process], explained: set[Loader | None]
) -> Iterator[Hazard]:
    """`explained` holds the loaders whose workers are known to share a seed."""
    cohorts: dict[tuple[Process | None, int], list[Process]] = {}
    for process in processes:
        if process.loader and process.loader.iterable and process.loader not in explained:
            cohorts.setdefault((process.parent, process.cohort), []).append(process)
    for workers in cohorts.values():
        batches = [worker.events["value"][worker.rows(Kind.FETCH)] for worker in workers]
        if len(workers) > 1 and all(_same_items(batches[0], other) for other in batches[1:]):
            fetch = Event(workers[0], int(workers[0].rows(Kind.FETCH)[0]))
            loop = next(filter(None, (detail.loop for detail in loader_details(fetch))), None)
            built = fetch.loader.place if fetch.loader else None
            yield Fault.WHOLE_DATASET.at(built, loop, count=len(workers))


def _same_items(first: Array, second: Array) -> bool:
    """Each value is a sum over one batch's items, so that a shuffle leaves the total as it is."""
    first, second = first[first != 0], second[second != 0]
    shortest = min(len(first), len(second))
    if len(np.unique(first[:shortest])) < 2:
        return False  # a constant stands in for data, or too little was seen
    in_step = np.array_equal(first[:shortest], second[:shortest])
    return in_step or bool(first.sum() == second.sum())
