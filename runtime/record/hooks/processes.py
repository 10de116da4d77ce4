"""Children. The parent says who they are, so nothing has to be passed down to them."""

import os
import re
import time
from typing import Any

from detlint.runtime.record import device_hashes, frames, generators, patching
from detlint.runtime.record.options import VARIABLE
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD

_PYTHON = re.compile(r"(python[\d.]*w?|torchrun)(\.exe)?")
_WRAPPERS = ("bash", "dash", "env", "nice", "nohup", "sh", "taskset", "timeout", "zsh")
_POOLS = ("multiprocessing.pool", "concurrent.futures", "joblib", "loky", "multiprocess.pool")


def install_multiprocessing(module: Any) -> None:
    def enter(args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        target = vars(args[0]).get("_target")
        home = getattr(target, "__module__", None) or ""
        if THREAD.loader and getattr(target, "__name__", "") == "_worker_loop":
            THREAD.workers_started += 1
            return _child("worker", worker=THREAD.workers_started - 1, loader=THREAD.loader)
        return _child("pool" if home.startswith(_POOLS) else "process")

    def leave(child: dict[str, Any], args: Arguments, result: None) -> None:
        # One that is ended before it has started up is no loss, so ask only if it could not hear.
        forked = getattr(args[0]._popen, "method", "") == "fork"
        child["expected"] = not forked and not _environment_carries_us()
        RECORDER.log.fact("child", {**child, "pid": args[0].pid})

    patching.wrap(module.BaseProcess, "start", enter, leave)


def install_subprocess(module: Any) -> None:
    def enter(args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        return _command_child(args[1] if len(args) > 1 else kwargs.get("args"))

    def leave(child: dict[str, Any], args: Arguments, result: None) -> None:
        RECORDER.log.fact("child", {**child, "pid": args[0].pid})

    init = patching.observe(module.Popen.__init__, enter, leave, whole=True)
    patching.replace(module.Popen, "__init__", init)


def install_os() -> None:
    def spawned(child: dict[str, Any], args: Arguments, pid: int) -> None:
        RECORDER.log.fact("child", {**child, "pid": pid})

    def ran(child: dict[str, Any], args: Arguments, status: int) -> None:
        RECORDER.log.fact("child", {**child, "pid": None, "ended": time.monotonic_ns()})

    def leaving(args: Arguments, kwargs: Keywords) -> bool:
        generators.audit()
        device_hashes.flush()
        RECORDER.log.fact("exec", os.path.basename(os.fsdecode(args[0])) if args else "")
        return True

    def exiting(args: Arguments, kwargs: Keywords) -> None:
        if RECORDER.is_on_main_thread():  # a watchdog's thread may be leaving a hung device
            device_hashes.flush()

    hooks: dict[str, dict[str, Any]] = {
        "system": {"enter": lambda args, _: _command_child(args[0]), "leave": ran},
        "posix_spawn": {"enter": lambda args, _: _command_child(args[1]), "leave": spawned},
        "posix_spawnp": {"enter": lambda args, _: _command_child(args[1]), "leave": spawned},
        "_exit": {"enter": exiting},  # as every forked child of multiprocessing ends
        "execv": {"enter": leaving, "always": _exec_failed},
        "execve": {"enter": leaving, "always": _exec_failed},
    }
    for name, parts in hooks.items():
        if hasattr(os, name):
            patching.replace_in_os(name, patching.observe(getattr(os, name), **parts))


def _exec_failed(token: bool) -> None:
    try:
        RECORDER.log.fact("exec", None)
    except OSError as error:
        RECORDER.fail(error)


def install_distributed(module: Any) -> None:
    """Lightning and mp.spawn set no RANK, but every rank joins the default group."""

    def enter(args: Arguments, kwargs: Keywords) -> None:
        if args and args[0] is not None and args[0].size() > 1:
            RECORDER.log.fact("rank", args[0].rank())
            RECORDER.log.fact("world", args[0].size())

    patching.wrap(module, "_update_default_pg", enter)


def _child(role: str, **details: Any) -> dict[str, Any]:
    background = bool(frames.locate(frames.caller())[2])
    return {"role": role, "time": time.monotonic_ns(), "background": background, **details}


def _command_child(command: Any) -> dict[str, Any]:
    if isinstance(command, (str, bytes, os.PathLike)):
        words = ["sh", *os.fsdecode(command).split()]
    elif isinstance(command, (list, tuple)):
        words = [os.fsdecode(w) for w in command if isinstance(w, (str, bytes, os.PathLike))]
    else:
        words = []
    child = _child("subprocess", shell=bool(words) and os.path.basename(words[0]) in _WRAPPERS)
    return {**child, "expected": not child["background"] and _runs_python(words)}


def _runs_python(words: list[str]) -> bool:
    if not words or {"-V", "--version"} & set(words[1:3]):
        return False
    if os.path.basename(words[0]) not in _WRAPPERS:
        return bool(_PYTHON.fullmatch(os.path.basename(words[0]))) or _is_python_script(words[0])
    parts = [part.strip("'\"();") for word in words for part in word.split()]
    lookups = {"which", "command", "type", "grep", "pgrep", "echo"}
    return any(
        _PYTHON.fullmatch(os.path.basename(part)) and previous not in lookups
        for previous, part in zip(["", *parts], parts, strict=False)
    )


def _is_python_script(program: str) -> bool:
    import shutil  # late: it takes note of os.scandir as it is imported

    try:
        with open(shutil.which(program) or program, "rb") as file:
            first = file.readline(200)
    except (OSError, ValueError):
        return False
    # The system's own tools, such as lsb_release, are not part of the experiment.
    return first.startswith(b"#!") and b"python" in first and b"/usr/bin/python" not in first


def _environment_carries_us() -> bool:
    return VARIABLE in os.environ and "boot" in os.environ.get("PYTHONPATH", "")
