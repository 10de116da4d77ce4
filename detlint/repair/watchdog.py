"""Ending a run that a candidate patch has made hang."""

import contextlib
from pathlib import Path

import psutil

from detlint.errors import DetlintError
from detlint.runtime.launch.verify import Progress
from detlint.runtime.store.reader import read_trace

_LEAST_PATIENCE = 30.0  # seconds
_SLOWDOWN = 3


class Watchdog:
    """Passes progress on. A run has hung if its trace stands still for several unpatched runs."""

    def __init__(self, progress: Progress) -> None:
        self.say, self.clear, self._tick = progress.say, progress.clear, progress.tick
        self._folder: Path | None = None
        self._longest = 0.0  # of the unpatched runs
        self._size, self._grew_at = -1, 0.0
        self.has_struck = False

    def watch(self, folder: Path | None) -> None:
        """The folder of a trial's traces; None while the program runs unpatched."""
        self._folder, self._size, self.has_struck = folder, -1, False

    def tick(self, label: str, seconds: float, size: int) -> None:
        self._tick(label, seconds, size)
        if size != self._size or seconds < self._grew_at:
            self._size, self._grew_at = size, seconds
        if self._folder is None:
            self._longest = max(self._longest, seconds)
        elif seconds - self._grew_at > _LEAST_PATIENCE + _SLOWDOWN * self._longest:
            self.has_struck = True
            for run in self._folder.glob("run*"):
                _end_processes(run)


def _end_processes(run: Path) -> None:
    """Only those that still have the trace open: an id alone may be another process's by now."""
    with contextlib.suppress(DetlintError):
        for recorded in read_trace(run).processes:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(recorded.pid)
                if any(Path(f.path).is_relative_to(run.resolve()) for f in process.open_files()):
                    process.kill()
