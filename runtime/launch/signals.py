"""Passing signals on to the program exactly once, and ending as it ended."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any, NoReturn

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_FORWARDED = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]

# Ctrl-C, and a scheduler that signals the whole group, reach the program without our help, and a
# second signal could interrupt the checkpoint that the first one started. This process shares our
# group with those signals blocked, and says whether one reached it too.
_WITNESS = """
import _signal as signal, sys, time  # `signal` would import enum, which doubles the start-up
for line in sys.stdin:
    number = int(line)
    time.sleep(0.05)
    pending = number in signal.sigpending()
    if pending:
        signal.sigwait([number])
    print(int(pending), flush=True)
"""


class Relay:
    """While it is open, signals sent to detlint alone go to `child`, and detlint keeps waiting."""

    def __init__(self) -> None:
        self.child: subprocess.Popen[bytes] | None = None
        self.received: list[int] = []
        self._witness: subprocess.Popen[bytes] | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Relay":
        if hasattr(signal, "pthread_sigmask"):
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
            with contextlib.suppress(OSError):
                command = [sys.executable, "-I", "-S", "-c", _WITNESS]
                pipe = subprocess.PIPE
                self._witness = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # under nohup, the program inherits it
                self._previous[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        if self._witness:
            self._witness.kill()
            self._witness.communicate()

    def adopt(self, child: "subprocess.Popen[bytes]") -> None:
        self.child = child
        for number in list(self.received):  # those that came before it existed
            child.send_signal(number)

    def _on_signal(self, number: int, frame: object) -> None:
        self.received.append(number)
        console = sys.platform == "win32" and number == signal.SIGINT  # reaches every process
        if self.child and not console and not self._reached_group(number):
            self.child.send_signal(number)

    def _reached_group(self, number: int) -> bool:
        witness = self._witness
        if witness is None or witness.stdin is None or witness.stdout is None:
            return False
        try:
            witness.stdin.write(b"%d\n" % number)
            return witness.stdout.readline().strip() == b"1"
        except OSError:
            return False


def exit_like(status: int) -> NoReturn:
    """End with the program's status, or by the signal that ended it."""
    if status < 0 and sys.platform != "win32":
        import resource

        sys.stdout.flush()
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # keep the program's core file
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
