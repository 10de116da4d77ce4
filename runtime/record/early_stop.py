"""Pausing between two steps when `verify` asks, and then ending or going on as it says.

While every rank is paused at one step, the launcher can make sure that no file is half written.
"""

import contextlib
import os
import time

from detlint.runtime.record import step_limit
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import CUT_SHORT

# Files in the launch's folder. The launcher writes the first: the step from which to pause, or END.
# It removes the file to let the program go on. A process that pauses adds a line to the second.
REQUEST, PAUSED = "request", "paused"
END = "end"

_POLL = 0.01  # seconds
_MOST_POLLS = 30_000  # the launcher may have been killed


def obey(steps: int) -> None:
    """Call it after each step, with the number of steps so far."""
    request = RECORDER.options.folder + os.sep + REQUEST
    if not os.access(request, os.F_OK):
        return
    for poll in range(_MOST_POLLS):
        order = _read(request)
        if order == END:
            step_limit.end(lambda: RECORDER.log.fact(CUT_SHORT, steps))
        if not order.isdigit() or steps < int(order):
            return
        if not poll:
            with open(os.path.join(RECORDER.options.folder, PAUSED), "a") as paused:
                paused.write(f"{os.getpid()} {steps}\n")
        time.sleep(_POLL)
    with contextlib.suppress(OSError):
        os.remove(request)


def _read(request: str) -> str:
    try:
        with open(request) as file:
            return file.read()
    except OSError:
        return ""
