"""Comparing two traces, folders of dumps or checkpoints, whichever kind each is."""

import os
from dataclasses import replace
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.compare.checkpoints.verdict import compare_checkpoints
from detlint.runtime.compare.dumps.folders import Stored, compare_folders
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store import sglang
from detlint.runtime.store.checkpoints.reading import Checkpoint, read_checkpoint
from detlint.runtime.store.layout import MARKER
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace


def compare_stored(first: Path, second: Path, settings: Settings) -> tuple[Report, list[Trace]]:
    """The report, and the two traces if both are traces."""
    a, b = _read(first), _read(second)
    traces = [run for run in (a, b) if isinstance(run, Trace)]
    if isinstance(a, Checkpoint) and isinstance(b, Checkpoint):
        report = compare_checkpoints(a, b, settings)
    elif isinstance(a, Checkpoint) or isinstance(b, Checkpoint):
        saved, other = (first, second) if isinstance(a, Checkpoint) else (second, first)
        raise DetlintError(f"{saved} is a checkpoint and {other} is not; give two of one kind")
    elif len(traces) == 2:
        report = compare_runs(traces, settings)
    else:
        report, traces = compare_folders((first, second), (a, b), settings), []
    if os.path.samefile(first, second):
        note = f"A {'folder' if first.is_dir() else 'file'} was compared with itself."
        report = replace(report, notes=(note, *report.notes))
    return report, traces


def _read(path: Path) -> Stored | Checkpoint:
    if os.path.isdir(path) and not os.path.exists(path / MARKER):
        if dumps := sglang.read_folder(path):
            return dumps
        if deeper := next(path.glob(f"*/{sglang.FILES}"), None):  # it makes a folder for each run
            raise DetlintError(f"{path}: it holds no dumps itself; did you mean {deeper.parent}?")
    if not os.path.lexists(path):
        raise DetlintError(f"{path}: no such trace or checkpoint")
    if checkpoint := read_checkpoint(path):
        return checkpoint
    if os.path.isdir(path) and not any(path.glob(MARKER)) and not any(path.glob(f"*/{MARKER}")):
        raise DetlintError(f"{path}: not a detlint trace (it has no {MARKER}), nor a checkpoint")
    return read_trace(path)
