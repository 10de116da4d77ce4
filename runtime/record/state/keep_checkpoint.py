"""In the first run of `verify --resume`: ending the program before it disturbs its checkpoint.

A program may open, empty, rename or delete files before it calls `torch.save`. So the lines that
change files around the first checkpoint are remembered, and the run ends when one is reached again.
"""

import _thread
import functools
import os
import sys
from typing import Any

from detlint.runtime.record import frames, patching, step_limit
from detlint.runtime.record.hooks import writes
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS
from detlint.runtime.store.caches import is_beneath
from detlint.runtime.store.state_facts import ENDED_BEFORE_SAVE, KEPT_CHECKPOINT

# Audit events, and how many of their first arguments are paths that they change.
_CHANGES = {"open": 1, "os.mkdir": 0, "os.remove": 1, "os.rename": 2, "shutil.rmtree": 1}
_UNTRACED = (frames.STANDARD, frames.OURS)

_Line = tuple[tuple[str, int], ...]


class _Keeper:
    def __init__(self) -> None:
        self.thread = (0, 0)  # the process and thread that train
        self.changes: dict[_Line, set[str]] = {}  # since the last step
        self.routine: set[_Line] = set()  # lines that change files between any two steps
        self.step: int | None = None  # of the checkpoint that is kept
        self.lines: set[_Line] = set()
        self.paths: set[str] = set()


_KEEPER = _Keeper()


@functools.cache
def install() -> None:
    sys.addaudithook(_audit)


def guard(owner: Any, name: str, path: int | None) -> None:
    """Have a call count as a change of files. `path` is the position of the one that it writes."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not patching.is_compiling():
            _changing(() if path is None else args[path : path + 1])
        return original(*args, **kwargs)

    patching.replace(owner, name, checked)


def wrote_files() -> bool:
    return bool(_KEEPER.changes.keys() - _KEEPER.routine)


def is_keeping() -> bool:
    return _KEEPER.step is not None


def keep(step: int) -> None:
    """Call it as the step after the checkpoint begins."""
    keeper = _KEEPER
    keeper.step = step
    keeper.lines = keeper.changes.keys() - keeper.routine
    keeper.paths = {path for line in keeper.lines for path in keeper.changes[line]}
    options = RECORDER.options
    RECORDER.log.fact(KEPT_CHECKPOINT, step)
    if options.steps_after is not None:
        RECORDER.options = options._replace(max_steps=step + options.steps_after)


def next_step(has_saved: bool) -> None:
    keeper = _KEEPER
    keeper.thread = os.getpid(), _thread.get_ident()
    if not has_saved and STEPS.count and keeper.step is None:
        keeper.routine.update(keeper.changes)
    keeper.changes.clear()


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event not in _CHANGES:
        return
    if event == "open":
        flags = details[2]
        if not flags & (os.O_WRONLY | os.O_RDWR) or flags & os.O_APPEND:
            return
    _changing(details[: _CHANGES[event]])


def _changing(targets: tuple[Any, ...]) -> None:
    keeper = _KEEPER
    if THREAD.busy or keeper.thread != (os.getpid(), _thread.get_ident()):
        return
    paths = set(filter(None, map(writes.absolute, targets)))
    if any(is_beneath(path, RECORDER.options.folder) for path in paths):
        return
    line = _line()
    if keeper.step is None:
        keeper.changes.setdefault(line, set()).update(paths)
    elif STEPS.count > keeper.step and (
        line in keeper.lines or any(is_beneath(kept, p) for kept in keeper.paths for p in paths)
    ):
        patching.guarded(RECORDER.log.fact, ENDED_BEFORE_SAVE, True)
        step_limit.end_now()


def _line() -> _Line:
    """The innermost line outside the standard library, and the user's line that leads to it."""
    found: list[tuple[str, int]] = []
    frame = frames.caller()
    while frame is not None:
        owner = frames.OWNERS[frame.f_code.co_filename]
        if owner == frames.USER or (not found and owner not in _UNTRACED):
            found.append((frame.f_code.co_filename, frame.f_lineno))
        if owner == frames.USER:
            break
        frame = frame.f_back
    return tuple(found)
