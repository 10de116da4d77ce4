"""Expands the paths on the command line into the files to check."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from detlint.errors import DetlintError
from detlint.lint.settings import SettingsFinder, compile_patterns, display_name

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_SUFFIXES = (".py", ".ipynb")
_ENVIRONMENT_MARKERS = ("conda-meta", "pyvenv.cfg")


@dataclass(frozen=True)
class _IgnoreFile:
    folder: Path
    patterns: "GitIgnoreSpec"

    @classmethod
    def read(cls, path: Path, folder: Path) -> list["_IgnoreFile"]:
        try:
            lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
        except OSError:
            return []
        usable = []
        for line in lines:
            with suppress(ValueError):  # git skips a malformed pattern too
                compile_patterns([line])
                usable.append(line)
        return [cls(folder, compile_patterns(usable))]

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        name = path.relative_to(self.folder).as_posix() + "/" * is_folder
        return self.patterns.check_file(name).include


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

    def __init__(self, settings: SettingsFinder) -> None:
        self._settings = settings
        self.errors: list[str] = []

    def files(self, paths: list[Path]) -> list[Path]:
        found: list[Path] = []
        for path in paths:
            with self._noting_errors():
                found += self._expand(Path(os.path.abspath(path)))
        unique: dict[str, Path] = {}
        for file in sorted(found, key=os.path.islink):  # a file goes by its own name if it can
            unique.setdefault(os.path.realpath(file), file)
        return sorted(unique.values())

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
        settings = self._settings.for_folder(path)
        excused = settings.root != path and settings.excludes(path, is_folder=True)
        return list(self._walk(path, _inherited_ignore_files(path), path if excused else None))

    def _walk(
        self, folder: Path, ignore_files: list[_IgnoreFile], excused: Path | None
    ) -> Iterator[Path]:
        settings = self._settings.for_folder(folder)
        ignore_files = [*ignore_files, *_IgnoreFile.read(folder / ".gitignore", folder)]
        for entry in _entries(folder):
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if not is_folder and not (entry.name.endswith(_SUFFIXES) and os.path.isfile(path)):
                continue
            if settings.excludes(path, is_folder=is_folder, below=excused):
                continue
            if settings.respect_gitignore and _is_ignored(path, is_folder, ignore_files):
                continue
            if not is_folder:
                yield path
            elif not any(os.path.exists(path / marker) for marker in _ENVIRONMENT_MARKERS):
                with self._noting_errors():
                    yield from self._walk(path, ignore_files, excused)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise DetlintError(f"{display_name(folder)}: {error.strerror}") from None
