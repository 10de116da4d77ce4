"""A value as a few words for a report, and a hash."""

import sys
import time
from collections import deque
from itertools import islice
from typing import Any

from detlint.runtime.record import tensors, unusual_tensors, values
from detlint.runtime.store.layout import UNKNOWN
from detlint.runtime.store.state_facts import Value

# An attribute may be the whole data set, so only its beginning is read.
_MOST_ELEMENTS = 16384
_MOST_ITEMS = 64
_DEEPEST = 2
_CONTAINERS = (list, tuple, deque, dict)
_A_DAY = 86400.0
_real_time = time.time  # ours would record this


def whole_tensor(tensor: Any) -> Value:
    """It waits for the tensor's device."""
    if unusual_tensors.has_no_values(tensor):
        return Value("a tensor with no values", UNKNOWN, "array")
    form = tensors.form("", tensor, "")
    if all(size == 1 for size in form.shape):
        number = _number(unusual_tensors.only_number(tensor))
        return number._replace(kind="count") if "int" in form.dtype else number
    text = _sample(tensors.first_numbers(tensor, 2), form.shape)
    return Value(text, unusual_tensors.digest(tensor), "array")


def plain_value(value: Any, from_devices: bool, depth: int = 0) -> Value | None:
    """None for what is no data: functions, objects, and the time of day."""
    kind = type(value)
    if value is None or kind is bool:
        return Value(str(value), values.digest(value))
    if kind is int:
        return Value(
            f"{value}" if abs(value) < 10**30 else "a huge number", values.digest(value), "count"
        )
    if kind is float:
        return None if abs(value - _real_time()) < _A_DAY else _number(value)
    if tensors.is_tensor(value):
        return _tensor_head(value, from_devices)
    if values.is_array(value):
        return _array_head(value, from_devices)
    if issubclass(kind, _CONTAINERS) and depth < _DEEPEST:
        return _container(value, from_devices, depth)
    return None  # text too, which may be a password


def _number(number: float) -> Value:
    return Value(repr(number).removesuffix(".0"), values.digest(number), "number")


def _sample(numbers: list[float], shape: tuple[int, ...]) -> str:
    if not numbers:
        return f"an array of shape {list(shape)}"
    return f"[{', '.join(f'{number:.6g}' for number in numbers)}, ...]"


def _tensor_head(tensor: Any, from_devices: bool) -> Value | None:
    if issubclass(type(tensor), tensors.torch.nn.Parameter):
        return None  # it is some model's weight, and is compared as that
    form = tensors.form("", tensor, "")
    if form.device != "cpu" and not from_devices:
        return Value("a tensor", UNKNOWN, "array")
    with tensors.Unobserved():
        dense = tensors.plain(tensor)
        if dense is None or unusual_tensors.has_no_values(dense):
            return None
        if dense.numel() > _MOST_ELEMENTS:
            if not dense.is_contiguous():
                return None
            dense = dense.detach().view(-1)[:_MOST_ELEMENTS]
    return whole_tensor(dense)


def _array_head(array: Any, from_devices: bool) -> Value | None:
    if array.dtype.kind not in "biuf":
        return None
    if not array.shape:
        return plain_value(array.item(), from_devices)
    head = sys.modules["numpy"].asarray(array).flat[:_MOST_ELEMENTS]
    return Value(_sample(values.first_numbers(head, 2), array.shape), values.digest(head), "array")


def _container(container: Any, from_devices: bool, depth: int) -> Value | None:
    base = next(base for base in _CONTAINERS if issubclass(type(container), base))
    items = dict.values(container) if base is dict else base.__iter__(container)
    parts = [plain_value(item, from_devices, depth + 1) for item in islice(items, _MOST_ITEMS)]
    known = [part for part in parts if part]
    size = base.__len__(container)
    hashes = [part.hash for part in known]
    hashed = UNKNOWN if UNKNOWN in hashes else values.digest([size, *hashes])
    has_arrays = any(part.kind == "array" for part in known)
    text = f"{size:,} item{'s' * (size != 1)}"
    if base is not dict and parts and all(p and p.kind in ("count", "number") for p in parts):
        text = f"[{', '.join(part.text for part in known[:3])}{', ...' * (size > 3)}]"
    elif has_arrays:
        text += f", the first {known[0].text}"
    return Value(text, hashed, "array" if has_arrays else "other", size * (base in (list, deque)))
