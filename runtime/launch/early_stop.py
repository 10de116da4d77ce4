"""Stopping a later run of `verify` once the rest of it could add nothing to the report.

The run is compared with the first as it goes. When the answer is settled, the processes that train
are paused at one step, and are told to end there only if that leaves no file half written,
and none that the program would have removed.
"""

import contextlib
import functools
import os
import time
from pathlib import Path

import numpy as np
import psutil

from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.settled import Finished
from detlint.runtime.launch.step_limit import is_running
from detlint.runtime.launch.written import unfinished
from detlint.runtime.record.early_stop import END, PAUSED, REQUEST
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Array, Process, Trace

_LEAST_SAVED = 2.0  # seconds; a shorter rest is worth more than the time that it takes
_REST_FOR_EACH_SECOND = 20  # of comparing, which takes a core from the job
_REST_AFTER_REFUSAL = 1.0  # seconds, times their number; a pause holds the job up
_PATIENCE = 5.0  # seconds for all to pause, beyond a few of the slowest steps
_POLL = 0.01
_MOST_NAMED = 8


class EarlyStop:
    """For one run, which is traced into `path`. Enter it, and `check` while the run goes on."""

    def __init__(self, first: Trace, path: Path, settings: Settings) -> None:
        self._first, self._path, self._settings = first, path, settings
        self._next_check = 0.0
        self._refusals = 0
        self._is_over = False
        self._launch: Path | None = None
        self._tidied = unfinished.tidied_away(first)  # while the files are as it left them

    def check(self) -> None:
        if self._is_over or time.monotonic() < self._next_check:
            return
        began = time.thread_time()  # on a busy machine, the time that passes is mostly waiting
        # A trace that is being written may not make sense yet. The run then simply goes on.
        with contextlib.suppress(Exception):
            running = read_trace(self._path)
            if self._finished.settles(running):
                self._try_to_stop(running)
        rest = (time.thread_time() - began) * _REST_FOR_EACH_SECOND * (1 + self._refusals)
        self._next_check = time.monotonic() + rest + self._refusals * _REST_AFTER_REFUSAL

    def __enter__(self) -> "EarlyStop":
        return self

    def __exit__(self, *_: object) -> None:
        self._withdraw_request()

    def _withdraw_request(self) -> None:
        if self._launch:
            for name in (REQUEST, PAUSED):
                with contextlib.suppress(OSError):
                    (self._launch / name).unlink()

    @functools.cached_property
    def _finished(self) -> Finished:
        return Finished(self._first, self._settings)

    def _try_to_stop(self, running: Trace) -> None:
        if not self._is_worthwhile(running.step_count) or not can_end_at_a_step(self._first):
            self._is_over = True
            return
        keys = [{process.key for process in _trainers(run)} for run in (self._first, running)]
        if keys[0] != keys[1] or self._would_leave_a_mess(running):
            return
        self._launch = running.launches[0].folder
        try:
            if self._pause(self._launch, _trainers(running)) and self._may_end():
                _request(self._launch, END)
                self._is_over = True
        finally:
            if not self._is_over:
                self._refusals += 1
                self._withdraw_request()

    def _may_end(self) -> bool:
        paused = read_trace(self._path)
        return self._is_worthwhile(paused.step_count) and not self._would_leave_a_mess(paused)

    def _would_leave_a_mess(self, running: Trace) -> bool:
        return any(map(os.path.lexists, self._tidied)) or unfinished.is_any_unfinished(running)

    def _is_worthwhile(self, steps: int) -> bool:
        """Judging by what the first run still had to do after as many steps."""
        trainer = max(_trainers(self._first), key=lambda process: len(process.step_ends))
        if steps >= len(trainer.step_ends):
            return False
        return int(trainer.events["time"][-1] - _step_times(trainer)[steps]) >= _LEAST_SAVED * 1e9

    def _pause(self, launch: Path, trainers: list[Process]) -> bool:
        """Whether all have paused at one step. A rank that went on alone would fail."""
        gaps = (np.diff(_step_times(p)).max(initial=0) for p in _trainers(self._first))
        deadline = time.monotonic() + _PATIENCE + 4 * int(max(gaps)) / 1e9
        processes = [psutil.Process(trainer.pid) for trainer in trainers]
        step = 0
        _request(launch, str(step))
        while time.monotonic() < deadline and all(map(is_running, processes)):
            paused = {pid: at for pid, at in _paused(launch).items() if at >= step}
            if paused.keys() == {p.pid for p in processes} and len(set(paused.values())) == 1:
                return True
            if paused and not step and len(processes) > 1:
                step = max(paused.values()) + 2  # another may have passed it before we asked
                _request(launch, str(step))
            time.sleep(_POLL)
        return False


def notes(stopped: Trace, number: int, planned: int) -> list[str]:
    """What the stop means for the user's files, and for the runs that were to follow."""
    outputs = stopped.launches[0].outputs
    paths = sorted(f"`{file.path}`" for file in outputs.files) if outputs else []
    more = f" and {len(paths) - _MOST_NAMED:,} more" if len(paths) > _MOST_NAMED else ""
    found = []
    if paths:
        listed = ", ".join(paths[:_MOST_NAMED]) + more
        found.append(f"Run {number} had written these files when it stopped: {listed}.")
    if number < planned:
        found.append("The program was not run again.")
    return [*found, "With --no-early-stop every run goes to its end."]


def _trainers(trace: Trace) -> list[Process]:
    return [process for process in trace.processes if len(process.step_ends)]


def _step_times(process: Process) -> Array:
    times: Array = process.events["time"][process.step_ends]
    return times


def can_end_at_a_step(finished: Trace) -> bool:
    """Whether ending the training ends the job. Anything that came after it would take the
    training for complete, and work on stale files."""
    trainers = _trainers(finished)
    if any(process is not process.leader or process.lead_thread for process in trainers):
        return False
    first_to_end = min(_step_times(process)[-1] for process in trainers)
    for process in finished.processes:
        is_outside = process.leader not in trainers and len(process.events)
        if is_outside and process.events["time"][-1] > first_to_end:
            return False
    if any(process.started > first_to_end for process in trainers):
        return False
    return not unfinished.written_beside_training(finished, trainers)


def _request(launch: Path, order: str) -> None:
    draft = launch / f"{REQUEST}.new"
    draft.write_text(order)
    draft.replace(launch / REQUEST)


def _paused(launch: Path) -> dict[int, int]:
    """The step at which each process last paused, by its pid."""
    try:
        lines = (launch / PAUSED).read_text().split("\n")[:-1]
    except FileNotFoundError:
        return {}
    return {int(pid): int(step) for pid, step in map(str.split, lines)}
