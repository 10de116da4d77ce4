"""Records of values that the program computed. Those on an accelerator wait for the step's end."""

from typing import Any

from detlint.runtime.record import tensors, values
from detlint.runtime.record.log import Slot, amend
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import MASK, ON_DEVICE, UNKNOWN, Form, Kind, float_to_bits

_LARGEST_COPIED = 4096  # bytes; a larger tensor is summed where it lives
_MOST_PENDING = 20_000
_ACCELERATORS = ("cuda", "xpu", "mps")
_WITH_NUMBER = (Kind.LOSS, Kind.READBACK)

_pending: list[tuple[Slot, Any, bool]] = []  # the record, a device tensor, whether it is a checksum
_form_numbers: dict[tuple[Any, ...], int] = {}


def forget() -> None:
    _pending.clear()
    _form_numbers.clear()


def record_tensor(
    kind: Kind, operator: str, name: str, tensor: Any, at: tuple[int, int], position: int = 0
) -> None:
    value = tensors.digest(tensor)
    if value == UNKNOWN:
        _record_unread(kind, tensors.form(operator, tensor, name), tensor, at, position)
        return
    with tensors.torch._C.DisableTorchFunction():
        key = (operator, name, tensor.shape, tensor.dtype)
    form = _form_numbers.get(key)
    if form is None:
        form = _form_numbers[key] = RECORDER.form(tensors.form(operator, tensor, name))
    number = _only_number(tensor) if kind in _WITH_NUMBER else 0
    writer = RECORDER.writer_of(tensor) if RECORDER.writer_of else 0
    RECORDER.log.append(kind, at[0], form, number, writer, value, position, at[1])
    THREAD.run = None


def record_value(kind: Kind, name: str, value: Any, at: tuple[int, int], position: int) -> None:
    if tensors.is_tensor(value):
        record_tensor(kind, "", name, value, at, position)
        return
    hashed = values.digest(value)
    if hashed == UNKNOWN:
        RECORDER.say_once("unhashed", type(value).__name__)
    form = RECORDER.form(Form("", value.shape if values.is_array(value) else (), name=name))
    RECORDER.log.append(kind, at[0], form, 0, 0, hashed, position, at[1])
    THREAD.run = None


def _only_number(tensor: Any) -> int:
    base = tensors.torch._C.TensorBase
    with tensors.Unobserved():
        dense = tensors.plain(tensor)
        if dense.numel() != 1 or dense.is_complex():
            return 0
        return float_to_bits(float(base.item(dense)))


def _record_unread(kind: Kind, form: Form, tensor: Any, at: tuple[int, int], position: int) -> None:
    queued, summed = None, False
    if form.device in _ACCELERATORS and not tensors.is_capturing():
        queued, summed = _start_reading(tensor)
    if queued is None:
        RECORDER.say_once("unhashed", f"{type(tensor).__name__} on {form.device}")
    if summed:
        form = form._replace(device=form.device + ON_DEVICE)
    writer = RECORDER.writer_of(tensor) if RECORDER.writer_of else 0
    slot = RECORDER.log.append(kind, at[0], RECORDER.form(form), 0, writer, 0, position, at[1])
    THREAD.run = None
    if queued is not None:
        _pending.append((slot, queued, summed))
        if len(_pending) > _MOST_PENDING:
            flush()


def _start_reading(tensor: Any) -> tuple[Any, bool]:
    """Take a snapshot on the device, since the program may write to the tensor before we sync."""
    with tensors.Unobserved():
        dense = tensors.plain(tensor)
        if dense is None or not dense.numel() or not dense.untyped_storage().nbytes():
            return None, False
        if dense.nbytes > _LARGEST_COPIED:
            return tensors.checksum(dense), True
        return dense.detach().clone(memory_format=tensors.torch.contiguous_format), False


def flush() -> None:
    """Bring every waiting snapshot to the host, in one copy for each device."""
    if not _pending or tensors.is_capturing():
        return
    torch = tensors.torch
    waiting, _pending[:] = list(_pending), []
    with tensors.Unobserved():
        for device in {snapshot.device for _, snapshot, _ in waiting}:
            group = [entry for entry in waiting if entry[1].device == device]
            parts = [snapshot.reshape(-1).view(torch.uint8) for _, snapshot, _ in group]
            copies = torch.cat(parts).cpu().split([len(part) for part in parts])
            for (slot, snapshot, summed), raw in zip(group, copies, strict=True):
                _finish(slot, raw.clone().view(snapshot.dtype), summed)


def _finish(slot: Slot, host: Any, summed: bool) -> None:
    if summed:
        amend(slot, value=tensors.torch._C.TensorBase.item(host) & MASK or 1)
    else:
        amend(slot, value=tensors.digest(host), before=_only_number(host))
