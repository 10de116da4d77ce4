"""Writing one wait or transfer to the trace, at the user's line, unless it is the recorder's."""

import _thread
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, patching, tensors
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag, Form, Kind
from detlint.runtime.store.sync_layout import WIDENED_FROM, SyncKind

_FOLDER = os.path.dirname(__file__) + os.sep
_MOST_WAITS = 2**16 - 1  # that one record holds


class Widening(NamedTuple):
    """What a host tensor's data was before a cast made it larger."""

    dtype: str
    itemsize: int
    place: RawPlace | None


class Sync(NamedTuple):
    """A wait, a transfer, or both."""

    kind: SyncKind
    operator: str
    device: str  # "cpu" in an estimate
    waits: int = 1
    size: int = 0  # bytes that cross
    dtype: Any = None
    widening: Widening | None = None


class _Call(_thread._local):
    """The call into torch that this thread is making."""

    def __init__(self) -> None:
        self.name = ""
        self.args: tuple[Any, ...] = ()
        self.inner_waits: int | None = None  # a number while they are added to an outer call's


CALL = _Call()
# A backward pass on an accelerator runs on a thread that has no line of the user's.
_backward_line: list[RawPlace | None] = [None]


def watching(function: Callable[..., None], *args: Any) -> None:
    """Call `function` as the recorder's work, unless the recorder itself caused the call.

    `THREAD.busy` cannot tell that alone: it is also set while the program's own `.item()` runs.
    """
    if RECORDER.on and not (THREAD.busy and _recorder_is_calling(sys._getframe(1))):
        with tensors.torch._C.DisableTorchFunction():
            patching.guarded(function, *args)


def _recorder_is_calling(frame: FrameType | None) -> bool:
    while frame is not None:
        code = frame.f_code
        owner = frames.OWNERS[code.co_filename]
        if owner == frames.USER:
            return False
        passes_on = code.co_name in patching.PASSING_ON or code.co_filename.startswith(_FOLDER)
        if owner == frames.OURS and not passes_on:
            return True
        frame = frame.f_back
    return False


def as_one(function: Any, args: Any, kwargs: Any, describe: Callable[[], Sync | None]) -> Any:
    """Make a call whose inner waits are its own. It counts those, or what `describe` says."""
    outer, CALL.inner_waits = CALL.inner_waits, 0
    try:
        result = function(*args, **kwargs)
    finally:
        inner, CALL.inner_waits = CALL.inner_waits or 0, outer
    watching(_record_whole, describe, inner)
    return result


def _record_whole(describe: Callable[[], Sync | None], inner: int) -> None:
    if (sync := describe()) and (sync.waits or inner):
        record(sync._replace(waits=max(sync.waits, inner)))


def note_backward() -> None:
    _backward_line[0] = frames.locate(frames.caller())[0]


def record(sync: Sync, at: tuple[RawPlace | None, RawPlace | None] | None = None) -> None:
    """`at` is the user's line and the library's, if they are not those on the stack."""
    if CALL.inner_waits is not None:
        CALL.inner_waits += sync.waits
        return
    flags = RECORDER.autograd_flags()
    user, library = at or frames.locate(frames.caller())[:2]
    if user is None and flags & Flag.BACKWARD:
        user = _backward_line[0]
    dtype = "" if sync.dtype is None else dtype_name(sync.dtype)
    narrow_size = cast_site = 0
    if widening := sync.widening:
        dtype += WIDENED_FROM + widening.dtype
        narrow_size = sync.size // sync.dtype.itemsize * widening.itemsize
        cast_site = RECORDER.site(widening.place, None) + 1
    RECORDER.log.append(
        Kind.SYNC,
        RECORDER.site(user, library),
        RECORDER.form(Form(sync.operator, (), dtype, sync.device, sync.kind.value)),
        before=narrow_size,
        after=cast_site,
        value=sync.size,
        flags=flags,
        count=min(sync.waits, _MOST_WAITS),
    )


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
