"""Hashing tensors on an accelerator, with one wait for all those of a step.

A tensor is either copied, and then has the hash that it would have on the host, or else summed on
its device. Either way a snapshot is taken at once, since the program may write to the tensor.
"""

import sys
from collections import defaultdict, deque
from typing import Any, NamedTuple

from detlint.runtime.record import column_sums, devices, native, tensors, unusual_tensors
from detlint.runtime.record.hashing import hash_memory
from detlint.runtime.record.log import Slot, amend
from detlint.runtime.store.layout import float_to_bits

_LARGEST_ALWAYS_COPIED = 1 << 16  # bytes
_MOST_BYTES = 1 << 25  # of the snapshots that wait, which bounds the memory taken on the device
_MOST_SNAPSHOTS = 20_000


class Snapshot(NamedTuple):
    parts: list[Any]  # tensors of bytes
    size: int
    stream: Any  # whose kernels fill them
    number_dtype: Any  # if the record is to hold the tensor's one value too


class _Waiting:
    def __init__(self) -> None:
        self.snapshots: deque[tuple[Slot, Snapshot]] = deque()
        self.size = 0


_WAITING = _Waiting()
native.add_queues(_WAITING.snapshots)
_inherited: list[tuple[Slot, Snapshot]] = []  # a forked child must not free its parent's memory


def forget() -> None:
    _inherited.extend(_WAITING.snapshots)
    _WAITING.snapshots.clear()
    _WAITING.size = 0


def is_large(tensor: Any) -> bool:
    """Whether it has a dense part, on any device, that is too large to copy at every step."""
    with tensors.torch._C.DisableTorchFunction():
        dense = tensors.plain(tensor)
        return dense is not None and bool(dense.nbytes > _LARGEST_ALWAYS_COPIED)


def snapshot(tensor: Any, summed: bool, with_number: bool = False) -> Snapshot | None:
    """None for a tensor that must be read some other way. It does not wait for the device."""
    with tensors.Unobserved():
        dense = tensors.plain(tensor)
        try:
            if dense is None or not dense.numel() or not dense.untyped_storage().nbytes():
                return None
            if summed:
                parts = column_sums.parts(dense)
            elif dense.nbytes <= _MOST_BYTES:
                copy = tensors.resolved(dense).clone(memory_format=tensors.torch.contiguous_format)
                parts = [column_sums.as_bytes(copy)]
            else:
                return None
        except RuntimeError:  # no storage of its own, or no memory for the snapshot
            return None
        devices.READ_FROM.add(dense.device.type)
        stream = None if dense.is_cpu else devices.current_stream(dense.device)
        dtype = dense.dtype if with_number and dense.numel() == 1 else None
        return Snapshot(parts, sum(part.numel() for part in parts), stream, dtype)


def fill_in_later(slot: Slot, taken: Snapshot) -> None:
    """The next `flush` writes the hash into this record."""
    if _WAITING.size + taken.size > _MOST_BYTES or len(_WAITING.snapshots) >= _MOST_SNAPSHOTS:
        flush()
    _WAITING.snapshots.append((slot, taken))
    _WAITING.size += taken.size


def flush() -> None:
    """Bring every waiting snapshot to the host, in one copy for each device."""
    waiting = _WAITING.snapshots
    if not waiting or tensors.is_capturing():
        return
    _WAITING.size = 0
    with tensors.Unobserved():
        by_device = defaultdict(list)
        for slot, taken in _drained(waiting):
            by_device[taken.parts[0].device].append((slot, taken))
        for group in by_device.values():
            host, start = _on_host([taken for _, taken in group]), 0
            for slot, taken in group:
                if taken.number_dtype is not None:
                    own = host[start : start + taken.size].clone().view(taken.number_dtype)
                    for number in tensors.first_numbers(own, 1):
                        amend(slot, before=float_to_bits(number))
                amend(slot, value=hash_memory(host.data_ptr() + start, taken.size))
                start += taken.size


def flush_in_a_child() -> None:
    """Call it when the program has just waited. A pool ends its workers without warning."""
    multiprocessing = sys.modules.get("multiprocessing") if _WAITING.snapshots else None
    if multiprocessing and multiprocessing.parent_process():
        flush()


def _drained(waiting: deque[tuple[Slot, Snapshot]]) -> list[tuple[Slot, Snapshot]]:
    """Other threads may be adding to it, or draining it too."""
    found = []
    try:
        while True:
            found.append(waiting.popleft())
    except IndexError:
        return found


def digest(tensor: Any) -> int:
    """At once, and the same on every device, since a large tensor is summed on the host too."""
    taken = snapshot(tensor, summed=is_large(tensor))
    if taken is None:
        return unusual_tensors.digest(tensor)
    with tensors.Unobserved():
        host = _on_host([taken])
        return hash_memory(host.data_ptr(), taken.size)


def _on_host(snapshots: list[Snapshot]) -> Any:
    """Their bytes, joined. They are all of one device."""
    parts = [part for taken in snapshots for part in taken.parts]
    device = parts[0].device
    if streams := {taken.stream for taken in snapshots} - {None}:
        current = devices.current_stream(device)
        for stream in streams - {current}:
            current.wait_stream(stream)
    with devices.waiting_unnoticed(device.type):
        return (parts[0] if len(parts) == 1 else tensors.torch.cat(parts)).cpu()
