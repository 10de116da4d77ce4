"""What the clocks returned, so that a comparison can tell a time from a result."""

import collections
import functools
import os
import sys
import time
from types import CodeType, FrameType
from typing import Any

from detlint.runtime.record import frames, patching
from detlint.runtime.record.recorder import RECORDER, THREAD

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_KEPT_OF_USER, _KEPT_OF_LIBRARY = 20_000, 1_000  # readings of one call
_KEPT_LATER = 8  # beyond those, the last few before each line of text
_STANDARD_TIMERS = ("<timeit-src>", os.path.join("logging", "__init__.py"))
_MOST_CALLS = 1_000
_now = time.monotonic_ns  # the real one


class _Call:
    """One call of a clock in the source, as reached from one caller."""

    def __init__(self, described: dict[str, Any], codes: tuple[CodeType | None, ...]) -> None:
        self.described = described
        self.codes = codes  # held, so that their ids stay theirs
        self.budget = _KEPT_OF_USER if described["by_user"] else _KEPT_OF_LIBRARY
        self.number: int | None = None  # given when it is first written
        self.count = 0
        self.latest: tuple[int, int, float] | None = None
        self.unwritten: collections.deque[tuple[int, int, float]] = collections.deque()


class _Readings:
    """Readings wait in memory until something that may hold them is recorded."""

    def __init__(self) -> None:
        self.calls: dict[tuple[int, ...], _Call] = {}
        self.waiting: dict[int, _Call] = {}
        self.written = 0
        self.by_user = False
        self.forked = False


READINGS = _Readings()


def install(at_boot: bool) -> None:
    _Readings.__init__(READINGS)
    RECORDER.log.fact("clocks", "all" if at_boot else "some")
    stand_ins = {}
    for clock in _CLOCKS:
        for name, unit in ((clock, 1.0), (f"{clock}_ns", 1e-9)):
            if original := getattr(time, name, None):
                stand_in = patching.LikeBuiltin(_watched(original, clock, unit), original)
                patching.replace(time, name, stand_in)
                stand_ins[id(original)] = stand_in
    if not at_boot:
        _rebind_imported(stand_ins)


def install_datetime(module: Any, fresh: bool) -> None:
    for name in ("now", "utcnow"):
        original = vars(module.datetime).get(name)
        if original is not None and not isinstance(original, classmethod):
            patching.replace(module.datetime, name, classmethod(_watched(original, "time", None)))


def _rebind_imported(stand_ins: dict[int, Any]) -> None:
    """The user's `from time import perf_counter` may have run before the recording began."""
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if type(module) is type(sys) else None
        is_main = module is sys.modules.get("__main__")
        if is_main or (isinstance(file, str) and frames.OWNERS[file] == frames.USER):
            for name, value in list(vars(module).items()):
                if id(value) in stand_ins:
                    patching.replace(module, name, stand_ins[id(value)])


def _watched(original: Any, clock: str, unit: float | None) -> Any:
    """`unit` is in seconds, and None for a datetime. Not `observe`, which costs twice as much."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if patching.is_compiling():
            return original(*args, **kwargs)
        try:
            reading = original(*args, **kwargs)
        except BaseException as error:
            patching.drop_our_frames(error)
            raise
        if RECORDER.on and not THREAD.busy and (frame := frames.caller()):
            _note(frame, clock, reading, unit)
        return reading

    return functools.update_wrapper(wrapper, original)


def _note(frame: FrameType, clock: str, reading: Any, unit: float | None) -> None:
    code, outer = frame.f_code, frame.f_back
    owner = frames.OWNERS[code.co_filename]
    if owner > frames.LIBRARY and not code.co_filename.endswith(_STANDARD_TIMERS):
        return
    # With its caller, since one `now()` or `Timer` often serves a whole program.
    key = (id(code), frame.f_lasti, id(outer and outer.f_code), outer.f_lasti if outer else 0)
    if key not in READINGS.calls and len(READINGS.calls) < _MOST_CALLS:
        patching.guarded(_add_call, key, frame, clock)
    call = READINGS.calls.get(key)
    if call is None or (unit and type(reading) not in (int, float)):  # a test's mock
        return
    if call.count == call.budget:
        patching.guarded(flush)
        call.unwritten = collections.deque(maxlen=_KEPT_LATER)
    try:
        call.latest = call.count, _now(), reading * unit if unit else reading.timestamp()
    except (OverflowError, ValueError):
        return
    call.unwritten.append(call.latest)
    call.count += 1
    READINGS.waiting[id(call)] = call


def _add_call(key: tuple[int, ...], frame: FrameType, clock: str) -> None:
    outer = frame.f_back
    file = frame.f_code.co_filename
    by_user = frames.OWNERS[file] == frames.USER or file == _STANDARD_TIMERS[0]
    described = {
        "clock": clock,
        "by_user": by_user,
        "place": RECORDER.place(frames.raw_place(frame)),
        "caller": RECORDER.place(frames.raw_place(outer)),
    }
    READINGS.calls[key] = _Call(described, (frame.f_code, outer.f_code if outer else None))
    READINGS.by_user |= by_user


def flush() -> None:
    if not READINGS.waiting:
        return
    with RECORDER.log.lock:
        waiting, READINGS.waiting = READINGS.waiting, {}
        batches = []
        for call in list(waiting.values()):
            if call.number is None:
                call.number, READINGS.written = READINGS.written, READINGS.written + 1
                RECORDER.log.fact("clock", call.described)
            taken = [call.unwritten.popleft() for _ in range(len(call.unwritten))]
            batches.append((call.number, taken))
        RECORDER.log.fact("readings", batches)


def after_fork() -> None:
    """The child may measure from its parent's readings, so its own log gets the latest."""
    READINGS.waiting, READINGS.written, READINGS.forked = {}, 0, True
    for call in READINGS.calls.values():
        call.number = None
        call.unwritten.clear()
        if call.latest and call.described["by_user"]:
            call.unwritten.append(call.latest)
            READINGS.waiting[id(call)] = call
