"""Comparing two folders, whichever kind each is."""

from pathlib import Path

from detlint.runtime.compare.dump_folders import compare_folders
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store import sglang
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace


def compare_stored(first: Path, second: Path, settings: Settings) -> tuple[Report, list[Trace]]:
    """The report, and the two traces if both are traces."""
    runs = [sglang.read_folder(path) or read_trace(path) for path in (first, second)]
    traces = [run for run in runs if isinstance(run, Trace)]
    if len(traces) == len(runs):
        return compare_runs(traces, settings), traces
    return compare_folders((first, second), runs, settings), []
