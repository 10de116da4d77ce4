"""Wrapping other people's functions so that they behave as before, and taking it all back."""

import ctypes
import functools
import gc
import os
from collections.abc import Callable
from typing import Any

from detlint.runtime.record import frames, stand_ins
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.stand_ins import LikeBuiltin as LikeBuiltin

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Enter = Callable[[Arguments, Keywords], Any]
Leave = Callable[[Any, Arguments, Any], None]

# The names of our functions whose frames lie beneath a call of the program's own.
PASSING_ON = frozenset({"__get__", "<lambda>", "call", "checked", "execute", "wrapper"})

_undo: list[Callable[[], object]] = []
_ABSENT = object()


def _never() -> bool:
    return False


# Becomes torch's own, which Dynamo folds to True: it then traces straight through a wrapper.
is_compiling: Callable[[], bool] = _never


def observe(
    original: Any,
    enter: Enter | None = None,
    leave: Leave | None = None,
    *,
    whole: bool | Callable[[Any], bool] = False,
    always: Callable[[Any], None] | None = None,
) -> Any:
    """`original`, with `enter(args, kwargs)` before it and `leave(token, args, result)` after.

    The token is what `enter` returned; None skips the rest. `always(token)` runs even if the call
    raises. With `whole`, or `whole(token)`, nothing inside the call is recorded. A failure in
    `enter` or `leave` stops the recording and never reaches the program.
    """
    is_whole = whole if callable(whole) else None

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        thread = THREAD
        watching = RECORDER.on and not thread.busy
        token = None
        try:
            if watching:
                thread.busy = True
                try:
                    token = enter(args, kwargs) if enter else True
                except Exception as error:
                    RECORDER.fail(error)
                thread.busy = is_whole(token) if is_whole and token is not None else bool(whole)
            result = original(*args, **kwargs)
            if token is not None and leave and RECORDER.on:
                thread.busy = True
                try:
                    leave(token, args, result)
                except Exception as error:
                    RECORDER.fail(error)
            return result
        except BaseException as error:
            drop_our_frames(error)
            raise
        finally:
            if watching:
                thread.busy = False
                if always and token is not None:
                    always(token)

    return functools.update_wrapper(wrapper, original)


def drop_our_frames(error: BaseException) -> None:
    """Call before a bare `raise`, so that the traceback is that of an untraced run."""
    entry = error.__traceback__
    while entry is not None and frames.OWNERS[entry.tb_frame.f_code.co_filename] == frames.OURS:
        entry = entry.tb_next
    error.__traceback__ = entry


def callback(function: Callable[..., None]) -> Any:
    """`function`, guarded as `observe` guards, for the hooks that torch offers."""

    def hook(*args: Any) -> None:
        if is_compiling() or not RECORDER.on or THREAD.busy:
            return
        THREAD.busy = True
        try:
            function(*args)
        except Exception as error:
            RECORDER.fail(error)
        finally:
            THREAD.busy = False

    return hook


def guarded(function: Callable[..., None], *args: Any) -> None:
    """Run the recorder's own work now, even beneath a call that is recorded as a whole."""
    if not RECORDER.on:
        return
    was_busy, THREAD.busy = THREAD.busy, True
    try:
        function(*args)
    except Exception as error:
        RECORDER.fail(error)
    finally:
        THREAD.busy = was_busy


def replace(owner: Any, name: str, new: Any) -> None:
    """Set an attribute of a module or class until `undo_all`. Immutable C types are allowed.

    A function in place of a built-in is made to pass for it.
    """
    new = stand_ins.disguised(new, owner, name)
    old = vars(owner).get(name, _ABSENT)
    _assign(owner, name, new)

    def restore() -> None:
        if vars(owner).get(name) is new:  # whoever patched it after us keeps their patch
            _assign(owner, name, old)

    on_undo(restore)


def wrap(owner: Any, name: str, enter: Enter | None = None, leave: Leave | None = None) -> None:
    replace(owner, name, observe(getattr(owner, name), enter, leave))


def replace_in_os(name: str, function: Any) -> None:
    replace(os, name, function)


def _assign(owner: Any, name: str, new: Any) -> None:
    try:
        delattr(owner, name) if new is _ABSENT else setattr(owner, name, new)
    except TypeError:
        # The class keeps its identity, so isinstance, pickle and old instances are unaffected.
        namespace = gc.get_referents(owner.__dict__)[0]
        if new is _ABSENT:
            del namespace[name]
        else:
            namespace[name] = new
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))
        if vars(owner).get(name, _ABSENT) is not new:
            raise RuntimeError(f"{owner.__name__} cannot be patched on this Python") from None


def on_undo(action: Callable[[], object]) -> None:
    _undo.append(action)


def undo_all() -> None:
    while _undo:
        _undo.pop()()
