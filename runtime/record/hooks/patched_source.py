"""Running a candidate patch without changing the user's files. Only `verify --fix` does this.

`Options.patched` pairs a file's real path with a scratch copy that holds the new text. The code
keeps the file's own name, so `__file__`, relative paths and child processes work as before, and no
bytecode of it is cached.
"""

import importlib.machinery
import io
import itertools
import os
import sys
import tokenize
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from detlint.runtime.record import frames, patching
from detlint.runtime.record.recorder import RECORDER

_DEEPEST_STACK = 24
_CHILD_START = os.path.join("multiprocessing", "process.py")

_copies: dict[str, str] = {}


def install() -> None:
    _copies.update(RECORDER.options.patched or ())
    RECORDER.on_new_site = _record_stack
    loader = importlib.machinery.SourceFileLoader
    patching.replace(loader, "get_code", _patched_get_code(loader.get_code))
    if _copies:
        patching.replace(io, "open_code", _redirected(io.open_code))  # runpy, in a spawned child
        patching.replace(tokenize, "open", _redirected(tokenize.open))  # tracebacks and `inspect`
        sys.addaudithook(_run_patched_script)


def _copy_of(path: Any) -> str | None:
    return _copies.get(os.path.realpath(path)) if _copies and isinstance(path, str) else None


def _redirected(opener: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda path: opener(_copy_of(path) or path)


def _compiled(copy: str, filename: str) -> CodeType:
    with open(copy, "rb") as file:
        return compile(file.read(), filename, "exec", dont_inherit=True)


def _patched_get_code(original: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def get_code(loader: Any, name: str) -> Any:
        if frames.OWNERS[loader.path] != frames.USER:
            return original(loader, name)
        patching.guarded(_record_module, name, loader.path)
        copy = _copy_of(loader.path)
        return _compiled(copy, loader.path) if copy else original(loader, name)

    return get_code


def _record_module(name: str, path: str) -> None:
    RECORDER.say_once("module", (name, frames.shorten(path, RECORDER.options.root)))


def _run_patched_script(event: str, details: tuple[Any, ...]) -> None:
    """Python reads the script in C, and this event is the last moment before it does."""
    if event == "cpython.run_file" and (copy := _copy_of(details[0])):
        path, main = details[0], vars(sys.modules["__main__"])
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        main.update(__file__=path, __cached__=None, __loader__=loader)
        exec(_compiled(copy, path), main)
        raise SystemExit


_run_patched_script.__cantrace__ = True  # type: ignore[attr-defined]


def _record_stack(site: int) -> None:
    """The user's lines that first lead to a site, and the parameters of the library they call."""
    lines: list[frames.RawPlace] = []
    parameters: tuple[str, ...] = ()
    for frame in itertools.takewhile(_is_of_this_process, _outwards(frames.caller())):
        code = frame.f_code
        owner = frames.OWNERS[code.co_filename]
        if owner == frames.USER:
            lines.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        elif owner == frames.LIBRARY and not lines:
            named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            parameters = named if set(named) - {"self"} else parameters  # else a decorator
    RECORDER.log.fact("stack", [site, RECORDER.places(tuple(lines[:_DEEPEST_STACK])), parameters])


def _outwards(frame: FrameType | None) -> list[FrameType]:
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


def _is_of_this_process(frame: FrameType) -> bool:
    """Beyond this frame, a forked child has the frames of its parent."""
    return not frame.f_code.co_filename.endswith(_CHILD_START)
