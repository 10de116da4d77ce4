"""Runs the parser in other processes, where a crash costs one file and we know which."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from detlint.lint.parsing import on_deep_stack
from detlint.lint.source import UnreadableError

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_MEMORY = 2 * 2**30
_MOST_CPU_SECONDS = 300
# Python puts the current folder on a new interpreter's path, where a user's `random.py` would run.
NEUTRAL_FOLDER = os.path.dirname(os.__file__)


class Worker:
    """One process that does one job at a time, and is replaced when it dies."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._retired = False
        self.connection: Connection

    def call(self, work: Callable[[Job], Result], job: Job) -> Result | UnreadableError:
        self.send(work, job)
        outcome: Result | UnreadableError = self.receive()
        return outcome

    def send(self, work: Callable[[Job], object], job: Job) -> None:
        self._request = (work, job)
        if self._process is None:
            self._start()
        with suppress(OSError):  # `receive` finds out that it is dead
            self.connection.send(self._request)

    def receive(self, *, may_retry: bool = True) -> Any:
        """The result of the job, or an `UnreadableError` if it kills two processes running."""
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.close()
        # Something other than this job may have killed it.
        if may_retry and not self._retired and not _ran_out_of_time(status):
            self.send(*self._request)
            return self.receive(may_retry=False)
        cause = "took too long" if _ran_out_of_time(status) else "crashed or ran out of memory"
        return UnreadableError(f"the parser {cause} on this file", "simplify or exclude the file")

    def close(self) -> int | None:
        """Ends the process, which writes no file and so has nothing to lose."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self.connection.close()
        return process.exitcode

    def retire(self) -> None:
        """From another thread: makes a `call` that is under way return at once."""
        self._retired = True
        if process := self._process:
            process.kill()

    def _start(self) -> None:
        forking = sys.platform == "linux" and threading.active_count() == 1
        context: Any = multiprocessing.get_context("fork" if forking else "spawn")
        self.connection, far_end = context.Pipe()
        process = context.Process(target=_serve, args=(far_end, self.connection), daemon=True)
        with far_end, _shielded_start():
            process.start()
            self._process = process


def map_in_workers(
    work: Callable[[Job], Result], jobs: Iterable[Job], count: int
) -> Iterator[tuple[Job, Result | UnreadableError]]:
    """Each job with its outcome, as they finish. A process starts only when a job needs one."""
    workers: list[Worker] = []
    busy: dict[Worker, Job] = {}

    def finish_one() -> tuple[Job, Any]:
        ready = wait([worker.connection for worker in busy])
        worker = next(worker for worker in busy if worker.connection in ready)
        return busy.pop(worker), worker.receive()

    try:
        for job in jobs:
            if len(busy) == count:
                yield finish_one()
            if len(workers) == len(busy):
                workers.append(Worker())
            idle = next(worker for worker in workers if worker not in busy)
            idle.send(work, job)
            busy[idle] = job
        while busy:
            yield finish_one()
    finally:
        for worker in workers:
            worker.close()


def _ran_out_of_time(status: int | None) -> bool:
    return sys.platform != "win32" and status == -signal.SIGPROF


@contextmanager
def _shielded_start() -> Iterator[None]:
    """A process started here sees neither the user's folder nor, while it starts, their Ctrl-C."""
    folder = os.getcwd()
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        os.chdir(NEUTRAL_FOLDER)
        yield
    finally:
        os.chdir(folder)
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})


def _serve(connection: Connection, parents_end: Connection) -> None:
    parents_end.close()  # so that the parent's death, of any cause, ends the loop below
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for stream in (0, 1, 2):  # a dying parser's last words are not for users, nor for an editor
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    _cap_memory()
    gc.disable()  # a tree is all garbage once its job is done, and none of it before
    gc.freeze()
    on_deep_stack(lambda: _answer(connection))  # a thread for each job would hop between cores


def _answer(connection: Connection) -> None:
    with suppress(EOFError, OSError):
        while True:
            work, job = connection.recv()
            if sys.platform != "win32":
                signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
            connection.send(work(job))
            gc.collect(0)


def _cap_memory() -> None:
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > _MOST_MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
