"""Hashes of tensors that are not one block of host memory: sparse, nested, wrapped, or remote."""

import math
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import devices, pieces, tensors, values
from detlint.runtime.record.hashing import hash_pieces, memory
from detlint.runtime.store.layout import UNKNOWN

_DEEPEST = 6
_PIECE_BYTES = 1 << 25
_COMPRESSED_ROWS = ("crow_indices", "col_indices", "values")
_COMPRESSED_COLUMNS = ("ccol_indices", "row_indices", "values")
_SPARSE_PARTS = {
    "torch.sparse_coo": ("_indices", "_values"),
    "torch.sparse_csr": _COMPRESSED_ROWS,
    "torch.sparse_bsr": _COMPRESSED_ROWS,
    "torch.sparse_csc": _COMPRESSED_COLUMNS,
    "torch.sparse_bsc": _COMPRESSED_COLUMNS,
}


def has_no_values(tensor: Any) -> bool:
    """A compiler's stand-in, a tensor on the meta device, or one whose memory FSDP has freed."""
    if type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
        return True
    with tensors.Unobserved():
        dense = tensors.plain(tensor)
        try:
            freed = dense is not None and dense.numel() and not dense.untyped_storage().nbytes()
        except RuntimeError:
            freed = False
        return bool(tensor.is_meta or freed)


def digest(tensor: Any) -> int:
    """It waits for the tensor's device. UNKNOWN if any part cannot be read."""
    with tensors.Unobserved(), tensors.torch.no_grad():
        try:
            return _digest(tensor, _DEEPEST)
        except (AttributeError, RuntimeError, TypeError):
            return UNKNOWN


def only_number(tensor: Any) -> float:
    """The value of a tensor of one element that `digest` has read; NaN if it lies in parts."""
    with tensors.Unobserved():
        while not (numbers := tensors.first_numbers(tensor, 1)):
            parts = _parts(tensor) if tensors.is_tensor(tensor) else []
            if len(parts) != 1 or parts[0] is tensor or not tensors.is_tensor(parts[0]):
                return math.nan
            tensor = parts[0]
    return numbers[0]


def _digest(part: Any, depth: int) -> int:
    if not tensors.is_tensor(part):
        return values.digest(part)
    if (hashed := tensors.digest(part)) != UNKNOWN or not depth:
        return hashed
    if _is_dense_on_accelerator(part):
        return hash_pieces(_pieces_on_host(part))
    hashes = [_digest(inner, depth - 1) for inner in _parts(part)]
    if not hashes or UNKNOWN in hashes:
        return UNKNOWN
    return hashes[0] if len(hashes) == 1 else values.digest(hashes)


def _is_dense_on_accelerator(tensor: Any) -> bool:
    is_wrapped = tensors.torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    is_dense = not is_wrapped and tensors.plain(tensor) is tensor
    return is_dense and devices.is_accelerator(tensor.device.type)


def _pieces_on_host(tensor: Any) -> Iterator[memoryview]:
    """Each is valid until the next is asked for."""
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise RuntimeError("FSDP has freed its storage")
    with devices.waiting_unnoticed(tensor.device.type):
        for index in pieces.row_major(tensor.shape, tensor.element_size(), _PIECE_BYTES):
            piece = tensors.resolved(tensor.detach()[index]).contiguous().cpu()
            yield memory(piece.data_ptr(), piece.nbytes)


def _parts(tensor: Any) -> list[Any]:
    torch = tensors.torch
    base, transforms = torch._C.TensorBase, torch._C._functorch
    if transforms.is_functorch_wrapped_tensor(tensor):
        return [transforms.get_unwrapped(tensor)]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return _subclass_parts(tensor)
    if tensor.is_nested:
        return [tensor._nested_tensor_size(), *base.unbind(tensor)]
    if names := _SPARSE_PARTS.get(str(tensor.layout)):
        if tensor.is_sparse:  # entries for one index, in any order, stand for their sum
            tensor = base.coalesce(base.detach(tensor))
        return [getattr(base, name)(tensor) for name in names]
    if tensor.is_quantized:
        return [base.dequantize(tensor)]
    if tensor.is_mkldnn:
        return [base.to_dense(tensor)]
    return [] if tensor.is_cpu else [base.cpu(base.detach(tensor))]


def _subclass_parts(tensor: Any) -> list[Any]:
    """What its attributes hold. Its methods are the program's, and are never called."""
    if (shard := tensors.plain(tensor)) is not None:
        return [shard]
    if type(tensor).__name__ == "AsyncCollectiveTensor":  # torch's own; its first use would wait
        return [tensor.trigger_wait()]
    held = {k: v for k, v in values.attributes(tensor).items() if not k.endswith("_cache")}
    data = [inner for _, inner in values.named_tensors(held)]
    data += filter(values.is_array, held.values())
    scales = [value for value in held.values() if type(value) is float]
    if data:
        return data + scales
    own = tensors.torch._C.TensorBase.as_subclass(tensor, tensors.torch.Tensor)
    return [own, *scales] if own.data_ptr() else []
