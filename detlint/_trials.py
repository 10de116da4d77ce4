"""Traces that a test records in order to compare them. They are kept only if it fails."""

import shutil
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from detlint import _comparing
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.launch.in_process import Block, recorded_block
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace


class Trials:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="detlint-"))
        self._runs: list[Path] = []
        self._kept = False

    def __enter__(self) -> "Trials":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._kept:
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
        return compare_runs(self.traces(), settings)

    def failure(self, explanation: str) -> AssertionError:
        self._kept = True
        runs = (f"Run {number}: {run}" for number, run in enumerate(self._runs, 1))
        return AssertionError("\n".join([explanation, *runs]))

    def failure_from(self, report: Report, *, lead: str = "") -> AssertionError:
        """With the text that `detlint diff` would print."""
        self._kept = True
        return AssertionError(lead + str(_comparing.Report(report)))


def warn_of_skipped(report: Report, unsaved: Sequence[str] = ()) -> None:
    """A test that passes prints no report, which is where they would be listed."""
    skipped = (f"{row.name} ({row.note})" for row in report.tensors if row.status == "skipped")
    if parts := list(dict.fromkeys([*unsaved, *skipped])):
        warnings.warn(f"detlint cannot compare {', '.join(parts)}", stacklevel=3)
