"""Recording a block of the calling process."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.launch import program
from detlint.runtime.record import options as recording
from detlint.runtime.record import patching, session
from detlint.runtime.record.options import Options
from detlint.runtime.record.recorder import RECORDER, warn
from detlint.runtime.store import folder

_open: list[Path] = []


@contextlib.contextmanager
def trace(
    path: "str | os.PathLike[str] | None" = None, *, dump: str | Sequence[str] = ()
) -> Iterator[Path]:
    """Record the draws and results of a `with` block, and of the processes that it starts.

    The trace replaces any other in the folder `path`, or goes beneath `.detlint/`; the block is
    given that folder. `dump` names modules whose outputs and gradients to save, as `--dump` does.
    """
    patterns = (dump,) if isinstance(dump, str) else tuple(dump)
    if _open:
        raise DetlintError(f"traces cannot be nested: {_open[0]} is still being recorded")
    place = folder.new_default_folder("trace") if path is None else Path(path)
    _take_over_from_the_command()
    root, pid = os.getcwd(), os.getpid()
    details = {"command": sys.orig_argv, "root": root, "commit": _commit(root)}
    joins = session.rank_in_group() is not None or program.is_one_of_several_nodes([])
    launch = folder.begin_launch(place, details, joins=joins)
    samples = recording.SAMPLES_PER_SITE
    options = Options(folder=str(launch), root=root, samples=samples, dump=patterns)
    status = 1
    _open.append(place)
    try:
        with program.tracing_variables(options) as variables, _inherited(variables), _fork_server():
            try:
                session.start(options)
                yield place
                status = 0
            except SystemExit as ending:
                status = int(ending.code not in (0, None))
                raise
            finally:
                session.stop()
    finally:
        _open.clear()
        if os.getpid() == pid:  # a forked child may leave the block too
            _seal(launch, status)


@functools.cache
def _commit(root: str) -> str | None:
    """The code that is running stays the same, whatever is committed meanwhile."""
    return program.commit()


def _take_over_from_the_command() -> None:
    """A process has one recorder, and the program's own use of it comes first."""
    reason = "the program began a detlint.trace() block, which ended this recording"
    patching.guarded(RECORDER.say_once, "unobserved", reason)
    session.stop()


def _seal(launch: Path, status: int) -> None:
    try:
        folder.seal(launch, status)
    except (OSError, ValueError) as error:
        warn(f"{launch.parent}: the trace could not be finished: {error}")


@contextlib.contextmanager
def _inherited(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, old in before.items():
            if os.environ.get(name) != variables[name]:
                continue  # the block set it to something else
            if old is None:
                del os.environ[name]
            else:
                os.environ[name] = old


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
