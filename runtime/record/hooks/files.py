"""Directory listings, writes, and reads of files that an earlier run of `verify` left behind."""

import functools
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from detlint.runtime.record import frames, native, patching, values
from detlint.runtime.record.hooks import saves, writes
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import Form, Kind

_listdir = os.listdir
_MOST_REPORTED = 20
_reported: set[str] = set()
_audited: dict[str, Callable[..., None]] = {}


def install() -> None:
    listdir, scandir = os.listdir, os.scandir
    if "listing" in RECORDER.options.perturb:
        listdir, scandir = _reversed_listdir, _reversed_scandir(scandir)
    patching.replace_in_os("listdir", patching.observe(listdir, _is_programs, _listed))
    patching.replace_in_os("scandir", patching.observe(scandir, _is_programs, _scanned))
    if RECORDER.options.results:
        saves.install()
        writes.install()
        _audited.update({name: patching.callback(hook) for name, hook in writes.AUDITED.items()})
        # Popen is recorded as a whole, which keeps callbacks out.
        _audited["subprocess.Popen"] = functools.partial(patching.guarded, writes.opened_process)
    if RECORDER.options.results or RECORDER.options.earlier_runs:
        _audited["open"] = patching.callback(_opened)
        patching.on_undo(_audited.clear)
        _add_audit_hook()


@functools.cache
def _add_audit_hook() -> None:
    native.share(audited=_audited)
    sys.addaudithook(_audit)  # Python cannot remove one


def _is_programs(args: Arguments, kwargs: Keywords) -> bool | None:
    user, _, background = frames.locate(frames.caller())
    return (user is not None and not background) or None


def _listed(token: bool, args: Arguments, names: list[Any]) -> None:
    if len(names) > 1:
        # The order alone: two copies of a data set may name their files differently.
        order = sorted(range(len(names)), key=names.__getitem__)
        RECORDER.event(Kind.LISTING, Form("listing", (len(names),)), values.digest(order))


def _scanned(token: bool, args: Arguments, entries: object) -> None:
    try:
        names = _listdir(*args)  # the same order, and the program's iterator stays untouched
    except OSError:
        return
    _listed(token, args, names[::-1] if "listing" in RECORDER.options.perturb else names)


def _reversed_listdir(*args: Any, **kwargs: Any) -> list[Any]:
    return list(reversed(_listdir(*args, **kwargs)))


class Entries:
    """What os.scandir returns, over a list."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = entries

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if not self._entries:
            raise StopIteration
        return self._entries.pop()

    def __enter__(self) -> "Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = []


def _reversed_scandir(scandir: Any) -> Any:
    return lambda *args, **kwargs: Entries(list(scandir(*args, **kwargs)))


@native.shortcut
def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event in _audited:  # every id() and every look at a frame comes through here
        _audited[event](*details)


def _opened(path: Any, mode: object, flags: int) -> None:
    if RECORDER.options.results:
        writes.opened(path, mode, flags)
    if RECORDER.options.earlier_runs:
        _check_age(path, flags)


def _check_age(path: Any, flags: int) -> None:
    if type(path) is int or flags & (os.O_WRONLY | os.O_TRUNC) or len(_reported) >= _MOST_REPORTED:
        return
    try:
        name = os.path.abspath(os.fsdecode(path))
        status = os.stat(name)
    except (OSError, ValueError, TypeError):
        return
    start, end = RECORDER.options.earlier_runs or (0, 0)
    if not start <= status.st_mtime_ns <= end or not stat.S_ISREG(status.st_mode):
        return
    if name in _reported or name.startswith(("/proc/", "/sys/")) or "torchinductor" in name:
        return
    if _is_programs((), {}):
        _reported.add(name)
        shown = frames.shorten(name, RECORDER.options.root)
        RECORDER.log.fact("leftover", {"file": shown, "site": RECORDER.here()[0]})
