"""Draws that choose or arrange the items of a population: `choice`, `sample`, `shuffle`.

Such a draw is which items were chosen. What they hold is no part of it, and neither is a draw that
the program's own code makes as an item is fetched, which gets a record of its own.
"""

import _thread
import itertools
import sys
from collections import deque
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, patching, tensors, values
from detlint.runtime.record.generators import TrackedGenerator
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import UNKNOWN, Form

NAMES = frozenset({"choice", "choices", "permutation", "permuted", "sample", "shuffle"})
_KEYWORDS = ("a", "population", "seq", "x")
_LONGEST_HASHED = 1000  # items; the generator's state vouches for the rest
_SCALARS = (bool, bytes, float, int, str, type(None))
_RUN_NO_CODE = frozenset({*_SCALARS, deque, list, range, tuple})

Token = tuple[TrackedGenerator, int, Keywords]
Enter = Callable[[Arguments, Keywords], Token | None]


def digest(name: str, args: Arguments, kwargs: Keywords, result: Any) -> int:
    """The hash of chosen numbers or names. For items with parts, such as the transitions of a
    replay buffer, the generator's states alone say which were chosen."""
    population: Any = (*args[1:2], *map(kwargs.get, kwargs.keys() & _KEYWORDS), None)[0]
    if type(population) in (list, tuple, deque):
        has_parts = bool(population) and not _is_scalar(population[0])
    else:
        has_parts = _dimensions(population) > 1
    if has_parts or not all(map(_is_scalar, _items(name, result))):
        return UNKNOWN
    return values.digest(result, _LONGEST_HASHED)


def _items(name: str, result: Any) -> Any:
    if values.is_array(result) and result.ndim:
        return result.flat[: _LONGEST_HASHED if result.dtype.hasobject else 1]
    if name == "choice":
        return (result,)
    if tensors.is_tensor(result):
        return ()
    return (item for _, item in itertools.islice(values.members(result), _LONGEST_HASHED))


def _dimensions(value: Any) -> int:
    if tensors.is_tensor(value):
        with tensors.torch._C.DisableTorchFunction():
            return int(value.ndim)
    return int(value.ndim + bool(value.dtype.names)) if values.is_array(value) else 0


def _is_scalar(item: Any) -> bool:
    kind = type(item)
    if issubclass(kind, _SCALARS) or kind.__module__.startswith("pathlib"):
        return True
    return (values.is_array(item) or tensors.is_tensor(item)) and not _dimensions(item)


class _OpenDraw(NamedTuple):
    """A draw that is under way, and beneath which the program's own code may run."""

    source: TrackedGenerator
    operator: str
    caller: FrameType | None
    at: tuple[int, int]


class _Thread(_thread._local):
    """The open draws of one thread, the innermost last."""

    def __init__(self) -> None:
        self.open: list[_OpenDraw] = []


_THREAD = _Thread()


def begin(source: TrackedGenerator, kwargs: Keywords) -> Token | None:
    """The token for a call on `source`, or None if an open draw is making it, and so covers it."""
    for draw in reversed(_THREAD.open):
        if draw.source is source:
            frame = frames.caller()
            if frame is draw.caller or (frame and frame.f_globals is vars(sys.modules["random"])):
                return None
            if (state := source.state()) != source.last:  # record the part that is done
                form = Form(draw.operator, (), "", "", source.label)
                source.drew(form, source.last or 0, state, UNKNOWN, None, draw.at)
            break
    return (*source.begin(), kwargs)


def observe(original: Any, operator: str, enter: Enter, leave: patching.Leave) -> Any:
    """As a whole, unless an argument can run the program's code."""

    def enter_open(args: Arguments, kwargs: Keywords) -> tuple[Token, bool] | None:
        token = enter(args, kwargs)
        if token is None:
            return None
        is_open = any(map(_may_run_code, (*args[1:], *kwargs.values())))
        if is_open:
            _THREAD.open.append(_OpenDraw(token[0], operator, frames.caller(), RECORDER.here()))
        return token, is_open

    def leave_open(entered: tuple[Token, bool], args: Arguments, result: Any) -> None:
        (source, before, kwargs), is_open = entered
        if not is_open or source.last == before:
            leave(entered[0], args, result)
        elif source.state() != source.last:  # what is left since the last draw beneath it
            leave((source, source.last or 0, kwargs), args, result)

    def close(entered: tuple[Token, bool]) -> None:
        if entered[1]:
            _THREAD.open.pop()

    return patching.observe(
        original, enter_open, leave_open, whole=lambda entered: not entered[1], always=close
    )


def _may_run_code(value: Any) -> bool:
    return not (type(value) in _RUN_NO_CODE or values.is_array(value) or tensors.is_tensor(value))
