"""From the words that the user typed to a command, and the environment that traces it."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import xxhash

import detlint
from detlint.errors import DetlintError
from detlint.runtime.record import options as recording
from detlint.runtime.record.options import Options

EDITED = "with uncommitted edits"
_BOOT = Path(recording.__file__).parent / "boot"
_NODE_OPTION = re.compile(r"--(nnodes|node[-_]rank|machine[-_]rank|num[-_]machines|num[-_]nodes)\b")
_NODE_VARIABLES = ("GROUP_RANK", "NODE_RANK", "OMPI_COMM_WORLD_RANK", "RANK", "SLURM_PROCID")


def command_for(words: Sequence[str]) -> list[str]:
    """`script.py ARGS`, `-m module ARGS`, or any other command."""
    words = words[1:] if words and words[0] == "--" else words
    if not words:
        raise DetlintError("no program given: name a script, `-m module`, or `-- command`")
    first = words[0]
    if first == "-m":
        if len(words) == 1:
            raise DetlintError("-m needs the name of a module")
        return [_interpreter(), *words]
    if first.startswith("-"):
        raise DetlintError(f"{first}: no such option; see --help")
    if first.endswith(".py") and os.path.isfile(first):
        return [_interpreter(), *words]
    if shutil.which(first):
        return list(words)
    if os.path.exists(first):
        raise DetlintError(f"{first}: not a Python script, and not executable")
    raise DetlintError(f"{first}: no such {'file' if first.endswith('.py') else 'file or command'}")


def _interpreter() -> str:
    if importlib.util.find_spec("torch") is not None:
        return sys.executable
    return shutil.which("python") or shutil.which("python3") or sys.executable


def is_one_of_several_nodes(command: Sequence[str]) -> bool:
    named = any(_NODE_OPTION.search(word) for word in command)
    return named or any(name in os.environ for name in _NODE_VARIABLES)


def commit() -> str | None:
    """Git's HEAD, with a digest of any edits to tracked files, so that two edits differ."""
    head = _git("rev-parse", "--short=12", "HEAD")
    if head is None:
        return None
    # Plumbing, which runs no diff program of the user's and leaves the index alone.
    edits = _git("diff-index", "--patch", "--full-index", "--ignore-submodules", "HEAD")
    suffix = f" {EDITED} {xxhash.xxh32_hexdigest(edits)}" if edits else ""
    return head.decode().strip() + suffix


def _git(*words: str) -> bytes | None:
    try:
        done = subprocess.run(
            ["git", *words], stdin=subprocess.DEVNULL, capture_output=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode == 0 else None


@contextmanager
def tracing_variables(options: Options) -> Iterator[dict[str, str]]:
    options = options._replace(
        package=str(Path(detlint.__file__).parents[1]), xxhash=str(Path(xxhash.__file__).parent)
    )
    with _boot_folder() as boot:
        path = os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))
        yield {recording.VARIABLE: options.encode(), "PYTHONPATH": path}


@contextmanager
def _boot_folder() -> Iterator[str]:
    if os.pathsep not in str(_BOOT):
        yield str(_BOOT)
        return
    with tempfile.TemporaryDirectory(prefix="detlint-boot-") as copy:  # PYTHONPATH has no escapes
        shutil.copy(_BOOT / "sitecustomize.py", copy)
        yield copy
