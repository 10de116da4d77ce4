"""Expands the paths on the command line into the files to check."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from detlint.errors import DetlintError
from detlint.lint.settings import SettingsFinder, compile_patterns, display_name

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_SUFFIXES = (".py", ".ipynb")
_ENVIRONMENT_MARKERS = ("conda-meta", "pyvenv.cfg")


class TooManyFilesError(Exception):
    """A walk passed one of its limits, which the message names."""


class _IgnoreFile:
    """Compiles a pattern only once a path could match it: most of a usual file's never do."""

    def __init__(self, folder: Path, lines: list[str]) -> None:
        self.folder = folder
        self._prefix = os.path.join(folder, "")
        self._lines = [(_needed_text(line), line) for line in lines if line and line[0] != "#"]
        self._compiled: dict[tuple[str, ...], GitIgnoreSpec] = {}

    @classmethod
    def read(cls, path: Path, folder: Path) -> list["_IgnoreFile"]:
        try:
            return [cls(folder, path.read_text("utf-8-sig", "surrogateescape").splitlines())]
        except OSError:
            return []

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        name = str(path).removeprefix(self._prefix).replace(os.sep, "/") + "/" * is_folder
        lines = tuple([line for needed, line in self._lines if needed in name])
        if not lines:
            return None
        if lines not in self._compiled:
            self._compiled[lines] = compile_patterns(list(filter(_is_pattern, lines)))
        return self._compiled[lines].check_file(name).include


def _needed_text(pattern: str) -> str:
    """Text that every path that matches the pattern contains."""
    plain = re.split(r"[\[\\]", pattern.removeprefix("!"))[0]
    return max(re.split(r"[*?/\s]", plain), key=len)


def _is_pattern(line: str) -> bool:
    try:
        compile_patterns([line])
    except ValueError:  # git skips a malformed pattern too
        return False
    return True


def _is_ignored(path: Path, is_folder: bool, ignore_files: list[_IgnoreFile]) -> bool:
    verdicts = (each.verdict(path, is_folder) for each in reversed(ignore_files))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def repository_root(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def _inherited_ignore_files(folder: Path) -> list[_IgnoreFile]:
    """Those from above `folder` in its repository, less any that would hide all of it."""
    lineage, root = [folder, *folder.parents], repository_root(folder)
    if root is None:
        return []
    found = _IgnoreFile.read(root / ".git" / "info" / "exclude", root)
    for parent in reversed(lineage[1 : lineage.index(root) + 1]):
        found += _IgnoreFile.read(parent / ".gitignore", parent)
    return [each for each in found if each.folder == folder or not each.verdict(folder, True)]


class Discovery:
    """A path that is named is checked even if it is excluded, unless `force-exclude` is on."""

    def __init__(
        self, settings: SettingsFinder, most_files: float = math.inf, most_entries: float = math.inf
    ) -> None:
        self._settings = settings
        self._most_files, self._most_entries = most_files, most_entries
        self._files_seen = self._entries_seen = 0
        self._links_seen = False
        self.errors: list[str] = []
        self.walked: dict[Path, list[Path]] = {}  # the files of each folder that was named

    def files(self, paths: list[Path]) -> list[Path]:
        found: list[Path] = []
        for path in paths:
            with self._noting_errors():
                found += self._expand(Path(os.path.abspath(path)))
        return _each_once(found)

    def project_files(self, folder: Path, *, packages_only: bool) -> list[Path]:
        """What `files` finds there. With `packages_only` it enters no other kind of folder."""
        with self._noting_errors():
            return self._walk_from(folder, packages_only=packages_only)
        return []

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """Broken settings cost only the files that they govern."""
        try:
            yield
        except DetlintError as error:
            if str(error) not in self.errors:
                self.errors.append(str(error))

    def _expand(self, path: Path) -> list[Path]:
        if not os.path.exists(path):
            raise DetlintError(f"{display_name(path)}: no such file or folder")
        if not os.path.isdir(path) and not os.path.isfile(path):
            raise DetlintError(f"{display_name(path)}: not a regular file")
        if self._settings.excludes(path, forced_only=True):
            return []
        if os.path.isfile(path):
            return [path]
        self.walked[path] = self._walk_from(path)
        return self.walked[path]

    def _walk_from(self, folder: Path, *, packages_only: bool = False) -> list[Path]:
        settings = self._settings.for_folder(folder)
        is_excluded = settings.root != folder and settings.excludes(folder, is_folder=True)
        inherited, excused = _inherited_ignore_files(folder), folder if is_excluded else None
        self._links_seen = False
        found = list(self._walk(folder, inherited, excused, packages_only=packages_only))
        return _each_once(found) if self._links_seen else found

    def _walk(
        self,
        folder: Path,
        ignore_files: list[_IgnoreFile],
        excused: Path | None,
        *,
        packages_only: bool = False,
    ) -> Iterator[Path]:
        settings = self._settings.for_folder(folder)
        ignore_files = [*ignore_files, *_IgnoreFile.read(folder / ".gitignore", folder)]
        for entry in self._entries(folder):
            path, is_folder = folder / entry.name, entry.is_dir(follow_symlinks=False)
            if entry.is_symlink():
                self._links_seen = True
            if settings.excludes(path, is_folder=is_folder, below=excused):
                continue
            if settings.respect_gitignore and _is_ignored(path, is_folder, ignore_files):
                continue
            if not is_folder:
                self._files_seen += 1
                if self._files_seen > self._most_files:
                    raise TooManyFilesError(f"more than {self._most_files:,} Python files")
                yield path
            elif packages_only and not os.path.isfile(path / "__init__.py"):
                continue
            elif not any(os.path.exists(f"{path}/{marker}") for marker in _ENVIRONMENT_MARKERS):
                with self._noting_errors():
                    yield from self._walk(path, ignore_files, excused)

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        """Its folders, scripts and notebooks."""
        found = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    self._entries_seen += 1
                    if self._entries_seen > self._most_entries:
                        raise TooManyFilesError(f"more than {self._most_entries:,} files")
                    if entry.is_dir(follow_symlinks=False) or _is_code(entry):
                        found.append(entry)
        except OSError as error:
            raise DetlintError(f"{display_name(folder)}: {error.strerror}") from None
        return sorted(found, key=lambda entry: entry.name)


def _is_code(entry: os.DirEntry[str]) -> bool:
    if not entry.name.endswith(_SUFFIXES):
        return False
    return os.path.isfile(entry.path) if entry.is_symlink() else entry.is_file()


def _each_once(files: list[Path]) -> list[Path]:
    unique: dict[str, Path] = {}
    for file in sorted(files, key=os.path.islink):  # a file goes by its own name if it can
        unique.setdefault(os.path.realpath(file), file)
    return sorted(unique.values())
