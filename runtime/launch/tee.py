"""A copy of all that reaches standard output and standard error, whatever wrote it.

The program sees what it would have seen. A file is left alone, and read afterwards. A terminal is
stood in for by another terminal, and anything else by a pipe. Two streams that go to one place get
one stand-in, which keeps their order.
"""

import contextlib
import ctypes
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from detlint.runtime.store.text_facts import OUTPUT_CUT

_STREAMS = (1, 2)
_BLOCK = 1 << 20


@contextlib.contextmanager
def copied_output(log: Path, max_bytes: int) -> Iterator[dict[int, int]]:
    """The descriptors to write to in place of 1 and 2. The log is whole once the block ends."""
    with contextlib.ExitStack() as stack:
        stand_ins: dict[int, int] = {}
        with contextlib.suppress(OSError):  # the program's own output matters more than our copy
            if sys.platform != "win32":
                stand_ins = _begin(stack, log, max_bytes)
        yield stand_ins


@contextlib.contextmanager
def own_output_copied(log: Path, max_bytes: int) -> Iterator[None]:
    """As `copied_output`, for this process."""
    _flush()
    with copied_output(log, max_bytes) as stand_ins:
        before = {stream: os.dup(stream) for stream in stand_ins}
        for stream, stand_in in stand_ins.items():
            os.dup2(stand_in, stream)
        try:
            yield
        finally:
            _flush()
            for stream, original in before.items():
                with contextlib.suppress(OSError):
                    if os.path.sameopenfile(stream, stand_ins[stream]):  # else the block chose it
                        os.dup2(original, stream)
                os.close(original)


def _flush() -> None:
    """Text that waits in a buffer would count for whichever block is open when it comes out."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    with contextlib.suppress(OSError, TypeError):
        ctypes.CDLL(None).fflush(None)


def _begin(stack: contextlib.ExitStack, log: Path, max_bytes: int) -> dict[int, int]:
    places: dict[tuple[int, int], list[int]] = {}
    for stream in _STREAMS:
        status = os.fstat(stream)
        places.setdefault((status.st_dev, status.st_ino), []).append(stream)
    copy = stack.enter_context(log.open("ab", buffering=0))
    stack.callback(_mark_if_cut, copy, max_bytes)
    stand_ins, channels = {}, []
    with contextlib.ExitStack() as handed_over:
        for streams in places.values():
            if reader := _reader_of_file(streams[0]):
                stack.callback(_copy_rest, reader, copy, max_bytes, os.getpid())
                continue
            source, stand_in = _stand_in_for(streams[0])
            channels.append((source, target := os.dup(streams[0])))
            handed_over.callback(os.close, source)
            handed_over.callback(os.close, target)
            stack.callback(os.close, stand_in)
            stand_ins.update(dict.fromkeys(streams, stand_in))
        if channels:
            stack.callback(_wait_for_copy, _start_copier(channels, copy, max_bytes), os.getpid())
    return stand_ins


def _reader_of_file(stream: int) -> BinaryIO | None:
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(stream).st_mode):
            reader = open(f"/proc/self/fd/{stream}", "rb")  # noqa: SIM115
            reader.seek(0, os.SEEK_END)
            return reader
    return None


def _copy_rest(reader: BinaryIO, copy: BinaryIO, max_bytes: int, owner: int) -> None:
    with reader, contextlib.suppress(OSError):
        while (
            os.getpid() == owner
            and os.fstat(copy.fileno()).st_size < max_bytes
            and (block := reader.read(_BLOCK))
        ):
            copy.write(block)


def _mark_if_cut(copy: BinaryIO, max_bytes: int) -> None:
    with contextlib.suppress(OSError):
        if os.fstat(copy.fileno()).st_size >= max_bytes:
            copy.write(OUTPUT_CUT.encode())


def _stand_in_for(stream: int) -> tuple[int, int]:
    if not os.isatty(stream):
        return os.pipe()
    import fcntl
    import termios

    source, stand_in = os.openpty()
    with contextlib.suppress(termios.error, OSError):
        modes = termios.tcgetattr(stream)
        modes[1] &= ~termios.OPOST  # the real terminal turns newlines into its own, once
        termios.tcsetattr(stand_in, termios.TCSANOW, modes)
        fcntl.ioctl(stand_in, termios.TIOCSWINSZ, fcntl.ioctl(stream, termios.TIOCGWINSZ, bytes(8)))
    return source, stand_in


def _start_copier(channels: list[tuple[int, int]], copy: BinaryIO, max_bytes: int) -> socket.socket:
    control, theirs = socket.socketpair()
    orders = {
        "channels": channels,
        "log": copy.fileno(),
        "room": max_bytes,
        "control": theirs.fileno(),
    }
    script = Path(__file__).with_name("tee_process.py")
    # What ends the program must not end the copier before the program's last words are out.
    fatal = signal.valid_signals() - {signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, fatal)
    try:
        status = subprocess.call(
            [sys.executable, "-I", "-S", str(script), json.dumps(orders)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno(), copy.fileno(), *(end for ends in channels for end in ends)],
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
    if status:
        control.close()
        raise OSError("the copier did not start")
    return control


def _wait_for_copy(control: socket.socket, owner: int) -> None:
    with control, contextlib.suppress(OSError):
        if os.getpid() == owner:  # a forked child may leave the block too
            control.sendall(b".")
            control.recv(1)
