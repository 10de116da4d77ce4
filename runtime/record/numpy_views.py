"""`tensor.numpy()` shares memory, and a program may ask for it in order to fill an empty tensor.

So what the array holds when the program lets go of it is hashed too.
"""

import weakref
from typing import Any

from detlint.runtime.record import patching, tensors
from detlint.runtime.record.log import Log, Slot, amend
from detlint.runtime.record.recorder import RECORDER

_MOST_ALIVE = 10_000

_alive: dict[int, tuple["weakref.ref[Any]", Any, Slot, Log]] = {}  # by the reference's id


def watch(array: Any, slot: Slot) -> None:
    memory = getattr(array, "base", None)
    if tensors.is_tensor(memory) and array.size > 1 and len(_alive) < _MOST_ALIVE:
        reference = weakref.ref(array, _released)
        _alive[id(reference)] = reference, memory, slot, RECORDER.log


def _released(reference: "weakref.ref[Any]") -> None:
    if watched := _alive.pop(id(reference), None):
        patching.guarded(_hash_again, *watched[1:])


def _hash_again(memory: Any, slot: Slot, log: Log) -> None:
    if log is RECORDER.log:  # a forked child must not write to its parent's
        amend(slot, before=tensors.digest(memory))


def flush() -> None:
    while _alive:
        _hash_again(*_alive.popitem()[1][1:])
