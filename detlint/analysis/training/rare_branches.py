"""Recognises the tests that seldom pass: intervals, run-once set-up, debugging and failures.

if step % 100 == 0:
    print(loss.item())   # seldom runs, so it is not hot
"""

from bisect import bisect_left
from collections.abc import Iterator

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import (
    dotted,
    final_statement,
    is_none,
    last_name,
    leaves_block,
    literal,
    method_name,
    receiver,
)
from detlint.analysis.syntax.tree import Tree

_MOST_EXITS = 100


class RareBranches:
    """Judges tests by their shape and their names."""

    def __init__(self, tree: Tree, names: Names) -> None:
        self._tree = tree
        self._names = names
        self._gates: dict[int, cst.CSTNode | None] = {}
        self._exits_by_block: dict[int, list[cst.If]] = {}

    def seldom_enters(self, child: cst.CSTNode, parent: cst.CSTNode) -> bool:
        """Whether control seldom passes from `parent` into its `child`."""
        match parent:
            case cst.Assert() | cst.Raise() | cst.ExceptHandler():
                return True
            case cst.If() if isinstance(final_statement(parent.body), cst.Raise):
                return child is parent.body
            case cst.If() | cst.IfExp() if child is not parent.test:
                return self.is_rare(parent.test, child is parent.body) or self._ends_loop(child)
            case cst.BooleanOperation() if child is parent.right:
                return self.is_rare(parent.left, isinstance(parent.operator, cst.And))
            case cst.IndentedBlock():
                gate = self._gate(parent)
                return gate is not None and self._tree.order(child) >= self._tree.extent(gate)[1]
            case cst.Call():
                return conventions.looks_like_complaint(last_name(parent.func))
        return False

    def tests_before(self, node: cst.CSTNode) -> Iterator[cst.BaseExpression]:
        """The tests around `node`, and those of the early exits that come before it."""
        yield from (test for test, _ in self._tree.conditions_of(node))
        for child, block in self._tree.local_lineage(node):
            if isinstance(block, cst.IndentedBlock):
                exits = self._exits(block)
                before = bisect_left(exits, self._tree.order(child), key=self._tree.order)
                yield from (statement.test for statement in exits[: min(before, _MOST_EXITS)])

    def _exits(self, block: cst.IndentedBlock) -> list[cst.If]:
        if id(block) not in self._exits_by_block:
            branches = (statement for statement in block.body if isinstance(statement, cst.If))
            self._exits_by_block[id(block)] = [each for each in branches if leaves_block(each.body)]
        return self._exits_by_block[id(block)]

    def is_rare(self, test: cst.BaseExpression, outcome: bool = True, depth: int = 0) -> bool:
        match test:
            case cst.UnaryOperation(operator=cst.Not()):
                return self.is_rare(test.expression, not outcome, depth)
            case cst.BooleanOperation():
                sides = (self.is_rare(side, outcome, depth) for side in (test.left, test.right))
                return any(sides) if isinstance(test.operator, cst.And) == outcome else all(sides)
            case cst.Comparison(comparisons=[comparison]):
                return self._is_rare_comparison(test, comparison, outcome)
            case cst.BinaryOperation():
                return not outcome and self._is_interval(test)
        given = [binding.assigned for binding in self._names.definitions(test)]
        if (
            len(given) == 1
            and given[0]
            and depth < 3
            and self.is_rare(given[0], outcome, depth + 1)
        ):
            return True
        hints = self._flag_names(test)
        if method_name(test) == "isEnabledFor":  # a logger's level
            return outcome
        if outcome:
            # `should_log` comes round now and then; `args.log` is on or off for the whole run.
            recurring = conventions.looks_like_chore(*hints) and conventions.looks_like_due(*hints)
            return (
                recurring
                or conventions.looks_like_rare_flag(*hints)
                or conventions.looks_like_interval(*hints)
            )
        return conventions.looks_like_usual_flag(*hints) or conventions.looks_like_cache(*hints)

    def _flag_names(self, test: cst.BaseExpression) -> list[str]:
        if not isinstance(test, cst.Call):
            return [last_name(test)]
        inner = test.func.value if isinstance(test.func, cst.Attribute) else None
        of_result = self._flag_names(inner) if isinstance(inner, cst.Call) else []
        return [last_name(test.func), *of_result]

    def _is_rare_comparison(
        self, test: cst.Comparison, comparison: cst.ComparisonTarget, outcome: bool
    ) -> bool:
        left, operator, right = test.left, comparison.operator, comparison.comparator
        negated = isinstance(operator, (cst.NotEqual, cst.IsNot, cst.NotIn))
        holds = outcome != negated
        if isinstance(getattr(left, "operator", None), cst.Modulo):
            on_time = outcome == isinstance(operator, (cst.Equal, cst.LessThan))
            return on_time and self._is_interval(left)
        if outcome and self._is_flushed(left):
            return True
        if is_none(right):
            return holds and self._is_filled_in(left)
        if isinstance(operator, (cst.In, cst.NotIn)):
            if conventions.looks_like_cache(*self._tree.labels(right)):
                return not holds
            return holds and conventions.looks_like_counter(last_name(left))
        if isinstance(operator, (cst.Equal, cst.NotEqual)):
            counted = conventions.looks_like_counter(last_name(left)) or isinstance(
                left, cst.BinaryOperation
            )
            empty_state = literal(right) == 0 and conventions.looks_like_cache(
                *self._tree.labels(left)
            )
            return holds and (counted or empty_state) and not isinstance(literal(right), str)
        overdue = isinstance(operator, (cst.GreaterThan, cst.GreaterThanEqual)) == outcome
        hints = self._tree.labels(test)
        timed = conventions.looks_like_interval(*hints) or conventions.looks_like_deadline(*hints)
        return overdue and timed and literal(right) != 0

    def _is_interval(self, node: cst.BaseExpression) -> bool:
        """`step % n`. Gradient accumulation does not count, since its `n` is often 1."""
        if not (isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Modulo)):
            return False
        return literal(node.right) != 1 and not conventions.looks_like_accumulation(
            *self._tree.labels(node.right)
        )

    def _is_flushed(self, size: cst.BaseExpression) -> bool:
        """`if len(buffer) == n:`, where the branch empties the buffer."""
        branch = self._tree.enclosing(size, cst.If)
        if not branch or self._names.callee(size) != "builtins.len":
            return False
        calls = self._tree.within(branch.body, cst.Call)
        cleared = [receiver(c) for c in calls if method_name(c) == "clear"]
        for assign in self._tree.within(branch.body, cst.Assign):
            if isinstance(assign.value, cst.List) and not assign.value.elements:
                cleared.append(assign.targets[0].target)
        return any(self._tree.same_code(a, b) for a in cleared for b in self._tree.operands(size))

    def _is_filled_in(self, subject: cst.BaseExpression) -> bool:
        """Whether an attribute that is tested against `None` is then given its value."""
        function = self._tree.function_of(subject)
        if function is None or not isinstance(subject, cst.Attribute):
            return False
        if self._names.bindings.in_scope(function, dotted(subject) or ""):
            return True
        guarded = self._tree.enclosing(subject, cst.If) or subject
        callees = (last_name(call.func) for call in self._tree.within(guarded, cst.Call))
        return conventions.looks_like_lazy_set_up(*callees)

    def _ends_loop(self, branch: cst.CSTNode) -> bool:
        if not isinstance(branch, cst.BaseSuite) or not self._tree.loops_around(branch):
            return False
        return isinstance(final_statement(branch), (cst.Break, cst.Return))

    def _gate(self, block: cst.IndentedBlock) -> cst.CSTNode | None:
        """The first `if ...: continue` or `return` of the block that control seldom gets past."""
        if id(block) not in self._gates:
            self._gates[id(block)] = next(self._early_exits(block), None)
        return self._gates[id(block)]

    def _early_exits(self, block: cst.IndentedBlock) -> Iterator[cst.CSTNode]:
        for statement in block.body:
            if (
                isinstance(statement, cst.If)
                and isinstance(final_statement(statement.body), (cst.Continue, cst.Return))
                and self.is_rare(statement.test, outcome=False)
            ):
                yield statement
