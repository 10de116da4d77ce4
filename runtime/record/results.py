"""Records of values that the program computed. Those on an accelerator wait for the step's end."""

import math
import struct
from operator import attrgetter
from typing import Any

from detlint.runtime.record import (
    device_hashes,
    devices,
    native,
    tensors,
    unusual_tensors,
    values,
    zero_shards,
)
from detlint.runtime.record.batch_objects import BatchObjects
from detlint.runtime.record.hashing import hash_bytes, memory
from detlint.runtime.record.log import Block, Slot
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
_WITH_NUMBER = (Kind.LOSS, Kind.READBACK)
_size_of = attrgetter("nbytes")


@native.shortcut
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


class Residents:
    """Host weights that stay where they are, so that each step need only hash their memory."""

    __slots__ = ("_addresses", "_block", "_forms", "_log", "_sizes", "_views")

    def __init__(self, weights: list[Any], names: list[str]) -> None:
        self._log = RECORDER.log  # whose numbers the forms have
        self._addresses: list[int] = []
        self._sizes: list[int] = []
        self._forms: list[int] = []
        self._block: Block | None = None
        with tensors.torch._C.DisableTorchFunction():
            for weight, name in zip(weights, names, strict=True):
                if not tensors.lies_whole_in_memory(weight):
                    break
                self._addresses.append(weight.data_ptr())
                self._sizes.append(weight.nbytes)
                self._forms.append(RECORDER.form(tensors.form("parameter", weight, name)))
        self._views = list(map(memory, self._addresses, self._sizes))

    @native.shortcut
    def hash_in_place(self, weights: list[Any], at: tuple[int, int]) -> bool:
        """Record the weights. Return False, with none recorded, if one was moved or resized."""
        if len(weights) != len(self._views) or RECORDER.writer_of or RECORDER.log is not self._log:
            return False
        base = tensors.torch._C.TensorBase
        with tensors.torch._C.DisableTorchFunction():
            if (
                list(map(base.data_ptr, weights)) != self._addresses
                or list(map(_size_of, weights)) != self._sizes
                or not all(map(base.is_contiguous, weights))
            ):
                return False
        if self._block is None or self._block.at != at:
            self._block = Block(Kind.WEIGHT, at, self._forms)
        self._log.append_block(self._block, list(map(hash_bytes, self._views)))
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


def _only_number(tensor: Any, form: Form) -> int:
    """The bits of a host tensor's one value."""
    if math.prod(form.shape) != 1:
        return 0
    if form.dtype == "float32" and type(tensor) is tensors.torch.Tensor:
        with tensors.torch._C.DisableTorchFunction():
            return float_to_bits(_FLOAT.unpack(memory(tensor.data_ptr(), _FLOAT.size))[0])
    return next(map(float_to_bits, tensors.first_numbers(tensor, 1)), 0)


def _record_unread(kind: Kind, form: Form, tensor: Any, at: tuple[int, int], position: int) -> None:
    if form.device != "cpu" and tensors.is_capturing():
        return
    taken = None
    if devices.is_accelerator(form.device) or (RECORDER.writer_of and form.device == "cpu"):
        summed = _may_be_summed(kind, form) and device_hashes.is_large(tensor)
        if summed or form.device != "cpu":
            taken = device_hashes.snapshot(tensor, summed, with_number=kind in _WITH_NUMBER)
        if taken and summed and not RECORDER.writer_of:
            form = form._replace(device=form.device + SUMMED)
    if not taken and unusual_tensors.has_no_values(tensor):
        return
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
