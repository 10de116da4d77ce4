"""What a call does, with all that it leads to in any file: what it seeds, draws and trains.

utils.py:  def start(seed): torch.manual_seed(seed)
train.py:  start(0)   # seeds torch
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from detlint.analysis.conventions import looks_like_trainer
from detlint.analysis.project.objects import Object, Resolver, Sort, Symbol
from detlint.analysis.project.summary import Site
from detlint.analysis.semantic.fixed_point import Question, Solver
from detlint.analysis.semantic.outside import CONSTANT_SEED, Act, Effect, Link

# These lead to findings, so they do not count where the function may be another program's.
_ACCUSING = (Act.DRAW, Act.WEIGHTS, Act.DROPOUT, Act.RESUME, Act.SHUFFLE_BY_EPOCH)
# A trainer, or whoever is handed the object, calls these.
_CALLED_LATER = ("forward", "training_step", "setup", "train_dataloader")
_DOES = {
    Act.DRAW: "draws",
    Act.WEIGHTS: "draws the first weights",
    Act.DROPOUT: "draws while the model trains",
    Act.SEED: "seeds",
    Act.RESUME: "loads the checkpoint",
    Act.SHUFFLE_BY_EPOCH: "shuffles by the epoch",
}


class Deed(NamedTuple):
    """An `Effect`, with the place where it happens instead of the way there."""

    act: Act
    library: str
    later: bool
    function: Symbol
    position: int  # among the function's sites
    switch: str = ""  # the parameter by which a caller can avoid it

    @property
    def place(self) -> tuple[Symbol, int]:
        return self.function, self.position


class Reached(NamedTuple):
    """A function that a call runs, or has run later."""

    target: Object
    later: bool


class CallEffects:
    """Each function's deeds: the first of each kind, in the order that they happen."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._symbols: dict[Symbol, Symbol] = {}  # the solver tells subjects apart by identity
        self._reached: dict[int, list[Reached]] = {}
        nothing: tuple[Deed, ...] = ()
        unknown = (Deed(Act.MAY_SEED, "", False, Symbol("", 0), 0),)
        self._deeds = Question(Solver(lambda each: each), self._find, nothing, unknown)

    def of_function(self, symbol: Symbol) -> tuple[Deed, ...]:
        return self._deeds(self._symbols.setdefault(symbol, symbol))

    def of_sites(self, symbol: Symbol, wanted: Iterable[tuple[int, Site]]) -> tuple[Deed, ...]:
        deeds: list[Deed] = []
        for position, site in wanted:
            for reached in self.reached(symbol.path, site):
                found = self.through(reached, site)
                if site.seed == CONSTANT_SEED:  # this call, not its helper, decides the seed
                    found = (_made_at(each, symbol, position) for each in found)
                deeds += (_behind(site, each) for each in found) if site.switch else found
            if site.act and self.holds(symbol.path, site):
                deed = Deed(Act(site.act), site.library, site.later, symbol, position)
                deeds.append(_behind(site, deed))
        return first_of_each(deeds)

    def reached(self, path: str, site: Site) -> list[Reached]:
        if not site.callee:
            return []
        if id(site) not in self._reached:
            resolver = self._resolver
            found = [Reached(each, site.later) for each in resolver.targets(path, site)]
            for made in resolver.resolve(path, site.callee):
                for name in _CALLED_LATER if made.sort is Sort.CLASS else ():
                    found += [Reached(each, True) for each in resolver.methods(made, name)]
            self._reached[id(site)] = found
        return self._reached[id(site)]

    def through(self, reached: Reached, site: Site) -> Iterator[Deed]:
        for deed in self.of_function(reached.target.symbol):
            if deed.switch and self._is_off(deed.switch, reached.target.symbol, site):
                continue
            if reached.target.sure or deed.act not in _ACCUSING:
                act = Act.TRAIN if deed.act is Act.STEP and site.in_loop else deed.act
                later = deed.later or reached.later
                yield Deed(act, deed.library, later, deed.function, deed.position)

    def _is_off(self, switch: str, called: Symbol, call: Site) -> bool:
        """As the draw in `def load(shuffle): if shuffle: ...` is, by `load(False)`."""
        function = self._resolver.function(called)
        if switch not in function.parameters or call.indirect:
            return False
        keys = {switch, function.parameters.index(switch)}
        is_left_out = call.given is not None and keys.isdisjoint(call.given)
        return switch in function.off_by_default if is_left_out else not keys.isdisjoint(call.off)

    def holds(self, path: str, site: Site) -> bool:
        """That a call seeds is a guess from its name, which its code overrules."""
        return site.act not in (Act.SEED, Act.MAY_SEED) or not self.is_complete(path, site)

    def is_complete(self, path: str, site: Site) -> bool:
        """Whether the project holds all that the call may run."""
        found = [self._resolver.resolve(path, [each]) for each in site.callee]
        return bool(found) and all(any(map(self._is_seen, objects)) for objects in found)

    def effect(self, deed: Deed, start: Symbol, *, explained: bool) -> Effect:
        """`deed`, as a call of `start` shows it. A chain is only worth having for a finding."""
        if deed.act not in _DOES:
            return Effect(deed.act, deed.library, deed.later)
        site = self._resolver.function(deed.function).sites[deed.position]
        label = site.label if deed.act is not Act.SEED else site.seed * (deed.function == start)
        chain = self._chain(start, deed, set()) if explained else ()
        return Effect(deed.act, deed.library, deed.later, label, chain)

    def _find(self, symbol: Symbol) -> tuple[Deed, ...]:
        return self.of_sites(symbol, enumerate(self._resolver.function(symbol).sites))

    def _is_seen(self, called: Object) -> bool:
        """A library's trainer seeds in its constructor, and so does a subclass of it."""
        if called.sort is not Sort.CLASS:
            return called.sure and bool(self._resolver.functions_run(called))
        lineage = self._resolver.ancestry(called.symbol)
        return not any(
            looks_like_trainer(base) and not self._resolver.resolve(each.path, [base])
            for each in lineage
            for base in self._resolver.definition(each).bases
        )

    def _chain(self, start: Symbol, deed: Deed, entered: set[Symbol]) -> tuple[Link, ...]:
        sites = self._resolver.function(start).sites
        if start == deed.function:
            site = sites[deed.position]
            return (Link(start.path, site.row, site.column, f"`{site.label}()` {_DOES[deed.act]}"),)
        entered.add(start)
        for site in sites:
            for target, _ in self.reached(start.path, site):
                deeds = self.of_function(target.symbol) if target.symbol not in entered else ()
                if any(each.place == deed.place for each in deeds) and (
                    rest := self._chain(target.symbol, deed, entered)
                ):
                    return Link(start.path, site.row, site.column, f"calls `{site.label}`"), *rest
        return ()


def _behind(site: Site, deed: Deed) -> Deed:
    return deed._replace(switch=site.switch) if deed.act in _ACCUSING else deed


def _made_at(deed: Deed, function: Symbol, position: int) -> Deed:
    return deed._replace(function=function, position=position) if deed.act is Act.SEED else deed


def first_of_each(deeds: Iterable[Deed]) -> tuple[Deed, ...]:
    """Weights that are loaded count last, since that undoes the draws before it."""
    found: dict[tuple[Act, str, bool, str], Deed] = {}
    for deed in deeds:
        key = deed.act, deed.library, deed.later, deed.switch
        if deed.act is Act.LOAD_WEIGHTS:
            found.pop(key, None)
        found.setdefault(key, deed)
    return tuple(found.values())
