"""Reading a trace from disk. Damage is an error: it must never pass for agreement."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from detlint.errors import DetlintError
from detlint.runtime.store import family, folder
from detlint.runtime.store.layout import (
    EVENTS_SUFFIX,
    FACTS_SUFFIX,
    FORMAT,
    MANIFEST,
    MARKER,
    Form,
    Kind,
    Loader,
    Place,
    Site,
)
from detlint.runtime.store.trace import EVENT_DTYPE, Array, Launch, Process, Trace

_MAP_ABOVE = 1 << 20  # bytes; a mapping holds a descriptor, and workers leave many small files
_MALFORMED = (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError)


def read_trace(path: Path) -> Trace:
    try:
        _check_marker(path)
        launches = []
        processes: list[Process] = []
        for launch_folder in folder.launches(path):
            launch, files = _read_launch(launch_folder)
            launches.append(launch)
            processes += filter(None, (_read_process(launch, file) for file in files))
    except OSError as error:
        raise DetlintError(f"{error.filename or path}: {error.strerror or error}") from None
    if not launches:
        raise DetlintError(f"{path}: the trace is empty")
    trace = Trace(path, launches, processes)
    try:
        family.arrange(trace)
    except _MALFORMED:
        raise _damaged(path) from None
    return trace


def _check_marker(path: Path) -> None:
    if not path.exists():
        raise DetlintError(f"{path}: no such trace")
    if not (path / MARKER).is_file():
        inner = (
            sorted(marker.parent for marker in path.glob(f"*/{MARKER}")) if path.is_dir() else []
        )
        hint = f"; did you mean {inner[-1]}?" if inner else ""
        raise DetlintError(f"{path}: not a detlint trace (it has no {MARKER}){hint}")
    _read_versioned(path / MARKER)


def _damaged(path: Path, how: str = "it cannot be parsed") -> DetlintError:
    return DetlintError(f"{path}: the trace is damaged: {how}")


def _read_versioned(file: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())
        newer = content["format"] > FORMAT
    except _MALFORMED:
        raise _damaged(file) from None
    if newer:
        raise DetlintError(
            f"{file}: the trace has format {content['format']}, and this detlint reads up to "
            f"{FORMAT}; upgrade detlint"
        )
    return content


def _read_launch(path: Path) -> tuple[Launch, list[Path]]:
    manifest = _read_versioned(path / MANIFEST)
    try:
        code = manifest["exit_code"]
        launch = Launch(
            folder=path,
            command=[str(word) for word in manifest["command"]],
            root=str(manifest["root"]),
            started=float(manifest["started"]),
            exit_code=None if code is None else int(code),
            commit=manifest["commit"] and str(manifest["commit"]),
        )
        sealed = {} if code is None else dict(manifest["files"])
    except _MALFORMED:
        raise _damaged(path / MANIFEST) from None
    for name, expected in sealed.items():
        file = path / Path(name).name
        if not file.is_file():
            raise _damaged(file, "this file is missing")
        if expected is not None and folder.file_hash(file) != expected:
            raise _damaged(file, "this file has changed since it was written")
    return launch, sorted(path.glob(f"*{FACTS_SUFFIX}"))


def _read_process(launch: Launch, file: Path) -> Process | None:
    # Events first: a process that is still running writes a site before the events that use it.
    events = _read_events(file.with_suffix(EVENTS_SUFFIX))
    try:
        facts: dict[str, list[Any]] = {}
        for line in file.read_bytes().split(b"\n")[:-1]:  # the rest is a line cut short by a kill
            name, content = json.loads(line)
            facts.setdefault(name, []).append(content)
        if not facts:
            return None
        header = facts["process"][0]
        process = Process(
            pid=int(header["pid"]),
            parent_pid=int(header["parent"]),
            started=int(header["started"]),
            arguments=[str(word) for word in header["arguments"]],
            hash_name=str(header["hash"]),
            rank=int(header["rank"]) if str(header["rank"]).isdigit() else None,
            launch=launch,
            events=events,
            sites=[_site(*site) for site in facts.pop("site", [])],
            forms=[_form(*form) for form in facts.pop("form", [])],
            facts=facts,
        )
        for child in facts.get("child", []):
            child["loader"] = _loader(child.get("loader"))
    except _MALFORMED:
        raise _damaged(file) from None
    _check_events(process, file.with_suffix(EVENTS_SUFFIX))
    return process


def _read_events(file: Path) -> Array:
    count = file.stat().st_size // EVENT_DTYPE.itemsize if file.exists() else 0
    if not count:
        return np.empty(0, EVENT_DTYPE)
    if count * EVENT_DTYPE.itemsize > _MAP_ABOVE:
        events = np.asarray(np.memmap(file, EVENT_DTYPE, "r", shape=(count,)))
    else:
        events = np.fromfile(file, EVENT_DTYPE, count)
    return events if events["kind"][-1] else events[: int(np.argmin(events["kind"] != 0))]


def _check_events(process: Process, file: Path) -> None:
    events = process.events
    if len(events) and events["kind"][-1] == Kind.STOP:
        process.events = events = events[:-1]
        process.facts.setdefault("stopped", ["the trace could not be written"])
    if len(events) and (
        events["site"].max() >= len(process.sites)
        or events["form"].max() >= len(process.forms)
        or not set(np.flatnonzero(np.bincount(events["kind"]))) <= set(Kind)
    ):
        raise _damaged(file, "it holds events that make no sense")


def _place(raw: Any) -> Place | None:
    return None if raw is None else Place(str(raw[0]), int(raw[1]), str(raw[2]), str(raw[3]))


def _loader(raw: Any) -> Loader | None:
    return None if raw is None else Loader(_place(raw[0]), str(raw[1]), *map(bool, raw[2:5]))


def _site(user: Any, library: Any, module: Any, thread: Any, loader: Any, *_: Any) -> Site:
    return Site(_place(user), _place(library), str(module), str(thread), _loader(loader))


def _form(operator: Any, shape: Any, dtype: Any, device: Any, name: Any, *_: Any) -> Form:
    return Form(str(operator), tuple(map(int, shape)), str(dtype), str(device), str(name))
