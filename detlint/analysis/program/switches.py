"""Code behind a flag that no caller sets.

def jitter(x, frozen=False):
    if frozen: np.random.seed(0)   # switched off, if every call is `jitter(x)`
"""

from collections.abc import Sequence

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import NOT_LITERAL, has_unpacking, is_none


def is_switched_off(route: Sequence[cst.CSTNode], context: Context) -> bool:
    """Whether a test is sure to fail on the way. `route` is a node, then its callers, outwards."""
    return any(
        outcome_of(test, route[depth + 1 :], context) is (not needed)
        for depth, node in enumerate(route)
        for test, needed in context.tree.conditions_of(node)
    )


def outcome_of(
    test: cst.BaseExpression, callers: Sequence[cst.CSTNode], context: Context
) -> bool | None:
    """What a test gives under these callers, or under all of the file's; `None` if unknown."""
    match test:
        case cst.UnaryOperation(operator=cst.Not()):
            inner = outcome_of(test.expression, callers, context)
            return None if inner is None else not inner
        case cst.BooleanOperation():
            sides = {outcome_of(each, callers, context) for each in (test.left, test.right)}
            decisive = isinstance(test.operator, cst.Or)
            return decisive if decisive in sides else None if None in sides else not decisive
        case cst.Comparison(comparisons=[only]) if is_none(only.comparator):
            value = _constant(test.left, callers, context)
            asks_for_none = isinstance(only.operator, (cst.Is, cst.Equal))
            return None if value is NOT_LITERAL else (value is None) == asks_for_none
    value = _constant(test, callers, context)
    return None if value is NOT_LITERAL else bool(value)


def _constant(
    value: cst.BaseExpression, callers: Sequence[cst.CSTNode], context: Context
) -> object:
    sites = [binding.site for binding in context.names.definitions(value)]
    call = callers[0] if callers else None
    if len(sites) == 1 and isinstance(sites[0], cst.Param) and isinstance(call, cst.Call):
        function = context.calls.target(call)
        if function and context.tree.contains(function.params, sites[0]):
            default = None if has_unpacking(call) else sites[0].default
            given = context.calls.passed(call, sites[0]) or default
            return _constant(given, callers[1:], context) if given else NOT_LITERAL
    return context.flow.constant(value)
