"""Files that one run makes and a later one reads, such as a cache.

With them in place, a trial would never run the code that fills them, and any patch would pass.
"""

import contextlib
import os
import shutil
import tempfile
from collections import deque
from pathlib import Path

from detlint.runtime.store.trace import Trace

_MOST_LISTED = 50_000  # names, before the first run


class Leftovers:
    """Only a file that is known not to have existed before the first run is ever moved."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._listed = _listings(Path.cwd())
        self._paths: set[Path] = set()

    def learn(self, traces: list[Trace]) -> None:
        outputs = (launch.outputs for trace in traces for launch in trace.launches)
        written = {file.path for each in outputs if each for file in each.files}
        read = {fact["file"] for fact in traces[-1].facts("leftover")}
        self._paths.update(filter(self._is_new, (Path.cwd() / name for name in read & written)))

    def put_away(self) -> None:
        for path in filter(Path.exists, self._paths):
            with contextlib.suppress(OSError):
                self._store.mkdir(exist_ok=True)
                shutil.move(path, tempfile.mkdtemp(dir=self._store))

    def _is_new(self, path: Path) -> bool:
        for child in (path, *path.parents):
            if child.parent in self._listed:
                return child.name not in self._listed[child.parent]
        return False


def _listings(root: Path) -> dict[Path, set[str]]:
    """The nearest folders first."""
    found, waiting, count = {}, deque([root]), 0
    while waiting and count < _MOST_LISTED:
        folder = waiting.popleft()
        with contextlib.suppress(OSError):
            entries = list(os.scandir(folder))
            found[folder] = {entry.name for entry in entries}
            count += len(entries)
            inner = (each for each in entries if each.is_dir(follow_symlinks=False))
            waiting.extend(Path(e.path) for e in inner if e.name not in (".git", ".detlint"))
    return found
