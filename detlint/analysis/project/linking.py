"""Joins the summaries of a project's files, and tells each file what the others contribute.

project = Project({"train.py": summarise(first), "net.py": summarise(second)})
Context(parsed, options, project.outside("train.py"))
"""

from collections.abc import Mapping
from functools import cached_property
from posixpath import basename, dirname

from detlint.analysis.libraries.random_apis import DATA_LOADERS
from detlint.analysis.project.call_effects import CallEffects, Deed, first_of_each
from detlint.analysis.project.hot_calls import hot_functions
from detlint.analysis.project.importing import Importing
from detlint.analysis.project.imports import Modules
from detlint.analysis.project.objects import Callers, Object, Resolver, Sort, Symbol, numbered
from detlint.analysis.project.summary import LoaderSummary, ModuleSummary, Site
from detlint.analysis.project.users import Users
from detlint.analysis.semantic.outside import (
    FETCHING_METHODS,
    Act,
    Arbitrary,
    Callee,
    Effect,
    HotCaller,
    Link,
    Outside,
    Served,
    Sketch,
    Unordered,
)

_MODULE = Sketch("MODULE", "UNKNOWN")


class Project:
    """Paths are relative to the project's root. A file that does not parse has no summary."""

    def __init__(self, summaries: Mapping[str, ModuleSummary | None]) -> None:
        self._summaries = {path: each for path in sorted(summaries) if (each := summaries[path])}
        modules = Modules(summaries, {p: s.added_to_path for p, s in self._summaries.items()})
        self.callers = Callers(self._summaries, modules)
        self.resolver = Resolver(self._summaries, modules, self.callers)
        self._effects = CallEffects(self.resolver)
        self._importing = Importing(self.resolver, self.callers, self._effects)

    def outside(self, path: str) -> Outside:
        summary = self._summaries.get(path)
        if summary is None:
            return Outside()
        sites = (site for _, each in numbered(summary) for site in each.sites if site.callee)
        callees = {site.number: found for site in sites if (found := self._callee(path, site))}
        classes = [Symbol(path, number) for number in range(len(summary.classes))]
        served = {
            each.number: Served(
                self._cloned.get(each), self._sent.get(each), self._shared.get(each)
            )
            for each in classes
        }
        return Outside(
            callees,
            dict(sorted(self._hot.get(path, {}).items())),
            {each.number: bases for each in classes if (bases := self._inherited(each))},
            {number: each for number, each in served.items() if any(each)},
            self._importing.effects(path) if summary.is_script else {},
            self._importing.unseen(path) if summary.is_script else self._fixtures(path),
            users=self._users.of(path),
            near_accelerator=bool(summary.imports) and self._uses_accelerator,
        )

    @cached_property
    def _users(self) -> Users:
        return Users(self.resolver)

    @cached_property
    def _uses_accelerator(self) -> bool:
        return any(each.uses_accelerator for each in self._summaries.values())

    def _callee(self, path: str, site: Site) -> Callee | None:
        """Nothing where it would tell the file nothing, so that fewer edits reach its findings."""
        reached = [r for r in self._effects.reached(path, site) if r.target.symbol.path != path]
        called = self.resolver.resolve(path, site.callee)
        made = [each for each in called if each.sort is Sort.CLASS and each.symbol.path != path]
        if not reached and not made:
            return None
        starts: dict[Deed, Symbol] = {}
        for each in reached:
            for deed in self._effects.through(each, site._replace(in_loop=False)):
                starts.setdefault(deed, each.target.symbol)
        explained = self._summaries[path].is_script
        effects = tuple(
            self._effects.effect(deed, starts[deed], explained=explained or deed.act is Act.SEED)
            for deed in first_of_each(starts)
        )
        callee = Callee(effects, self._effects.is_complete(path, site))
        if callee.complete and not site.indirect:
            callee = self._described(callee, called)
        tells = (
            effects
            or site.act
            or callee.is_loader
            or callee.returns
            or callee.readback
            or callee.unordered
        )
        return callee if tells else None

    def _described(self, callee: Callee, called: list[Object]) -> Callee:
        if all(each.sort is Sort.CLASS and self._is_module(each.symbol) for each in called):
            return callee._replace(returns=_MODULE)
        if all(each.sort is Sort.CLASS and self._is_loader(each.symbol) for each in called):
            return callee._replace(is_loader=True)
        functions = [each.symbol for each in called if each.sort is Sort.FUNCTION]
        if len(functions) != 1:
            return callee
        path, function = functions[0].path, self.resolver.function(functions[0])
        returned = self.resolver.resolve(path, function.returns)
        builds = returned and all(
            each.sort is Sort.INSTANCE and self._is_module(each.symbol) for each in returned
        )
        readback = function.readback and Link(path, *function.readback, "reads it to the host")  # type: ignore[call-arg]
        if function.unordered:
            kind, row, column = function.unordered
            made = Link(path, row, column, "the order comes from here")
            callee = callee._replace(unordered=Unordered(Arbitrary(kind), made))
        return callee._replace(
            returns=_MODULE if builds else function.sketch and Sketch(*function.sketch),
            parameters=tuple(function.parameters) if callee.effects else (),
            readback=readback,
        )

    def _is_module(self, symbol: Symbol) -> bool:
        return any(self.resolver.definition(c).is_module for c in self.resolver.ancestry(symbol))

    def _is_loader(self, symbol: Symbol) -> bool:
        lineage = list(map(self.resolver.definition, self.resolver.ancestry(symbol)))
        is_loader = any(DATA_LOADERS.intersection(each.base_names) for each in lineage)
        return is_loader and all(each.hands_on_options for each in lineage)

    def _inherited(self, symbol: Symbol) -> tuple[str, ...]:
        foreign = (each for each in self.resolver.ancestry(symbol) if each.path != symbol.path)
        return tuple(name for each in foreign for name in self.resolver.definition(each).base_names)

    def _fixtures(self, path: str) -> tuple[Effect, ...]:
        return tuple(
            effect
            for folder, effect in self._seeding_fixtures
            if not folder or path.startswith(f"{folder}/")
            if "test" in basename(path)
        )

    @cached_property
    def _seeding_fixtures(self) -> list[tuple[str, Effect]]:
        return [
            (dirname(path), Effect(deed.act, deed.library))
            for path, summary in self._summaries.items()
            if basename(path) == "conftest.py"
            for number, function in numbered(summary)
            if function.autouse
            for deed in self._effects.of_function(Symbol(path, number))
            if deed.act is Act.SEED
        ]

    @cached_property
    def _hot(self) -> dict[str, dict[int, HotCaller]]:
        return hot_functions(self.resolver)

    @cached_property
    def _cloned(self) -> dict[Symbol, Link]:
        loaders = {path: each.cloning_loaders for path, each in self._summaries.items()}
        return self._served(loaders, Sort.INSTANCE, "this loader copies it into each worker")

    @cached_property
    def _shared(self) -> dict[Symbol, Link]:
        loaders = {
            path: tuple(loader for loader in each.cloning_loaders if loader.several_workers)
            for path, each in self._summaries.items()
        }
        return self._served(loaders, Sort.INSTANCE, "this loader has several workers")

    @cached_property
    def _sent(self) -> dict[Symbol, Link]:
        loops = {path: each.sending_loops for path, each in self._summaries.items()}
        return self._served(loops, Sort.LOADER, "its batches are sent to the device here")

    def _served(
        self, uses: dict[str, tuple[LoaderSummary, ...]], sort: Sort, message: str
    ) -> dict[Symbol, Link]:
        found: dict[Symbol, Link] = {}
        for path, own in uses.items():
            for use in own:
                for each in self.resolver.resolve(path, use.objects):
                    lineage = self.resolver.ancestry(each.symbol) if each.sort is sort else []
                    # Only the nearest class that fetches samples runs in the loader.
                    for owner in [c for c in lineage if self._fetches(c)][:1]:
                        found.setdefault(owner, Link(path, use.row, use.column, message))
        return found

    def _fetches(self, symbol: Symbol) -> bool:
        members = self.resolver.definition(symbol).members
        return any(name in members for name in FETCHING_METHODS)
