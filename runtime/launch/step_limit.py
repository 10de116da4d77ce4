"""Ending a job in which some process has reached --max-steps.

That process ends itself, which often ends the job. But a parent may wait for ever for its result,
and a helper for its next request. So may other ranks and trials still have their own steps to take.
The job is therefore left alone while it gets on, and is ended when it does not.
"""

import contextlib
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path

import psutil

from detlint.runtime.record.options import VARIABLE
from detlint.runtime.record.step_limit import END_SIGNAL, PROGRESS
from detlint.runtime.store.layout import FACTS_SUFFIX

_QUIET_AFTER_OWN_LIMIT = 1.5  # seconds in which the job does nothing, before such a process ends
_QUIET = 5.0  # the same, before the whole job ends
_IDLE_SHARE = 0.03  # of one core: what polling costs
_PATIENCE = 60.0  # seconds of work with no step, beyond what the first process needed in all
_MOST_LATECOMERS = 32  # processes that start after the limit and reach it too, as in a sweep
_GRACE = 2.0  # seconds to obey a request to end


class LimitWatch:
    """Make it before the program starts. `adopt` the program, and `check` while it runs."""

    def __init__(self, launch: Path) -> None:
        self.ended_the_job = False
        self._launch = launch
        self._progress = (launch / PROGRESS).open("w+b")
        self._started = self._stepped = self._worked = self._sampled = time.monotonic()
        self._patience = _PATIENCE
        self._processes: set[psutil.Process] = set()
        self._cpu_time = 0.0
        self._at_limit: set[int] = set()
        self._asked: set[int] = set()
        self._early: set[int] = set()  # those that had started when the limit was first reached

    def adopt(self, child: "subprocess.Popen[bytes]") -> None:
        with contextlib.suppress(psutil.Error):
            self._processes.add(psutil.Process(child.pid))

    def close(self) -> None:
        self._progress.close()
        (self._launch / PROGRESS).unlink(missing_ok=True)

    def check(self) -> bool:
        """End what is stuck. Return whether the limit is reached and some process still runs."""
        now = time.monotonic()
        self._read_progress(now)
        if not self._at_limit:
            return False
        self._find_processes()
        self._sample_work(now)
        lingering = [p for p in self._processes if p.pid in self._at_limit - self._asked]
        quiet = now - self._worked > (_QUIET_AFTER_OWN_LIMIT if lingering else _QUIET)
        stuck = quiet or now - self._stepped > self._patience
        if stuck and lingering:
            self._asked |= {process.pid for process in lingering}
            _each(lingering, _ask_to_end)
            self._stepped = self._worked = now
        elif stuck or len(self._at_limit - self._early) > _MOST_LATECOMERS:
            self._end_the_job()
        return bool(self._processes)

    def outlast_orphans(self, signals: Collection[int]) -> None:
        """Once the program has ended. It had no chance to stop what it started."""
        while not signals and self.check():
            time.sleep(0.1)

    def _read_progress(self, now: float) -> None:
        if news := self._progress.read():
            self._stepped = self._worked = now
        reached = {int(word) for word in news.split() if word.isdigit()}
        if reached and not self._at_limit:
            self._patience += now - self._started
            self._early = self._traced()
        self._at_limit |= reached

    def _traced(self) -> set[int]:
        names = (file.name.partition("-")[0] for file in self._launch.glob(f"*{FACTS_SUFFIX}"))
        return {int(name) for name in names if name.isdigit()}

    def _find_processes(self) -> None:
        for pid in self._traced() - {process.pid for process in self._processes}:
            # An orphan. Its number may be another process's by now, or be from a container.
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if self._launch.name in process.environ().get(VARIABLE, ""):
                    self._processes.add(process)
        found: set[psutil.Process] = set()
        for process in filter(is_running, sorted(self._processes, key=lambda p: p.pid)):
            if process not in found:
                with contextlib.suppress(psutil.Error):
                    found |= {process, *filter(is_running, process.children(recursive=True))}
        self._processes = found

    def _sample_work(self, now: float) -> None:
        cpu_time, reads_disk = 0.0, False
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                cpu_time += times.user + times.system
                reads_disk |= process.status() == psutil.STATUS_DISK_SLEEP
        # The sum falls when a process ends, which is something happening too.
        if reads_disk or abs(cpu_time - self._cpu_time) > _IDLE_SHARE * max(1, now - self._sampled):
            self._worked = now
        self._cpu_time, self._sampled = cpu_time, now

    def _end_the_job(self) -> None:
        """Parents first, or they would take a child's end for a failure, or replace it."""
        self.ended_the_job = True
        traced = self._traced()
        ours = [process for process in self._processes if process.pid in traced]
        # A shell would go on to its next command.
        _each(self._processes.difference(ours), psutil.Process.terminate)
        eldest = [process for process in ours if not traced.intersection(_ancestors(process))]
        _each(eldest, _ask_to_end)
        for action in (_ask_to_end, _ask_to_end, psutil.Process.kill):
            deadline = time.monotonic() + _GRACE
            while any(map(is_running, self._processes)) and time.monotonic() < deadline:
                time.sleep(0.02)
            self._find_processes()
            _each(self._processes, action)
        self._processes = set()


def _ancestors(process: psutil.Process) -> list[int]:
    try:
        return [parent.pid for parent in process.parents()]
    except psutil.Error:
        return []


def is_running(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _ask_to_end(process: psutil.Process) -> None:
    if END_SIGNAL is None:
        process.terminate()
    else:
        process.send_signal(END_SIGNAL)


def _each(processes: Collection[psutil.Process], action: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            action(process)
