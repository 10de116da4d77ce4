"""Reading tensors without the program, its modes or its subclasses noticing."""

from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import captures, native, pieces
from detlint.runtime.record.hashing import hash_bytes, hash_memory, hash_pieces, memory
from detlint.runtime.store.layout import UNKNOWN, Form

torch: Any = None  # set once the program has imported it
_Tensor: Any = ()
_ordinary: tuple[type, ...] = ()

_MOST_FORMS = 16384


def attach(module: Any) -> None:
    global torch, _Tensor, _ordinary
    torch, _Tensor, _ordinary = module, module.Tensor, (module.Tensor, module.nn.Parameter)
    native.share(
        forms=_FORMS,
        dlpack=dlpack_exchange(),
        tensor_type=module.Tensor,
        parameter_type=module.nn.Parameter,
        module_type=module.nn.Module,
        under_mode=module._C._is_torch_function_mode_enabled,
    )


def dlpack_exchange() -> Any:
    """The table of C functions by which the native core reads tensors. An older torch has none."""
    return getattr(_Tensor, "__dlpack_c_exchange_api__", None)


def is_tensor(value: Any) -> bool:
    return issubclass(type(value), _Tensor)


def is_plain_on_host(value: Any) -> bool:
    """Call it with no torch function mode in force."""
    return type(value) in _ordinary and value.is_cpu


def address_of(tensor: Any) -> int:
    """Where a host tensor begins, if that is where its storage does; else 0."""
    try:
        return 0 if tensor.storage_offset() else int(tensor.data_ptr())
    except RuntimeError:  # sparse tensors, and vmap's wrappers, have no storage of their own
        return 0


def lies_whole_in_memory(tensor: Any) -> bool:
    """Call it with no torch function mode in force."""
    dense = is_plain_on_host(tensor) and plain(tensor) is not None
    return bool(dense and address_of(tensor) and tensor.is_contiguous() and tensor.nbytes)


def is_in_shared_memory(tensor: Any) -> bool:
    with torch._C.DisableTorchFunction():
        dense = is_plain_on_host(tensor) and plain(tensor) is not None
        return bool(dense and tensor.untyped_storage().is_shared())


def is_capturing() -> bool:
    """While a graph is captured nothing runs, and reading a generator raises."""
    cuda = torch.cuda  # whose captures may begin in C++
    return bool(captures.current or (cuda.is_initialized() and cuda.is_current_stream_capturing()))


class Unobserved:
    """Within it, operators reach no mode, no subclass and no function transform."""

    def __enter__(self) -> None:
        c = torch._C
        self._guards = [c.DisableTorchFunction(), c._DisableTorchDispatch(), c._DisableFuncTorch()]
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_: object) -> None:
        while self._guards:
            self._guards.pop().__exit__(None, None, None)


def plain(tensor: Any) -> Any:
    """The dense tensor that holds the values, or None. Call it with torch functions disabled."""
    if type(tensor).__torch_dispatch__ is not _Tensor.__torch_dispatch__:
        shard = getattr(tensor, "_local_tensor", None)  # DTensor
        return plain(shard) if is_tensor(shard) else None
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return None
    return tensor


def digest(tensor: Any) -> int:
    """A hash of a host tensor's values; UNKNOWN for a tensor that is anywhere else."""
    with torch._C.DisableTorchFunction():
        return digest_unguarded(tensor)


def digest_unguarded(tensor: Any) -> int:
    """As `digest`, for a caller that has disabled torch functions."""
    if type(tensor) not in _ordinary and (tensor := plain(tensor)) is None:
        return UNKNOWN
    if not tensor.is_cpu or tensor.is_quantized or tensor.is_nested:
        return UNKNOWN
    try:
        # Never through numpy(): that makes the storage unresizable for good.
        address, size = tensor.data_ptr(), tensor.nbytes
        if not address or (tensor.storage_offset() and not tensor.untyped_storage().nbytes()):
            return UNKNOWN if size else hash_bytes(b"")  # FSDP frees storage in place
        if not tensor.is_contiguous() or is_lazy_view(tensor):
            with Unobserved():
                return hash_pieces(_copied_pieces(tensor.detach()))
    except RuntimeError:  # sparse tensors, and vmap's wrappers, have no storage of their own
        return UNKNOWN
    return hash_memory(address, size)


def _copied_pieces(tensor: Any) -> Iterator[memoryview]:
    """Each is valid until the next is asked for."""
    is_small = tensor.nbytes <= pieces.PIECE_BYTES
    for index in [None] if is_small else pieces.row_major(tensor.shape, tensor.element_size()):
        piece = resolved(tensor if index is None else tensor[index]).contiguous()
        yield memory(piece.data_ptr(), piece.nbytes)


def is_lazy_view(tensor: Any) -> bool:
    """`x.conj()` has the memory of `x` and a flag, and its `imag` has a flag for its sign."""
    return bool(tensor.is_conj() or tensor.is_neg())


def resolved(tensor: Any) -> Any:
    """With its values in its memory. Call it within `Unobserved`."""
    detached = tensor.detach()
    return detached.resolve_conj().resolve_neg() if is_lazy_view(tensor) else detached


def form_and_digest(operator: str, tensor: Any, name: str) -> tuple[Form, int]:
    """As `form` and `digest`, with the commonest tensor first: this runs on every draw."""
    if type(tensor) in _ordinary and not torch._C._is_torch_function_mode_enabled():
        try:
            if tensor.is_cpu and tensor.is_contiguous() and not tensor.storage_offset():
                found = _FORMS[operator, tensor.shape, tensor.dtype, "cpu", name]
                if (address := tensor.data_ptr()) and (
                    found.dtype[0] not in "cq" and not tensor.is_neg()  # complex, or quantised
                ):
                    return found, hash_memory(address, tensor.nbytes)
        except RuntimeError:
            pass
    with torch._C.DisableTorchFunction():
        return form_unguarded(operator, tensor, name), digest_unguarded(tensor)


def form(operator: str, tensor: Any, name: str) -> Form:
    with torch._C.DisableTorchFunction():
        return form_unguarded(operator, tensor, name)


def form_unguarded(operator: str, tensor: Any, name: str) -> Form:
    try:
        shape = tensor.shape
    except RuntimeError:  # nested tensors have none
        shape = ()
    device = "cpu" if tensor.is_cpu else tensor.device.type
    shape = shape if type(tensor) in _ordinary else _sizes(shape)
    return _FORMS[operator, shape, tensor.dtype, device, name]


def _sizes(shape: Any) -> tuple[int, ...]:
    return tuple(size if type(size) is int else -1 for size in shape)  # a jagged one is a symbol


class _Forms(dict[tuple[str, Any, Any, str, str], Form]):
    def __missing__(self, key: tuple[str, Any, Any, str, str]) -> Form:
        operator, shape, dtype, device, name = key
        found = Form(operator, _sizes(shape), str(dtype).removeprefix("torch."), device, name)
        if len(self) >= _MOST_FORMS:
            self.clear()
        self[key] = found
        return found


_FORMS = _Forms()


def first_numbers(tensor: Any, count: int) -> list[float]:
    with Unobserved():
        tensor = plain(tensor)
        if tensor is None or not tensor.is_cpu or tensor.is_complex():
            return []
        try:
            if not tensor.data_ptr():
                return []
            if not tensor.is_contiguous():
                tensor = tensor.detach()[pieces.head(tensor.shape, count)]
            head = torch._C.TensorBase.tolist(resolved(tensor).reshape(-1)[:count])
        except RuntimeError:
            return []
        return [float(number) for number in head]
