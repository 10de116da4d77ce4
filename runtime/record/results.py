"""Records of values that the program computed. Those on an accelerator wait for the step's end."""

import math
import struct
from typing import Any, NamedTuple

from detlint.runtime.record import (
    device_hashes,
    devices,
    tensors,
    unusual_tensors,
    values,
    zero_shards,
)
from detlint.runtime.record.batch_objects import BatchObjects
from detlint.runtime.record.hashing import hash_bytes, memory
from detlint.runtime.record.log import Slot
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import (
    IN_PART,
    LAZY_DEVICES,
    SUMMED,
    UNKNOWN,
    Form,
    Kind,
    float_to_bits,
)

_LARGEST_EXPANDED = 1 << 24  # bytes of a view that is hashed as if it were a copy
_COPIED = (Kind.INITIAL, Kind.FINAL, Kind.SAVED)
_EMPTY = hash_bytes(b"")
_FLOAT = struct.Struct("f")
_LOSS, _WEIGHT = int(Kind.LOSS), int(Kind.WEIGHT)
_USUAL_LOSS = Form("loss", (), "float32", "cpu")
_WITH_NUMBER = (Kind.LOSS, Kind.READBACK)


def record_tensor(
    kind: Kind, operator: str, name: str, tensor: Any, at: tuple[int, int], position: int = 0
) -> Slot | None:
    """Return the record, if it holds the hash of plain host memory."""
    form, value = tensors.form_and_digest(operator, tensor, name)
    if form.shape == (0,) and zero_shards.is_emptied(tensor):
        if (tensor := zero_shards.share_of(tensor)) is None:
            RECORDER.say_once("unhashed", "parameters that ZeRO-3 keeps on a disk")
            return None
        form, value = tensors.form_and_digest(operator, tensor, name)
    if value == UNKNOWN or (RECORDER.writer_of and device_hashes.is_large(tensor)):
        _record_unread(kind, form, tensor, at, position)
        return None
    number = _only_number(tensor, form) if kind in _WITH_NUMBER else 0
    writer = RECORDER.writer_of(tensor) if RECORDER.writer_of else 0
    THREAD.run = None
    numbered = RECORDER.form(form)
    return RECORDER.log.append(kind, at[0], numbered, number, writer, value, position, at[1])


def record_part(kind: Kind, form: Form, part: Any, which: str, at: tuple[int, int]) -> None:
    """Record a tensor of this `form` by the hash of a part. It pairs only with such a record."""
    form = form._replace(operator=form.operator + IN_PART + which)
    if (value := tensors.digest(part)) == UNKNOWN:
        _record_unread(kind, form, part, at, 0)
    else:
        RECORDER.log.append(kind, at[0], RECORDER.form(form), value=value, flags=at[1])
        THREAD.run = None


def record_if_expanded(
    kind: Kind, operator: str, name: str, tensor: Any, at: tuple[int, int]
) -> bool:
    """Record a huge view from `expand` by the values that it repeats. False for other tensors."""
    with tensors.torch._C.DisableTorchFunction():
        if tensors.plain(tensor) is not tensor or tensor.nbytes <= _LARGEST_EXPANDED:
            return False
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        axes = [axis for axis, (size, stride) in enumerate(steps) if size > 1 and not stride]
    if axes:
        with tensors.Unobserved():
            part = tensor.detach()
            for axis in axes:
                part = part.narrow(axis, 0, 1)
        record_part(kind, tensors.form(operator, tensor, name), part, f"expanded on {axes}", at)
    return bool(axes)


class _Resident(NamedTuple):
    address: int
    size: int
    form: int
    view: memoryview


class Residents:
    """Host weights that stay where they are, so that each step need only hash their memory."""

    def __init__(self, weights: list[Any], names: list[str]) -> None:
        self._log = RECORDER.log  # whose numbers the forms have
        self._known: list[_Resident] = []
        with tensors.torch._C.DisableTorchFunction():
            for weight, name in zip(weights, names, strict=True):
                if not tensors.lies_whole_in_memory(weight):
                    return
                address, size = weight.data_ptr(), weight.nbytes
                form = RECORDER.form(tensors.form("parameter", weight, name))
                self._known.append(_Resident(address, size, form, memory(address, size)))

    def record(self, weights: list[Any], at: tuple[int, int]) -> bool:
        """False, with nothing recorded, unless all are still as they were found."""
        if len(weights) != len(self._known) or RECORDER.writer_of or RECORDER.log is not self._log:
            return False
        found = []
        with tensors.torch._C.DisableTorchFunction():
            for weight, (address, size, form, view) in zip(weights, self._known, strict=True):
                if (
                    weight.data_ptr() != address
                    or weight.nbytes != size
                    or not weight.is_contiguous()
                ):
                    return False
                found.append((form, hash_bytes(view)))
        self._log.append_all(_WEIGHT, at, found)
        THREAD.run = None
        return True


