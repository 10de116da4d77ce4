"""Whether ending a run between two steps could leave a file of the user's unreadable.

A log or a table is sound after any row. Every other file is sound only once it is complete.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence

import psutil

from detlint.runtime.launch.step_limit import is_running
from detlint.runtime.store.caches import Caches, is_beneath
from detlint.runtime.store.layout import Writing
from detlint.runtime.store.trace import Process, Trace

_ROW_SUFFIXES = (".csv", ".err", ".jsonl", ".log", ".ndjson", ".out", ".tsv", ".txt")
_IN_PIECES = (Writing.APPEND, Writing.UPDATE)


def written_beside_training(finished: Trace, trainers: Sequence[Process]) -> bool:
    """Whether files are written by something that would not pause with the steps: a thread that
    saves checkpoints, a worker that fills a cache, or a command that follows the training."""
    began = min(int(process.events["time"][process.step_ends[0]]) for process in trainers)
    for process in finished.processes:
        for fact in process.facts.get("wrote", []):
            is_beside = process not in trainers or process.sites[fact["site"]].thread
            if is_beside and fact["time"] > began and not _has_rows(fact["path"], "log" in fact):
                return True
    ended = max(int(process.events["time"][-1]) for process in trainers)
    ended += finished.launches[0].clock_offset
    outputs = finished.launches[0].outputs
    return outputs is None or any(
        file.writer is None and file.modified > ended and not _has_rows(file.path)
        for file in outputs.files
    )


def tidied_away(finished: Trace) -> list[str]:
    """What the run wrote and then removed. A lock or a checkpoint that stayed would stop the next
    run, or have it resume."""
    paths = {fact["path"] for fact in finished.facts("wrote") if fact["how"] != Writing.MENTION}
    return [path for path in paths if not os.path.lexists(path)]


def is_any_unfinished(running: Trace) -> bool:
    """Whether the run has such a file open, or has begun to write one piece by piece."""
    facts = running.facts("wrote")
    logs = {fact["path"] for fact in facts if "log" in fact}
    paths = {fact["path"] for fact in facts if fact["how"] in _IN_PIECES}
    try:
        inherited = set(_open_for_writing(psutil.Process(), set()))
        written = {fact["path"] for fact in facts}
        for process in _alive(running):
            with contextlib.suppress(psutil.NoSuchProcess):
                paths |= set(_open_for_writing(process, written)) - inherited
    except psutil.Error:  # we may not look
        return True
    launch = running.launches[0]
    caches, own = Caches(launch.root), os.path.realpath(launch.folder)
    return any(
        not (_has_rows(path, path in logs) or is_beneath(path, own) or caches.excluded(path))
        for path in paths
    )


def _has_rows(path: str, is_log: bool = False) -> bool:
    return is_log or path.lower().endswith(_ROW_SUFFIXES) or ".tfevents." in path


def _alive(running: Trace) -> set[psutil.Process]:
    found = set()
    for traced in running.processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(traced.pid)
            if process not in found:
                found |= {process, *process.children(recursive=True)}
    return set(filter(is_running, found))


def _open_for_writing(process: psutil.Process, written: set[str]) -> Iterator[str]:
    for file in process.open_files():
        mode = getattr(file, "mode", None)  # only Linux tells
        if file.path in written if mode is None else mode != "r":
            yield file.path
