"""What the user's code learnt of memory and disks, so that a comparison knows the numbers."""

import functools
from typing import Any

from detlint.runtime.record import frames, patching
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER

_MOST = 2_000  # answers
_FIELDS = ("ru_maxrss", "rss", "vms", "uss", "available", "used", "free", "percent")
_count = [0]


def hooks() -> dict[str, Any]:
    _count[0] = 0
    return {
        "shutil": functools.partial(_watch, ("disk_usage",)),
        "resource": functools.partial(_watch, ("getrusage",)),
        "tracemalloc": functools.partial(_watch, ("get_traced_memory",)),
        "psutil": functools.partial(
            _watch, ("disk_usage", "virtual_memory", "Process.memory_info")
        ),
    }


def _watch(names: tuple[str, ...], module: Any, fresh: bool) -> None:
    for holder, _, name in (name.rpartition(".") for name in names):
        owner = getattr(module, holder, None) if holder else module
        if hasattr(owner, name):  # the program may have a module of that name itself
            patching.wrap(owner, name, _is_users, _note)


def _is_users(args: Arguments, kwargs: Keywords) -> bool | None:
    frame = frames.caller()
    by_user = frame and frames.OWNERS[frame.f_code.co_filename] == frames.USER
    return (by_user and _count[0] < _MOST) or None


def _note(token: bool, args: Arguments, answer: Any) -> None:
    values = answer if type(answer) is tuple else [getattr(answer, f, None) for f in _FIELDS]
    _count[0] += 1
    RECORDER.log.fact("memory", [value for value in values if type(value) in (int, float)])