def record_value(kind: Kind, name: str, value: Any, at: tuple[int, int], position: int) -> None:
    if tensors.is_tensor(value):
        record_tensor(kind, "", name, value, at, position)
        return
    passed_over: list[Any] = []
    hashed, rest = values.digest(value, passed_over=passed_over), 0
    if passed_over:  # in a field of its own, so that `value` equals that of an older trace
        objects = BatchObjects()
        rest = objects.digest(passed_over)
        for unread in sorted(objects.unread):
            RECORDER.say_once("unhashed", unread)
    if hashed == UNKNOWN:
        hashed, rest = rest or _EMPTY, 0
    form = RECORDER.form(Form("", value.shape if values.is_array(value) else (), name=name))
    RECORDER.log.append(kind, at[0], form, rest, 0, hashed, position, at[1])
    THREAD.run = None


def record_loss(loss: Any, at: tuple[int, int]) -> None:
    """As `record_tensor`, with a short way for what nearly every loss is."""
    torch = tensors.torch
    usual = type(loss) is torch.Tensor and not torch._C._is_torch_function_mode_enabled()
    usual = usual and loss.is_cpu and loss.dtype is torch.float32 and not loss.ndim
    address = tensors.address_of(loss) if usual and not RECORDER.writer_of else 0
    if not address:
        record_tensor(Kind.LOSS, "loss", "", loss, at)
        return
    held = memory(address, _FLOAT.size)
    number, form = float_to_bits(_FLOAT.unpack(held)[0]), RECORDER.form(_USUAL_LOSS)
    RECORDER.log.append(_LOSS, at[0], form, number, 0, hash_bytes(held), 0, at[1])
    THREAD.run = None


def _only_number(tensor: Any, form: Form) -> int:
    """The bits of a host tensor's one value."""
    if math.prod(form.shape) != 1:
        return 0
    if form.dtype == "float32" and type(tensor) is tensors.torch.Tensor:
        with tensors.torch._C.DisableTorchFunction():
            return float_to_bits(_FLOAT.unpack(memory(tensor.data_ptr(), _FLOAT.size))[0])
    return next(map(float_to_bits, tensors.first_numbers(tensor, 1)), 0)


def _record_unread(kind: Kind, form: Form, tensor: Any, at: tuple[int, int], position: int) -> None:
    if unusual_tensors.has_no_values(tensor) or (form.device != "cpu" and tensors.is_capturing()):
        return
    taken = None
    if devices.is_accelerator(form.device) or (RECORDER.writer_of and form.device == "cpu"):
        summed = _may_be_summed(kind, form) and device_hashes.is_large(tensor)
        if summed or form.device != "cpu":
            taken = device_hashes.snapshot(tensor, summed, with_number=kind in _WITH_NUMBER)
        if taken and summed and not RECORDER.writer_of:
            form = form._replace(device=form.device + SUMMED)
    # To read from a lazy device runs its graph early, and a draw in it again later.
    disturbs = form.device in LAZY_DEVICES and kind not in (Kind.READBACK, Kind.SAVED, Kind.FINAL)
    value = UNKNOWN if taken or disturbs else unusual_tensors.digest(tensor)
    if not taken and value == UNKNOWN:
        RECORDER.say_once("unhashed", f"{type(tensor).__name__} on {form.device}")
    writer = RECORDER.writer_of(tensor) if RECORDER.writer_of else 0
    is_single = value != UNKNOWN and kind in _WITH_NUMBER and math.prod(form.shape) == 1
    number = float_to_bits(unusual_tensors.only_number(tensor)) if is_single else 0
    numbered = RECORDER.form(form)
    slot = RECORDER.log.append(kind, at[0], numbered, number, writer, value, position, at[1])
    THREAD.run = None
    if taken:
        device_hashes.fill_in_later(slot, taken)


def _may_be_summed(kind: Kind, form: Form) -> bool:
    """Not what is hashed once, nor what the program brings to the host whole itself."""
    if RECORDER.writer_of:
        return True  # as operands are, on the host too
    return form.operator != "tolist" if kind == Kind.READBACK else kind not in _COPIED
