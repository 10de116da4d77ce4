"""Traces that a test records in order to compare them. They are kept only if it fails."""

import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from detlint._comparing import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.launch.in_process import Block, recorded_block
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace


class Trials:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="detlint-"))
        self._runs: list[Path] = []
        self.kept = False

    def __enter__(self) -> "Trials":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.kept:
            shutil.rmtree(self._folder, ignore_errors=True)

    def record(self) -> AbstractContextManager[Block]:
        self._runs.append(self._folder / f"run{len(self._runs) + 1}")
        return recorded_block(self._runs[-1])

    def discard_latest(self) -> None:
        """The next recording takes its place."""
        self._runs.pop()

    def traces(self) -> list[Trace]:
        return [read_trace(run) for run in self._runs]

    def compare(self, settings: Settings) -> Report:
        return Report(compare_runs(self.traces(), settings))

    def failure(self, explanation: object) -> AssertionError:
        self.kept = True
        return AssertionError(str(explanation))
