"""Holding a clock, a listing or the system's entropy fixed. Only the probes of `verify` do this.

`Options.pins` names what to hold: "listing" and "entropy" beneath every line of the user's, or
"clock FILE:LINE" and "process id FILE:LINE". `Options.varied` names one, with its line, that gets
other fixed values. Each line at which a pin takes effect becomes a fact. "random global" and
"numpy global" seed that generator as the process starts. "one thread" also asks torch for its
deterministic kernels.
"""

import contextlib
import datetime
import functools
import hashlib
import importlib
import os
import random
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, patching
from detlint.runtime.record.hooks.files import Entries
from detlint.runtime.record.recorder import RECORDER, THREAD

_CLOCKS = ("monotonic", "perf_counter", "process_time", "time")
_GLOBALS = {"numpy global": "numpy.random", "random global": "random"}
_READ_ENTROPY = ("random.py", "secrets.py", "uuid.py")

_reads: Counter[str] = Counter()


class _Read(NamedTuple):
    """One use of something that is pinned."""

    pin: str
    number: int  # how many such uses its line has made
    is_varied: bool


def install() -> None:
    pins = RECORDER.options.pins
    if any(pin.startswith("clock") for pin in pins):
        for name in _CLOCKS:
            _pin(time, name, functools.partial(_seconds, name))
            _pin(time, f"{name}_ns", functools.partial(_nanoseconds, name))
        _pin_datetime()
    if any(pin.startswith("process id") for pin in pins):
        _pin(os, "getpid", _process_id)
    if "entropy" in pins:
        _pin(os, "urandom", _entropy)
        _pin(random, "_urandom", _entropy)
    for pin, module in _GLOBALS.items():
        if pin in pins:
            _seed(module)
    if "listing" in pins:
        _pin_listings()


def install_torch(torch: Any) -> None:
    set_threads = torch.set_num_threads
    set_threads(1)
    patching.replace(torch, "set_num_threads", lambda count: set_threads(1))
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    # Or memory that nothing fills would become NaN in every run, and pass for agreement.
    torch._C._set_deterministic_fill_uninitialized_memory(False)


def _seed(module: str) -> None:
    """Recorded as if the program had done it, or its generator would seem to have jumped."""
    was_busy, THREAD.busy = THREAD.busy, False
    try:
        with contextlib.suppress(ImportError):  # a launcher's interpreter may lack NumPy
            importlib.import_module(module).seed(0)
    finally:
        THREAD.busy = was_busy


def _pin(module: Any, name: str, fixed: Callable[..., Any]) -> None:
    """`fixed` returns None where the real function is to answer."""
    original = getattr(module, name)

    def pinned(*args: Any) -> Any:
        value = fixed(*args)
        return original(*args) if value is None else value

    patching.replace(module, name, pinned)


def _read(kind: str, frame: FrameType | None) -> _Read | None:
    """None unless this frame's line has such a pin."""
    if not RECORDER.on or frame is None or frames.OWNERS[frame.f_code.co_filename] != frames.USER:
        return None
    place = RECORDER.place(frames.raw_place(frame))
    name, options = f"{kind} {place}", RECORDER.options
    if kind not in options.pins and name not in options.pins:
        return None
    if not _reads[name]:
        RECORDER.log.fact("pinned", [kind, place])
    _reads[name] += 1
    return _Read(name, _reads[name], name == options.varied)


def _seconds(clock: str) -> float | None:
    """It starts near the real clock and runs fast, so that a loop which waits on it ends."""
    if THREAD.busy or not (read := _read("clock", frames.caller())):
        return None
    _, wall, monotonic = RECORDER.options.pin_start
    start = {"time": wall, "process_time": 0.0}.get(clock, monotonic)
    return start + (1.618034 + 0.370123 * read.number if read.is_varied else 1.000123 * read.number)


def _nanoseconds(clock: str) -> int | None:
    seconds = _seconds(clock)
    return None if seconds is None else int(seconds * 1e9)


def _pin_datetime() -> None:
    original = vars(datetime.datetime)["now"]

    def now(cls: Any, tz: Any = None) -> Any:
        seconds = _seconds("time")
        return (
            original.__get__(None, cls)(tz) if seconds is None else cls.fromtimestamp(seconds, tz)
        )

    patching.replace(datetime.datetime, "now", classmethod(now))


def _process_id() -> int | None:
    read = None if THREAD.busy else _read("process id", frames.caller())
    return None if read is None else 2**22 + 1 + read.is_varied  # no real process has these


def _entropy(size: int) -> bytes | None:
    """Beneath a network client or the standard library's plumbing, the bytes stay real."""
    frame = frames.caller()
    while frame is not None and _passes_entropy_on(frame.f_code.co_filename):
        frame = frame.f_back
    if not (read := _read("entropy", frame)):
        return None
    secret = RECORDER.options.pin_start[0]  # new for each `verify`, so nobody can predict them
    return hashlib.shake_128(repr((secret, read)).encode()).digest(size)


def _passes_entropy_on(filename: str) -> bool:
    owner = frames.OWNERS[filename]
    is_standard = owner != frames.USER and os.path.basename(filename) in _READ_ENTROPY
    return is_standard or owner in (frames.LIBRARY, frames.OURS)


def _pin_listings() -> None:
    listdir, scandir = os.listdir, os.scandir

    def pinned_listdir(*args: Any, **kwargs: Any) -> Any:
        found, read = listdir(*args, **kwargs), _read_listing()
        return sorted(found, reverse=read.is_varied) if read else found

    def pinned_scandir(*args: Any, **kwargs: Any) -> Any:
        found, read = scandir(*args, **kwargs), _read_listing()
        if not read:
            return found
        # Entries yields from the end.
        return Entries(sorted(found, key=lambda entry: entry.name, reverse=not read.is_varied))

    patching.replace(os, "listdir", pinned_listdir)
    patching.replace(os, "scandir", pinned_scandir)


def _read_listing() -> _Read | None:
    user, _, background = frames.find(frames.caller())
    return None if background or THREAD.busy else _read("listing", user)
