"""Recognises casts and moves between devices, in all the ways that they are written.

x.float(), x.to(torch.float32), torch.as_tensor(x, dtype=torch.float)   # casts
x.cuda(), x.to(device), torch.tensor(x, device=device)                  # moves
"""

from collections.abc import Callable
from dataclasses import dataclass

import libcst as cst

from detlint.analysis.conventions import looks_like_cpu, looks_like_device, looks_like_dtype
from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
    positional,
    receiver,
)
from detlint.analysis.values.value import Device, Value, ValueKind

BYTES = {
    **dict.fromkeys(("bool", "uint8", "int8"), 1),
    **dict.fromkeys(("uint16", "int16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("uint32", "int32", "float32"), 4),
    **dict.fromkeys(("uint64", "int64", "float64"), 8),
}
CAST_METHODS = {
    "bool": "bool",
    "byte": "uint8",
    "char": "int8",
    "short": "int16",
    "half": "float16",
    "bfloat16": "bfloat16",
    "int": "int32",
    "float": "float32",
    "long": "int64",
    "double": "float64",
}
TYPED_CONSTRUCTORS = {
    "torch.Tensor": "float32",
    **{f"torch.{name.capitalize()}Tensor": dtype for name, dtype in CAST_METHODS.items()},
    **{f"numpy.{dtype}": dtype for dtype in BYTES},
}
_DTYPES = {
    **TYPED_CONSTRUCTORS,
    **{f"torch.{dtype}": dtype for dtype in BYTES},
    **{f"torch.{name}": dtype for name, dtype in CAST_METHODS.items()},
    "builtins.bool": "bool",
    "builtins.float": "float64",
    "builtins.int": "int64",
    "numpy.bool_": "bool",
}
CONVERTERS = frozenset(
    ("torch.as_tensor", "torch.asarray", "torch.tensor", "numpy.array", "numpy.asarray")
)


@dataclass(frozen=True)
class Cast:
    """A call that changes a dtype."""

    call: cst.Call
    source: cst.BaseExpression
    dtype: str | None  # None where it is computed


@dataclass(frozen=True)
class Move:
    """A call that sends data to a device, or back."""

    call: cst.Call
    source: cst.BaseExpression
    device: cst.BaseExpression | None
    destination: Device


class Conversions:
    """Reads a call as a cast, a move, or both."""

    def __init__(self, names: Names, value_of: Callable[[cst.CSTNode], Value]) -> None:
        self._names = names
        self._value_of = value_of

    def dtype(self, node: cst.BaseExpression | None) -> str | None:
        """The dtype that this expression names."""
        text = literal(node)
        if isinstance(text, str):
            return text if text in BYTES else None
        return _DTYPES.get(self._names.qualified(node) or "")

    def device_of(self, device: cst.BaseExpression) -> Device:
        """Where this expression points. A variable that is only ever "cpu" is still a setting."""
        if self._names.callee(device) == "torch.device" and isinstance(device, cst.Call):
            device = first_argument(device) or device
        if literal(device) in ("cpu", "meta") or looks_like_cpu(last_name(device)):
            return Device.HOST
        if isinstance(device, cst.Attribute) and self._value_of(device.value).on_host:
            return Device.HOST
        return Device.ACCELERATOR

    def is_device(self, node: cst.BaseExpression) -> bool:
        if isinstance(literal(node), (str, int)):
            return True
        kind, name = self._value_of(node).kind, last_name(node)
        if kind in (ValueKind.DEVICE, ValueKind.STRING):
            return True
        return (
            kind is not ValueKind.TENSOR and looks_like_device(name) and not looks_like_dtype(name)
        )

    def cast(self, call: cst.Call) -> Cast | None:
        callee, method = self._names.callee(call), method_name(call)
        if callee in TYPED_CONSTRUCTORS and len(call.args) == 1:
            return Cast(call, call.args[0].value, TYPED_CONSTRUCTORS[callee])
        if callee in CONVERTERS:
            source = first_argument(call)
            dtype = argument(call, "dtype", 1 if callee.startswith("numpy") else None)
            return Cast(call, source, self.dtype(dtype)) if source and dtype else None
        if callee:
            return None
        if method in CAST_METHODS and not call.args:
            return Cast(call, receiver(call), CAST_METHODS[method])
        if method in ("astype", "type", "type_as") and call.args:
            return Cast(call, receiver(call), self.dtype(call.args[0].value))
        if method == "to" and (dtype := self.dtype_argument(call)):
            return Cast(call, receiver(call), self.dtype(dtype))
        return None

    def dtype_argument(self, to: cst.Call) -> cst.BaseExpression | None:
        others = (each for each in positional(to)[:2] if not self.is_device(each))
        return argument(to, "dtype") or next(others, None)

    def move(self, call: cst.Call) -> Move | None:
        callee, method = self._names.callee(call), method_name(call)
        if callee in CONVERTERS:
            source, device = first_argument(call), argument(call, "device")
            return Move(call, source, device, self.device_of(device)) if source and device else None
        if callee:
            return None
        if method == "cpu":
            return Move(call, receiver(call), None, Device.HOST)
        if method == "cuda":
            return Move(call, receiver(call), argument(call, "device", 0), Device.ACCELERATOR)
        if method == "to":
            given = (each for each in positional(call)[:1] if self.is_device(each))
            if device := argument(call, "device") or next(given, None):
                return Move(call, receiver(call), device, self.device_of(device))
        return None
