"""Finds, reads and validates the settings that apply to each file."""

import os
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_64_hexdigest

from detlint.analysis.context import RuleOptions
from detlint.errors import DetlintError
from detlint.lint import selection
from detlint.lint.observations import FileObservations
from detlint.settings_file import NAMES, PATTERNS, Table, are_patterns, read_table
from detlint.settings_file import display_name as display_name

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

DEFAULT_EXCLUDE = (
    *(".detlint", ".detlint_cache", ".eggs", ".git", ".hg", ".ipynb_checkpoints", ".nox", ".svn"),
    *(".tox", ".venv", "__pycache__", "node_modules", "site-packages", "venv"),
)
_DEFAULT_NAMES = frozenset(DEFAULT_EXCLUDE)
_VERSION = re.compile(r"(\d{1,4})\.(\d{1,4})(\.\d+)?")


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


_STRINGS = (_is_strings, "a list of strings")
_FLAG = (lambda value: isinstance(value, bool), "true or false")
_KEYS: dict[str, tuple[Callable[[Any], object], str]] = {
    "select": _STRINGS,
    "extend-select": _STRINGS,
    "ignore": _STRINGS,
    "per-file-ignores": (
        lambda value: isinstance(value, dict) and all(map(_is_strings, value.values())),
        "a table from file patterns to lists of codes",
    ),
    "exclude": _STRINGS,
    "extend-exclude": _STRINGS,
    "force-exclude": _FLAG,
    "respect-gitignore": _FLAG,
    "torch-version": (
        lambda value: isinstance(value, str) and _VERSION.fullmatch(value),
        'a version in quotes, such as "2.4"',
    ),
    "hot-functions": _STRINGS,
    "seed-functions": _STRINGS,
    "flag-weight-init": _FLAG,
    "ignore-output": (are_patterns, PATTERNS),
}


@dataclass(frozen=True)
class Overrides:
    """What the command line says; it outranks every file."""

    select: list[str] | None = None
    extend_select: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    isolated: bool = False
    force_exclude: bool = False


@dataclass(frozen=True)
class Profile:
    """All that a file's findings depend on, apart from its content."""

    codes: frozenset[str]
    options: RuleOptions = field(default_factory=RuleOptions)
    observed: FileObservations | None = None  # with `--trace`

    @cached_property
    def key(self) -> str:
        return xxh3_64_hexdigest(ascii((sorted(self.codes), self.options, self.observed)).encode())

    @cached_property
    def options_key(self) -> str:
        return xxh3_64_hexdigest(ascii(self.options).encode())


@dataclass(frozen=True)
class Settings:
    """One settings file, or the defaults, with the command line applied."""

    root: Path  # patterns are relative to this folder
    from_file: bool
    profile: Profile
    exclude: "GitIgnoreSpec | None"  # nothing for the default patterns
    per_file_ignores: "list[tuple[GitIgnoreSpec, list[str]]]"
    force_exclude: bool
    respect_gitignore: bool

    def profile_for(self, path: Path) -> Profile:
        if not self.per_file_ignores:
            return self.profile
        name = _relative(path, self.root)
        ignored = [
            prefix
            for pattern, prefixes in self.per_file_ignores
            if pattern.match_file(name)
            for prefix in prefixes
        ]
        if not ignored:
            return self.profile
        return Profile(selection.adjust(self.profile.codes, [], ignored), self.profile.options)

    def excludes(self, path: Path, *, is_folder: bool = False, below: Path | None = None) -> bool:
        """With `below`, only the part of the path under that folder counts."""
        name = _relative(path, below or self.root)
        if self.exclude is None:
            return not _DEFAULT_NAMES.isdisjoint(name.split("/"))
        return self.exclude.match_file(name + "/" * is_folder)


def _relative(path: Path, root: Path) -> str:
    absolute, prefix = os.path.abspath(path), os.path.join(root, "")
    if absolute.startswith(prefix):  # pathlib takes ten times as long, for every file of a project
        return absolute.removeprefix(prefix).replace(os.sep, "/")
    path = Path(absolute)
    return path.relative_to(root if path.is_relative_to(root) else path.anchor).as_posix()


