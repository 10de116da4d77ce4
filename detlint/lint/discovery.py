"""Expands the paths on the command line into the files to check."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from detlint.lint.settings import SettingsFinder, display_name

_SUFFIXES = (".py",)
_ENVIRONMENT_MARKERS = ("conda-meta", "pyvenv.cfg")


@dataclass(frozen=True)
class _IgnoreFile:
    folder: Path
    patterns: GitIgnoreSpec

    @classmethod
    def read(cls, path: Path, folder: Path) -> list["_IgnoreFile"]:
        try:
            lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
        except OSError:
            return []
        usable = []
        for line in lines:
            with suppress(ValueError, re.error):  # git skips a malformed pattern too
                GitIgnoreSpec.from_lines([line])
                usable.append(line)
        return [cls(folder, GitIgnoreSpec.from_lines(usable))]

    def verdict(self, path: Path, is_folder: bool) -> bool | None:
        name = path.relative_to(self.folder).as_posix() + "/" * is_folder
        return self.patterns.check_file(name).include


def _is_ignored(path: Path, is_folder: bool, ignore_files: list[_IgnoreFile]) -> bool:
    verdicts = (each.verdict(path, is_folder) for each in reversed(ignore_files))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _inherited_ignore_files(folder: Path) -> list[_IgnoreFile]:
    """Those from above `folder` in its repository, less any that would hide all of it."""
    lineage = [folder, *folder.parents]
    root = next((each for each in lineage if os.path.exists(each / ".git")), None)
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
        unique: dict[str, Path] = {}
        for path in paths:
            for file in self._expand(Path(os.path.abspath(path))):
                unique.setdefault(os.path.realpath(file), file)
        return sorted(unique.values())

    def _expand(self, path: Path) -> Iterator[Path]:
        if not os.path.exists(path):
            self.errors.append(f"{display_name(path)}: no such file or folder")
            return
        settings, is_folder = self._settings.for_file(path), os.path.isdir(path)
        excluded = settings.excludes(path, is_folder=is_folder)
        if excluded and settings.force_exclude:
            return
        if is_folder:
            yield from self._walk(path, _inherited_ignore_files(path), use_excludes=not excluded)
        elif os.path.isfile(path):
            yield path
        else:
            self.errors.append(f"{display_name(path)}: not a regular file")

    def _walk(
        self, folder: Path, ignore_files: list[_IgnoreFile], *, use_excludes: bool
    ) -> Iterator[Path]:
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            self.errors.append(f"{display_name(folder)}: {error.strerror}")
            return
        settings = self._settings.for_folder(folder)
        ignore_files = [*ignore_files, *_IgnoreFile.read(folder / ".gitignore", folder)]
        for entry in entries:
            path, is_folder = Path(entry.path), entry.is_dir(follow_symlinks=False)
            if not is_folder and not (entry.name.endswith(_SUFFIXES) and os.path.isfile(path)):
                continue
            if use_excludes and settings.excludes(path, is_folder=is_folder):
                continue
            if settings.respect_gitignore and _is_ignored(path, is_folder, ignore_files):
                continue
            if not is_folder:
                yield path
            elif not any(os.path.exists(path / marker) for marker in _ENVIRONMENT_MARKERS):
                yield from self._walk(path, ignore_files, use_excludes=use_excludes)
