"""The control-flow graph of one scope: which of its steps can run after which.

    for x in loader:        # `loader`, then the target `x` once a round
        if skip: continue   # the test leads to `continue`, and that back to `x`
        update(x)

A step is a simple statement, a definition, or one part of a header: a test, an iterable, a loop's
target, a `with` item, a handler or a `case`. Any step may raise. A `with` is taken to let an
exception through, unless it is a `suppress`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import libcst as cst

from detlint.analysis.syntax.nodes import NOT_LITERAL, last_name, literal
from detlint.analysis.syntax.tree import Tree

Point = int  # a place in the graph. A step in a `finally` has one for each way of getting there
ENTRY, EXIT = 0, 1


@dataclass(frozen=True)
class _Jumps:
    """Where each way of leaving a step early leads."""

    on_raise: Point = EXIT
    on_return: Point = EXIT
    on_break: Point = EXIT
    on_continue: Point = EXIT
    unwinding: bool = False  # inside the copy of a `finally` that an early exit runs


_EXITS = {
    cst.Raise: "on_raise",
    cst.Return: "on_return",
    cst.Break: "on_break",
    cst.Continue: "on_continue",
}


class ControlFlowGraph:
    """Questions take any node that the scope evaluates, and are about the step that holds it."""

    def __init__(self, scope: cst.CSTNode, tree: Tree) -> None:
        self._scope, self._tree = scope, tree
        self.steps: list[cst.CSTNode | None] = [None, None]  # None where paths only meet
        self.predecessors: list[list[Point]] = [[], []]
        self._points: dict[int, list[Point]] = defaultdict(list)
        body = scope if type(scope) is cst.Module else scope.body  # type: ignore[attr-defined]
        self.predecessors[EXIT] += self._build(body, [ENTRY], _Jumps())

    def points(self, node: cst.CSTNode) -> list[Point]:
        for child, _ in self._tree.lineage(node):
            if id(child) in self._points:
                return self._points[id(child)]
            if child is self._scope:
                break
        return [ENTRY]  # a parameter

    def reaches(self, first: cst.CSTNode, second: cst.CSTNode) -> bool:
        """Whether `second` can run after `first`."""
        return not _spread(self.points(first), self._successors).isdisjoint(self.points(second))

    def dominates(self, first: cst.CSTNode, second: cst.CSTNode) -> bool:
        """Whether `first` has always been reached by the time that `second` runs."""
        return ENTRY not in _spread(self.points(second), self.predecessors, self.points(first))

    def between(self, first: cst.CSTNode, second: cst.CSTNode) -> list[cst.CSTNode]:
        """The steps that can run after `first` and before `second`, with no new `first`.

        `second`'s own step is among them if a loop can repeat it.
        """
        start = self.points(first)
        after = _spread(start, self._successors, start)
        before = _spread(self.points(second), self.predecessors, start)
        steps = (self.steps[point] for point in sorted(after & before - set(start)))
        return list(dict.fromkeys(filter(None, steps)))

    @cached_property
    def _successors(self) -> list[list[Point]]:
        found: list[list[Point]] = [[] for _ in self.steps]
        for point, earlier in enumerate(self.predecessors):
            for each in earlier:
                found[each].append(point)
        return found

    def _meeting(self, after: Iterable[Point] = ()) -> Point:
        self.steps.append(None)
        self.predecessors.append(list(after))
        return len(self.steps) - 1

    def _step(self, node: cst.CSTNode, after: list[Point], jumps: _Jumps) -> list[Point]:
        point = self._meeting(after)
        self.steps[point] = node
        self._points[id(node)].append(point)
        if jumps.on_raise != EXIT:  # a handler sees things as they were before the step, or after
            self.predecessors[jumps.on_raise] += [*after, point]
        return [point]

    def _build(self, node: cst.CSTNode | None, after: list[Point], jumps: _Jumps) -> list[Point]:
        """Adds `node` after these points, and returns the points at which it can end."""
        if node is None:
            return after
        if build := _BUILDERS.get(type(node)):
            return build(self, node, after, jumps)
        ends = self._step(node, after, jumps)
        if way_out := _EXITS.get(type(node)):
            self.predecessors[getattr(jumps, way_out)] += ends
            return []
        return ends

    def _block(self, block: cst.BaseSuite, after: list[Point], jumps: _Jumps) -> list[Point]:
        for statement in block.body:
            after = self._build(statement, after, jumps)
        return after

    def _clause(self, clause: cst.Else, after: list[Point], jumps: _Jumps) -> list[Point]:
        return self._build(clause.body, after, jumps)

    def _if(self, branch: cst.If, after: list[Point], jumps: _Jumps) -> list[Point]:
        test = self._step(branch.test, after, jumps)
        ends = self._build(branch.body, test, jumps) + self._build(branch.orelse, test, jumps)
        return [self._meeting(ends)] if ends else []

    def _loop(self, loop: cst.For | cst.While, after: list[Point], jumps: _Jumps) -> list[Point]:
        if isinstance(loop, cst.For):
            head = self._meeting(self._step(loop.iter, after, jumps))
            enters, exhausted = self._step(loop.target, [head], jumps), [head]
        else:
            head = self._meeting(after)
            enters, test = self._step(loop.test, [head], jumps), literal(loop.test)
            exhausted = [] if test is not NOT_LITERAL and test else enters
        end = self._meeting()
        inside = replace(jumps, on_break=end, on_continue=head)
        self.predecessors[head] += self._build(loop.body, enters, inside)
        self.predecessors[end] += self._build(loop.orelse, exhausted, jumps)
        return [end] if self.predecessors[end] else []

    def _with(self, block: cst.With, after: list[Point], jumps: _Jumps) -> list[Point]:
        for item in block.items:
            after = self._step(item, after, jumps)
        managers = (getattr(item.item, "func", None) for item in block.items)
        if "suppress" not in map(last_name, managers):
            return self._build(block.body, after, jumps)
        caught = self._meeting()
        if jumps.on_raise != EXIT:
            self.predecessors[jumps.on_raise].append(caught)
        return [caught, *self._build(block.body, after, replace(jumps, on_raise=caught))]

    def _match(self, match: cst.Match, after: list[Point], jumps: _Jumps) -> list[Point]:
        unmatched, ends = self._step(match.subject, after, jumps), []
        for case in match.cases:
            matched = self._step(case, unmatched, jumps)
            ends += self._build(case.body, matched, jumps)
            catches_all = type(case.pattern) is cst.MatchAs and case.pattern.pattern is None
            unmatched = (
                [] if catches_all and not case.guard else [self._meeting(unmatched + matched)]
            )
        return ends + unmatched

    def _try(self, block: cst.Try | cst.TryStar, after: list[Point], jumps: _Jumps) -> list[Point]:
        if block.finalbody is None:
            return self._handled(block, after, jumps)
        early = {way: self._meeting() for way in _EXITS.values()}
        ends = self._handled(block, after, _Jumps(**early, unwinding=jumps.unwinding))
        # Early exits get a copy of their own, or they would seem to lead on to the next statement.
        # Copies within a copy are merged, since nesting would otherwise double the graph each time.
        entries = [*early.values(), *(ends if jumps.unwinding else ())]
        unwound = self._build(block.finalbody.body, entries, replace(jumps, unwinding=True))
        for way, point in early.items():
            if self.predecessors[point]:
                self.predecessors[getattr(jumps, way)] += unwound
        return unwound if jumps.unwinding else self._build(block.finalbody.body, ends, jumps)

    def _handled(
        self, block: cst.Try | cst.TryStar, after: list[Point], jumps: _Jumps
    ) -> list[Point]:
        raised = self._meeting()
        finished = self._build(block.body, after, replace(jumps, on_raise=raised))
        ends = self._build(block.orelse, finished, jumps)
        for handler in block.handlers:
            handled = self._build(handler.body, self._step(handler, [raised], jumps), jumps)
            ends = ends + handled
            if isinstance(block, cst.TryStar):  # several of these can run in turn
                raised = self._meeting([raised, *handled])
        self.predecessors[jumps.on_raise].append(raised)
        return ends


_BLOCKS = (cst.Module, cst.IndentedBlock, cst.SimpleStatementLine, cst.SimpleStatementSuite)
_BUILDERS: dict[type, Callable[[ControlFlowGraph, Any, list[Point], _Jumps], list[Point]]] = {
    **dict.fromkeys(_BLOCKS, ControlFlowGraph._block),
    **dict.fromkeys((cst.For, cst.While), ControlFlowGraph._loop),
    **dict.fromkeys((cst.Try, cst.TryStar), ControlFlowGraph._try),
    cst.Else: ControlFlowGraph._clause,
    cst.If: ControlFlowGraph._if,
    cst.Match: ControlFlowGraph._match,
    cst.With: ControlFlowGraph._with,
}


def _spread(
    starts: list[Point], edges: list[list[Point]], barriers: Iterable[Point] = ()
) -> set[Point]:
    """The points that one or more edges lead to. A barrier is reached, but not passed."""
    found: set[Point] = set()
    pending, stops = list(starts), set(barriers)
    while pending:
        new = set(edges[pending.pop()]) - found
        found |= new
        pending += new - stops
    return found
