"""A trace's folder: claiming it, and sealing it when the program has ended.

Each launch has a folder of its own, so the nodes of one job can share a trace, or be copied
together afterwards.
"""

import contextlib
import json
import os
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import xxhash

from detlint.errors import DetlintError
from detlint.runtime.store.layout import (
    COPY_SUFFIX,
    DUMP_SUFFIX,
    DUMPS_FOLDER,
    EVENT,
    EVENTS_SUFFIX,
    FACTS_SUFFIX,
    FORMAT,
    FULL_MARKER,
    LAUNCH_PREFIX,
    MANIFEST,
    MARKER,
    OUTLINE_SUFFIX,
    OUTPUT_LOG,
    SOURCE_SUFFIX,
    UNTRACED,
)
from detlint.runtime.store.outputs import Outputs

DEFAULT_HOME = Path(".detlint")
_BLOCK = EVENT.size * 65536


def new_default_folder(name: str) -> Path:
    """A fresh folder beneath `.detlint`, which keeps itself out of git."""
    try:
        DEFAULT_HOME.mkdir(exist_ok=True)
        ignore = DEFAULT_HOME / ".gitignore"
        if not ignore.exists():
            ignore.write_text("*\n")
        stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
        attempt = 1
        while True:
            folder = DEFAULT_HOME / (stem if attempt == 1 else f"{stem}-{attempt}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder
            attempt += 1
    except OSError as error:
        raise _unwritable(DEFAULT_HOME, error) from None


def begin_launch(trace: Path, details: dict[str, Any], *, joins: bool = False) -> Path:
    """Replace what `trace` holds with an empty launch. With `joins`, keep those still running."""
    try:
        trace.mkdir(parents=True, exist_ok=True)
        if (trace / MARKER).exists():
            _clear(trace, joins, details.get("member"))
        _write_json(trace / MARKER, {"format": FORMAT})
        launch = trace.resolve() / f"{LAUNCH_PREFIX}{os.urandom(4).hex()}"
        launch.mkdir()
        host = {"host": socket.gethostname(), "pid": os.getpid(), "started": time.time()}
        host["clock_offset"] = time.time_ns() - time.monotonic_ns()
        _write_json(launch / MANIFEST, {"format": FORMAT, **details, **host, "exit_code": None})
    except OSError as error:
        raise _unwritable(trace, error) from None
    return launch


def _unwritable(folder: Path, error: OSError) -> DetlintError:
    return DetlintError(f"{folder}: cannot write a trace here: {error.strerror or error}")


def launches(trace: Path) -> list[Path]:
    return sorted(path for path in trace.iterdir() if _is_launch(path))


def _is_launch(path: Path) -> bool:
    if not path.name.startswith(LAUNCH_PREFIX) or not path.is_dir():
        return False
    return any(entry.name == MANIFEST or entry.suffix == FACTS_SUFFIX for entry in path.iterdir())


def _clear(trace: Path, joins: bool, member: list[int] | None) -> None:
    for launch in launches(trace):
        manifest = _manifest(launch)
        if member and _is_fellow(manifest.get("member"), member):
            continue
        if _is_running(manifest):
            if joins:
                continue
            advice = f"if it was killed, remove {launch.name}"
            raise DetlintError(f"{trace}: another run is still writing here; {advice}")
        with contextlib.suppress(OSError):
            for file in launch.glob(f"{DUMPS_FOLDER}/*-*-*{DUMP_SUFFIX}"):
                file.unlink(missing_ok=True)
            (launch / DUMPS_FOLDER).rmdir()
        with contextlib.suppress(OSError):  # another node may be clearing it too
            for suffix in (SOURCE_SUFFIX, COPY_SUFFIX, OUTLINE_SUFFIX):
                for file in launch.glob(f"*{suffix}"):
                    file.unlink(missing_ok=True)
            for file in launch.iterdir():
                if is_recording(file) or file.name in (MANIFEST, OUTPUT_LOG, FULL_MARKER, UNTRACED):
                    file.unlink(missing_ok=True)
            launch.rmdir()  # fails, as it should, if someone else has put a file there


def is_recording(file: Path) -> bool:
    return file.suffix in (EVENTS_SUFFIX, FACTS_SUFFIX) and file.stem.replace("-", "").isdigit()


def _manifest(launch: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((launch / MANIFEST).read_text()))
    except (OSError, ValueError, TypeError):
        return {}


def _is_fellow(other: Any, member: list[int]) -> bool:
    """Another rank of a job of the same size, which may have ended before this one began."""
    return isinstance(other, list) and other[1:] == list(member[1:]) and other[0] != member[0]


def _is_running(manifest: dict[str, Any]) -> bool:
    try:
        if manifest["exit_code"] is not None:
            return False
        return manifest["host"] != socket.gethostname() or _is_alive(manifest["pid"])
    except (OSError, OverflowError, KeyError, TypeError):
        return False


def _is_alive(pid: int) -> bool:
    if sys.platform == "win32":  # where signal 0 would kill it, and an open file cannot be cut
        return False
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    with contextlib.suppress(OSError, IndexError):  # a zombie writes nothing more
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return True


def seal(launch: Path, exit_code: int, outputs: Outputs | None = None) -> None:
    """Note how the program ended, drop unused space, and hash each file against later damage."""
    manifest = json.loads((launch / MANIFEST).read_text())
    files: dict[str, str | None] = {}
    for file in sorted(filter(is_recording, launch.iterdir())):
        pid = int(file.stem.partition("-")[0])
        if pid != os.getpid() and _is_alive(pid):
            files[file.name] = None  # a child that outlives the program may still write
            continue
        if file.suffix == EVENTS_SUFFIX:
            with contextlib.suppress(PermissionError):
                _trim(file)
        files[file.name] = file_hash(file)
    ending = {"exit_code": exit_code, "files": files, "outputs": outputs and outputs.as_json()}
    _write_json(launch / MANIFEST, {**manifest, **ending})


def _trim(file: Path) -> None:
    with file.open("r+b") as events:
        end = events.seek(0, os.SEEK_END) // EVENT.size * EVENT.size
        while end:
            start = events.seek(max(0, end - _BLOCK))
            kinds = events.read(end - start)[EVENT.size - 1 :: EVENT.size].rstrip(b"\0")
            end = start + len(kinds) * EVENT.size
            if kinds:
                break
        events.truncate(end)


def file_hash(file: Path) -> str:
    hasher = xxhash.xxh3_64()
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK):
            hasher.update(block)
    return hasher.hexdigest()


def _write_json(path: Path, content: dict[str, Any]) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".detlint-")
    try:
        with os.fdopen(descriptor, "w") as file:
            json.dump(content, file, indent=1)
        os.chmod(temporary, path.parent.stat().st_mode & 0o666)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
