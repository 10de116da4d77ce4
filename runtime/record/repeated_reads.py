"""`data.numpy()[i]` in a loop reads one row each time, and should not pay for all of them.

A line that reads the same large tensor again is given the last hash, unless torch has written to
the tensor or a sample of its bytes has changed. A small write through NumPy shows in neither, so
reads 16, 32, 64 and so on are hashed in any case, and the last one at exit.
"""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

from detlint.runtime.record import tensors
from detlint.runtime.record.hashing import memory
from detlint.runtime.record.log import Slot, amend
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import HASH_REUSED, UNKNOWN, Kind

_SMALLEST = 1 << 16  # bytes; to hash fewer costs no more than to sample them
_ALWAYS_HASHED = 8  # reads
_SAMPLED_BYTES = 256
_MOST_VIEWS = 1024  # of one storage


class _View(NamedTuple):
    """A tensor as one line reads it. `detach()` makes a new object for the same view."""

    site: int
    operator: str
    offset: int
    shape: Any
    strides: tuple[int, ...]
    dtype: Any


@dataclass
class _Reads:
    count: int = 0
    version: int = 0
    sample: bytes = b""
    value: int = UNKNOWN
    unhashed: Slot | None = None  # the last record, if it has an earlier read's hash


_by_storage: "weakref.WeakKeyDictionary[Any, dict[_View, _Reads]]" = weakref.WeakKeyDictionary()


def forget() -> None:
    _by_storage.clear()


def is_worth_remembering(tensor: Any) -> bool:
    with tensors.torch._C.DisableTorchFunction():
        is_dense = tensors.is_plain_on_host(tensor) and tensors.plain(tensor) is not None
        if not is_dense or tensor.nbytes < _SMALLEST or tensors.is_lazy_view(tensor):
            return False
        try:
            return bool(tensor.untyped_storage().data_ptr()) and not RECORDER.writer_of
        except RuntimeError:  # vmap's wrappers have no storage of their own
            return False


def record(operator: str, tensor: Any, at: tuple[int, int]) -> Slot | None:
    """Return the record, if the tensor was hashed for it."""
    with tensors.torch._C.DisableTorchFunction():
        storage = tensor.untyped_storage()
        view = _View(
            at[0], operator, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
        )
        version = 0 if tensor.is_inference() else tensor._version
    views = _by_storage.setdefault(storage, {})
    if len(views) > _MOST_VIEWS:
        views.clear()
    reads, sample = views.setdefault(view, _Reads()), _sample(storage)
    reads.count += 1
    is_due = reads.count <= _ALWAYS_HASHED or reads.count.bit_count() == 1
    is_hashed = is_due or (version, sample) != (reads.version, reads.sample)
    if is_hashed:
        reads.version, reads.sample, reads.value = version, sample, tensors.digest(tensor)
    else:
        RECORDER.say_once(HASH_REUSED, view.site)
    form = RECORDER.form(tensors.form(operator, tensor, ""))
    slot = RECORDER.log.append(Kind.READBACK, view.site, form, value=reads.value, flags=at[1])
    THREAD.run = None
    reads.unhashed = None if is_hashed else slot
    return slot if is_hashed else None


def _sample(storage: Any) -> bytes:
    size = storage.nbytes()
    stride = size // _SAMPLED_BYTES | 1  # odd, so as to meet every byte of an element
    return memory(storage.data_ptr(), size)[::stride].tobytes()


def flush() -> None:
    """A tensor that has since been changed as a whole says nothing about its last read."""
    for storage, views in list(_by_storage.items()):
        for view, reads in views.items():
            if reads.unhashed and storage.data_ptr() and _sample(storage) == reads.sample:
                with tensors.Unobserved():
                    tensor = tensors.torch.empty(0, dtype=view.dtype, device="cpu")
                    tensor.set_(storage, view.offset, view.shape, view.strides)
                amend(reads.unhashed, value=tensors.digest(tensor))
    forget()
