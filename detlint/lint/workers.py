"""Runs the parser in other processes, where a crash costs one file and we know which."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from detlint.lint.fast_nodes import speed_up_nodes
from detlint.lint.parsing import on_deep_stack
from detlint.lint.source import UnreadableError

Job = TypeVar("Job")
Result = TypeVar("Result")
Ask = Callable[[Any], Any]  # puts a question to the process that sent the job
Work = Callable[[Job, Ask], Result]

_MOST_MEMORY = 2 * 2**30
_MOST_CPU_SECONDS = 300
_LEFT_TO_ITS_WORKER = 2  # so few jobs are done sooner than another process could parse them
# Python puts the current folder on a new interpreter's path, where a user's `random.py` would run.
NEUTRAL_FOLDER = os.path.dirname(os.__file__)


def _no_answer(subject: object) -> None:
    return None


class _Question(NamedTuple):
    """What a job sends in place of its result when it needs more from the parent."""

    subject: object


class Worker:
    """One process that does one job at a time, and is replaced when it dies."""

    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._retired = False
        self.connection: Connection

    def send(self, work: Work[Job, object], job: Job) -> None:
        self._request = (work, job)
        if self._process is None:
            self._start()
        with suppress(OSError):  # `receive` finds out that it is dead
            self.connection.send(self._request)

    def receive(self, answer: Ask, *, may_retry: bool = True) -> Any:
        """The result of the job, or an `UnreadableError` if it kills two processes running."""
        try:
            while isinstance(message := self.connection.recv(), _Question):
                self.connection.send(answer(message.subject))
            return message
        except (EOFError, OSError):
            status = self.close()
        # Something other than this job may have killed it.
        if may_retry and not self._retired and not _ran_out_of_time(status):
            self.send(*self._request)
            return self.receive(answer, may_retry=False)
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
        """From another thread: makes a `receive` that is under way return at once."""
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


class Pool:
    """Workers that last from one `map` to the next. Each starts only when a job needs it."""

    def __init__(self, count: int) -> None:
        self._workers = [Worker() for _ in range(count)]
        self._last_worker: dict[str, Worker] = {}
        self._retired = False

    def map(
        self,
        work: Work[Job, Result],
        names: list[str],
        job_for: Callable[[str], Job | None],
        answer: Ask = _no_answer,
    ) -> Iterator[tuple[str, Result | UnreadableError]]:
        """Each name that has a job, with its outcome, as they finish.

        A name goes to the worker that had it last, which may have kept its tree, unless another
        would otherwise be idle.
        """
        queues = {worker: deque[str]() for worker in (None, *self._workers)}
        for name in names:
            queues[self._last_worker.get(name)].append(name)
        busy: dict[Worker, str] = {}

        def start_next(worker: Worker) -> None:
            while not self._retired and (name := _next_name(worker, queues)) is not None:
                if (job := job_for(name)) is not None:
                    worker.send(work, job)
                    busy[worker], self._last_worker[name] = name, worker
                    return

        try:
            for worker in sorted(self._workers, key=lambda each: not queues[each]):
                start_next(worker)
            while busy:
                ready = wait([worker.connection for worker in busy])
                worker = next(worker for worker in busy if worker.connection in ready)
                finished = busy[worker], worker.receive(answer)
                del busy[worker]
                start_next(worker)
                yield finished
        finally:
            for worker in busy:  # or its result would be taken for that of a later job
                worker.close()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def retire(self) -> None:
        """From another thread: makes a `map` that is under way end at once."""
        self._retired = True
        for worker in self._workers:
            worker.retire()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _next_name(worker: Worker, queues: dict[Worker | None, deque[str]]) -> str | None:
    if own := queues[worker] or queues[None]:
        return own.popleft()
    longest = max(queues.values(), key=len)
    return longest.pop() if len(longest) > _LEFT_TO_ITS_WORKER else None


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
    speed_up_nodes()
    gc.disable()  # a tree is all garbage once its job is done, and none of it before
    gc.freeze()
    _reserve_frames(_answer)
    on_deep_stack(lambda: _answer(connection))  # a thread for each job would hop between cores


def _answer(connection: Connection) -> None:
    def ask(subject: object) -> object:
        connection.send(_Question(subject))
        return connection.recv()

    with suppress(EOFError, OSError):
        while True:
            work, job = connection.recv()
            if sys.platform != "win32":
                signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)
            connection.send(work(job, ask))
            gc.collect(0)


def _reserve_frames(function: Callable[..., None]) -> None:
    """Has Python allocate one large block for the frames of all that `function` calls.

    It otherwise maps and unmaps a small block each time that a recursion crosses its edge. A block
    is rounded up to a power of two, so asking for just over one leaves as much again for callees.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**17 + 1)


def _cap_memory() -> None:
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > _MOST_MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, hard))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
