"""Finds the calls that seed a generator, and those that might."""

import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import libcst as cst

from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import (
    dotted,
    last_name,
    method_name,
    name_set,
    receiver,
    words,
)
from detlint.analysis.values.infer import Values
from detlint.analysis.values.value import ValueKind

_EVERY_LIBRARY = frozenset(Library)
_NEVER_SEED = sys.stdlib_module_names | name_set(
    "PIL cv2 matplotlib numpy pandas scipy sklearn torch tqdm wandb"
)
_SEEDING_WORDS = name_set("determinism deterministic reproducibility reproducible rng seed seeds")
_SEEDS = name_set("seed seeds")
_SEED_ONLY_THEMSELVES = name_set("env envs log logger space writer")
_SETTINGS = name_set("args cfg conf config flags hparams opt options opts")


@dataclass(frozen=True)
class Seeding:
    call: cst.Call
    seed: cst.BaseExpression | None
    libraries: frozenset[Library] = frozenset()  # the global generators that it seeds
    generator: cst.BaseExpression | None = None  # or the one generator

    @property
    def label(self) -> str:
        return f"`{dotted(self.call.func) or last_name(self.call.func)}()`"


class Seedings:
    def __init__(self, values: Values, seed_functions: tuple[str, ...]) -> None:
        self._values = values
        self._tree, self._names, self._calls = values.tree, values.names, values.calls
        self._patterns = seed_functions

    @cached_property
    def _by_call(self) -> dict[int, Seeding]:
        found = map(self._recognise, self._tree.all(cst.Call))
        return {id(seeding.call): seeding for seeding in found if seeding}

    def all(self) -> list[Seeding]:
        return list(self._by_call.values())

    def at(self, call: cst.CSTNode | None) -> Seeding | None:
        return self._by_call.get(id(call))

    def of(self, library: Library, calls: list[cst.Call] | None = None) -> list[Seeding]:
        """The seedings of a global generator, among these calls or in the whole file."""
        found = self.all() if calls is None else filter(None, map(self.at, calls))
        return [seeding for seeding in found if library in seeding.libraries]

    def restores(self, library: Library) -> bool:
        """Whether the file ever puts a global generator back into a saved state."""
        restorers = [name for name, each in random_apis.GLOBAL_RESTORERS.items() if each is library]
        forks = ["torch.fork_rng"] if library is Library.TORCH else []
        return bool(self._calls.to(*restorers, *forks))

    def hands_on(self, library: Library) -> bool:
        """Whether a seeding function is used as a value, so that its call is out of sight."""
        return library in self._handed_on

    @cached_property
    def _handed_on(self) -> set[Library | None]:
        holders = self._tree.all(cst.Arg) + self._tree.all(cst.Element)
        named = (each.value for each in holders if last_name(each.value).endswith("seed"))
        return {random_apis.GLOBAL_SEEDERS.get(self._names.qualified(each) or "") for each in named}

    def may_seed(self, call: cst.Call) -> bool:
        """Whether code that we cannot see might seed the global generators here."""
        callee, label = self._names.callee(call), last_name(call.func)
        if callee.partition(".")[0] in _NEVER_SEED or self.at(call) or label == "add_argument":
            return False
        if self._calls.target(call) or self._calls.constructed(call):
            return False
        if not callee and words(dotted(call.func) or "") & _SEED_ONLY_THEMSELVES:
            return False
        if words(label) & _SEEDING_WORDS or any(self._mentions(arg, _SEEDS) for arg in call.args):
            return True
        if callee.startswith(("transformers.", "trl.")) and label.endswith("Trainer"):
            return True
        if not callee:
            return False
        takes_settings = any(last_name(arg.value).lower() in _SETTINGS for arg in call.args)
        return takes_settings or bool(words(label) & {"init", "initialize", "setup"})

    def is_fallback(self, node: cst.CSTNode) -> bool:
        """Whether `node` only runs when the user has given no seed or generator."""
        tests = (test for test, _ in self._tree.conditions_of(node))
        return any(self._mentions(test, _SEEDING_WORDS | {"generator", "random"}) for test in tests)

    def _mentions(self, node: cst.CSTNode, wanted: frozenset[str]) -> bool:
        parts = self._tree.within(node, cst.Name, cst.Attribute, cst.Subscript)
        keywords = [arg.keyword for arg in self._tree.within(node, cst.Arg)]
        return any(words(last_name(part)) & wanted for part in (*parts, *keywords))

    def _recognise(self, call: cst.Call) -> Seeding | None:
        callee = self._names.callee(call)
        seed = call.args[0].value if call.args else None
        if library := random_apis.GLOBAL_SEEDERS.get(callee):
            return Seeding(call, seed, frozenset({library}))
        if self._seeds_everything(call, callee):
            return Seeding(call, seed or call, _EVERY_LIBRARY)
        if callee in random_apis.DEVICE_SEEDERS:
            return Seeding(call, seed)
        if callee in random_apis.SEEDED_AT_BIRTH:
            return Seeding(call, seed, generator=call)
        if callee or method_name(call) not in ("manual_seed", "seed"):
            return None
        known = self._values.of(receiver(call)).kind is ValueKind.GENERATOR
        if known or (method_name(call) == "manual_seed" and not self._calls.target(call)):
            return Seeding(call, seed, generator=receiver(call))
        return None

    def _seeds_everything(self, call: cst.Call, callee: str) -> bool:
        if callee.rpartition(".")[2] in random_apis.SEED_EVERYTHING:
            return True
        titles = (callee, dotted(call.func) or "", last_name(call.func)) if self._patterns else ()
        return any(fnmatchcase(title, pattern) for title in titles for pattern in self._patterns)
