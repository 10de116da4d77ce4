"""Recognises the tests that seldom pass: intervals, run-once set-up, debugging and failures."""

from bisect import bisect_left
from collections.abc import Iterator

import libcst as cst

from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import (
    dotted,
    final_statement,
    is_none,
    last_name,
    leaves_block,
    literal,
    method_name,
    name_set,
    receiver,
    words,
)
from detlint.analysis.syntax.tree import Tree

_INTERVAL_WORDS = name_set("every freq frequency interval period")
_RARE_FLAG_WORDS = _INTERVAL_WORDS | name_set(
    "best debug debugging done dump first isinf isnan last plot profile verbose visualize"
)
# `should_log` comes round now and then; `args.log` is on or off for the whole run.
_CHORE_WORDS = name_set("checkpoint eval evaluate log logging print report save sync validate")
_TIMING_WORDS = name_set("due need needs now should step time")
_USUAL_FLAG_WORDS = name_set("built cached initialised initialized initted isfinite ready")
_COUNTER_WORDS = name_set("batch count epoch i idx index it iter istep iteration itr ni step steps")
_CACHE_WORDS = name_set("cache cached state")
_ACCUMULATION_WORDS = name_set("acc accum accumulate accumulation")
_COMPLAINTS = name_set("error exception warn warning warning_once")
_MOST_EXITS = 100


class RareBranches:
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
                return child is not parent.orelse
            case cst.If() | cst.IfExp() if child is not parent.test:
                return self.is_rare(parent.test, child is parent.body) or self._ends_loop(child)
            case cst.BooleanOperation() if child is parent.right:
                return self.is_rare(parent.left, isinstance(parent.operator, cst.And))
            case cst.IndentedBlock():
                gate = self._gate(parent)
                return gate is not None and self._tree.order(child) >= self._tree.extent(gate)[1]
            case cst.Call():
                label = last_name(parent.func)
                return label in _COMPLAINTS or "assert" in words(label)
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
        hints = self._flag_words(test)
        if method_name(test) == "isEnabledFor":  # a logger's level
            return outcome
        if outcome:
            return bool(
                hints & _RARE_FLAG_WORDS or (hints & _CHORE_WORDS and hints & _TIMING_WORDS)
            )
        return bool(hints & (_USUAL_FLAG_WORDS | _CACHE_WORDS | {"hasattr"}))

    def _flag_words(self, test: cst.BaseExpression) -> frozenset[str]:
        if not isinstance(test, cst.Call):
            return words(last_name(test))
        inner = test.func.value if isinstance(test.func, cst.Attribute) else None
        of_result = self._flag_words(inner) if isinstance(inner, cst.Call) else frozenset()
        return words(last_name(test.func)) | of_result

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
            if self._words_in(right) & _CACHE_WORDS:
                return not holds
            return holds and bool(words(last_name(left)) & _COUNTER_WORDS)
        if isinstance(operator, (cst.Equal, cst.NotEqual)):
            counted = words(last_name(left)) & _COUNTER_WORDS or isinstance(
                left, cst.BinaryOperation
            )
            empty_state = literal(right) == 0 and self._words_in(left) & _CACHE_WORDS
            return holds and bool(counted or empty_state) and not isinstance(literal(right), str)
        overdue = isinstance(operator, (cst.GreaterThan, cst.GreaterThanEqual)) == outcome
        hints = self._words_in(test)
        timed = hints & (_INTERVAL_WORDS | {"best", "last", "next", "time"})
        return overdue and bool(timed) and literal(right) != 0

    def _is_interval(self, node: cst.BaseExpression) -> bool:
        """`step % n`. Gradient accumulation does not count, since its `n` is often 1."""
        if not (isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Modulo)):
            return False
        return literal(node.right) != 1 and not self._words_in(node.right) & _ACCUMULATION_WORDS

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
        return any(words(name) & {"build", "init", "initialize", "setup"} for name in callees)

    def _words_in(self, node: cst.CSTNode) -> frozenset[str]:
        parts = self._tree.within(node, cst.Name, cst.Attribute, cst.Subscript)
        return frozenset(word for part in parts for word in words(last_name(part)))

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
