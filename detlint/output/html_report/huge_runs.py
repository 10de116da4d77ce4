"""What a page holds of huge traces: their losses and steps, and the records where they part."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detlint.output.html_report.runs import ShownRun, counterpart, parting_step
from detlint.runtime.compare.report import Divergence, Side
from detlint.runtime.store import streaming
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.thinning import thin_trace
from detlint.runtime.store.trace import STEP_KINDS, Array, Process

_REACH = 32_768  # records on each side of the parting


def thinned_runs(runs: Sequence[ShownRun], found: Divergence | None) -> Sequence[ShownRun]:
    if not any(run.trace.is_huge for run in runs):
        return runs
    bare = [_around(run, {}) for run in runs]
    if found is None or len(runs) < 2:
        return bare
    return list(map(_around, runs, _centres(bare, found)))


def _around(run: ShownRun, centres: dict[str, int]) -> ShownRun:
    """`centres` gives rows by the keys of their processes."""

    def choose(process: Process, start: int, block: Array) -> Array:
        wanted = streaming.is_among(block, STEP_KINDS)
        wanted[1:] |= wanted[:-1] & (block["kind"][:-1] != Kind.LOSS)  # it dates a child's records
        if (centre := centres.get(process.key)) is not None:
            wanted[max(0, centre - _REACH - start) : max(0, centre + _REACH - start)] = True
        return wanted

    return replace(run, trace=thin_trace(run.trace, choose))


def _centres(runs: Sequence[ShownRun], found: Divergence) -> list[dict[str, int]]:
    """A run with no event of its own there is taken to be as far into the step as the other."""
    named = [_locate(run, side) for run, side in zip(runs, found.sides, strict=True)]
    step = parting_step(found, runs) or 0
    key, into_step = None, 0
    for run, own in zip(runs, named, strict=True):
        if own:
            key, into_step = own[0].key, own[1] - _first_row(own[0], step - run.offset)
    centres = []
    for run, own in zip(runs, named, strict=True):
        if own is None and (process := counterpart(run, key, found.process)):
            own = process, _first_row(process, step - run.offset) + into_step
        centres.append({own[0].key: own[1]} if own else {})
    return centres


def _locate(run: ShownRun, side: Side | None) -> tuple[Process, int] | None:
    if side is None:
        return None
    for process in run.trace.processes:
        for start, block in streaming.blocks(process):
            if len(at := np.flatnonzero(block["time"] == np.uint64(side.time))):
                return process, start + int(at[0])
    return None


def _first_row(process: Process, step: int) -> int:
    if not len(process.step_ends):
        return 0
    for start, _, steps in streaming.blocks_with_steps(process):
        if steps[-1] >= step:
            return start + int(steps.searchsorted(step))
    return len(process.stored)
