"""Reading a trace from disk. Damage is an error: it must never pass for agreement."""

import json
import operator
from pathlib import Path
from typing import Any

from detlint.errors import DetlintError
from detlint.runtime.store import events, facts, family, folder, sources
from detlint.runtime.store.events import EventFile
from detlint.runtime.store.layout import (
    EVENTS_SUFFIX,
    FACTS_SUFFIX,
    FORMAT,
    MANIFEST,
    MARKER,
    PICKLED_CODE,
    UNTRACED,
)
from detlint.runtime.store.outputs import Outputs
from detlint.runtime.store.trace import Launch, Process, Trace

_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def read_trace(path: Path) -> Trace:
    try:
        _check_marker(path)
        launches = []
        processes: list[Process] = []
        for launch_folder in folder.launches(path):
            launch, sealed = _read_launch(launch_folder)
            launches.append(launch)
            processes += _read_processes(launch, sealed)
    except OSError as error:
        raise DetlintError(f"{error.filename or path}: {error.strerror or error}") from None
    if not launches:
        raise DetlintError(f"{path}: the trace is empty")
    trace = Trace(path, launches, processes)
    family.arrange(trace)
    for process in processes:
        _place_pickled_code(process)
    for process in () if trace.is_huge else processes:
        process.events = process.stored.load()  # now, so that the folder may be replaced
    return trace


def _place_pickled_code(process: Process) -> None:
    for number, site in enumerate(process.sites):
        if site.user and site.user.file == PICKLED_CODE:
            process.sites[number] = site._replace(user=sources.with_its_file(process, site.user))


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
        version = content["format"]
    except _MALFORMED:
        raise _damaged(file) from None
    if type(version) is not int or version < 1:
        raise _damaged(file, "its format is not a version number")
    if version > FORMAT:
        raise DetlintError(
            f"{file}: the trace has format {version}, and this detlint reads up to "
            f"{FORMAT}; upgrade detlint"
        )
    return content


def _read_launch(path: Path) -> tuple[Launch, dict[str, Any]]:
    """The launch, and the hash that each of its files should have."""
    manifest = _read_versioned(path / MANIFEST)
    try:
        code = manifest["exit_code"]
        launch = Launch(
            folder=path,
            command=[str(word) for word in manifest["command"]],
            root=str(manifest["root"]),
            started=float(manifest["started"]),
            exit_code=None if code is None else operator.index(code),
            commit=str(manifest["commit"]) if manifest["commit"] else None,
            clock_offset=operator.index(manifest.get("clock_offset", 0)),
            block=str(manifest.get("block", "")),
            outputs=Outputs.parse(manifest["outputs"]) if manifest.get("outputs") else None,
        )
        sealed = {} if code is None else dict(manifest["files"].items())
    except _MALFORMED:
        raise _damaged(path / MANIFEST) from None
    if (path / UNTRACED).is_file():
        launch.untraced = (path / UNTRACED).read_text("utf-8", "replace").splitlines()
    return launch, sealed


def _read_processes(launch: Launch, sealed: dict[str, Any]) -> list[Process]:
    files = {file.name: file for file in filter(folder.is_recording, launch.folder.iterdir())}
    # Events first: a process that is still running writes a site before the events that use it.
    scans = {n: events.scan(file) for n, file in files.items() if file.suffix == EVENTS_SUFFIX}
    for name, expected in sealed.items():
        if name not in files:
            raise _damaged(launch.folder, f"its file {name!r} is missing")
        found = scans[name].hash if name in scans else folder.file_hash(files[name])
        if expected is not None and found != expected:
            raise _damaged(files[name], "this file has changed since it was written")
    processes = []
    for stem in sorted({file.stem for file in files.values()}):
        name = stem + EVENTS_SUFFIX
        stored = scans[name] if name in scans else EventFile(launch.folder / name)
        processes.append(_read_process(launch, launch.folder / (stem + FACTS_SUFFIX), stored))
    return [process for process in processes if process]


def _read_process(launch: Launch, file: Path, stored: EventFile) -> Process | None:
    try:
        found = facts.parse(file.read_bytes())
        if not found and not len(stored):
            return None
        header = found["process"][0]
    except _MALFORMED:
        raise _damaged(file) from None
    sites, forms = found.pop("site", []), found.pop("form", [])
    if stored.has_unknown_kinds or stored.sites > len(sites) or stored.forms > len(forms):
        raise _damaged(stored.path, "it holds events that make no sense")
    if any(leftover["site"] >= len(sites) for leftover in found.get("leftover", [])):
        raise _damaged(file)
    if stored.stopped:
        found.setdefault("stopped", ["the trace could not be written"])
    return Process(
        pid=header["pid"],
        parent_pid=header["parent"],
        started=header["started"],
        arguments=header["arguments"],
        hash_name=header["hash"],
        rank=header["rank"],
        launch=launch,
        stored=stored,
        sites=sites,
        forms=forms,
        facts=found,
    )
