"""Decides which project a file belongs to, and lists the files of that project."""

import os
from dataclasses import dataclass
from pathlib import Path

from detlint.lint.discovery import Discovery, TooManyFilesError, repository_root
from detlint.lint.settings import SettingsFinder, display_name

MOST_FILES = 10_000
MOST_ENTRIES = 500_000  # of any kind, as in a folder of images that git does not ignore


@dataclass(frozen=True, order=True)
class ProjectFolder:
    """The files that are analysed together."""

    root: Path  # the files are named from here
    folder: Path  # what is read: the root, or one package in it
    cache_in: Path

    def name_of(self, path: Path) -> str:
        return str(path).removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")


@dataclass(frozen=True)
class Listing:
    """A project's files. Past a limit there are none, and a warning says so."""

    files: list[Path]
    warning: str | None = None


class ProjectFinder:
    """Takes the folder of the settings file, else git's root, else the folder given."""

    def __init__(self, settings: SettingsFinder, here: Path, given: dict[Path, list[Path]]) -> None:
        """`given` has the folders that the user named, each with its files."""
        self.settings, self._here, self._given = settings, here, given
        self._shared = _shared_folders()
        self._by_folder: dict[Path, ProjectFolder] = {}

    def for_file(self, path: Path) -> ProjectFolder:
        folder = path.parent
        if folder not in self._by_folder:
            self._by_folder[folder] = self._find(folder)
        return self._by_folder[folder]

    def listing(self, project: ProjectFolder) -> Listing:
        if project.folder in self._given:  # it was asked for, so no limit applies
            return Listing(self._given[project.folder])
        discovery = Discovery(self.settings, most_files=MOST_FILES, most_entries=MOST_ENTRIES)
        try:
            loose = self._is_shared(project.folder)
            return Listing(discovery.project_files(project.folder, packages_only=loose))
        except TooManyFilesError as error:
            return Listing(
                [],
                f"{display_name(project.folder)} has {error}, so only the files being checked were "
                "read; exclude some of it, or put a `detlint.toml` in a smaller folder",
            )

    def _find(self, folder: Path) -> ProjectFolder:
        settings = self.settings.for_folder(folder)
        for marked in (settings.root if settings.from_file else None, repository_root(folder)):
            if marked and not self._is_shared(marked):
                return ProjectFolder(marked, marked, marked)
        # A lone file gets what `check .` would give it, if that would reach it.
        candidates = [*sorted(self._given), *([] if self._is_shared(self._here) else [self._here])]
        given = next((each for each in candidates if folder.is_relative_to(each)), folder)
        package = self._top_package(given)
        return ProjectFolder(package.parent if package else given, package or given, self._here)

    def _top_package(self, folder: Path) -> Path | None:
        top = None
        while os.path.isfile(folder / "__init__.py") and not self._is_shared(folder):
            top, folder = folder, folder.parent
        return top

    def _is_shared(self, folder: Path) -> bool:
        return folder.parent == folder or folder in self._shared


def _shared_folders() -> frozenset[Path]:
    """Those that hold unrelated things: home and temporary folders, and those above them."""
    temporary = map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))
    named = filter(None, (os.path.expanduser("~"), *temporary, "/tmp", "/var/tmp"))
    paths = [Path(spell(each)) for each in named for spell in (os.path.abspath, os.path.realpath)]
    return frozenset(each for path in paths for each in (path, *path.parents))
