"""Recording a block of the calling process."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.launch import program
from detlint.runtime.launch.tee import own_output_copied
from detlint.runtime.launch.written.watch import Watch
from detlint.runtime.record import frames, patching, session, shutdown
from detlint.runtime.record import options as recording
from detlint.runtime.record.options import Options
from detlint.runtime.record.recorder import RECORDER, warn
from detlint.runtime.store import folder
from detlint.runtime.store.layout import OUTPUT_LOG

_open: list[Path] = []


@contextlib.contextmanager
def trace(
    path: "str | os.PathLike[str] | None" = None, *, dump: str | Sequence[str] = ()
) -> Iterator[Path]:
    """Record the draws and results of a `with` block, and of the processes that it starts.

    The trace replaces any other in the folder `path`, or goes beneath `.detlint/`; the block is
    given that folder. `dump` names modules whose outputs and gradients to save, as `--dump` does.
    """
    __tracebackhide__ = True
    patterns = tuple(dump) if isinstance(dump, Iterable) and not isinstance(dump, str) else (dump,)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError("dump= takes patterns such as 'blocks.*', not the modules themselves")
    with recorded_block(None if path is None else Path(path), patterns) as block:
        yield block.path


class Block:
    def __init__(
        self,
        path: Path,
        launch: Path,
        variables: dict[str, str],
        watch: Watch,
        copying: contextlib.ExitStack,
    ) -> None:
        self._copying = copying  # of the output
        self._watch = watch
        self.path = path
        self._launch: Path | None = launch
        self._pid = os.getpid()
        self._variables = variables
        self._before = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)

    def finish(self, status: int = 0) -> None:
        """Complete the trace, if that has not been done. The hooks stay until the block ends."""
        self._restore_variables()
        launch, self._launch = self._launch, None
        if launch is None:
            return
        session.close()
        shutdown.wait_for_their_records()
        self._copying.close()
        if os.getpid() != self._pid:  # a forked child may leave the block too
            return
        try:
            folder.seal(launch, status, self._watch.collect())
        except (OSError, ValueError) as error:
            warn(f"{self.path}: the trace could not be finished: {error}")

    def _restore_variables(self) -> None:
        for name, old in self._before.items():
            if os.environ.get(name) != self._variables[name]:
                continue  # the block set it to something else
            if old is None:
                del os.environ[name]
            else:
                os.environ[name] = old


@contextlib.contextmanager
def recorded_block(path: Path | None, patterns: tuple[str, ...] = ()) -> Iterator[Block]:
    __tracebackhide__ = True
    if _open:
        others = "a test marked `reproducible`, and an assertion of detlint.testing, are traces too"
        raise DetlintError(f"traces cannot be nested: {_open[0]} is still being recorded; {others}")
    path = path or folder.new_default_folder("trace")
    _take_over_from_the_command()
    root = os.getcwd()
    member = session.rank_and_world() or _announced_rank_and_world()
    details = {"command": sys.orig_argv, "root": root, "commit": _commit(root), "member": member}
    if line := frames.locate(frames.caller())[0]:
        details["block"] = f"{frames.shorten(line[0], root)}:{line[1]}"
    joins = member is not None or program.is_one_of_several_nodes([])
    launch = folder.begin_launch(path, details, joins=joins)
    samples = recording.SAMPLES_PER_SITE
    options = Options(folder=str(launch), root=root, samples=samples, dump=patterns)
    copying = contextlib.ExitStack()
    with contextlib.ExitStack() as undoing:
        _open.append(path)
        undoing.callback(_open.clear)
        undoing.enter_context(copying)
        copying.enter_context(own_output_copied(launch / OUTPUT_LOG, options.max_bytes))
        undoing.callback(session.stop)
        undoing.enter_context(_fork_server())
        variables = undoing.enter_context(program.tracing_variables(options))
        watch = Watch(options, has_neighbours="PYTEST_XDIST_WORKER" in os.environ)
        block = Block(path, launch, variables, watch, copying)
        status = 1
        try:
            session.start(options)
            yield block
            status = 0
        except SystemExit as ending:
            status = int(ending.code not in (0, None))
            raise
        finally:
            block.finish(status)


def _announced_rank_and_world() -> list[int] | None:
    """By a launcher, before the group exists."""
    numbers = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE")]
    return list(map(int, numbers)) if all(map(str.isdecimal, numbers)) else None


@functools.cache
def _commit(root: str) -> str | None:
    """The code that is running stays the same, whatever is committed meanwhile."""
    return program.commit()


def _take_over_from_the_command() -> None:
    """A process has one recorder, and the program's own use of it comes first."""
    reason = "the program began a detlint.trace() block, which ended this recording"
    patching.guarded(RECORDER.say_once, "unobserved", reason)
    session.stop()


@contextlib.contextmanager
def _fork_server() -> Iterator[None]:
    """multiprocessing's server passes on the recording that it started under, so the block gets
    one of its own."""

    def server() -> dict[str, object]:
        module = sys.modules.get("multiprocessing.forkserver")
        return vars(module._forkserver) if module else {}

    idle = dict.fromkeys(("_forkserver_address", "_forkserver_alive_fd", "_forkserver_pid"))
    outer = {name: value for name, value in server().items() if name.startswith("_forkserver_")}
    server().update(idle)
    try:
        yield
    finally:
        if isinstance(alive := server().get("_forkserver_alive_fd"), int):
            os.close(alive)  # it ends once its children have
        server().update({**idle, **outer})
