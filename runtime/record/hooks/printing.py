"""Text that Python code prints, with its process, thread and line.

What reaches the descriptors in any other way is kept by the launcher, without those.
"""

import _thread
import contextlib
import sys
import time
from types import FrameType
from typing import Any

from detlint.runtime.record import frames, patching
from detlint.runtime.record.hooks import clocks
from detlint.runtime.record.log import SizeLimitReached
from detlint.runtime.record.recorder import RECORDER, THREAD

_now = time.monotonic_ns  # the real one


class _Text:
    """A line is written to the log when it ends, as the pieces in which it was printed."""

    def __init__(self) -> None:
        self.on = False
        self.outlasts_recording = False
        self.size = 0
        self.writing: set[int] = set()  # threads; one stream may pass text on to another
        self.unfinished: dict[tuple[int, str], list[str]] = {}  # by thread and stream


_TEXT = _Text()


def install(at_boot: bool) -> None:
    _Text.__init__(_TEXT)
    # Progress bars and exit handlers print after the last step, and until Python has gone.
    _TEXT.on, _TEXT.outlasts_recording = True, at_boot
    patching.on_undo(lambda: _Text.__init__(_TEXT))
    RECORDER.log.fact("prints", True)
    streams: dict[int, tuple[Any, str]] = {
        id(stream): (stream, name.strip("_"))
        for name in ("__stderr__", "stderr", "__stdout__", "stdout")
        if hasattr(stream := getattr(sys, name, None), "__dict__") and hasattr(stream, "write")
    }
    for stream, name in streams.values():
        # On the stream itself, which keeps its type, its buffer and its descriptor.
        stand_in = patching.LikeBuiltin(_watched(stream.write, name), stream.write)
        patching.replace(stream, "write", stand_in)


def install_kernel(iostream: Any, fresh: bool) -> None:
    """A notebook's kernel has streams of its own, which reach no descriptor."""
    patching.replace(iostream.OutStream, "write", _watched(iostream.OutStream.write, None))


def _watched(original: Any, stream: str | None) -> Any:
    """With no `stream`, `original` is a method of a stream that knows its name."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if patching.is_compiling():
            return original(*args, **kwargs)
        thread = _thread.get_ident()
        outermost = _TEXT.on and thread not in _TEXT.writing
        try:
            _TEXT.writing.add(thread)
            result = original(*args, **kwargs)
            if outermost and args and isinstance(text := args[-1], str) and text:
                _note(thread, stream or str(args[0].name), text)
            return result
        except BaseException as error:
            patching.drop_our_frames(error)
            raise
        finally:
            if outermost:
                _TEXT.writing.discard(thread)

    return wrapper


def _note(thread: int, stream: str, text: str) -> None:
    _TEXT.unfinished.setdefault((thread, stream), []).append(text)
    if "\n" in text or "\r" in text:
        _write(thread, stream)


def flush() -> None:
    for thread, stream in list(_TEXT.unfinished):
        _write(thread, stream)


def _write(thread: int, stream: str) -> None:
    pieces = _TEXT.unfinished.pop((thread, stream), None)
    if not pieces or not (RECORDER.on or _TEXT.outlasts_recording):
        return
    was_busy, THREAD.busy = THREAD.busy, True
    try:
        _TEXT.size += sum(map(len, pieces))
        if _TEXT.size > RECORDER.options.max_bytes:
            raise SizeLimitReached
        frame = _printer(frames.caller())
        user, library, background = frames.locate(frame)
        author = "warning" if _is_warning(frame) else "tool" if background else "program"
        clocks.flush()
        site = RECORDER.site(user, library)
        RECORDER.log.fact("printed", (_now(), site, thread, stream, author, pieces))
    except Exception as error:
        _TEXT.on = False
        with contextlib.suppress(ImportError):  # Python is shutting down
            RECORDER.fail(error)
    finally:
        THREAD.busy = was_busy


def _printer(frame: FrameType | None) -> FrameType | None:
    """Whose text it is. A stream that only passes it on, as a tee does, is not the author."""
    while frame and frame.f_back and frame.f_code.co_name.endswith("write"):
        frame = frame.f_back
    return frame


def _is_warning(frame: FrameType | None) -> bool:
    while frame and frames.OWNERS[frame.f_code.co_filename] != frames.USER:
        if frame.f_code.co_name == "_showwarnmsg":
            return True
        frame = frame.f_back
    return False


def after_fork() -> None:
    _TEXT.size, _TEXT.writing, _TEXT.unfinished = 0, set(), {}
    _TEXT.on = _TEXT.on and RECORDER.on
