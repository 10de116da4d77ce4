"""The user's untracked files, which every checkout gets: data, settings and earlier outputs.

Small files are copied, so that nothing that a run does reaches the originals. The rest are linked,
and the recorder replaces a link with a copy before the program writes to it.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice
from pathlib import Path

from detlint.runtime.launch.revisions.git import Repository
from detlint.runtime.launch.written.search import stamp_of

_LEFT_OUT = (".git", ".detlint", "__pycache__")
_LARGEST_COPY = 8 * 2**20
_ALL_COPIES = 128 * 2**20
_LARGEST_FOLDER = 10_000  # entries; a larger one is linked as a whole
_MOST_ENTRIES = 50_000


class _Way(Enum):
    FOLDER = auto()
    COPY = auto()
    LINK = auto()


def is_environment(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta")
    return folder.name == "node_modules" or any(os.path.exists(folder / mark) for mark in marks)


def copy_file(name: Path, tree: Path, checkout: Path) -> None:
    """A link of the user's own that leads into the tree must lead into the checkout."""
    source, copy = tree / name, checkout / name
    if not source.is_symlink():
        shutil.copy2(source, copy)
        return
    target = Path(os.path.normpath(source.parent / os.readlink(source)))
    copy.symlink_to(checkout / target.relative_to(tree) if target.is_relative_to(tree) else target)


class Untracked:
    """Listed once, so that every run finds the same files."""

    def __init__(self, repository: Repository, traces: Path) -> None:
        self._tree, self._traces = repository.top, traces
        self._ways: dict[Path, _Way] = {}
        self._room = _ALL_COPIES
        for path in _listed(repository):
            room = min(_LARGEST_FOLDER, max(1, _MOST_ENTRIES - len(self._ways)))
            paths = list(islice(self._walk(path), room + 1))
            if len(paths) > room:
                self._ways[path.relative_to(self._tree)] = _Way.LINK
            else:
                self._ways.update({each.relative_to(self._tree): self._way(each) for each in paths})
        linked = (name for name, way in self._ways.items() if way is _Way.LINK)
        self._stamps = {name: stamp_of(str(self._tree / name)) for name in linked}

    def overwritten(self) -> set[str]:
        """Linked files that have changed: native code can write through a link unseen."""
        stamps = self._stamps.items()
        return {str(name) for name, stamp in stamps if stamp != stamp_of(str(self._tree / name))}

    def __contains__(self, name: str) -> bool:
        path = Path(name)
        return path in self._ways or any(self._ways.get(up) is _Way.LINK for up in path.parents)

    def _walk(self, path: Path) -> Iterator[Path]:
        if path.name in _LEFT_OUT or path == self._traces:
            return
        yield path
        if os.path.isdir(path) and not path.is_symlink() and not is_environment(path):
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                for entry in entries:
                    yield from self._walk(path / entry.name)

    def _way(self, path: Path) -> _Way:
        if os.path.islink(path):
            return _Way.COPY
        if os.path.isdir(path):
            return _Way.LINK if is_environment(path) else _Way.FOLDER
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            return _Way.LINK
        size = path.stat().st_size
        # Python follows a script's link, and would then look for its modules in the user's tree.
        if path.suffix != ".py" and size > min(_LARGEST_COPY, self._room):
            return _Way.LINK
        self._room = max(0, self._room - size)
        return _Way.COPY

    def add_to(self, checkout: Path) -> None:
        """What the checkout has already is the revision's own, and stays."""
        for name, way in self._ways.items():
            target = checkout / name
            if os.path.lexists(target) or _hides_a_module(target):
                continue
            if not Path(os.path.realpath(target.parent)).is_relative_to(checkout):
                continue  # the revision has a link there
            # The revision may have a file where the tree has a folder, or the user removed this.
            with contextlib.suppress(FileExistsError, NotADirectoryError, FileNotFoundError):
                target.parent.mkdir(parents=True, exist_ok=True)
                if way is _Way.FOLDER:
                    target.mkdir()
                elif way is _Way.COPY:
                    copy_file(name, self._tree, checkout)
                else:
                    target.symlink_to(self._tree / name)


def _listed(repository: Repository) -> Iterator[Path]:
    """With what git ignores. A folder that holds nothing tracked is one path."""
    yield from (
        repository.top / name for name in repository.entries("ls-files", "--others", "--directory")
    )
    for name in repository.tracked()[1]:
        if (repository.top / name / ".git").exists():
            yield from _listed(Repository(repository.top / name))


def _hides_a_module(target: Path) -> bool:
    """`model.py` has become `model/`, not yet added, and Python would prefer that package."""
    return target.name == "__init__.py" and os.path.exists(f"{target.parent}.py")
