"""The operators that wait for the device, seen in the dispatcher.

So a wait counts however it comes about: `if x`, `range(n)`, a mask as an index, a backward pass,
compiled code, or another operator's own checks.
"""

import warnings
from collections.abc import Callable
from typing import Any

from detlint.runtime.record import patching, tensors
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.syncs import counting, placement
from detlint.runtime.record.syncs.counting import CALL, Sync
from detlint.runtime.store.sync_layout import SyncKind

_SCALAR = "_local_scalar_dense"
_CHECK = "_linalg_check_errors"
_PUT = "_index_put_impl_"
_REPEAT = "repeat_interleave.Tensor"
# Indexing by a mask, and `where` with one argument, reach `nonzero`.
WAITING = {
    _SCALAR: SyncKind.READ,
    _CHECK: SyncKind.READ,
    "equal": SyncKind.READ,
    _PUT: SyncKind.SHAPE,
    _REPEAT: SyncKind.SHAPE,
    "_unique": SyncKind.SHAPE,
    "_unique2": SyncKind.SHAPE,
    "bincount": SyncKind.SHAPE,
    "masked_select": SyncKind.SHAPE,
    "nonzero": SyncKind.SHAPE,
    "unique_consecutive": SyncKind.SHAPE,
    "unique_dim": SyncKind.SHAPE,
    "unique_dim_consecutive": SyncKind.SHAPE,
}


def install(torch: Any) -> None:
    library = torch.library.Library("aten", "IMPL")
    patching.on_undo(library._destroy)  # this also keeps the library, and so the kernels, alive
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in WAITING:
            base, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, base), overload or "default")
            kernel = _kernel(name, operator._handle.redispatch_boxed, below)
            library.impl(operator, kernel, "BackendSelect", with_keyset=True)


def _kernel(name: str, redispatch: Any, below: Any) -> Callable[..., Any]:
    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return counting.as_one(
                redispatch, (keys & below, *args), kwargs, lambda: _describe(name, args, kwargs)
            )
        except BaseException as error:
            patching.drop_our_frames(error)
            raise

    return call


def _describe(name: str, args: Arguments, kwargs: Keywords) -> Sync | None:
    # The estimate knows nothing of a tensor that is made inside a call, so others speak for it.
    candidates = (*args, *(CALL.args if name == _CHECK else args[1] if name == _PUT else ()))
    device = next(filter(None, map(placement.device_of, candidates)), None)
    if device is None or (device == "cpu" and name == _SCALAR and _in_private_operator()):
        return None
    kind, waits = WAITING[name], 1
    if name == _PUT:
        waits = _masks_to_count(*args[1:4])
    elif name == _REPEAT and kwargs.get("output_size") is not None:
        waits = 0
    elif name == _SCALAR and CALL.name in ("__bool__", "is_nonzero"):
        kind = SyncKind.BRANCH
    operator = CALL.name or ("item" if name == _SCALAR else name.partition(".")[0].strip("_"))
    size = args[0].dtype.itemsize if name == _SCALAR else 0
    return Sync(kind, operator, device, waits, size)


def _in_private_operator() -> bool:
    """Those such as `_fused_adam_` exist to avoid a wait. Only their CPU kernels read a value."""
    return CALL.name.startswith("_") and not CALL.name.startswith("__")


def _masks_to_count(indices: list[Any], value: Any, accumulate: bool = False) -> int:
    """`x[mask] = 0` becomes `masked_fill_`, which does not wait."""
    torch = tensors.torch
    given = [index for index in indices if index is not None]
    masks = [index for index in given if index.dtype in (torch.bool, torch.uint8)]
    is_assigned_number = CALL.name == "__setitem__" and not tensors.is_tensor(CALL.args[-1])
    is_constant = is_assigned_number or not placement.device_of(value)
    if len(given) == 1 and is_constant and not accumulate and _is_single(value):
        return 0
    return sum(1 for mask in masks if placement.device_of(mask))


def _is_single(value: Any) -> bool:
    return not tensors.is_tensor(value) or value.numel() == 1
