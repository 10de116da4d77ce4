"""What the tests around a read show of its type.

if isinstance(x, torch.Tensor): x   # a tensor
torch.is_tensor(x) or x != 1        # the second `x` is none
"""

from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.names import Names, Reference
from detlint.analysis.syntax.nodes import dotted, first_argument, last_name
from detlint.analysis.syntax.tree import Tree
from detlint.analysis.values.annotations import annotated
from detlint.analysis.values.value import Value, join

_TESTS = _IS_INSTANCE, _IS_TENSOR = "builtins.isinstance", "torch.is_tensor"


class TypeTests:
    """The `isinstance` and `is_tensor` tests of one file."""

    def __init__(self, tree: Tree, names: Names, calls: Calls) -> None:
        self._tree, self._names, self._calls = tree, names, calls

    def rule_out_tensor(self, read: Reference) -> bool:
        return last_name(read) in self._tested and any(
            self._names.callee(test) == _IS_TENSOR or self._type_in(test).is_tensor
            for test, outcome in self._around(read)
            if not outcome
        )

    def established(self, read: Reference) -> Value | None:
        """The type that the innermost `isinstance` around it has found."""
        if last_name(read) in self._tested:
            for test, outcome in self._around(read):
                if outcome and self._names.callee(test) == _IS_INSTANCE:
                    return self._type_in(test)
        return None

    @cached_property
    def _tested(self) -> frozenset[str]:
        tests = self._calls.to(*_TESTS)
        return frozenset(last_name(first_argument(test)) for test in tests)

    def _around(self, read: Reference) -> Iterator[tuple[cst.Call, bool]]:
        """The tests of the very value that is read, and how each has turned out."""
        for test, outcome in self._tree.conditions_of(read):
            while isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
                test, outcome = test.expression, not outcome
            if isinstance(test, cst.Call) and self._names.callee(test) in _TESTS:
                subject = first_argument(test)
                is_same = self._names.definitions(subject) == self._names.definitions(read)
                if is_same and dotted(subject) == dotted(read):
                    yield test, outcome

    def _type_in(self, test: cst.Call) -> Value:
        kinds = test.args[-1].value
        listed = self._tree.operands(kinds) if type(kinds) is cst.Tuple else [kinds]
        return join(annotated(each, self._names) for each in listed)
