"""Recognises the calls that make a `DataLoader`, under whatever name.

class Endless(DataLoader): ...
make = DataLoader if weighted else Endless
make(data, shuffle=True)   # a loader, with `DataLoader`'s arguments
"""

from functools import cached_property

import libcst as cst

from detlint.analysis.libraries.random_apis import DATA_LOADERS
from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import argument, has_unpacking, method_name, receiver
from detlint.analysis.syntax.tree import Tree


class LoaderCalls:
    """The calls whose arguments are those of `DataLoader`, in order."""

    def __init__(self, tree: Tree, names: Names, calls: Calls) -> None:
        self._tree, self._names, self._calls = tree, names, calls

    def __contains__(self, call: cst.CSTNode | None) -> bool:
        return call in self._found

    def all(self) -> list[cst.Call]:
        return list(self._found)

    def hands_on_options(self, definition: cst.ClassDef) -> bool:
        """Whether a caller's `generator=` reaches the base class, and no other does."""
        constructor = self._calls.method(definition, "__init__")
        if constructor is None:
            return True
        if "generator" in self._tree.labels(constructor):
            return False
        starts = filter(self._starts_base, self._tree.within(constructor, cst.Call))
        return any(
            has_unpacking(each)
            and not argument(each, "generator")
            and not argument(each, "sampler")
            for each in starts
        )

    @cached_property
    def _found(self) -> dict[cst.Call, None]:
        if not any(self._names.is_mentioned(name.rpartition(".")[2]) for name in DATA_LOADERS):
            return dict.fromkeys(self._calls.to(*DATA_LOADERS))
        return dict.fromkeys(filter(self._makes_loader, self._tree.all(cst.Call)))

    def _makes_loader(self, call: cst.Call) -> bool:
        if callee := self._names.callee(call):
            return callee in DATA_LOADERS
        if self._starts_base(call):
            owner = self._tree.enclosing(call, cst.ClassDef)
            return self._is_subclass(owner) and not has_unpacking(call)
        if type(call.func) is not cst.Name:
            return False
        choices = walk(call.func, self._alternatives)
        ends = (each for each in choices if not self._alternatives(each))
        return choices.complete and len(choices) > 1 and all(map(self._is_loader_class, ends))

    def _alternatives(self, value: cst.CSTNode) -> list[cst.CSTNode]:
        if isinstance(value, cst.IfExp):
            return [value.body, value.orelse]
        if self._names.qualified(value):
            return []
        return [each.assigned or each.site for each in self._names.definitions(value)]

    def _is_loader_class(self, value: cst.CSTNode) -> bool:
        if not isinstance(value, cst.ClassDef):
            return self._names.qualified(value) in DATA_LOADERS
        if not self._is_subclass(value):
            return False
        constructor = self._calls.method(value, "__init__")
        if constructor is None:
            return True
        # One that spells out its base's arguments makes the loader there, in `super().__init__`.
        starts = filter(self._starts_base, self._tree.within(constructor, cst.Call))
        return any(
            has_unpacking(each) and not any(arg.keyword for arg in each.args) for each in starts
        )

    def _is_subclass(self, definition: cst.ClassDef | None) -> bool:
        return bool(definition and DATA_LOADERS.intersection(self._names.base_names(definition)))

    def _starts_base(self, call: cst.Call) -> bool:
        is_constructor = method_name(call) == "__init__"
        return is_constructor and self._names.callee(receiver(call)) == "builtins.super"
