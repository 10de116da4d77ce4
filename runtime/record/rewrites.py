"""Unseeded initial weights that the program changes before it uses them, as `copy_` does."""

import weakref
from typing import Any

from detlint.runtime.record import modules, native, tensors, unusual_tensors
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import UNKNOWN


class _Drawn:
    """It knows its weight by id, since `swap_tensors` refuses a tensor with a weak reference."""

    def __init__(self, number: int, owner: Any, weight: Any, value: int) -> None:
        self.number = number
        self.owner = weakref.ref(owner)
        self.value = value
        self.belongs_to(weight)

    def belongs_to(self, weight: Any) -> None:
        self.weight_id = id(weight)
        with tensors.torch._C.DisableTorchFunction():
            self.storage, self.dtype = weakref.ref(weight.untyped_storage()), weight.dtype
        _by_weight.setdefault(id(weight), []).append(self)


_watched: list[_Drawn] = []
_unchecked: list[_Drawn] = []
_by_weight: dict[int, list[_Drawn]] = {}
native.add_queues(_watched, _unchecked)


def forget() -> None:
    _watched.clear()
    _unchecked.clear()
    _by_weight.clear()


def watch(number: int, owner: Any, weight: Any, host_hash: int) -> None:
    """`host_hash` is that of the values drawn, or UNKNOWN if they are on an accelerator."""
    if owner is None or type(weight) is not tensors.torch.nn.Parameter:
        return
    if modules.storage_address(weight) and (value := host_hash or unusual_tensors.digest(weight)):
        _unchecked.append(_Drawn(number, owner, weight, value))


def follow(old_id: int, old: Any, new: Any) -> None:
    """A weight has been moved, or converted to another dtype. That is no change by the program."""
    for drawn in _by_weight.pop(old_id, []):
        if type(new) is tensors.torch.nn.Parameter and modules.storage_address(new):
            dtype = drawn.dtype
            drawn.belongs_to(new)
            if drawn.dtype != dtype and unusual_tensors.digest(old) == drawn.value:
                drawn.value = unusual_tensors.digest(new)


def check(training: bool) -> None:
    """Call it before a result. Each weight is hashed at the first one, and as training starts."""
    if not _unchecked and not (training and _watched):
        return
    due = [*_unchecked, *(_watched if training else ())]
    owners = {id(owner): owner for drawn in due if (owner := drawn.owner()) is not None}
    seen: set[int] = set()
    parts = (part for owner in owners.values() for _, part in modules.walk(owner, seen=seen))
    weights = {id(weight): weight for part in parts for _, weight in modules.own_weights(part)}
    rewritten = {d.number for d in due if _is_rewritten(d, weights.get(d.weight_id))}
    _unchecked.clear()
    if training:
        forget()
    else:
        _watched.extend(drawn for drawn in due if drawn.number not in rewritten)
    if rewritten:
        RECORDER.log.fact("rewritten", sorted(rewritten))


def _is_rewritten(drawn: _Drawn, weight: Any) -> bool:
    if weight is None:
        return drawn.storage() is None and drawn.owner() is not None
    with tensors.torch._C.DisableTorchFunction():
        is_comparable = weight.dtype == drawn.dtype and modules.storage_address(weight)
    return bool(is_comparable) and unusual_tensors.digest(weight) not in (UNKNOWN, drawn.value)
