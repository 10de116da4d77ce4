"""A scratch checkout links to the user's large untracked files. No write may go through a link."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.caches import is_beneath

# Audit events that change their first argument; and those that add or remove a folder's entry,
# with the position of its path.
_CHANGE_CONTENT = ("os.chmod", "os.rename", "os.truncate", "shutil.rmtree", "sqlite3.connect")
_CHANGE_ENTRY = {
    "os.link": 1,
    "os.mkdir": 0,
    "os.remove": 0,
    "os.rename": 1,
    "os.rmdir": 0,
    "os.symlink": 1,
}


def before_event(event: str, details: tuple[Any, ...]) -> None:
    """For any audit event but an `open` that only reads."""
    if event == "open":
        before_write(details[0], keeps_content=not details[2] & os.O_TRUNC)
    if event in _CHANGE_CONTENT:
        before_write(details[0])
    path = absolute(details[_CHANGE_ENTRY[event]]) if event in _CHANGE_ENTRY else None
    if path and (event != "os.mkdir" or not os.path.exists(path)):
        before_write(os.path.dirname(path))


def absolute(path: Any) -> str | None:
    """Without following links. None for a descriptor or an open file."""
    try:
        return os.path.abspath(os.fsdecode(path))
    except (OSError, TypeError, ValueError):
        return None


def before_write(path: Any, keeps_content: bool = True) -> None:
    """Put a copy in the place of each link to the user's tree that `path` leads through."""
    options = RECORDER.options
    name = absolute(path) if options.checkout else None
    if name is None or not is_beneath(name, options.checkout) or "__pycache__" in name:
        return
    inner = ""
    for part in name.removeprefix(options.checkout).split(os.sep)[1:]:
        inner += os.sep + part
        link, original = options.checkout + inner, options.tree + inner
        if _leads_to(link, original):
            with _unrecorded_and_alone():
                if _leads_to(link, original):  # another rank may have come first
                    _replace_link(link, original, keeps_content)


def _leads_to(link: str, original: str) -> bool:
    try:
        return os.readlink(link) == original
    except (OSError, ValueError):
        return False


@contextlib.contextmanager
def _unrecorded_and_alone() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, THREAD, "busy", THREAD.busy)
        THREAD.busy = True
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(RECORDER.options.checkout, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _replace_link(link: str, original: str, keeps_content: bool) -> None:
    """A folder becomes real folders of links, since `os.walk` does not enter a linked one."""
    import shutil

    if os.path.isdir(original):
        os.unlink(link)
        shutil.copytree(original, link, symlinks=True, copy_function=os.symlink)
    elif os.path.isfile(original):
        os.unlink(link)
        if keeps_content:
            shutil.copy2(original, link)
