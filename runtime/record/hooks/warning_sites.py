"""A warning names its caller's line. Beneath one of our wrappers, that would be a line of ours."""

import sys
from types import FrameType
from typing import Any

from detlint.runtime.record import frames, patching


def install(warnings: Any, fresh: bool) -> None:
    show = warnings._showwarnmsg

    def wrapper(message: Any) -> None:
        if not patching.is_compiling() and frames.OWNERS[str(message.filename)] == frames.OURS:
            _move_to_caller(message, sys._getframe(1))
        show(message)

    patching.replace(warnings, "_showwarnmsg", wrapper)


def _move_to_caller(message: Any, frame: FrameType | None) -> None:
    while frame and frame.f_code.co_filename != message.filename:
        frame = frame.f_back
    while frame and frames.OWNERS[frame.f_code.co_filename] == frames.OURS:
        frame = frame.f_back
    if frame and frame.f_back and frame.f_code.co_name == "handle_torch_function":
        frame = frame.f_back.f_back  # under --syncs, torch's Python functions are entered twice
    if frame:
        message.filename, message.lineno = frame.f_code.co_filename, frame.f_lineno
