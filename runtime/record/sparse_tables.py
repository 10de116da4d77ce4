"""Large weights with sparse gradients. A step changes a few rows, and only those are hashed."""

from typing import Any

from detlint.runtime.record import results, tensors
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import Kind

_SMALLEST = 1 << 20  # bytes


def is_table(weight: Any, module: Any) -> bool:
    """An optimiser that is given a closure begins its first step with no gradients."""
    with tensors.torch._C.DisableTorchFunction():
        if type(weight) not in (tensors.torch.Tensor, tensors.torch.nn.Parameter):
            return False
        if tensors.plain(weight) is None or weight.nbytes < _SMALLEST or not weight.is_leaf:
            return False
        if weight.grad is None:
            return module is not None and vars(module).get("sparse") is True
        return bool(weight.grad.is_sparse)


def record(name: str, weight: Any, at: tuple[int, int]) -> None:
    with tensors.Unobserved():
        gradient, rows = weight.grad, None
        if gradient is None:
            return
        if gradient.is_sparse and gradient.sparse_dim() and not RECORDER.writer_of:
            touched = gradient._indices()[0]
            # On an accelerator `unique` would wait for the device.
            touched = touched.unique() if touched.is_cpu else touched.sort().values
            rows = weight.detach().index_select(0, touched)
    if rows is None:  # it is tied to a dense layer, or every operator is being hashed anyway
        results.record_tensor(Kind.WEIGHT, "parameter", name, weight, at)
    else:
        results.record_part(Kind.WEIGHT, tensors.form("parameter", weight, name), rows, "rows", at)
