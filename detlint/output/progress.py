"""What `verify` is doing, on standard error. The line that ticks appears only on a terminal."""

import sys

from detlint.output.terminal import Painter


class TerminalProgress:
    def __init__(self) -> None:
        self._width = 0

    def say(self, message: str) -> None:
        print(Painter.for_stream(sys.stderr)(message, "dim"), file=sys.stderr, flush=True)

    def tick(self, label: str, seconds: float, size: int) -> None:
        if sys.stderr.isatty():
            minutes, rest = divmod(int(seconds), 60)
            line = f"{label}: {minutes}:{rest:02}, {size / 1e6:,.1f} MB recorded"
            print("\r" + line.ljust(self._width), end="", file=sys.stderr, flush=True)
            self._width = len(line)

    def clear(self) -> None:
        if self._width:
            print("\r" + " " * self._width + "\r", end="", file=sys.stderr, flush=True)
            self._width = 0
