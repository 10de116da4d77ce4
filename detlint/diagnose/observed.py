"""Turning a trace made with `--syncs` into what `check --trace` joins to each file's findings."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from detlint.errors import DetlintError
from detlint.lint.observations import WIDENED, FileObservations, Observation
from detlint.lint.settings import display_name
from detlint.lint.source import with_plain_newlines
from detlint.runtime.compare import observation
from detlint.runtime.compare.syncs import Source, SyncSite, count_syncs
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.sources import source_text
from detlint.runtime.store.sync_layout import SyncKind
from detlint.runtime.store.trace import Process

_READ = "DET201", "keep the value on the device, and read it back once for many steps"
_RULES = {
    SyncKind.READ: _READ,
    SyncKind.DOWNLOAD: _READ,
    SyncKind.BRANCH: ("DET202", "choose on the device, with `torch.where` or a mask"),
    SyncKind.SHAPE: ("DET203", "keep the shape fixed, with `torch.where` or `masked_fill`"),
    SyncKind.SYNCHRONIZE: ("DET201", "remove it, or wait only on the steps that are timed"),
    SyncKind.IMPLICIT_UPLOAD: ("DET201", "build it once, on the device, before the loop"),
}
_INDEX_HELP = "move the index to the device once, and index with that tensor"
_LIBRARY_HELP = "see whether the library can be told to skip it, or call it on fewer steps"
_HELP_BY_LIBRARY_FUNCTION = {
    ("torch/amp/grad_scaler.py", "get_scale"): "read the scale only on the steps that are logged",
    ("torch/amp/grad_scaler.py", ""): "a fused optimiser (`fused=True`) checks on the device",
    ("torch/distributions/distribution.py", ""): "pass `validate_args=False`",
    ("torch/nn/modules/transformer.py", "_detect_is_causal_mask"): "say whether it `is_causal`",
}


class ObservedRun:
    """`warnings` grows as files are asked for."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._trace = folder, read_trace(folder)
        counts = count_syncs(self._trace)
        if counts is None:
            raise DetlintError(
                f"{folder}: the trace holds no counts of syncs; "
                "make one with `detlint trace --syncs`, of a program that imports torch"
            )
        self._counts, self._joined = counts, 0
        self._warnings: list[str] = []
        self._owners: dict[str, Process] = {}  # for each file, a process that kept its text
        self._ran: defaultdict[str, set[int]] = defaultdict(set)
        for process in self._trace.processes:
            self._owners |= {file: process for file, _ in process.facts.get("source", [])}
            for site in process.sites:
                for place in filter(None, (site.user, *site.callers)):
                    self._ran[place.file].add(place.line)
        self._seen: defaultdict[str, list[Observation]] = defaultdict(list)
        for file, seen in (*self._syncs(), *self._draws()):
            self._seen[file].append(seen)

    def of_file(self, path: Path, text: str) -> FileObservations:
        has_steps = self._counts.per_step is not None
        names = self._names_for(path)
        same = (name for name in names if _same_text(source_text(self._owners[name], name), text))
        if name := next(same, None):
            self._joined += 1
            rows, seen = tuple(sorted(self._ran[name])), tuple(self._seen[name])
            return FileObservations(rows, seen, has_steps)
        if names:
            self._joined += 1
            shown = display_name(path)
            self._warnings.append(f"{shown} has changed since the trace, so it was not joined")
        return FileObservations(has_steps=has_steps, is_changed=bool(names))

    def _names_for(self, path: Path) -> list[str]:
        """What the trace may call the file. The run may have been in a copy of the project."""
        real = Path(os.path.realpath(path))
        exact, copies = [], []
        for name, process in self._owners.items():
            if os.path.basename(name) not in (real.name, path.name):
                continue
            there = Path(os.path.realpath(os.path.join(process.launch.root, name)))
            if there == real:
                exact.append(name)
            elif Path(os.path.realpath(name)) == real or (
                not there.exists() and real.parts[-len(Path(name).parts) :] == Path(name).parts
            ):
                copies.append(name)
        return exact or sorted(copies, key=len, reverse=True)

    def warnings(self) -> list[str]:
        """Call it after `of_file`."""
        found = list(self._warnings)
        if not self._joined:
            found.append(f"{self._folder}: none of the checked files ran in this trace")
        if failure := observation.failure(self._trace):
            found.append(f"{self._folder}: the program {failure}, so the counts may be partial")
        found += [f"{self._folder}: {spot}" for spot in observation.blind_spots(self._trace)]
        if self._counts.per_step is None:
            found.append(
                f"{self._folder}: the run took fewer than two steps, so nothing is counted by step;"
                " a loop with no optimiser can end each with `detlint.step()`"
            )
        if self._counts.device is None:
            found.append(f"{self._folder}: no accelerator was used, so the counts are an estimate")
        return found

    def _syncs(self) -> Iterator[tuple[str, Observation]]:
        for site in self._counts.sites:
            if not (place := site.source.place):
                continue
            seen = _observation(site, place, is_estimate=self._counts.device is None)
            cast = site.source.widened.place if site.source.widened else None
            if cast and cast.file == place.file:
                seen = seen._replace(cast_row=cast.line)
            elif cast:
                yield cast.file, seen._replace(row=cast.line, is_reported=False)
            yield place.file, seen

    def _draws(self) -> Iterator[tuple[str, Observation]]:
        """Of the lane whose syncs are given, workers included."""
        counts: defaultdict[tuple[str, int], list[int]] = defaultdict(lambda: [0, 0])
        steps = self._counts.steps
        lead = next(p for p in self._trace.processes if p.name == self._counts.process).leader
        for process in self._trace.lanes()[lead.key]:
            if not len(rows := process.rows(Kind.DRAW)):
                continue
            sites, draws = process.events["site"][rows], process.events["count"][rows]
            at_step = process.steps(rows)
            in_all = np.bincount(sites, draws)
            in_loop = np.bincount(sites, draws * ((at_step > 0) & (at_step < steps)))
            for number in np.flatnonzero(in_all):
                if place := process.sites[number].user:
                    counts[place.file, place.line][0] += int(in_all[number])
                    counts[place.file, place.line][1] += int(in_loop[number])
        for (file, line), (count, looped) in counts.items():
            yield file, Observation(line, "DET1", count, looped / max(steps - 1, 1))


