"""Comparing two folders, whichever kind each is."""

import os
from dataclasses import replace
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.compare.dumps.folders import Stored, compare_folders
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store import sglang
from detlint.runtime.store.layout import MARKER
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace


def compare_stored(first: Path, second: Path, settings: Settings) -> tuple[Report, list[Trace]]:
    """The report, and the two traces if both are traces."""
    runs = [_read(first), _read(second)]
    traces = [run for run in runs if isinstance(run, Trace)]
    if len(traces) == len(runs):
        report = compare_runs(traces, settings)
    else:
        report, traces = compare_folders((first, second), runs, settings), []
    if os.path.samefile(first, second):
        report = replace(report, notes=("A folder was compared with itself.", *report.notes))
    return report, traces


def _read(path: Path) -> Stored:
    if os.path.isdir(path) and not os.path.exists(path / MARKER):
        if dumps := sglang.read_folder(path):
            return dumps
        if deeper := next(path.glob(f"*/{sglang.FILES}"), None):  # it makes a folder for each run
            raise DetlintError(f"{path}: it holds no dumps itself; did you mean {deeper.parent}?")
    return read_trace(path)
