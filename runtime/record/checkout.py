"""Makes a program that runs from a scratch checkout import the code that is there.

An editable install would import the working tree's code at every revision. What the program reads
is noted too, so that the report can show the edits that matter.
"""

import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from detlint.runtime.record import copy_on_write, patching
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.caches import is_beneath

_INSTALLED = re.compile(r"[/\\](site|dist)-packages([/\\]|$)")
_BYTECODE = re.compile(r"__pycache__[/\\]([^.]+)\.[^/\\]*\.pyc$")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MOST_IN_A_FOLDER = 200  # reads that are noted; the rest are of a data set
_MOST_READS = 20_000
_listdir = os.listdir  # the real one: ours would record this

_real_folder = functools.lru_cache(maxsize=1024)(os.path.realpath)
_reads: Counter[str] = Counter()
_written: set[str | None] = set()  # reading one of these back is no input


def install() -> None:
    sys.path[:] = [_moved(entry) if isinstance(entry, str) else entry for entry in sys.path]
    finder: Any = _CheckoutFinder()
    sys.meta_path.insert(0, finder)
    sys.addaudithook(_audit)
    RECORDER.log.fact("checkout", True)


def _is_in_tree(path: str) -> bool:
    """In the user's own files, and not in an environment that they keep among them."""
    options = RECORDER.options
    others = (options.checkout, _STANDARD_LIBRARY)
    is_other = _INSTALLED.search(path) or any(is_beneath(path, other) for other in others)
    return is_beneath(path, options.tree) and not is_other


def _moved(path: str) -> str:
    options, real = RECORDER.options, os.path.realpath(path)
    if is_beneath(os.path.abspath(path), options.checkout) or not _is_in_tree(real):
        return path
    return options.checkout + real.removeprefix(options.tree)


class _CheckoutFinder:
    """Finds a module as the other finders do, and then takes the checkout's version of it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] == "detlint":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, found), None)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ()) if path is None else []
        if spec.origin and spec.has_location:
            if (origin := _moved(spec.origin)) != spec.origin:
                return _from_checkout(name, origin, spec.submodule_search_locations is not None)
            if folders and (own := _source_of_installed(name, folders[0])):
                # What only the install has, such as a compiled module, is still found.
                return importlib.util.spec_from_file_location(
                    name,
                    os.path.join(own, "__init__.py"),
                    submodule_search_locations=[own, *folders],
                )
            if isinstance(spec.loader, importlib.machinery.ExtensionFileLoader):
                _note("extension", spec.origin, RECORDER.options.checkout)
        elif (moved := list(map(_moved, folders))) != folders:
            spec.submodule_search_locations = moved  # a namespace package
        return spec


def _from_checkout(
    name: str, origin: str, is_package: bool
) -> importlib.machinery.ModuleSpec | None:
    if os.path.isfile(origin):
        return importlib.util.spec_from_file_location(name, origin)
    folder = os.path.dirname(os.path.dirname(origin) if is_package else origin)
    layouts = [folder, RECORDER.options.checkout, os.path.join(RECORDER.options.checkout, "src")]
    if spec := importlib.machinery.PathFinder.find_spec(
        name, layouts[:1] if "." in name else layouts
    ):
        return spec
    raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)


def _source_of_installed(name: str, installed: str) -> str | None:
    """After `pip install .`, the checkout's package of which `installed` is a copy."""
    options = RECORDER.options
    for place in (name, os.path.join("src", name)) if _INSTALLED.search(installed) else ():
        own = os.path.join(options.checkout, place)
        if os.path.isfile(os.path.join(own, "__init__.py")):
            # A project's own `datasets` or `utils` may only share the name of an installed one.
            original = os.path.join(options.tree, place)
            ours = _modules(original if os.path.isdir(original) else own)
            theirs = _modules(installed)
            if 2 * len(ours & theirs) > len(ours | theirs):
                _say_once("shadowed", name)
                return own
    return None


def _modules(folder: str) -> set[str]:
    names = _listdir(folder)
    is_package = (os.path.isfile(os.path.join(folder, name, "__init__.py")) for name in names)
    return {n for n, package in zip(names, is_package, strict=True) if package or n.endswith(".py")}


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event != "open" or details[2] & (os.O_WRONLY | os.O_RDWR):
        copy_on_write.before_event(event, details)
        if event == "open" and details[2] & os.O_TRUNC and len(_written) < _MOST_READS:
            _written.add(copy_on_write.absolute(details[0]))
    elif _reads.total() < _MOST_READS and (name := copy_on_write.absolute(details[0])):
        _note_read(_BYTECODE.sub(r"\1.py", name))


def _note_read(path: str) -> None:
    options, folder = RECORDER.options, os.path.dirname(path)
    if path in _written or (_reads[folder] >= _MOST_IN_A_FOLDER and not path.endswith(".py")):
        return
    if is_beneath(path, options.checkout) and not _INSTALLED.search(path):
        _reads[folder] += 1
        _note("read", path, options.checkout)
    elif not _INSTALLED.search(path):
        path = os.path.join(_real_folder(folder), os.path.basename(path))
        if _is_in_tree(path) and not is_beneath(path, options.folder):
            _reads[folder] += 1
            _note("read-from-tree", path, options.tree)


def _note(fact: str, path: str, top: str) -> None:
    if is_beneath(path, top):
        _say_once(fact, path.removeprefix(top + os.sep))


_say_once = patching.callback(lambda fact, content: RECORDER.say_once(fact, content))
