"""The files that a run left behind, with who wrote each and what the trace holds of it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detlint.errors import DetlintError
from detlint.runtime.store import folder
from detlint.runtime.store.contents import outlines, reading
from detlint.runtime.store.contents.entries import Entry
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.layout import Place, Site
from detlint.runtime.store.outputs import Writer, WrittenFile
from detlint.runtime.store.trace import Launch, Process, Trace

_FILE_CLOCK_LAG = 50_000_000  # nanoseconds; files are dated by a coarser clock than events


@dataclass(frozen=True)
class Author:
    """The process and site of a write."""

    process: Process
    site: Site
    writer: Writer

    @property
    def step(self) -> int:
        """How many steps were complete at its last write."""
        process = self.process
        if not len(process.step_ends):
            return process.launch_step
        ends = process.events["time"][process.step_ends]
        return int(np.searchsorted(ends, np.uint64(self.writer.last)))


@dataclass(frozen=True, eq=False)
class LeftFile:
    """One written file of one run."""

    stored: WrittenFile
    launch: Launch
    author: Author | None

    @property
    def path(self) -> str:
        return self.stored.path

    @property
    def place(self) -> Place | None:
        return self.author.site.place if self.author else None

    def is_older_than_step(self, trace: Trace, steps: int) -> bool:
        """Whether it was last changed before its run, `trace`, had taken that many steps."""
        trainer = max(trace.processes, key=lambda process: len(process.step_ends))
        if not 0 < steps <= len(trainer.step_ends):
            return False
        then = int(trainer.events["time"][trainer.step_ends[steps - 1]]) + self.launch.clock_offset
        return self.stored.modified < then - _FILE_CLOCK_LAG

    def text(self) -> str:
        copy = self._checked(self.stored.copy_name, self.stored.hash)
        return copy.read_bytes().decode(errors="backslashreplace")

    @contextlib.contextmanager
    def entries(self) -> Iterator[Iterator[Entry]]:
        stored = self.stored
        if stored.has_copy:
            copy = self._checked(stored.copy_name, stored.hash)
            with reading.open_entries(copy, stored.path) as entries:
                yield entries
        elif stored.outline_hash:
            yield outlines.read(self._checked(stored.outline_name, stored.outline_hash))
        else:
            raise Unparsable("the trace holds only its hash")

    def _checked(self, name: str, expected: str) -> Path:
        kept = self.launch.folder / name
        with contextlib.suppress(OSError):
            if kept.is_file() and folder.file_hash(kept) == expected:
                return kept
        raise DetlintError(
            f"{kept}: the trace is damaged: what it kept of {self.path} is missing or has changed"
        )


class Authors:
    """Finds the process and site that a `Writer` stands for."""

    def __init__(self, trace: Trace) -> None:
        self._processes = {(p.pid, p.started): p for p in trace.processes}

    def of(self, writer: Writer | None) -> Author | None:
        process = self._processes.get((writer.pid, writer.started)) if writer else None
        if writer is None or process is None or writer.site >= len(process.sites):
            return None
        return Author(process, process.sites[writer.site], writer)


def left_files(trace: Trace) -> list[LeftFile]:
    """In the order of writing. Nodes that share a disk each find the others' files."""
    authors = Authors(trace)
    files = [
        LeftFile(stored, launch, authors.of(stored.writer))
        for launch in trace.launches
        for stored in (launch.outputs.files if launch.outputs else ())
    ]
    if len(trace.launches) > 1:
        claimed = {file.path for file in files if file.author}
        found = {file.path: file for file in files if file.path not in claimed}
        files = [file for file in files if file.author] + list(found.values())
    return sorted(files, key=_when)


def _when(file: LeftFile) -> tuple[bool, int, str]:
    moment = file.author.writer.first if file.author else file.stored.modified
    return file.author is None, moment, file.path
