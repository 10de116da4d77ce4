"""Which tensors are on an accelerator; and until one has been seen, which would be.

In that estimate, parameters are on the device, and so is what went through `.to(device)`, was made
with `device=`, or was computed from any of those. On the CPU a move returns the very same object,
and a copy in its place could change the program's results. So a mark is all that moves.
"""

import dis
import functools
import sys
from collections.abc import Iterable
from types import CodeType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, tensors
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS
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
            mark(output, True)
    elif inputs:
        for output in outputs:
            if output.requires_grad and not output.is_leaf:  # it would pass for the model's
                mark(output, False)


def upload(source: Any, result: Any) -> bool:
    """Note a move to the device. Return False if `source` would have been there already.

    A loop may send the same host tensors in every epoch. So what a call has sent is on the host
    again when it comes back to that call, or once the call runs in a later step.
    """
    frame = frames.caller()
    if frame is None or frames.OWNERS[frame.f_code.co_filename] == frames.TORCH:
        was_on_host = not device_of(source)  # `Module.to`, whose moves are for good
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
    if frames.OWNERS[frame.f_code.co_filename] == frames.TORCH:
        return function == "to" and not _names_the_host(frame.f_code, frame.f_lasti, function)
    return not _names_the_host(frame.f_code, frame.f_lasti, function)


@functools.lru_cache(maxsize=8192)
def _names_the_host(code: CodeType, offset: int, function: str) -> bool:
    """Whether the call's arguments spell it out, as `"cpu"` and `cpu_device` do."""
    before = [each for each in dis.get_instructions(code) if each.offset <= offset]
    words: list[str] = []
    for instruction in reversed(before):
        word = instruction.argval
        if word == function or instruction.opname.startswith(("STORE_", "POP_TOP")):
            break
        is_method = word == "cpu" and instruction.opname != "LOAD_CONST"
        if isinstance(word, str) and not is_method:
            words.append(word.lower())
    is_a_choice = any(word.startswith(("cuda", "mps", "xpu", "is_available")) for word in words)
    return not is_a_choice and any("cpu" in word for word in words)
