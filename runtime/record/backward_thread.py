"""On an accelerator, a backward pass runs on a thread of torch's own while its caller waits.

What happens there is the caller's doing: it has the caller's line, and races with nothing.
"""

import _thread
import sys
from collections.abc import Callable
from types import FrameType

from detlint.runtime.record import native


class _Passes:
    __slots__ = ("callers", "is_running", "latest")

    def __init__(self) -> None:
        self.is_running: Callable[[], bool] = bool  # whether this thread is inside one
        self.callers: set[int] = set()
        self.latest = 0


_PASSES = _Passes()
native.share(passes=_PASSES)


def install(is_running: Callable[[], bool]) -> None:
    _Passes.__init__(_PASSES)
    _PASSES.is_running = is_running


def note_caller() -> None:
    """Call it as a pass begins that is not inside another."""
    _PASSES.latest = thread = _thread.get_ident()
    _PASSES.callers.add(thread)


def acting_for(thread: int) -> int:
    """The thread whose work the present one, `thread`, is doing. As a rule that is itself."""
    is_torchs = _PASSES.latest and thread not in _PASSES.callers and _PASSES.is_running()
    return _PASSES.latest if is_torchs else thread


def waiting_frame() -> FrameType | None:
    """Where this thread's stack goes on, beyond its outermost frame."""
    own = _thread.get_ident()
    caller = acting_for(own)
    return None if caller == own else sys._current_frames().get(caller)
