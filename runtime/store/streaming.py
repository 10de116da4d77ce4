"""All that a process recorded, a block at a time, even if it has been thinned."""

import weakref
from collections.abc import Iterator

import numpy as np

from detlint.runtime.store.events import EVENT_DTYPE, Array
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Process

_BLOCK = 16384  # events
_WORDS = EVENT_DTYPE.itemsize // 2

_step_times: "weakref.WeakKeyDictionary[Process, Array]" = weakref.WeakKeyDictionary()


def blocks(process: Process) -> Iterator[tuple[int, Array]]:
    """Each block with its first row. A block may be overwritten by the next."""
    if not process.is_in_memory:
        return process.stored.blocks()
    return ((at, read(process, at, at + _BLOCK)) for at in range(0, len(process.events), _BLOCK))


def read(process: Process, start: int, end: int) -> Array:
    return process.events[start:end] if process.is_in_memory else process.stored.read(start, end)


def is_draw(block: Array) -> Array:
    """Those in the foreground. One pass over `flags` and `kind` together, which end a record."""
    ends = block.view("<u2")[_WORDS - 1 :: _WORDS]
    counted: Array = ends & (0xFF00 | Flag.BACKGROUND) == Kind.DRAW << 8
    return counted


def count_draws(block: Array) -> int:
    return int((block["count"] * is_draw(block)).sum(dtype=np.int64))


def in_foreground(block: Array) -> Array:
    counted: Array = block["flags"] & Flag.BACKGROUND == 0
    return counted


def is_among(block: Array, kinds: tuple[Kind, ...]) -> Array:
    table = np.zeros(256, bool)
    table[list(kinds)] = True
    return table.take(block["kind"])


def blocks_with_steps(process: Process) -> Iterator[tuple[int, Array, Array]]:
    """As `blocks`, with what `Process.steps` gives for each row."""
    trainer = process
    while not len(trainer.step_ends) and trainer.parent and trainer.role != "rank":
        trainer = trainer.parent
    complete = 0
    for start, block in blocks(process):
        if trainer is process:
            ends = _ends_step(process, block)
            yield start, block, complete + np.cumsum(ends) - ends
            complete += int(ends.sum())
        else:
            yield start, block, _times_after_steps(trainer).searchsorted(block["time"])


def _ends_step(process: Process, block: Array) -> Array:
    kinds = process.events["kind"][process.step_ends[:1]]
    ends: Array = is_among(block, tuple(kinds)) & in_foreground(block)
    return ends


def _times_after_steps(process: Process) -> Array:
    """To a child, a step is complete once its parent has recorded something more."""
    if process not in _step_times:
        times, last_ended = [np.empty(0, np.uint64)], False
        for _, block in blocks(process):
            ends = _ends_step(process, block)
            times.append(block["time"][np.concatenate([[last_ended], ends[:-1]])])
            last_ended = bool(ends[-1])
        _step_times[process] = np.concatenate(times)
    return _step_times[process]
