"""Reaching definitions: which of a variable's bindings can be the one that a read sees.

x = 1
if flag: x = 2
print(x)   # both bindings reach this read
"""

from collections import defaultdict, deque
from typing import NamedTuple

import libcst as cst

from detlint.analysis.semantic.cfg import ENTRY, ControlFlowGraph, Point
from detlint.analysis.semantic.scopes import COMPREHENSIONS, Binding, Origin
from detlint.analysis.syntax.tree import Tree

# Keeps a variable that is assigned under thousands of tests from costing their square.
MOST_BINDINGS = 32
_INSIDE_EXPRESSIONS = (cst.NamedExpr, cst.Call)  # `x := ...` and `register_buffer("x", ...)`


class Reaching(NamedTuple):
    """What a read can see."""

    bindings: frozenset[Binding] | None  # None if there are too many to list
    unbound: bool  # some path from the start of the scope binds nothing


_TOO_MANY = Reaching(None, True)


class Variable:
    """One variable of one scope. Each search goes back only as far as an earlier one's start."""

    def __init__(self, bindings: list[Binding], graph: ControlFlowGraph, tree: Tree) -> None:
        self._graph, self._tree = graph, tree
        self._bound_at: dict[Point, list[Binding]] = defaultdict(list)
        self._replaced_at: set[Point] = set()
        self._before: dict[Point, Reaching] = {}
        for binding in bindings:
            for point in graph.points(binding.node):
                if self._always_happens(binding):
                    self._replaced_at.add(point)
                self._bound_at[point].append(binding)

    def at(self, read: cst.CSTNode) -> Reaching:
        found: set[Binding] = set()
        unbound = False
        for point in self._graph.points(read):
            own = [each for each in self._bound_at.get(point, ()) if self._precedes(each, read)]
            found.update(own)
            if any(self._always_happens(each, read) for each in own):
                continue
            earlier = self._before[point] = self._before.get(point) or self._search(point)
            if earlier.bindings is None:
                return _TOO_MANY
            found |= earlier.bindings
            unbound |= earlier.unbound
        return Reaching(frozenset(found), unbound)

    def _search(self, start: Point) -> Reaching:
        """Nearest first, so that it ends early where the bindings are too many."""
        found: set[Binding] = set()
        unbound, pending = False, deque(self._graph.predecessors[start])
        seen = set(pending)
        while pending:
            point = pending.popleft()
            found.update(self._bound_at.get(point, ()))
            if point not in self._replaced_at:
                if known := self._before.get(point):
                    if known.bindings is None:
                        return _TOO_MANY
                    found |= known.bindings
                    unbound |= known.unbound
                else:
                    unbound |= point == ENTRY
                    new = [each for each in self._graph.predecessors[point] if each not in seen]
                    seen.update(new)
                    pending += new
            if len(found) > MOST_BINDINGS:
                return _TOO_MANY
        return Reaching(frozenset(found), unbound)

    def _precedes(self, binding: Binding, read: cst.CSTNode) -> bool:
        """Whether a binding in the read's own step can take effect first."""
        tree, site = self._tree, binding.site
        if type(site) not in _INSIDE_EXPRESSIONS:
            return binding.origin is Origin.OTHER and not tree.contains(site, read)  # `case x if x`
        if tree.enclosing(site, *COMPREHENSIONS):
            return True  # in an earlier round
        later = tree.order(read) >= tree.extent(site)[1]
        return later and not tree.exclusive(site, read)

    def _always_happens(self, binding: Binding, read: cst.CSTNode | None = None) -> bool:
        """Whether running the step, or getting to `read` in it, replaces the earlier value."""
        if type(binding.site) is cst.AnnAssign:
            return binding.value is not None
        if type(binding.site) not in _INSIDE_EXPRESSIONS:
            return True
        for child, parent in self._tree.lineage(binding.site):
            if isinstance(parent, (cst.BaseSmallStatement, cst.BaseStatement)):
                break
            if read and self._tree.contains(child, read):
                break
            skippable = (
                (type(parent) is cst.BooleanOperation and child is parent.right)
                or (type(parent) is cst.IfExp and child is not parent.test)
                or type(parent) in COMPREHENSIONS
            )
            if skippable:
                return False
        return True
