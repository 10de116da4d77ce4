"""Ending this process at --max-steps, or early. The launcher ends whatever that leaves running."""

import atexit
import contextlib
import functools
import gc
import io
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from detlint.runtime.record import device_hashes, generators, last_step, patching
from detlint.runtime.record.recorder import RECORDER

# A file that the launcher makes in its folder. A process appends a line for each step, which is
# empty until the last, and then holds its pid.
PROGRESS = "progress"
# The launcher's request to end. Every other program ignores this signal.
END_SIGNAL: int | None = getattr(signal, "SIGURG", None)

_THREADS_GRACE = 1.0  # seconds, for a thread that is writing a checkpoint
_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_MOST_TASKS = 1000  # that a pool's worker may be given after its last step


class _Limit:
    """How far this process is. A forked child inherits the ending, as it does the stopped log."""

    steps = 0
    exits_raised = 0
    pid = os.getpid()  # of the process that was not forked
    on_ending: Callable[[], None] | None = None


_LIMIT = _Limit()


def install() -> None:
    _LIMIT.pid = os.getpid()
    if RECORDER.options.max_steps is not None and END_SIGNAL is not None:
        _listen()
        os.register_at_fork(after_in_child=_after_fork)


def _listen() -> None:
    if END_SIGNAL is not None:
        with contextlib.suppress(ValueError):  # not the main thread
            signal.signal(END_SIGNAL, _on_request_to_end)


def when_ending(guard: Callable[[], None]) -> None:
    """`guard` puts in calls of `insist_on_ending`. A run with no limit has them only as it ends."""
    if RECORDER.options.max_steps is None:
        _LIMIT.on_ending = guard
    else:
        guard()


def _after_fork() -> None:
    _LIMIT.steps = 0


def note_step(count: int, limit: int) -> None:
    _LIMIT.steps = count
    if count >= limit:
        end(_record_limit)
    _report("")


def insist_on_ending() -> None:
    """Before a step. The program may have swallowed our SystemExit, and be training on."""
    if RECORDER.on or (RECORDER.options.max_steps is None and not _LIMIT.exits_raised):
        return
    if not _LIMIT.exits_raised:
        end(_record_limit)  # the recording has stopped, and with it the count of steps
    multiprocessing: Any = sys.modules.get("multiprocessing")
    # An executor's worker passes the exception on and takes its next task. To exit breaks the pool.
    if multiprocessing and multiprocessing.parent_process() and _LIMIT.exits_raised < _MOST_TASKS:
        _LIMIT.exits_raised += 1
        raise SystemExit(0)
    _exit_now(0)


def _on_request_to_end(number: int, frame: object) -> None:
    end_now()


def end_now() -> NoReturn:
    if _LIMIT.exits_raised:
        _exit_now(0)
    end(_record_limit)


def end(record_why: Callable[[], None]) -> NoReturn:
    patching.guarded(_record_ending, record_why)
    RECORDER.on = False
    if RECORDER.options.max_steps is None:
        _listen()
        if _LIMIT.on_ending:
            _LIMIT.on_ending()
    _LIMIT.exits_raised += 1
    _flush()
    _report(str(os.getpid()))
    threading: Any = sys.modules.get("threading")
    if threading:
        with contextlib.suppress(RuntimeError):  # Python is already waiting for threads
            threading._register_atexit(_leave_threads_behind, threading)
    # In a finaliser or a fork's hook, Python would print this and go on. We then end it later.
    sys.unraisablehook = functools.partial(_unless_exit, sys.unraisablehook)
    raise SystemExit(0)


def _unless_exit(hook: Callable[[Any], object], unraisable: Any) -> None:
    if unraisable.exc_type is not SystemExit:
        hook(unraisable)


def _record_ending(record_why: Callable[[], None]) -> None:
    generators.audit()
    device_hashes.flush()
    record_why()


def _record_limit() -> None:
    if _LIMIT.steps:
        last_step.record()
        RECORDER.log.fact("limit", min(_LIMIT.steps, RECORDER.options.max_steps or 0))


def _leave_threads_behind(threading: Any) -> None:
    """Python is about to wait for every thread, and one may be feeding a loop that has gone."""
    deadline = time.monotonic() + _THREADS_GRACE
    others = [t for t in threading.enumerate() if not t.daemon and t is not threading.main_thread()]
    for thread in others:
        thread.join(max(0, deadline - time.monotonic()))
    if any(thread.is_alive() for thread in others):
        atexit._run_exitfuncs()
        _exit_now(int(hasattr(sys, "last_value")))  # an exception may have replaced our SystemExit


def _exit_now(status: int) -> NoReturn:
    _flush()
    if os.getpid() == _LIMIT.pid:  # a forked child's buffers hold its parent's rows too
        for file in [found for found in gc.get_objects() if type(found) in _BUFFERED]:
            with contextlib.suppress(Exception):
                file.flush()
    os._exit(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _report(line: str) -> None:
    with contextlib.suppress(OSError):
        path = os.path.join(RECORDER.options.folder, PROGRESS)
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, f"{line}\n".encode())
        finally:
            os.close(descriptor)
