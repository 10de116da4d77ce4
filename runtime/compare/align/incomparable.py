"""Results whose hashes mean different things in two runs, and results that have no hash."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.align.keys import token
from detlint.runtime.compare.align.table import Table
from detlint.runtime.store.layout import SPLIT_STEPS, UNKNOWN, UNSCALED_LOSSES, Flag, Form, Kind
from detlint.runtime.store.trace import Trace

_RESULTS = [kind for kind in Kind if Kind.BATCH <= kind <= Kind.SAVED]
_ONCE_OTHERWISE = {
    UNSCALED_LOSSES: "took each loss after a GradScaler had multiplied it",
    SPLIT_STEPS: "counted a step for each group of parameters",
}


def scheme(form: Form) -> int:
    """0 for a hash of the tensor's bytes. Sums on a device are named after it."""
    name = form.device.partition(" ")[2]
    return token(name) if name else 0


def set_apart(first: Table, second: Table) -> tuple[Table, Table, Table]:
    """Both without the tensors that each run hashed in its own way; and those, of the first."""
    if not any(scheme(form) for t in (first, second) for p, _ in t.parts for form in p.forms):
        return first, second, Table([])
    kinds = [table.by_form(lambda form: token(form.shape, form.dtype)) for table in (first, second)]
    schemes: list[dict[int, set[int]]] = [defaultdict(set), defaultdict(set)]
    for found, own, table in zip(schemes, kinds, (first, second), strict=True):
        for kind, how in np.unique(np.stack([own, table.by_form(scheme)], 1), axis=0).tolist():
            found[kind].add(how)
    shared = schemes[0].keys() & schemes[1].keys()
    apart = np.array([k for k in shared if schemes[0][k].isdisjoint(schemes[1][k])], np.uint64)
    a, b = (np.isin(own, apart) for own in kinds)
    return first.where(~a), second.where(~b), first.where(a)


def explained(apart: list[Table]) -> list[str]:
    """A sentence on all that `set_apart` has set apart, if there is any."""
    events = [event for table in apart if len(table) for event in table.earliest()]
    if not events:
        return []
    example = f"`{events[0].form.name}`" if events[0].form.name else f"one at {events[0].place}"
    return [
        f"Large tensors could not be compared, {sum(map(len, apart)):,} in all, such as {example}: "
        "one run summed them on its accelerator, and the other hashed them in another way."
    ]


def left_on_device(trace: Trace) -> Iterator[str]:
    """A process that is killed never fetches the results that wait for the end of its step."""
    for process in trace.processes:
        if any(form.is_on_accelerator for form in process.forms):
            rows = process.rows(*_RESULTS)
            lost = (process.events["value"][rows] == UNKNOWN) & ~process.flagged(rows, Flag.DAEMON)
            if (lost & process.by_form(rows, lambda form: form.is_on_accelerator)).any():
                yield f"results that were still on the accelerator when {process.name} ended"


def earlier_release(traces: tuple[Trace, Trace], numbers: tuple[int, int]) -> str | None:
    """Why two traces cannot be compared, if one records what the other's release did otherwise."""
    for old, new, number in zip(traces, reversed(traces), numbers, strict=True):
        if not any(header["revision"] for header in old.facts("process")):
            for fact, what in _ONCE_OTHERWISE.items():
                if new.facts(fact) and old.step_count:
                    return f"Trace run {number} again: the release that recorded it {what}."
    return None
