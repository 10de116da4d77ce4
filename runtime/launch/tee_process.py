"""Passes a program's output on, and keeps a copy. `tee.py` runs this file with `python -I -S`.

It is a process of its own because a child of the program may go on printing after detlint has gone.
"""

import contextlib
import fcntl
import json
import os
import select
import signal
import sys
import termios
from typing import Any

_BLOCK = 65536
_MOST_DRAINED = 16  # blocks; more than a pipe holds, so a child that never stops cannot hold us up
_OUTPUT_MODES = 1  # in what tcgetattr returns


class Channel:
    """From a pipe or a pseudo-terminal that the program writes to, to where it would have."""

    def __init__(self, source: int, target: int) -> None:
        self.source, self.target = source, target
        self._modes: Any = termios.tcgetattr(source) if os.isatty(target) else None

    def copy_size(self) -> None:
        with contextlib.suppress(OSError):
            size = fcntl.ioctl(self.target, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.source, termios.TIOCSWINSZ, size)

    def copy_modes(self) -> None:
        """curses sets the keyboard's modes through standard output."""
        with contextlib.suppress(termios.error):
            if self._modes and (modes := termios.tcgetattr(self.source)) != self._modes:
                self._modes = list(modes)
                modes[_OUTPUT_MODES] = termios.tcgetattr(self.target)[_OUTPUT_MODES]
                termios.tcsetattr(self.target, termios.TCSANOW, modes)

    def pass_on(self) -> bytes:
        """Nothing once either end has closed."""
        self.copy_modes()
        try:
            block = left = os.read(self.source, _BLOCK)
            while left:
                select.select([], [self.target], [])
                with contextlib.suppress(BlockingIOError):
                    left = left[os.write(self.target, left) :]
        except OSError:
            return b""
        return block


class Copier:
    """Serves the channels until all have closed."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._channels = [Channel(*ends) for ends in orders["channels"]]
        self._log: int | None = orders["log"]
        self._room: int = orders["room"]
        self._control: int | None = orders["control"]

    def run(self) -> None:
        signal.signal(signal.SIGWINCH, self._resize)
        while self._channels:
            if self._control in self._serve(wait=True):
                for _ in range(_MOST_DRAINED):
                    self._serve(wait=False)
                self._finish()

    def _resize(self, *_: object) -> None:
        for channel in self._channels:
            channel.copy_size()

    def _serve(self, wait: bool) -> list[int]:
        watched = select.poll()
        for channel in self._channels:
            watched.register(channel.source, select.POLLIN)
            watched.register(channel.target, 0)  # only for a reader that has left
        if wait and self._control is not None:
            watched.register(self._control, select.POLLIN)
        ready = [descriptor for descriptor, _ in watched.poll(None if wait else 0)]
        for channel in [c for c in self._channels if c.source in ready or c.target in ready]:
            if block := channel.source in ready and channel.pass_on():
                self._keep(block)
            else:
                self._channels.remove(channel)
                os.close(channel.source)
                os.close(channel.target)
        return ready

    def _keep(self, block: bytes) -> None:
        if self._log is not None and self._room > 0:
            with contextlib.suppress(OSError):  # a full disk must not stop the output
                self._room -= os.write(self._log, block)

    def _finish(self) -> None:
        for channel in self._channels:
            channel.copy_modes()
        for descriptor in (self._log, self._control):
            if descriptor is not None:
                os.close(descriptor)
        self._log = self._control = None


if __name__ == "__main__":
    if not os.fork():  # an orphan, so that nobody has to wait for it, and the program never can
        Copier(json.loads(sys.argv[1])).run()
    os._exit(0)
