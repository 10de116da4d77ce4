"""Looking through folders for files, since native code and other programs announce no write."""

import contextlib
import os
import stat
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from detlint.runtime.store.caches import Caches, Excluded

_MOST_ENTRIES = 30_000  # in the folders that the run did not change, beneath one starting point
_LARGEST_FOLDER = 5_000  # such a folder with more is taken for a data set
_NO_RESULTS_BESIDE = frozenset({"CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"})


class Stamp(NamedTuple):
    """What changes when a file is written, and stays when it is only renamed."""

    inode: int
    size: int
    modified: int


def stamp_of(path: str) -> Stamp | None:
    """None for anything but a regular file or a symbolic link."""
    try:
        status = os.lstat(path)
    except (OSError, ValueError):
        return None
    regular = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns) if regular else None


@dataclass
class Search:
    """The files beneath some folders, nearest first. `since` is when the run began, if it has."""

    caches: Caches
    since: int | None = None
    files: dict[str, Stamp] = field(default_factory=dict)
    searched: set[str] = field(default_factory=set)
    too_large: list[str] = field(default_factory=list)
    excluded: list[Excluded] = field(default_factory=list)

    def add(self, top: str, *, deep: bool = True) -> None:
        room, pending = _MOST_ENTRIES, deque([top])
        while pending:
            folder = pending.popleft()
            if folder in self.searched:
                continue
            limit = None if self._has_changed(folder) else min(room, _LARGEST_FOLDER)
            entries = _entries(folder, limit)
            if limit is not None and len(entries) > limit:
                self.too_large.append(folder)
                continue
            self.searched.add(folder)
            room -= 0 if limit is None else len(entries)
            if folder == top or _NO_RESULTS_BESIDE.isdisjoint(entry.name for entry in entries):
                inner = self._take(entries)
                pending += inner if deep else ()

    def _has_changed(self, folder: str) -> bool:
        try:
            return self.since is not None and os.stat(folder).st_mtime_ns >= self.since
        except (OSError, ValueError):
            return False

    def _take(self, entries: Iterable["os.DirEntry[str]"]) -> list[str]:
        """Note the files, and return the folders."""
        folders = []
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                if stamp := stamp_of(entry.path):
                    self.files[entry.path] = stamp
            elif excluded := self.caches.excluded(entry.path):
                self.excluded += [excluded] if self._has_changed(entry.path) else []
            else:
                folders.append(entry.path)
        return sorted(folders)


def _entries(folder: str, limit: int | None) -> list["os.DirEntry[str]"]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, None if limit is None else limit + 1))
    except (OSError, ValueError):
        return []


def is_shared(folder: str) -> bool:
    """Whether other programs are likely to be writing there, as they are in /tmp."""
    try:
        sticky = os.stat(folder).st_mode & stat.S_ISVTX
    except (OSError, ValueError):
        return True
    near_the_top = os.path.dirname(folder) == folder or folder in ("/var", "/run", "/home")
    return bool(sticky) or near_the_top or folder == os.path.expanduser("~")


def being_written_by_others(paths: set[str]) -> set[str]:
    """Those that a process still has open for writing: a shell's `> log`, or another job's file.

    Only Linux says. Of this process, which may be the traced one, only its output counts.
    """
    found = set()
    for process in _entries("/proc", None) if paths else ():
        descriptors = _entries(f"{process.path}/fd", None) if process.name.isdigit() else []
        for link in descriptors:
            if process.name != str(os.getpid()) or link.name in ("1", "2"):
                with contextlib.suppress(OSError):
                    target = os.readlink(link.path)
                    if target in paths and os.lstat(link.path).st_mode & stat.S_IWUSR:
                        found.add(target)
    return found
