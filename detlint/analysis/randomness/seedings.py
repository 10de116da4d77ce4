"""Finds the calls that seed a generator, and those that might.

torch.manual_seed(0)   # seeds torch's global generator
utils.setup(args)      # may seed any of them
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.numba_kernels import in_numba_kernel
from detlint.analysis.semantic.outside import CONSTANT_SEED, Act, Link
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    last_name,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.values.infer import Values
from detlint.analysis.values.value import ValueKind

_EVERY_LIBRARY = frozenset(Library)
_RUNS_UNSEEN_CODE = name_set("builtins.exec runpy.run_module runpy.run_path")
_NEVER_SEED = sys.stdlib_module_names | name_set(
    "PIL cv2 matplotlib numpy pandas scipy sklearn torch tqdm wandb"
)


@dataclass(frozen=True)
class Seeding:
    """A call that gives generators their first state."""

    call: cst.Call
    seed: cst.BaseExpression | None
    libraries: frozenset[Library] = frozenset()  # the global generators that it seeds
    generator: cst.BaseExpression | None = None  # or the one generator
    chain: tuple[Link, ...] = ()  # where it happens, if that is in another file
    is_constant: bool = False  # that file spells the seed out, and `seed` is only the call

    @property
    def label(self) -> str:
        return f"`{dotted(self.call.func) or last_name(self.call.func)}()`"


class Seedings:
    """The seedings of one file."""

    def __init__(self, values: Values, seed_functions: tuple[str, ...]) -> None:
        self._values = values
        self._tree, self._names, self._calls = values.tree, values.names, values.calls
        self._elsewhere, self._patterns = values.elsewhere, seed_functions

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
        elsewhere = [each.library for each in self._elsewhere.anywhere(Act.RESTORE)]
        return bool(self._calls.to(*restorers, *forks)) or library.name in elsewhere

    def in_other_files(self, library: Library) -> bool:
        """Whether anything that this file calls or imports may seed that global generator."""
        return any(each.library == library.name for each in self._elsewhere.anywhere(Act.SEED))

    def constant_ones_elsewhere(self) -> Iterator[Seeding]:
        """The calls of other files' functions that seed with a number of their own."""
        for call in self._elsewhere.callees:
            seeds = self._elsewhere.effects(call, Act.SEED)
            if seeds and not self.at(call) and all(s.label == CONSTANT_SEED for s in seeds):
                libraries = frozenset(Library[each.library] for each in seeds if not each.later)
                if isinstance(call, cst.Call) and libraries:
                    yield Seeding(call, call, libraries, chain=seeds[0].chain, is_constant=True)

    def restored_by(self, call: cst.Call) -> Library | None:
        callee = self._names.callee(call)
        return (
            Library.TORCH
            if callee == "torch.fork_rng"
            else random_apis.GLOBAL_RESTORERS.get(callee)
        )

    def hands_on(self, library: Library) -> bool:
        """Whether a seeding function is used as a value, so that its call is out of sight."""
        return library in self._handed_on

    @cached_property
    def _handed_on(self) -> set[Library | None]:
        holders: list[cst.Arg | cst.Assign | cst.DictElement | cst.Element]
        holders = self._tree.all(cst.Arg, cst.Assign, cst.DictElement, cst.Element)
        named = (
            each.value for each in holders if conventions.looks_like_seed(last_name(each.value))
        )
        return {random_apis.GLOBAL_SEEDERS.get(self._names.qualified(each) or "") for each in named}

    def may_seed(self, call: cst.Call) -> bool:
        """Whether code that we cannot see might seed the global generators here."""
        callee, label = self._names.callee(call), last_name(call.func)
        if callee in _RUNS_UNSEEN_CODE:
            return True
        if callee.partition(".")[0] in _NEVER_SEED or self.at(call) or label == "add_argument":
            return False
        if self._elsewhere.effects(call, Act.MAY_SEED):
            return True
        return self._looks_like_it_seeds(call, callee, label) and not (
            self._calls.target(call) or self._calls.constructed(call) or self._is_seen(call)
        )

    def _looks_like_it_seeds(self, call: cst.Call, callee: str, label: str) -> bool:
        if conventions.looks_like_seeding(label) or self._is_given_a_seed(call):
            spelled = dotted(call.func) or ""
            return bool(callee) or not conventions.looks_like_seeding_only_itself(spelled)
        if callee.startswith(("transformers.", "trl.")) and conventions.looks_like_trainer(label):
            return True
        if not callee:
            return False
        takes_settings = conventions.looks_like_settings(
            *(last_name(arg.value) for arg in call.args)
        )
        return takes_settings or conventions.looks_like_start_up(label)

    def is_fallback(self, node: cst.CSTNode) -> bool:
        """Whether `node` only runs when the user has given no seed or generator."""
        tested = [name for test, _ in self._tree.conditions_of(node) for name in self._labels(test)]
        return conventions.looks_like_seeding(*tested) or conventions.looks_like_randomness(*tested)

    def _is_given_a_seed(self, call: cst.Call) -> bool:
        return self._mentions_a_seed and any(
            conventions.looks_like_seed(*self._labels(arg)) for arg in call.args
        )

    @cached_property
    def _mentions_a_seed(self) -> bool:
        return conventions.looks_like_seed(*set(self._labels(self._tree.module)))

    def _labels(self, node: cst.CSTNode) -> list[str]:
        keywords = [last_name(arg.keyword) for arg in self._tree.within(node, cst.Arg)]
        return self._tree.labels(node) + keywords

    def _recognise(self, call: cst.Call) -> Seeding | None:
        callee = self._names.callee(call)
        seed = call.args[0].value if call.args else None
        if library := random_apis.GLOBAL_SEEDERS.get(callee):
            compiled = in_numba_kernel(call, self._tree, self._names)
            return Seeding(call, seed, frozenset(() if compiled else (library,)))
        if self._is_declared(call, callee):
            return Seeding(call, seed or call, _EVERY_LIBRARY)
        if self._is_seen(call):
            return self._by_helper(call)
        if callee.rpartition(".")[2] in random_apis.SEED_EVERYTHING:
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

    def _is_seen(self, call: cst.Call) -> bool:
        callee = self._elsewhere.callee(call)
        return callee is not None and callee.complete

    def _by_helper(self, call: cst.Call) -> Seeding | None:
        """A function of another file that does nothing but seed with what it is given."""
        callee = self._elsewhere.callee(call)
        seeds = self._elsewhere.effects(call, Act.SEED)
        others = self._elsewhere.effects(call, Act.DRAW, Act.WEIGHTS, Act.STEP, Act.TRAIN)
        names = {each.label for each in seeds}
        if not callee or others or len(names) != 1 or not names <= set(callee.parameters):
            return None
        seed = argument(call, seeds[0].label, callee.parameters.index(seeds[0].label))
        libraries = frozenset(Library[each.library] for each in seeds)
        return Seeding(call, seed, libraries, chain=seeds[0].chain) if seed else None

    def _is_declared(self, call: cst.Call, callee: str) -> bool:
        titles = (callee, dotted(call.func) or "", last_name(call.func)) if self._patterns else ()
        return any(fnmatchcase(title, pattern) for title in titles for pattern in self._patterns)
