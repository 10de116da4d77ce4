"""Making a wrapper pass for the callable that it replaces.

A Python function in place of a built-in binds in a class, takes its object along when it is deep
copied, and cannot be pickled. The stand-ins here differ from their originals only in what a call
runs, and in `type()`.
"""

import contextlib
import sys
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import Any

_C_METHODS = (MethodDescriptorType, WrapperDescriptorType, ClassMethodDescriptorType)

_without_signature: list[FunctionType] = []


class LikeBuiltin:
    """Calls `function`, and is `original` in every other way, even to `isinstance`.

    pickle finds a function by its module's name, so give `module` if it is not the original's.
    """

    # With `__call__` in a slot, a call adds no frame of ours.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_original")

    def __init__(self, function: Any, original: Any, module: str | None = None) -> None:
        self.__call__, self._original = function, original
        self.__doc__ = original.__doc__
        self.__module__ = module or getattr(original, "__module__", "")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._original.__class__

    # Not __getattribute__: Dynamo would no longer take `x.tolist` for a method of the tensor.
    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __eq__(self, other: object) -> bool:
        return bool(
            self._original == (other._original if isinstance(other, LikeBuiltin) else other)
        )

    def __hash__(self) -> int:
        return hash(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def __dir__(self) -> list[str]:
        return dir(self._original)

    def __copy__(self) -> "LikeBuiltin":
        return self

    def __deepcopy__(self, memo: object) -> "LikeBuiltin":
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._original.__reduce_ex__(protocol)


class LikeBuiltinMethod(LikeBuiltin):
    """A method of a C type, as its class holds it."""

    __slots__ = ()

    def __get__(self, instance: Any, owner: Any = None) -> LikeBuiltin:
        original = self._original
        bound = original.__get__(instance, owner)
        if bound is original:
            return self
        return LikeBuiltin(MethodType(self.__call__, bound.__self__), bound)


def disguised(new: Any, owner: Any, name: str) -> Any:
    """`new`, as something of the kind that `owner` now holds under `name`."""
    holders = owner.__mro__ if isinstance(owner, type) else (owner,)
    old: Any = next((vars(holder)[name] for holder in holders if name in vars(holder)), None)
    function = new.__func__ if type(new) is classmethod else new
    if type(function) is not FunctionType:
        return new
    if isinstance(old, _C_METHODS):
        return LikeBuiltinMethod(function, old)
    if type(old).__name__ == "instancemethod":  # how pybind11 makes a method of a built-in
        return type(old)(LikeBuiltin(function, old.__func__))
    if isinstance(old, BuiltinFunctionType):
        return LikeBuiltin(function, old, None if isinstance(owner, type) else _name_of(owner))
    if type(vars(function).get("__wrapped__")) is FunctionType:
        _without_signature.append(function)
        if hasattr(sys.modules.get("inspect"), "signature"):
            add_signatures(sys.modules["inspect"])
    return new


def _name_of(owner: Any) -> str | None:
    name: str | None = vars(owner).get("__name__")
    return name


def add_signatures(inspect: Any) -> None:
    """`getfullargspec` ignores `__wrapped__`. It is done late so as not to import `inspect`."""
    while _without_signature:
        wrapper = _without_signature.pop()
        with contextlib.suppress(TypeError, ValueError):
            vars(wrapper)["__signature__"] = inspect.signature(wrapper)
