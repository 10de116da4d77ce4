"""Running a command in a fork of a warm server, since imports take longer than most tests.

`detlint` is forked from a server that has imported detlint. A program that imports torch or NumPy
is forked from one of two that have imported the same, and whose strings hash differently. torchrun
is replaced by a fork for each rank. Anything else is a real process, and so is a command whose
environment changes a variable that is read at start-up.
"""

import contextlib
import functools
import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests import support
from tests.forks.client import ForkedProcess, ForkedRanks, can_fork

MAIN = "\nfrom detlint.cli import main\nmain()"  # `python -c` that ends so is taken for the command
_INSTALLED = Path(sys.executable).parent


class Spawner:
    """Stands in for Popen. Programs alternate between the two hash seeds, from `turn`."""

    def __init__(self, turn=0):
        self.turn = turn

    def __call__(self, command, *, env, cwd=None, stdin=None, stdout=None, stderr=None, **options):
        streams = [_descriptor(file, number) for number, file in enumerate((stdin, stdout, stderr))]
        if start := self.plan(list(command), env, cwd):
            return start(cwd=cwd, streams=streams)
        pipes = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen(command, env=env, cwd=cwd, **pipes, **options)

    def plan(self, command, env, cwd):
        """A function of `cwd` and `streams` that forks the command, or None."""
        words = _python_words(command)
        if not words or not can_fork(env):
            return None
        self.turn += 1
        if words[:2] == ["-m", "detlint"]:
            if env.get("PYTHONPATH"):  # it may hold another detlint
                return None
            if "PYTHONHASHSEED" in env and words[2:3] not in (["trace"], ["verify"]):
                return None
            call = f"detlint_main({self.turn}, as_module={command[1:3] == words[:2]})"
            words = ["-c", f"from tests.forks.commands import detlint_main; {call}", *words[2:]]
            return functools.partial(ForkedProcess, "detlint", 0, words, env=env)
        if words[0] == "-c" and words[1].endswith(MAIN):
            return functools.partial(ForkedProcess, "detlint", 0, words, env=env)
        fixed = env.get("PYTHONHASHSEED", "")
        hash_seed = 1 + (int(fixed) if fixed.isdigit() else self.turn) % 2
        if words[:2] == ["-m", "torch.distributed.run"]:
            return _plan_ranks(words[2:], hash_seed, env)
        if library := _slowest_import(words, Path(cwd or ".")):
            return functools.partial(ForkedProcess, library, hash_seed, words, env=env)
        return None


def _descriptor(file, inherited):
    return inherited if file is None else file if isinstance(file, int) else file.fileno()


def _python_words(command):
    """What follows `python`, if the command is this interpreter or one of its scripts."""
    path = Path(command[0])
    if path.parent not in (Path(), _INSTALLED):
        return None
    modules = {"detlint": "detlint", "pytest": "pytest", "torchrun": "torch.distributed.run"}
    if path.name in modules:
        return ["-m", modules[path.name], *command[1:]]
    return command[1:] if path.name in ("python", Path(sys.executable).name) else None


def _slowest_import(words, folder):
    """torch, numpy or None, judging by the source. To miss one costs only time."""
    source = "\n".join(_sources(words, folder))
    for library in ("torch", "numpy"):
        if re.search(rf"\b(from|import) ([\w. ]+, )*{library}\b", source):
            return None if (folder / library).exists() else library
    return None


def _sources(words, folder):
    if words[0] == "-c":
        return [words[1]]
    if words[:2] == ["-m", "pytest"]:
        files = list(folder.glob("*.py"))
    elif words[0].startswith("-") or not (script := folder / words[0]).is_file():
        return []
    else:
        imported = re.findall(r"(?:from|import) (\w+)", script.read_text(errors="replace"))
        files = [script, *(script.with_name(f"{name}.py") for name in imported)]
    return [file.read_text(errors="replace") for file in files if file.is_file()]


def _plan_ranks(words, hash_seed, env):
    options = " ".join(words)
    count = re.search(r"--nproc[-_]per[-_]node[= ](\d+)", options)
    script = next((n for n, word in enumerate(words) if word.endswith(".py")), None)
    if not count or script is None or "--nnodes" in options:
        return None

    def start(**where):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GROUP_RANK": "0"}
        job |= {"WORLD_SIZE": count[1], "LOCAL_WORLD_SIZE": count[1], "PYTHONUNBUFFERED": "1"}
        ranks = []
        for rank in range(int(count[1])):
            own = {**env, **job, "RANK": str(rank), "LOCAL_RANK": str(rank)}
            seed = hash_seed if "PYTHONHASHSEED" in env else 1 + (hash_seed + rank) % 2
            ranks.append(ForkedProcess("torch", seed, words[script:], env=own, **where))
        return ForkedRanks(ranks)

    return start


def forking_runner(turn=0):
    """The real `run_traced`, with only the making of the process replaced."""
    from detlint.runtime.launch.run import run_traced

    return functools.partial(run_traced, spawn=Spawner(turn))


def detlint_main(turn, as_module):
    from detlint.cli import main

    sys.argv[0] = "detlint"
    if not as_module:
        del sys.path[0]  # the installed script does not search the working folder
    main(forking_runner(turn))


_SPAWNER = Spawner()


def run(*command, cwd=None, env=None, input=None, timeout=600):
    """As `tests.support.run`, but forked where that is possible."""
    words = [str(word) for word in command]
    start = _SPAWNER.plan(words, support.environment(env), cwd)
    if start is None:
        return support.run(*command, cwd=cwd, env=env, input=input, timeout=timeout)
    with _input(input) as stdin, _output() as stdout, _output() as stderr:
        process = start(cwd=cwd, streams=[stdin, stdout.fileno(), stderr.fileno()])
        try:
            status = process.wait(timeout)
        finally:
            process.abandon()
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(words, status, stdout.read(), stderr.read())


def run_line(line, **options):
    """A command as a page of the manual shows it. It may not use the shell's operators."""
    return run(*shlex.split(line, comments=True), **options)


def _output():
    return tempfile.TemporaryFile("a+", encoding="utf-8")


@contextlib.contextmanager
def _input(text):
    if text is None:
        with open(os.devnull) as nothing:
            yield nothing.fileno()
        return
    reader, writer = os.pipe()

    def feed():
        with contextlib.suppress(BrokenPipeError), open(writer, "wb") as pipe:
            pipe.write(text.encode())

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield reader
    finally:
        os.close(reader)
        feeder.join()
