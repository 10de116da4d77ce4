"""Ending a recording while other threads of the program go on drawing."""

import _thread
import contextlib
import os
import sys
import time
from collections import deque
from types import FrameType
from typing import Any

from detlint.runtime.record import patching, tensors
from detlint.runtime.record.hooks import torch_random

_RECORDER_FOLDER = os.path.dirname(__file__) + os.sep
_LONGEST_WAIT = 10.0  # seconds; one may be writing a large dump

_held_kernels: deque[list[Any]] = deque(maxlen=4)


def wait_for_their_records() -> None:
    """A record that was begun before the recording ended must not land in a sealed file."""
    deadline = time.monotonic() + _LONGEST_WAIT
    while any(map(_is_recording, _other_stacks())) and time.monotonic() < deadline:
        time.sleep(0.001)


def hold_kernels() -> None:
    """torch frees a kernel as it is removed, even if a thread is about to enter it."""
    torch = tensors.torch
    if _other_stacks():
        with contextlib.suppress(AttributeError, RuntimeError):  # an older torch cannot lend them
            names = torch_random.hooked_operators(torch)
            _held_kernels.append([torch.library.get_kernel(n, "BackendSelect") for n in names])


def _other_stacks() -> list[FrameType]:
    return [top for thread, top in sys._current_frames().items() if thread != _thread.get_ident()]


def _is_recording(frame: FrameType | None) -> bool:
    while frame is not None:
        code = frame.f_code
        if (
            code.co_filename.startswith(_RECORDER_FOLDER)
            and code.co_name not in patching.PASSING_ON
        ):
            return True
        frame = frame.f_back
    return False