class SettingsFinder:
    """Gives each path the nearest `detlint.toml`, or `pyproject.toml` with `[tool.detlint]`."""

    def __init__(self, overrides: Overrides | None = None, project: Path | None = None) -> None:
        self._project = project or Path.cwd()
        self._overrides = overrides or Overrides()
        self._by_folder: dict[Path, Settings] = {}
        self._defaults = replace(
            _build({}, self._project / "defaults", self._overrides), from_file=False
        )

    def for_file(self, path: Path) -> Settings:
        return self.for_folder(Path(os.path.abspath(path)).parent)

    def for_folder(self, folder: Path) -> Settings:
        folder = Path(os.path.abspath(folder))
        if folder not in self._by_folder:
            self._by_folder[folder] = self._find(folder)
        return self._by_folder[folder]

    def excludes(self, path: Path, *, forced_only: bool = False) -> bool:
        """Whether a walk from the project's folder would pass `path` by."""
        path = Path(os.path.abspath(path))
        inside = [each for each in path.parents if each.is_relative_to(self._project)]
        nearest = [] if os.path.isdir(path) else [path.parent]
        for folder in reversed(inside or nearest):
            settings = self.for_folder(folder)
            step = folder / path.relative_to(folder).parts[0]
            if (settings.force_exclude or not forced_only) and settings.excludes(
                step, is_folder=os.path.isdir(step)
            ):
                return True
        return False

    def _find(self, folder: Path) -> Settings:
        if self._overrides.isolated:
            return self._defaults
        for path in (folder / name for name in NAMES):
            if os.path.isfile(path) and (table := read_table(path)) is not None:
                return _build(table, path, self._overrides)
        return self._defaults if folder.parent == folder else self.for_folder(folder.parent)


def _validate(table: Table, where: str) -> None:
    for key, value in table.items():
        if key not in _KEYS:
            hint = selection.suggestion(key, _KEYS) or f"; the settings are {', '.join(_KEYS)}"
            raise DetlintError(f"{where}: unknown setting `{key}`{hint}")
        is_valid, expected = _KEYS[key]
        if not is_valid(value):
            raise DetlintError(f"{where}: `{key}` must be {expected}")


def _build(table: Table, path: Path, overrides: Overrides) -> Settings:
    where = display_name(path)
    _validate(table, where)
    excluded = [*table.get("exclude", DEFAULT_EXCLUDE), *table.get("extend-exclude", [])]
    return Settings(
        root=path.parent,
        from_file=True,
        profile=Profile(_codes(table, where, overrides), _options(table)),
        exclude=None if excluded == list(DEFAULT_EXCLUDE) else _patterns(excluded, where),
        per_file_ignores=[
            (_per_file_pattern(pattern, where), _selectors(codes, where))
            for pattern, codes in table.get("per-file-ignores", {}).items()
        ],
        force_exclude=overrides.force_exclude or table.get("force-exclude", False),
        respect_gitignore=table.get("respect-gitignore", True),
    )


def compile_patterns(lines: list[str]) -> "GitIgnoreSpec":
    """Raises `ValueError` if one is malformed."""
    from pathspec import GitIgnoreSpec  # slow to import, and a named file needs no pattern

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `re` remarks on `[[`, which is an ordinary pattern
            return GitIgnoreSpec.from_lines(lines)
    except re.error as error:
        raise ValueError(error.msg) from None


def _patterns(lines: list[str], where: str) -> "GitIgnoreSpec":
    try:
        return compile_patterns([re.sub(r"^\./", "/", line) for line in lines])
    except ValueError as error:
        raise DetlintError(f"{where}: invalid file pattern: {error}") from None


def _per_file_pattern(pattern: str, where: str) -> "GitIgnoreSpec":
    return _patterns(["*", pattern] if pattern.startswith("!") else [pattern], where)


def _selectors(given: list[str], where: str) -> list[str]:
    return [selection.normalise(each, where) for each in given]


def _codes(table: Table, where: str, overrides: Overrides) -> frozenset[str]:
    always = frozenset({selection.UNREADABLE_FILE})
    codes = selection.adjust(
        always if "select" in table else selection.default_codes(),
        _selectors([*table.get("select", []), *table.get("extend-select", [])], where),
        _selectors(table.get("ignore", []), where),
    )
    return selection.adjust(
        codes if overrides.select is None else always,
        _selectors(overrides.select or [], "--select")
        + _selectors(overrides.extend_select, "--extend-select"),
        _selectors(overrides.ignore, "--ignore"),
    )


def _options(table: Table) -> RuleOptions:
    version = _VERSION.fullmatch(table.get("torch-version", ""))
    return RuleOptions(
        torch_version=(int(version[1]), int(version[2])) if version else RuleOptions.torch_version,
        hot_functions=tuple(table.get("hot-functions", ())),
        seed_functions=tuple(table.get("seed-functions", ())),
        flag_weight_init=table.get("flag-weight-init", False),
    )
