"""Whether a line runs on every step, and why.

for x in loader:
    log(x)   # hot, and so is the body of `log`
"""

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.libraries.tensor_ops import HOOK_REGISTRARS
from detlint.analysis.semantic.fixed_point import Question, Solver
from detlint.analysis.semantic.outside import Link
from detlint.analysis.semantic.scopes import COMPREHENSIONS, Comprehension
from detlint.analysis.syntax.nodes import (
    NOT_LITERAL,
    dotted,
    has_unpacking,
    is_decorated,
    literal,
    method_name,
    parameters,
    receiver,
)
from detlint.analysis.training.loops import Loop, Loops, Unit
from detlint.analysis.training.rare_branches import RareBranches
from detlint.analysis.values.annotations import annotated
from detlint.analysis.values.infer import Values

_CACHES = ("cache", "cached_property", "lru_cache")
# The commonest parents, which neither repeat a child nor skip it.
_ALWAYS_ENTERED = frozenset(
    (cst.Arg, cst.Assign, cst.Attribute, cst.Expr, cst.Return, cst.SimpleStatementLine)
)


@dataclass(frozen=True)
class Hot:
    """How often a line runs, in the words that a finding uses."""

    unit: Unit
    why: str
    loop: Loop | None = None  # the hot loop, if it is in the same function
    chain: tuple[Link, ...] = ()  # the calls that lead here from other files

    @property
    def when(self) -> str:
        return f"on every {self.unit.value}, {self.why}"


class LocalHeat(NamedTuple):
    """The loop of a node's own function that repeats it, if there is one."""

    hot: Hot | None
    settled: bool  # it lies in a loop over steps, so the function's callers do not matter


