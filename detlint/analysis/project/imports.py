"""Finds the file that an import names, among a project's own, as Python would.

src/pkg/train.py:  from .models import net   # src/pkg/models/net.py
tools/eval.py:     import helpers            # tools/helpers.py, or one further up
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from posixpath import basename, dirname, join


class Modules:
    """A module goes by its path without `.py` or `/__init__.py`, so a folder is one too."""

    def __init__(self, paths: Collection[str], added_to_path: Mapping[str, Sequence[str]]) -> None:
        """`added_to_path` has, by file, how each folder that it puts on `sys.path` ends."""
        self._files = {p.removesuffix(".py"): p for p in paths if p.endswith(".py")}
        self._packages = {dirname(p) for p in paths if basename(p) == "__init__.py"}
        self._files |= {each: join(each, "__init__.py") for each in self._packages}
        self._folders = {folder for module in self._files for folder in _upwards(dirname(module))}
        self._top_packages: dict[str, list[str]] = defaultdict(list)
        for package in self._packages:
            if dirname(package) not in self._packages:
                self._top_packages[basename(package)].append(package)
        self._added_by = {path: tuple(each) for path, each in added_to_path.items() if each}
        endings = {each for own in self._added_by.values() for each in own}
        self._added = _ending_in(endings, self._folders)
        self._found: dict[tuple[str, bool, tuple[str, ...], str], str | None] = {}

    def file(self, module: str) -> str | None:
        """Nothing for a namespace package."""
        return self._files.get(module)

    def child(self, module: str, name: str) -> str | None:
        child = join(module, name)
        return child if child in self._files or child in self._folders else None

    def start(self, name: str, importer: str, is_script: bool) -> tuple[str, list[str]] | None:
        """The module at which a dotted name begins, and the rest of the name."""
        parts, folder = name.lstrip(".").split("."), dirname(importer)
        if not name.startswith("."):
            key = folder, is_script, self._added_by.get(importer, ()), parts[0]
            if key not in self._found:
                self._found[key] = self._search(*key)
            top = self._found[key]
            return None if top is None else (top, parts[1:])
        climbs = len(name) - len(name.lstrip(".")) - 1
        above = _upwards(folder)
        return (above[climbs], list(filter(None, parts))) if climbs < len(above) else None

    def _search(self, folder: str, is_script: bool, adds: tuple[str, ...], name: str) -> str | None:
        """Programs add the folders above them to the path, or are installed from `src`."""
        above = [each for each in _upwards(folder) if not each or each not in self._packages]
        own = [f for f in _ending_in(adds, self._added) if join(f, name) in self._files]
        roots = [folder] * is_script + own * (len(own) == 1)
        roots += [root for each in above for root in (each, join(each, "src"))]
        candidates = [join(root, name) for root in roots]
        unique = self._top_packages.get(name, [])
        found = [each for each in candidates if each in self._files] + unique * (len(unique) == 1)
        added = [module for each in self._added if (module := join(each, name)) in self._files]
        found += added * (len(added) == 1)
        return next(iter(found + [each for each in candidates if each in self._folders]), None)


def _ending_in(endings: Collection[str], folders: Collection[str]) -> list[str]:
    tails = tuple(f"/{each}" for each in endings)
    return sorted(each for each in folders if f"/{each}".endswith(tails))


def _upwards(folder: str) -> list[str]:
    found = [folder]
    while found[-1]:
        found.append(dirname(found[-1]))
    return found
