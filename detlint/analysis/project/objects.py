"""Resolves a file's references to the modules, classes, functions and instances of the project.

net.py:    class Net(Base): ...
train.py:  Net()(x)   # runs `forward`, from `Net` or the nearest base that has one
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

from detlint.analysis.project.imports import Modules
from detlint.analysis.project.summary import (
    TOP_LEVEL,
    ClassSummary,
    FunctionSummary,
    ModuleSummary,
    Site,
)
from detlint.analysis.semantic.fixed_point import Question, Solver

_MOST_OBJECTS = 64


class Symbol(NamedTuple):
    """A function or a class."""

    path: str
    number: int


class Sort(int, Enum):
    """What kind of thing an `Object` is."""

    MODULE = auto()
    FUNCTION = auto()
    CLASS = auto()
    INSTANCE = auto()
    SELF = auto()  # an instance of the class, or of a subclass
    SUPER = auto()
    LOADER = auto()  # over an instance of the class


class Object(NamedTuple):
    """Something that a reference can stand for."""

    sort: Sort
    symbol: Symbol
    # False if it came through a parameter or an override, so that only some programs have it there.
    sure: bool = True


class Call(NamedTuple):
    """A site, and the function that holds it."""

    caller: Symbol
    site: Site


Objects = tuple[Object, ...]
_Lookup = Callable[[str, Iterable[str]], list[Object]]


@dataclass(frozen=True, order=True)
class _Reference:
    """One for each path and text, since the solver tells subjects apart by identity."""

    path: str
    text: str


class Resolver:
    """Answers on demand, and the same whatever was asked before."""

    def __init__(
        self, summaries: Mapping[str, ModuleSummary], modules: Modules, callers: "Callers | None"
    ) -> None:
        self.summaries, self.modules, self._callers = summaries, modules, callers
        self._references: dict[tuple[str, str], _Reference] = {}
        self._ancestries: dict[Symbol, list[Symbol]] = {}
        nothing: Objects = ()
        self._resolved = Question(Solver(lambda each: each), self._resolve, nothing, nothing)

    def function(self, symbol: Symbol) -> FunctionSummary:
        return self.summaries[symbol.path].functions[symbol.number]

    def definition(self, symbol: Symbol) -> ClassSummary:
        return self.summaries[symbol.path].classes[symbol.number]

    def resolve(self, path: str, references: Iterable[str]) -> list[Object]:
        found: list[Object] = []
        for text in references:
            key = path, text
            if key not in self._references:
                self._references[key] = _Reference(path, text)
            found += self._resolved(self._references[key])
        return found

    def targets(self, path: str, site: Site) -> list[Object]:
        """The functions that a call runs."""
        called = self.resolve(path, site.callee)
        return sorted({function for each in called for function in self.functions_run(each)})

    def functions_run(self, called: Object) -> list[Object]:
        if called.sort is Sort.FUNCTION:
            return [called]
        if called.sort is Sort.CLASS:
            return self.methods(called, "__init__") + self.methods(called, "__post_init__")
        if called.sort in (Sort.INSTANCE, Sort.SELF):
            return self.methods(called, "__call__") or self.methods(called, "forward")
        return []

    def methods(self, owner: Object, name: str) -> list[Object]:
        return [each for each in self.attribute(owner, name) if each.sort is Sort.FUNCTION]

    def ancestry(self, symbol: Symbol) -> list[Symbol]:
        """The class and its bases in the project, each before its own bases."""
        if symbol not in self._ancestries:
            found = [symbol]
            for each in found:
                found += [base for base in self._bases(each) if base not in found]
            self._ancestries[symbol] = found
        return self._ancestries[symbol]

    def attribute(self, owner: Object, name: str) -> list[Object]:
        if owner.sort is Sort.MODULE:
            return self._global(owner.symbol.path, name, self.resolve)
        if owner.sort in (Sort.FUNCTION, Sort.LOADER):
            return []
        lineage = self.ancestry(owner.symbol)[owner.sort is Sort.SUPER :]
        holder = next((each for each in lineage if name in self.definition(each).members), None)
        found = self._member(holder, name) if holder else []
        if owner.sort is Sort.SELF:
            holders = self._holders.get(name, ())
            below = (h for h in holders if h != holder and owner.symbol in self.ancestry(h))
            found += _unsure(each for holder in below for each in self._member(holder, name))
        return found if owner.sure else _unsure(found)

    def names_in(self, module: Object) -> set[str]:
        """What its file binds, and what `import *` brings there."""
        names: set[str] = set()
        modules = [module.symbol.path]
        for each in modules:
            if (path := self.modules.file(each)) and (summary := self.summaries.get(path)):
                names.update(summary.names)
                starred = self.resolve(path, [f"import:{star}" for star in summary.stars])
                new = {x.symbol.path for x in starred if x.sort is Sort.MODULE}
                modules += new.difference(modules)
        return names

    def _member(self, holder: Symbol, name: str) -> list[Object]:
        found: list[Object] = []
        for each in self.resolve(holder.path, self.definition(holder).members[name]):
            if each.sort is Sort.FUNCTION and self.function(each.symbol).is_property:
                found += self._returned(each)
            else:
                found.append(each)
        return found

    def _bases(self, symbol: Symbol) -> list[Symbol]:
        found = self._by_names(set(), symbol.path, self.definition(symbol).bases)
        return [each.symbol for each in found if each.sort is Sort.CLASS]

    def _by_names(
        self, seen: set[tuple[str, str]], path: str, texts: Iterable[str]
    ) -> list[Object]:
        """Follows imports and aliases only, so that no ancestry rests on an unsettled answer."""
        found: list[Object] = []
        lookup = partial(self._by_names, seen)
        for text in texts:
            if (path, text) not in seen:
                seen.add((path, text))
                root, *steps = text.split(" ")
                found += self._follow(
                    self._root(path, root, lookup), [s[1:] for s in steps], lookup
                )
        return found

    def _follow(self, found: list[Object], names: list[str], lookup: _Lookup) -> list[Object]:
        for name in names:
            modules = [each.symbol.path for each in found if each.sort is Sort.MODULE]
            found = [each for module in modules for each in self._global(module, name, lookup)]
        return found

    def _global(self, module: str, name: str, lookup: _Lookup) -> list[Object]:
        path, found = self.modules.file(module), []
        if path and path in self.summaries:
            bound = self.summaries[path].names.get(name)
            found = lookup(path, [f"global:{name}"] if bound is None else bound)
        # `from .net import net` hides the submodule from some importers, and not from others.
        child = self.modules.child(module, name)
        return found if child is None else [*found, Object(Sort.MODULE, Symbol(child, 0))]

    def _root(self, path: str, root: str, lookup: _Lookup) -> list[Object]:
        kind, _, name = root.partition(":")
        if kind == "global":
            return lookup(path, [f"import:{star} .{name}" for star in self.summaries[path].stars])
        if kind != "import":
            return [Object(_SORTS[kind], Symbol(path, int(name)))] if kind in _SORTS else []
        start = self.modules.start(name, path, self.summaries[path].is_script)
        if start is None:
            return []
        return self._follow([Object(Sort.MODULE, Symbol(start[0], 0))], start[1], lookup)

    def _resolve(self, reference: _Reference) -> Objects:
        path, (before, _, step) = reference.path, reference.text.rpartition(" ")
        if before:
            found = [x for each in self.resolve(path, [before]) for x in self._after(each, step)]
        elif step.startswith("parameter:"):
            found = self._passed(path, step)
        else:
            found = self._root(path, step, self.resolve)
        unique = sorted(set(found))
        return tuple(unique) if len(unique) <= _MOST_OBJECTS else ()

    def _after(self, before: Object, step: str) -> list[Object]:
        if step.startswith("."):
            return self.attribute(before, step[1:])
        if step == "loader":
            return [before._replace(sort=Sort.LOADER)] * (before.sort is Sort.INSTANCE)
        if before.sort is Sort.CLASS:
            return [before._replace(sort=Sort.INSTANCE)]
        return [x for function in self.functions_run(before) for x in self._returned(function)]

    def _returned(self, function: Object) -> list[Object]:
        found = self.resolve(function.symbol.path, self.function(function.symbol).returns)
        return found if function.sure else _unsure(found)

    def _passed(self, path: str, root: str) -> list[Object]:
        _, number, name = root.split(":")
        symbol = Symbol(path, int(number))
        parameters = self.function(symbol).parameters
        keys = (name, parameters.index(name) if name in parameters else None)
        return _unsure(
            each
            for caller, site in (self._callers.of(symbol) if self._callers else ())
            for key, references in site.objects
            if key in keys
            for each in self.resolve(caller.path, references)
        )

    @cached_property
    def _holders(self) -> dict[str, list[Symbol]]:
        """By member, the classes that have bases and so may override it."""
        found = defaultdict(list)
        for path, summary in self.summaries.items():
            for number, definition in enumerate(summary.classes):
                for name in definition.members if definition.bases else ():
                    found[name].append(Symbol(path, number))
        return found


class Callers:
    """Who calls a function by its own name, or a constructor by its class's.

    It follows no parameter, since what a parameter holds is found from the callers.
    """

    def __init__(self, summaries: Mapping[str, ModuleSummary], modules: Modules) -> None:
        self._resolver = Resolver(summaries, modules, callers=None)
        self._by_name: dict[str, dict[Symbol, list[Call]]] = {}

    def of(self, symbol: Symbol) -> list[Call]:
        function = self._resolver.function(symbol)
        names = [function.name]
        if function.name == "__init__" and function.owner is not None:
            names.append(self._resolver.definition(Symbol(symbol.path, function.owner)).name)
        return [call for name in names for call in self._by_target(name).get(symbol, ())]

    def named(self, name: str) -> list[Call]:
        """The calls of anything that is spelled so."""
        return self._by_label.get(name, [])

    def _by_target(self, name: str) -> dict[Symbol, list[Call]]:
        if name not in self._by_name:
            found = self._by_name[name] = defaultdict(list)
            for call in self.named(name):
                for target in self._resolver.targets(call.caller.path, call.site):
                    found[target.symbol].append(call)
        return self._by_name[name]

    @cached_property
    def _by_label(self) -> dict[str, list[Call]]:
        found = defaultdict(list)
        for path, summary in self._resolver.summaries.items():
            for number, function in numbered(summary):
                caller = Symbol(path, number)
                for site in function.sites:
                    if site.callee:
                        found[site.label.rpartition(".")[2]].append(Call(caller, site))
        return found


_SORTS = {"function": Sort.FUNCTION, "class": Sort.CLASS, "self": Sort.SELF, "super": Sort.SUPER}


def numbered(summary: ModuleSummary) -> Iterator[tuple[int, FunctionSummary]]:
    yield TOP_LEVEL, summary.functions[TOP_LEVEL]
    yield from enumerate(summary.functions[:TOP_LEVEL])


def _unsure(objects: Iterable[Object]) -> list[Object]:
    return [Object(each.sort, each.symbol, False) for each in objects]