class HotPaths:
    """Follows the loops over steps into the functions that they call."""

    def __init__(
        self, values: Values, loops: Loops, rare: RareBranches, hot_functions: tuple[str, ...]
    ) -> None:
        self._tree, self._calls, self._roles = values.tree, values.calls, values.roles
        self._names, self._elsewhere = values.names, values.elsewhere
        self._loops = loops
        self._patterns = hot_functions
        self._rare = rare
        self._local: dict[int, LocalHeat | None] = {}
        self._functions = Question(Solver(self._tree.order), self._judge, None, None)

    def is_possible(self, node: cst.CSTNode) -> bool:
        """A cheap first question, which most of a file fails."""
        function = self._tree.function_of(node)
        return self._in_loop[self._tree.order(node)] or bool(
            function and self.of_function(function)
        )

    @cached_property
    def _in_loop(self) -> list[bool]:
        table = [False] * len(self._tree)
        for loop in self._tree.all(cst.For, cst.While, *COMPREHENSIONS):
            self._tree.paint(table, loop, True)
        return table

    def of(self, node: cst.CSTNode) -> Hot | None:
        heat = self.in_function(node) if self.is_possible(node) else None
        if heat is None or heat.settled:
            return heat and heat.hot
        function, inner = self._tree.function_of(node), heat.hot
        if function and (hot := self.of_function(function)):
            return None if self._is_fallback(node, function) else _within(inner, hot)
        per_sample = inner and inner.unit is Unit.SAMPLE and not self._roles.is_set_up(function)
        return inner if per_sample else None

    def in_function(self, node: cst.CSTNode) -> LocalHeat | None:
        """What the node's own function shows. Nothing if it is cold however often that runs."""
        if id(node) not in self._local:
            self._local[id(node)] = None if self._roles.in_test(node) else self._local_heat(node)
        return self._local[id(node)]

    def _local_heat(self, node: cst.CSTNode) -> LocalHeat | None:
        inner = None
        for child, parent in self._tree.local_lineage(node):
            if type(parent) in _ALWAYS_ENTERED:
                continue
            if self._rare.seldom_enters(child, parent):
                return None
            loop = self._repeating(node, child, parent)
            unit = self._loops.unit(loop) if loop else Unit.OTHER
            if loop and unit.is_step:
                hot = Hot(unit, f"in {self._describe(loop)}", loop)
                return LocalHeat(_within(inner, hot), settled=True)
            if unit is Unit.EPOCH:
                return None
            if loop and unit is not Unit.OTHER:
                inner = inner or Hot(unit, f"in {self._describe(loop)}", loop)
        return LocalHeat(inner, settled=False)

    def _is_fallback(self, node: cst.CSTNode, function: cst.FunctionDef) -> bool:
        """Whether it takes an option that some call sets, and that none of the hot calls does."""
        for test, outcome in self._tree.conditions_of(node):
            subject = test
            wanted: object = True
            if isinstance(test, cst.Comparison) and type(test.comparisons[0].operator) is cst.Equal:
                subject, wanted = test.left, literal(test.comparisons[0].comparator)
            option = [each.site for each in self._names.definitions(subject)]
            if len(option) != 1 or type(option[0]) is not cst.Param or wanted is NOT_LITERAL:
                continue
            callers = self._calls.callers(function)
            hot = [call for call in callers if self.in_function(call)]
            given = [literal(self._calls.passed(c, option[0]) or option[0].default) for c in hot]
            is_off = all(each is not NOT_LITERAL and (each == wanted) != outcome for each in given)
            if 0 < len(hot) < len(callers) and is_off and not any(map(has_unpacking, hot)):
                return True
        return False

    def may_be_hot(self, function: cst.FunctionDef) -> bool:
        """A hot caller does not make it so if it sets up, is cached or runs a whole schedule."""
        once = function.name.value == "__init__" or is_decorated(function, *_CACHES)
        return not once and not self._loops.denoises(function)

    def of_function(self, function: cst.FunctionDef) -> Hot | None:
        return self._functions(function)

    def _judge(self, function: cst.FunctionDef) -> Hot | None:
        name, owner = function.name.value, self._tree.class_of(function)
        titles = [name, f"{owner.name.value}.{name}"] if owner else [name]
        if any(fnmatchcase(title, pattern) for title in titles for pattern in self._patterns):
            return Hot(Unit.STEP, f"since `hot-functions` names `{name}`")
        if not is_decorated(function, *_CACHES) and self._is_step_method(function, owner):
            return Hot(Unit.STEP, f"in `{name}`")
        callers = self._calls.callers(function)
        if callers and self.may_be_hot(function):
            for hot in filter(None, map(self.of, callers)):
                origin, indirect, _ = hot.why.partition(", which")
                why = f"{origin}, which {'leads to' if indirect else 'calls'} `{name}`"
                return Hot(hot.unit, why, chain=hot.chain)
        if caller := self._elsewhere.hot.get(function):
            return Hot(Unit(caller.unit), caller.why, chain=caller.chain)
        takers = self._calls.takers(function)
        found = (self._as_callback(function, call) for call in takers)
        return next(filter(None, found), None) if takers and self.may_be_hot(function) else None

    def _as_callback(self, function: cst.FunctionDef, taker: cst.Call) -> Hot | None:
        """What the call that is handed `function` shows of how often it runs."""
        name = function.name.value
        if method_name(taker) in HOOK_REGISTRARS:
            trains = self._loops.has_training
            return Hot(Unit.STEP, f"in the hook `{name}`") if trains else None
        hot = self.of(taker)
        keeper = dotted(receiver(taker)) if method_name(taker) else None
        if not hot and keeper and not self._names.callee(taker) and self._takes_tensor(function):
            hot = next(filter(None, map(self.of, self._calls.on(keeper))), None)
        if hot is None:
            return None
        origin = hot.why.partition(", which")[0]
        return Hot(hot.unit, f"{origin}, which may call back `{name}`", chain=hot.chain)

    def _takes_tensor(self, function: cst.FunctionDef) -> bool:
        declared = filter(None, (each.annotation for each in parameters(function)))
        return any(annotated(each.annotation, self._names).is_tensor for each in declared)

    def _is_step_method(self, function: cst.FunctionDef, owner: cst.ClassDef | None) -> bool:
        name = function.name.value
        if conventions.looks_like_step_method(name) and (owner or name != "forward"):
            return True
        if owner and name == "step":
            if "closure" in (param.name.value for param in parameters(function)):
                return True  # the signature of torch's optimisers
            titles = [owner.name.value, *self._roles.base_names(owner)]
            return any(
                conventions.looks_like_stepping_class(title)
                and not conventions.looks_like_rate_schedule(title)
                for title in titles
            )
        if owner and name == "__call__":
            timed = conventions.looks_like_timestep(
                *(param.name.value for param in parameters(function))
            )
            return timed or conventions.looks_like_called_each_step(owner.name.value)
        takes_data = len(parameters(function)) > bool(owner)
        return takes_data and name != "main" and self._loops.takes_one_step(function)

    def _repeating(self, node: cst.CSTNode, child: cst.CSTNode, parent: cst.CSTNode) -> Loop | None:
        if type(parent) is cst.For:
            return parent if child is parent.body else None
        if type(parent) is cst.While:
            return parent if child is not parent.orelse else None
        if isinstance(parent, Comprehension) and not self._tree.contains(parent.for_in.iter, node):
            return parent.for_in
        return None

    def _describe(self, loop: Loop) -> str:
        if isinstance(loop, cst.While):
            return "the `while` loop"
        named = (dotted(each) for each in self._loops.iterated(loop.iter))
        if source := next(filter(None, named), None):
            return f"the loop over `{source}`"
        target = dotted(loop.target)
        return f"the `for {target}` loop" if target and target != "_" else "a loop"


def _within(inner: Hot | None, outer: Hot) -> Hot:
    return replace(outer, unit=inner.unit, loop=inner.loop) if inner else outer
