"""The copies between host and device that a program asks for, by what its call was given."""

from typing import Any

from detlint.runtime.record import frames, tensors, values
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.syncs import counting, placement, widening
from detlint.runtime.record.syncs.counting import Sync
from detlint.runtime.store.sync_layout import SyncKind

MOVES = frozenset({"cpu", "cuda", "mtia", "to", "type", "type_as", "xpu"})
CONSTRUCTORS = frozenset({"as_tensor", "asarray", "new_tensor", "tensor"})


def moved(name: str, args: Arguments, kwargs: Keywords, result: Any) -> None:
    """After `x.to(...)` and its relatives."""
    source = args[0]
    end = placement.real_device(result)  # first, since it may end the estimate
    start = placement.device_of(source)
    if placement.is_estimating():
        wanted = _wants_device(name, args, kwargs)
        if wanted is not None and result is source:
            placement.lend(source)
        if wanted:
            start, end = None if placement.upload(source, result) else start, "cpu"
        elif wanted is None:
            end = start
        if start or result.requires_grad:
            placement.mark(result, bool(end))
    if bool(start) != bool(end) and not source.is_meta and not result.is_meta:
        sync = _copy(name, source, result, start, end, _is_blocking(args, kwargs))
        if sync.size:
            counting.record(sync)
            _count_gradient(source, result, sync)
    elif not start:
        widening.follow(name, args, [source], [result])


def _wants_device(name: str, args: Arguments, kwargs: Keywords) -> bool | None:
    """In the estimate. None if the call names no place."""
    if name == "cpu":
        return False
    target = kwargs.get("device", kwargs.get("other", args[1] if args[1:] else None))
    if tensors.is_tensor(target):
        return bool(placement.device_of(target))
    if name == "to" and isinstance(target, (str, tensors.torch.device)):
        return placement.stands_for_accelerator(target, name)
    return None


def _is_blocking(args: Arguments, kwargs: Keywords) -> bool:
    flags = (each for each in args[1:] if type(each) is bool)  # `non_blocking` precedes `copy`
    return not kwargs.get("non_blocking", next(flags, False))


def _copy(
    name: str, source: Any, target: Any, start: str | None, end: str | None, blocking: bool
) -> Sync:
    """CUDA converts on the host in a blocking copy, and on the device in any other."""
    on_device, on_host = (source, target) if start else (target, source)
    dtype = on_device.dtype if blocking else on_host.dtype
    kind = SyncKind.DOWNLOAD if start else SyncKind.UPLOAD
    widened = None if start else widening.of_cast(source, dtype)
    size = target.numel() * dtype.itemsize
    return Sync(kind, name, start or end or "", int(blocking), size, dtype, widened)


def _count_gradient(source: Any, result: Any, forward: Sync) -> None:
    """The gradient of a copy is a copy in the other direction."""
    if result is source or result.grad_fn is None:
        return
    kind = SyncKind.UPLOAD if forward.kind is SyncKind.DOWNLOAD else SyncKind.DOWNLOAD
    sync = forward._replace(kind=kind, operator="backward", widening=None)
    at = frames.locate(frames.caller())[:2]
    result.grad_fn.register_prehook(lambda _: counting.watching(counting.record, sync, at))


def copied(args: Arguments, kwargs: Keywords) -> None:
    """After `target.copy_(source)`."""
    target = args[0]
    source: Any = args[1] if args[1:] else kwargs.get("src", kwargs.get("other"))
    if tensors.is_tensor(source) and not source.is_meta and not target.is_meta:
        start, end = placement.device_of(source), placement.device_of(target)
        if bool(start) != bool(end) and target.numel():
            counting.record(_copy("copy_", source, target, start, end, _is_blocking(args, kwargs)))


def copying_storage(args: Arguments, kwargs: Keywords) -> None:
    """Before `storage.copy_(source)`, by which `torch.save` and `torch.load` move their data."""
    target, source = args[0], args[1] if args[1:] else kwargs.get("src")
    places = [getattr(getattr(each, "device", None), "type", "meta") for each in (source, target)]
    if places.count("cpu") == 1 and "meta" not in places and (size := target.nbytes()):
        kind = SyncKind.UPLOAD if places[0] == "cpu" else SyncKind.DOWNLOAD
        device = places[kind is SyncKind.UPLOAD]
        placement.note_accelerator(device)
        counting.record(Sync(kind, "copy_", device, int(_is_blocking(args, kwargs)), size))


def constructed(name: str, args: Arguments, kwargs: Keywords, result: Any) -> None:
    """After `torch.tensor(data, device=...)` and its relatives, which make a blocking copy."""
    like, rest = (args[0], args[1:]) if name == "new_tensor" else (None, args)
    data = rest[0] if rest else kwargs.get("data", kwargs.get("obj"))
    end, start = placement.real_device(result), placement.device_of(data)
    if placement.is_estimating():
        if (device := kwargs.get("device")) is not None:
            end = "cpu" if placement.stands_for_accelerator(device, name) else None
        else:
            end = start if like is None else placement.device_of(like)
        if end and result is data:
            start = None if placement.upload(data, result) else start
        elif end or start:
            placement.mark(result, bool(end))
    if bool(start) != bool(end) and result.numel() and not result.is_meta:
        kind = SyncKind.DOWNLOAD if start else SyncKind.UPLOAD
        if not tensors.is_tensor(data) and not values.is_array(data):
            kind = SyncKind.IMPLICIT_UPLOAD
        widened = None if start else widening.of_cast(data, result.dtype)
        size = result.numel() * result.dtype.itemsize
        counting.record(Sync(kind, name, start or end or "", 1, size, result.dtype, widened))
    elif not end:
        widening.follow(name, (data,), [], [result])


def indexed(name: str, args: Arguments) -> None:
    """After `x[index]` or `x[index] = value`. Whatever is on the other side is copied first."""
    tensor, index = args[:2]
    device = placement.device_of(tensor)
    parts = index if type(index) is tuple else (index,)
    for part in parts if device else ():
        if size := _bytes_on_host(part):
            counting.record(Sync(SyncKind.IMPLICIT_UPLOAD, name, device or "", 1, size))
    if args[2:] and tensors.is_tensor(value := args[2]) and not (value.is_meta or tensor.is_meta):
        start = placement.device_of(value)
        if bool(start) != bool(device) and value.numel() and (start or value.ndim):
            kind = SyncKind.DOWNLOAD if start else SyncKind.UPLOAD
            size = value.numel() * value.dtype.itemsize
            counting.record(Sync(kind, name, start or device or "", 1, size, value.dtype))


def _bytes_on_host(index: Any) -> int:
    if tensors.is_tensor(index):
        is_sent = index.ndim and index.is_cpu and not placement.device_of(index)
        return index.numel() * index.dtype.itemsize if is_sent else 0
    if values.is_array(index):
        return int(index.nbytes) if index.ndim else 0
    is_numbers = isinstance(index, (list, range)) and index and isinstance(index[0], int)
    return len(index) * tensors.torch.int64.itemsize if is_numbers else 0
