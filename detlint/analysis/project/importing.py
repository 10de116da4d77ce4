"""What a script's imports run, and what the files behind them could do in calls that we miss.

tables.py:  NOISE = torch.randn(8)
train.py:   import tables   # draws, before any seeding below
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from detlint.analysis.project.call_effects import CallEffects, Deed, first_of_each
from detlint.analysis.project.objects import Callers, Resolver, Symbol, numbered
from detlint.analysis.project.summary import ANY_NAME, TOP_LEVEL, UNKNOWN, ImportSummary
from detlint.analysis.semantic.outside import Act, Effect

_AT_IMPORT = (Act.DRAW, Act.WEIGHTS, Act.SEED, Act.MAY_SEED)
_EXCUSING = (Act.SEED, Act.SEED_DEVICE, Act.RESTORE, Act.SET_EPOCH)


class Importing:
    """Answers for scripts."""

    def __init__(self, resolver: Resolver, callers: Callers, effects: CallEffects) -> None:
        self._resolver, self._callers, self._effects = resolver, callers, effects
        self._summaries, self._modules = resolver.summaries, resolver.modules
        self._imported: dict[str, list[tuple[ImportSummary, str]]] = {}
        self._top_deeds: dict[str, list[Deed]] = {}
        self._excuses: dict[str, list[tuple[Symbol, Effect]]] = {}

    def effects(self, script: str) -> dict[int, tuple[Effect, ...]]:
        """By import statement. A file runs only at its first import."""
        deeds: dict[int, dict[Deed, str]] = {}
        loaded = {script}
        for statement, path in self._files(script):
            for each in self._loading(path, loaded) if statement.at_top else ():
                for deed in self._run_at_import(each):
                    deeds.setdefault(statement.number, {}).setdefault(deed, each)
        return {
            number: tuple(
                self._effects.effect(deed, Symbol(files[deed], TOP_LEVEL), explained=True)
                for deed in first_of_each(files)
            )
            for number, files in deeds.items()
        }

    def unseen(self, script: str) -> tuple[Effect, ...]:
        """What any function may do that is not plainly dead, as a registry could be its caller."""
        files = self._closure(script)
        return tuple(
            sorted(
                {
                    effect
                    for path in files - {script}
                    for symbol, effect in self._excuses_in(path)
                    if self._may_run(symbol, files, set())
                }
            )
        )

    def _files(self, importer: str) -> list[tuple[ImportSummary, str]]:
        """`import a.b` runs the package's file, then the module's."""
        if importer not in self._imported:
            summary, found = self._summaries[importer], []
            for statement in summary.imports:
                start = self._modules.start(statement.name, importer, summary.is_script)
                module, rest = start or (None, [])
                while module is not None:
                    if (path := self._modules.file(module)) and path in self._summaries:
                        found.append((statement, path))
                    module = self._modules.child(module, rest.pop(0)) if rest else None
            self._imported[importer] = found
        return self._imported[importer]

    def _loading(self, path: str, loaded: set[str]) -> Iterator[str]:
        if path not in loaded:
            loaded.add(path)
            for statement, inner in self._files(path):
                if statement.at_top:
                    yield from self._loading(inner, loaded)
            yield path

    def _run_at_import(self, path: str) -> list[Deed]:
        if path not in self._top_deeds:
            sites = enumerate(self._summaries[path].functions[TOP_LEVEL].sites)
            run = (each for each in sites if not each[1].under_main_guard)
            deeds = self._effects.of_sites(Symbol(path, TOP_LEVEL), run)
            self._top_deeds[path] = [d for d in deeds if d.act in _AT_IMPORT and not d.later]
        return self._top_deeds[path]

    def _closure(self, script: str) -> set[str]:
        found, pending = {script}, [script]
        for path in pending:
            more = {inner for _, inner in self._files(path)}
            if any(each.name == UNKNOWN for each in self._summaries[path].imports):
                return found | set(self._summaries)
            pending += more - found
            found |= more
        return found

    def _excuses_in(self, path: str) -> list[tuple[Symbol, Effect]]:
        if path not in self._excuses:
            self._excuses[path] = [
                (Symbol(path, number), Effect(Act(site.act), site.library))
                for number, function in numbered(self._summaries[path])
                for site in function.sites
                if site.act in _EXCUSING
                and not site.under_main_guard
                and self._effects.holds(path, site)
            ] + [
                (Symbol(path, TOP_LEVEL), Effect(Act.SEED, library))
                for library in self._summaries[path].seeders_handed_on
            ]
        return self._excuses[path]

    @cached_property
    def _handing_on(self) -> dict[str, set[str]]:
        """By the last part of an imported name, the files that use it as a value."""
        found = defaultdict(set)
        for path, summary in self._summaries.items():
            for name, reference, _ in summary.mentions:
                if name == ANY_NAME:
                    found[reference.replace(":", ".").rpartition(".")[2]].add(path)
        return found

    def _may_run(self, symbol: Symbol, files: set[str], asked: set[Symbol]) -> bool:
        function = self._resolver.function(symbol)
        if symbol.number == TOP_LEVEL or function.owner is not None or function.is_handed_on:
            return True
        if not files.isdisjoint(self._handing_on.get(function.name, ())):
            return True
        asked.add(symbol)
        return any(
            self._may_run(caller, files, asked)
            for caller, site in self._callers.named(function.name)
            if caller.path in files and caller not in asked and not site.under_main_guard
        )
