"""The objects that the user's variables lead to, each with the shortest expression for it.

Nothing here calls a method that the program defines.
"""

import functools
import gc
import itertools
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from detlint.runtime.record import frames, tensors, values

_MOST_OBJECTS = 4000
_MOST_ITEMS = 16  # a longer list is data, not a few objects
_DEEPEST = 5
_OPAQUE = (
    *(type(None), bool, int, float, str, bytes, type),
    *(types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType),
)
# Iterators that hold another one where no attribute shows it.
_ITERATOR_WRAPPERS = (
    *(types.GeneratorType, enumerate, zip, map, filter),
    *(itertools.islice, itertools.chain, itertools.cycle),
)


class Reached(NamedTuple):
    expression: str
    target: Any
    depth: int = 0
    is_users: bool = True  # no library's object lies on the way to it


def user_variables() -> dict[str, Any]:
    """Those of the user's frames on this stack. An inner frame's hide an outer frame's."""
    found: dict[str, Any] = {}
    frame = frames.caller()
    while frame is not None:
        if frames.OWNERS[frame.f_code.co_filename] == frames.USER:
            for name, held in sorted(frames.variables(frame).items()):
                if not name.startswith(("__", ".")):
                    # The trainer's `self` is still needed when a model's `self` is in front of it.
                    hidden = name in found and found[name] is not held
                    found.setdefault(f"{frame.f_code.co_name}: {name}" if hidden else name, held)
        frame = frame.f_back
    return found


def walk(variables: dict[str, Any]) -> list[Reached]:
    found: dict[int, Reached] = {}
    waiting = deque(itertools.starmap(Reached, variables.items()))
    while waiting and len(found) < _MOST_OBJECTS:
        reached = waiting.popleft()
        target = reached.target
        if id(target) in found or issubclass(type(target), _OPAQUE):
            continue
        if tensors.is_tensor(target) or values.is_array(target):
            continue
        found[id(target)] = reached
        if reached.depth < _DEEPEST:
            waiting += _parts(reached)
    return list(found.values())


def _parts(reached: Reached) -> Iterator[Reached]:
    expression, target, depth, is_users = reached
    kind = type(target)
    if kind in (list, tuple, dict):
        if len(target) <= _MOST_ITEMS:
            for key, item in values.members(target):
                if type(key) in (int, str):
                    yield Reached(f"{expression}[{key!r}]", item, depth + 1, is_users)
    elif kind in _ITERATOR_WRAPPERS:
        for inner in gc.get_referents(target):
            if type(inner) in _ITERATOR_WRAPPERS or is_users_class(type(inner)):
                yield Reached(expression, inner, depth, is_users)
    elif not _module_of(kind).startswith(("logging", "threading", "multiprocessing")):
        held = values.attributes(target)
        if issubclass(kind, tensors.torch.nn.Module):
            # However deep a layer lies, it may have a counter.
            for name, child in values.members(held.get("_modules")):
                step = f"[{name}]" if name.isdigit() else f".{name}"
                yield Reached(expression + step, child, depth, is_users)
            held = own_attributes(target, held)
        own = own_attributes(target, held) if is_users_class(kind) else {}
        for name, item in held.items():
            yield Reached(f"{expression}.{name}", item, depth + 1, name in own)


def own_attributes(target: Any, held: dict[str, Any]) -> dict[str, Any]:
    """Those of `held` that the object's base classes from libraries do not keep for themselves."""
    kind: type = type(target)
    kept = _library_names(kind)
    return {name: item for name, item in held.items() if name not in kept}


def _module_of(kind: type) -> str:
    name = vars(kind).get("__module__")
    return name if type(name) is str else ""


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(_module_of(kind))
    if type(module) is not types.ModuleType:
        return False
    file = vars(module).get("__file__")
    if type(file) is not str:
        return module.__name__ == "__main__"  # a notebook
    return frames.OWNERS[file] == frames.USER


def has_method(kind: type, name: str) -> bool:
    return any(name in vars(base) for base in kind.__mro__)


@functools.lru_cache(maxsize=512)
def _library_names(kind: type) -> frozenset[str]:
    mentioned: dict[bool, set[str]] = {True: set(), False: set()}
    for base in kind.__mro__:
        mentioned[is_users_class(base)] |= _mentioned_by(base)
    return frozenset(mentioned[False] - mentioned[True])


@functools.lru_cache(maxsize=512)
def _mentioned_by(kind: type) -> frozenset[str]:
    names: set[str] = set()
    for member in vars(kind).values():
        while type(member) is types.FunctionType:
            names.update(member.__code__.co_names)
            names.update(text for text in member.__code__.co_consts if type(text) is str)
            member = vars(member).get("__wrapped__")
    return frozenset(names)
