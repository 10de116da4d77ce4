"""One run of a program under the recorder."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from detlint.errors import DetlintError
from detlint.runtime.launch import program
from detlint.runtime.launch.signals import Relay
from detlint.runtime.launch.tee import copied_output
from detlint.runtime.launch.written.watch import Watch
from detlint.runtime.record.options import Options
from detlint.runtime.store import folder
from detlint.runtime.store.layout import EVENTS_SUFFIX, OUTPUT_LOG

if TYPE_CHECKING:
    from detlint.runtime.launch.step_limit import LimitWatch

_TICK = 0.5  # seconds

OnTick = Callable[[float, int], None]  # seconds so far, and bytes recorded


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    signals: tuple[int, ...]  # those that detlint itself received
    log: Path | None
    unsealed: str | None  # why the trace could not be finished


class Runner(Protocol):
    """`run_traced`, or something that runs a program in its place."""

    def __call__(
        self,
        command: Sequence[str],
        trace: Path,
        options: Options,
        *,
        capture: bool = False,
        stdin: int | None = None,
        variables: Mapping[str, str] | None = None,
        on_tick: OnTick | None = None,
    ) -> Outcome: ...


def run_traced(
    command: Sequence[str],
    trace: Path,
    options: Options,
    *,
    capture: bool = False,
    stdin: int | None = None,
    variables: Mapping[str, str] | None = None,
    on_tick: OnTick | None = None,
    spawn: Callable[..., "subprocess.Popen[bytes]"] = subprocess.Popen,
) -> Outcome:
    """With `capture`, the program's output goes only to a log in the trace; else, there too."""
    commit = options.commit or program.commit()
    details = {"command": list(command), "root": os.getcwd(), "commit": commit}
    launch = folder.begin_launch(trace, details, joins=program.is_one_of_several_nodes(command))
    options = options._replace(folder=str(launch), root=os.getcwd())
    log = trace / launch.name / OUTPUT_LOG if capture else None
    watch = Watch(options, command, variables)
    with contextlib.ExitStack() as stack:
        tracing = stack.enter_context(program.tracing_variables(options))
        output = stack.enter_context(log.open("wb")) if log else None
        copying = stack.enter_context(contextlib.ExitStack())
        tee = (
            {}
            if log
            else copying.enter_context(copied_output(launch / OUTPUT_LOG, options.max_bytes))
        )
        relay = stack.enter_context(Relay())
        limit = stack.enter_context(_limit_watch(launch, options))
        try:
            child = spawn(
                command,
                env={**os.environ, **(variables or {}), **tracing},
                stdin=stdin,
                stdout=output or tee.get(1),
                stderr=output or tee.get(2),
                close_fds=False,  # the program inherits what it would have without us
            )
        except OSError as error:
            _seal(launch, 127, watch, relay)
            raise DetlintError(f"{command[0]}: cannot be run: {error.strerror}") from None
        relay.adopt(child)
        if limit:
            limit.adopt(child)
        status = _wait(child, launch, on_tick, limit)
        if limit:
            status = 0 if limit.ended_the_job else status
            limit.outlast_orphans(relay.received)
        copying.close()
        unsealed = _seal(launch, status, watch, relay)
        return Outcome(status, tuple(relay.received), log, unsealed)


def _limit_watch(
    launch: Path, options: Options
) -> "contextlib.AbstractContextManager[LimitWatch | None]":
    if options.max_steps is None and not options.stoppable:
        return contextlib.nullcontext()
    from detlint.runtime.launch.step_limit import LimitWatch  # other runs need no psutil

    return contextlib.closing(LimitWatch(launch))


def _wait(
    child: "subprocess.Popen[bytes]",
    launch: Path,
    on_tick: OnTick | None,
    limit: "LimitWatch | None",
) -> int:
    started = time.monotonic()
    while on_tick or limit:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.wait(timeout=_TICK)
        if limit:
            limit.check()
        if on_tick:
            with contextlib.suppress(OSError):
                size = sum(file.stat().st_size for file in launch.glob(f"*{EVENTS_SUFFIX}"))
                on_tick(time.monotonic() - started, size)
    return child.wait()


def _seal(launch: Path, status: int, watch: Watch, relay: Relay) -> str | None:
    earlier = len(relay.received)
    try:
        folder.seal(launch, status, watch.collect(lambda: len(relay.received) > earlier))
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    return None
