"""Whether something that the program saves is a checkpoint, and which kinds of state it holds."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from detlint.runtime.record import modules, tensors, values
from detlint.runtime.store.contents.generator_states import (
    TORCH_STATE_BYTES,
    is_python_or_numpy_state,
)

_DEEPEST = 5
_MOST_MEMBERS = 64  # of one container
_MOST_KEYS = 100
_DEVICE_STATE_BYTES = 16
# The keys by which torch's own state dicts are known.
_SIGNATURES = {"optimizer": "param_groups", "scheduler": "last_epoch", "scaler": "growth_factor"}


class Weights:
    """Tells the process's weights, and copies of them, from other tensors."""

    def __init__(self) -> None:
        modules.BY_NAME_OR_MEMORY.begin_search()
        self._is_held = modules.BY_NAME_OR_MEMORY.is_held

    def include(self, key: Any, value: Any) -> bool:
        torch = tensors.torch
        if issubclass(type(value), torch.nn.Module):
            return True
        if type(value) is torch.storage.TypedStorage:  # pickle saves a tensor's storage this way
            return self._is_held(value._untyped_storage.data_ptr())
        if key is None or not tensors.is_tensor(value):
            return False
        is_named = type(key) is str and self._is_held(hash(key.rpartition(".")[2]))
        is_parameter = type(value) is torch.nn.Parameter
        return is_named or is_parameter or self._is_held(modules.storage_address(value))


def contents(saved: Any, weights: Weights) -> tuple[str, ...]:
    """Kinds of state, such as `weights` and `numpy generator`, and each name as `key NAME`.

    A kind other than `weights` is there once for each object of that kind.
    """
    kinds: list[str] = []
    keys: dict[str, None] = {}
    for key, value in _leaves(None, saved, 0):
        if (kind := _kind(key, value, weights)) and (kind != "weights" or kind not in kinds):
            kinds.append(kind)
        if type(key) is str and "." not in key:
            keys[f"key {key}"] = None
    return (*sorted(kinds)[-_MOST_KEYS:], *islice(keys, _MOST_KEYS))


def _leaves(key: Any, value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    yield key, value
    if depth < _DEEPEST and not tensors.is_tensor(value) and not _is_listed_state(value):
        for name, item in islice(values.members(value), _MOST_MEMBERS):
            yield from _leaves(name, item, depth + 1)


def _is_listed_state(value: Any) -> bool:
    if type(value) in (tuple, list) and value and type(value[0]) not in (int, str):
        return False  # its first item may be an array, which cannot be compared with a number
    return type(value) in (tuple, list, dict) and is_python_or_numpy_state(value)


def _kind(key: Any, value: Any, weights: Weights) -> str:
    if weights.include(key, value):
        return "weights"
    if _is_listed_state(value):
        is_python = type(value) is not dict and type(value[0]) is int
        return "random generator" if is_python else "numpy generator"
    if tensors.is_tensor(value):
        form = tensors.form("", value, "")
        is_state = form.shape in ((TORCH_STATE_BYTES,), (_DEVICE_STATE_BYTES,))
        return "torch generator" if is_state and form.dtype == "uint8" else ""
    if issubclass(type(value), tensors.torch.optim.Optimizer):
        return "optimizer"
    return next(
        (kind for kind, name in _SIGNATURES.items() if type(key) is str and key == name), ""
    )
