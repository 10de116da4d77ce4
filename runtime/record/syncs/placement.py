"""Which tensors are on an accelerator; and until one has been seen, which would be.

In that estimate, parameters are on the device, and so is what went through `.to(device)`, was made
with `device=`, or was computed from any of those. On the CPU a move returns the very same object,
and a copy in its place could change the program's results. So a mark is all that moves.
"""

import _thread
import sys
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, tensors
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS
from detlint.runtime.record.syncs import bytecode
from detlint.runtime.record.syncs.marks import Marks
from detlint.runtime.store.layout import Flag
from detlint.runtime.store.sync_layout import ACCELERATOR_FACT

_Position = tuple[CodeType, int]  # a call, by its place in the bytecode
_MOST_DEVICE_OBJECTS = 1024
_MOST_UPLOADS = 4096  # that are remembered of one call in one step


class _Mark(NamedTuple):
    on_device: bool
    step: int = 0
    uploaded_by: _Position | None = None


_COMPUTED = _Mark(on_device=True)
MARKS: Marks[_Mark] = Marks()
_uploads: dict[_Position, tuple[_Mark, list[int]]] = {}  # each call's mark, and who has it
# `x.device` makes a new object each time, so the object tells where `x` would be.
_device_objects: dict[int, tuple[Any, bool]] = {}
_accelerators: set[str] = set()


class _Loan(_thread._local):
    """A tensor that stands for its own copy until a chain of calls ends, and its mark before."""

    tensor: Any = None
    mark: _Mark | None = None


_LOAN = _Loan()


def forget() -> None:
    for table in (MARKS, _uploads, _device_objects, _accelerators):
        table.clear()


def is_estimating() -> bool:
    return not _accelerators


def real_device(tensor: Any) -> str | None:
    """The type of the accelerator that holds `tensor`. Seeing one ends the estimate."""
    if tensor.is_cpu or tensor.is_meta or hasattr(type(tensor), "fake_device"):
        return None
    name: str = tensor.device.type
    note_accelerator(name)
    return name


def note_accelerator(name: str) -> None:
    RECORDER.say_once(ACCELERATOR_FACT, name)
    if name not in _accelerators:
        _accelerators.add(name)
        MARKS.clear()


def device_of(value: Any) -> str | None:
    """As `real_device`, or "cpu" for a tensor that would be on an accelerator if there were one."""
    if not tensors.is_tensor(value):
        return None
    if not value.is_cpu:
        return real_device(value)
    return "cpu" if not _accelerators and _would_be_on_device(value) else None


def _would_be_on_device(tensor: Any) -> bool:
    mark = MARKS.get(tensor)
    if isinstance(tensor, tensors.torch.nn.Parameter):  # `p.cpu()` does not move it for good
        return mark is None or mark.on_device or mark.step != STEPS.count
    return mark.on_device if mark else bool(tensor.requires_grad)


def mark(tensor: Any, on_device: bool) -> None:
    if not on_device:
        MARKS.set(tensor, _Mark(False, STEPS.count))
    elif not (known := MARKS.get(tensor)) or not known.on_device:
        MARKS.set(tensor, _COMPUTED)


def inherit(outputs: Iterable[Any], inputs: list[Any]) -> None:
    """What is computed from a tensor on the device is there too."""
    if any(map(device_of, inputs)):
        for output in outputs:
            if not isinstance(output, tensors.torch.nn.Parameter):  # it has yet to be moved
                mark(output, True)
    elif inputs:
        for output in outputs:
            if output.requires_grad and not output.is_leaf:  # it would pass for the model's
                mark(output, False)


def upload(source: Any, result: Any) -> bool:
    """Note a move to the device. Return False if `source` would have been there already.

    A loop may send the same host tensors in every epoch. So what a call has sent is on the host
    again when it comes back to that call, or once the call runs in a later step. A library's move
    is for good, as that of `Module.to` is, and so is one like `self.mask = self.mask.to(device)`.
    """
    frame = frames.caller()
    if (
        frame is None
        or frames.OWNERS[frame.f_code.co_filename] != frames.USER
        or bytecode.fate(frame.f_code, frame.f_lasti) is bytecode.Fate.STORED_IN_OBJECT
    ):
        is_new_weight = isinstance(source, tensors.torch.nn.Parameter) and not MARKS.get(source)
        was_on_host = is_new_weight or not device_of(source)
        mark(result, True)
        return was_on_host
    position = frame.f_code, frame.f_lasti
    current, holders = _uploads.get(position, (None, []))
    if current is None or current.step != STEPS.count:
        for key in holders:
            MARKS.discard(key, only=current)
        current, holders = _uploads[position] = _Mark(True, STEPS.count, position), []
    if device_of(source) and MARKS.get(source) is not current:
        mark(result, True)
        return False
    MARKS.set(result, current)
    if len(holders) < _MOST_UPLOADS:
        holders.append(id(result))
    return True


def lend(tensor: Any) -> None:
    """Call before marking a tensor that a move has returned in place of a copy."""
    if _LOAN.tensor is not tensor:
        _end_loan()
        _LOAN.tensor, _LOAN.mark = tensor, MARKS.get(tensor)


def settle(args: tuple[Any, ...], result: Any) -> None:
    """Call after each call. Once `x.cpu().numpy()` is over, `x` is on the device as it was."""
    if (lent := _LOAN.tensor) is None or not args or args[0] is not lent:
        return
    frame = frames.caller()
    fate = bytecode.Fate.DROPPED
    if frame and result is lent:
        fate = bytecode.fate(frame.f_code, frame.f_lasti)
    if fate is bytecode.Fate.DROPPED:
        _end_loan()
    elif fate is not bytecode.Fate.CHAINED:
        _LOAN.tensor = None


def _end_loan() -> None:
    if (lent := _LOAN.tensor) is not None:
        MARKS.set(lent, _LOAN.mark) if _LOAN.mark else MARKS.discard(id(lent))
        _LOAN.tensor = None


def note_device_object(device: Any, owner: Any) -> None:
    if len(_device_objects) > _MOST_DEVICE_OBJECTS:
        for key, entry in list(_device_objects.items()):
            if sys.getrefcount(entry[0]) <= 2:  # the entry's, and the argument's
                _device_objects.pop(key, None)
    _device_objects[id(device)] = device, bool(device_of(owner))


def stands_for_accelerator(device: Any, function: str) -> bool:
    """Whether a `device` argument, which is the CPU here, would be an accelerator elsewhere."""
    if known := _device_objects.get(id(device)):
        return known[1]
    frame = frames.caller()
    if frame is None or THREAD.flags & Flag.FETCHING:  # datasets work on the host
        return False
    if frames.OWNERS[frame.f_code.co_filename] == frames.TORCH and function != "to":
        return False
    return not bytecode.names_the_host(frame.f_code, frame.f_lasti, function)