def _same_text(ran: str | None, now: str) -> bool:
    return ran is not None and ran.rstrip("\n") == with_plain_newlines(now).rstrip("\n")


def _help(source: Source) -> str:
    if library := source.library:
        keys = (library.file, library.function), (library.file, "")
        known = next(filter(None, map(_HELP_BY_LIBRARY_FUNCTION.get, keys)), None)
        if known or not library.file.startswith("torch/"):
            return known or _LIBRARY_HELP
    if source.kind is SyncKind.IMPLICIT_UPLOAD and source.operator.endswith("etitem__"):
        return _INDEX_HELP
    return _RULES[source.kind][1]


def _observation(site: SyncSite, place: Place, is_estimate: bool) -> Observation:
    source, waits = site.source, site.total.syncs > 0
    code, help, message = "DET3", "", ""  # a batch has to be sent, so a plain upload is no fault
    if widened := source.widened:
        code, help = WIDENED, f"send it as {widened.narrow}, and cast it on the device"
        where = f" at {widened.place}" if widened.place not in (None, place) else ""
        verb = "would be" if is_estimate else "are"
        message = (
            f"{widened.narrow} data becomes {widened.wide} on the host{where}, "
            f"so {site.widening_factor:g} times the bytes {verb} sent"
        )
    elif waits and source.kind in _RULES:
        code, help = _RULES[source.kind][0], _help(source)
        inside = f", in {source.library}," if source.library else ""
        during = " in the backward pass" if source.in_backward else ""
        verb = "would make" if is_estimate else "made"
        message = f"{source.operation}{inside} {verb} the host wait for the device{during}"
        message += " on most steps"
    return Observation(
        row=place.line,
        code=code,
        times=site.count,
        per_step=site.count_per_step,
        bytes=int(site.total.bytes),
        is_transfer=site.total.transfers > 0,
        is_wait=waits,
        is_reported=bool(message) and site.on_most_steps and not site.runs_the_loop,
        message=message,
        help=help,
        function=place.function,
    )
