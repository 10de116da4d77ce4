"""Where a program's seed is set: an option, a field of a class, a constant or a YAML key."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from detlint.analysis.conventions import looks_like_seed_value
from detlint.analysis.syntax.nodes import argument, is_none, last_name, literal, positional
from detlint.diagnose.files import SourceFile
from detlint.repair.program import Program

_OPTION_MAKERS = ("add_argument", "add_option", "option")
_YAML_SEED = re.compile(r"^(\w*seed)\s*:\s*\d", re.MULTILINE)
_ON_COMMAND_LINE = re.compile(r"(?:--?|\+*)[\w.-]*seed(?:=(\d+))?", re.IGNORECASE)


class Setting(NamedTuple):
    file: SourceFile
    node: cst.CSTNode
    name: str
    default: cst.BaseExpression | None
    argument: str = ""  # how the command line sets it, with `{}` for the number
    is_field: bool = False  # it is read as an attribute of the program's settings

    @property
    def label(self) -> str:
        return self.argument.partition("=")[0] or self.name

    @property
    def is_unset(self) -> bool:
        """Whether its default stands for "no seed"."""
        value = literal(self.default)
        is_negative = isinstance(value, int) and value < 0
        is_missing = self.default is None and self.argument.startswith("-")
        return is_missing or is_none(self.default) or is_negative


def seed_settings(program: Program) -> list[Setting]:
    """The one that is called just `seed` comes first."""
    found = [each for file in program.files("seed", "hydra") for each in _in_file(file)]
    found = [each for each in found if looks_like_seed_value(each.name)]
    return sorted(found, key=lambda each: (each.name.lower() != "seed", not each.argument))


def seed_on_command_line(words: list[str]) -> int | None:
    """The position of the word that ends in the seed's number."""
    for at, word in enumerate(words):
        if match := _ON_COMMAND_LINE.fullmatch(word):
            if match[1]:
                return at
            if word.startswith("-") and "".join(words[at + 1 : at + 2]).isdigit():
                return at + 1
    return None


def _in_file(file: SourceFile) -> Iterator[Setting]:
    tree = file.context.tree
    for call in tree.all(cst.Call):
        yield from _options(call, file)
    for binding in file.context.names.bindings.all:
        is_field = isinstance(binding.scope, cst.ClassDef)
        if binding.assigned is not None and (is_field or binding.scope is tree.module):
            value = binding.assigned
            if isinstance(value, cst.Call) and last_name(value.func) in ("field", "Field"):
                value = argument(value, "default") or value
            if is_none(value) or isinstance(literal(value), int):
                yield Setting(file, binding.site, binding.name, value, is_field=is_field)
    for entry in tree.all(cst.DictElement):
        key, value = literal(entry.key), entry.value
        if isinstance(key, str) and (is_none(value) or isinstance(literal(value), int)):
            yield Setting(file, entry, key, value)


def _options(call: cst.Call, file: SourceFile) -> Iterator[Setting]:
    words = [word for word in map(literal, positional(call)) if isinstance(word, str)]
    if last_name(call.func) in _OPTION_MAKERS and not argument(call, "action"):
        flags = sorted(filter(lambda word: word.startswith("-"), words), key=len)
        if flags and not argument(call, "nargs") and not argument(call, "required"):
            name = literal(argument(call, "dest"))
            name = name if isinstance(name, str) else flags[-1].lstrip("-").replace("-", "_")
            yield Setting(file, call, name, argument(call, "default"), flags[-1] + "={}", True)
    elif last_name(call.func) == "DEFINE_integer" and words:
        yield Setting(
            file, call, words[0], argument(call, "default", 1), f"--{words[0]}={{}}", True
        )
    elif file.context.names.callee(call) == "hydra.main":
        for name in _YAML_SEED.findall(_hydra_config(call, file)):
            yield Setting(file, call, name, call, name + "={}", True)


def _hydra_config(call: cst.Call, file: SourceFile) -> str:
    folder, name = (
        literal(argument(call, "config_path", 0)),
        literal(argument(call, "config_name", 1)),
    )
    if not isinstance(name, str):
        return ""
    path = Path(file.name).parent / (folder if isinstance(folder, str) else "") / name
    try:
        return path.with_suffix(".yaml").read_text(errors="replace")
    except OSError:
        return ""
