"""Recognises `average = decay * average + weight * current`, in the ways that people write it."""

from dataclasses import dataclass

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    first_argument,
    method_name,
    receiver,
    strip_data,
)

_LONGEST_BODY = 6

Expression = cst.BaseExpression
# The average, the current value, the average's factor (none for `lerp_`) and the value's.
_Parts = tuple[Expression, Expression, Expression | None, Expression]


@dataclass(frozen=True)
class Blend:
    """The parts of one moving average."""

    average: str  # the two variables; empty where the operand is no plain name
    current: str
    decay: Expression | None
    weight: Expression
    is_whole_body: bool  # the loop does nothing else, and its factors are the same each time


def blend_in(loop: cst.For, context: Context) -> Blend | None:
    tree = context.tree
    statements = tree.within(loop.body, cst.Expr, cst.Assign, cst.AugAssign)
    if len(statements) > _LONGEST_BODY:
        return None  # an optimiser's update, of which an average is one part
    for statement, following in zip(statements, [*statements[1:], None], strict=False):
        pair = _two_statements(statement, following, context)
        if parts := pair or _one_statement(statement, context):
            average, current, decay, weight = parts
            lines = tree.within(loop.body, cst.SimpleStatementLine)
            alone = len(statements) == len(lines) == len(loop.body.body) == (2 if pair else 1)
            varying = {name.value for name in tree.within(loop.target, cst.Name)}
            factors = [
                n.value for each in (decay, weight) if each for n in tree.within(each, cst.Name)
            ]
            steady = not varying.intersection(factors)
            names = (dotted(strip_data(each)) or "" for each in (average, current))
            return Blend(next(names), next(names), decay, weight, alone and steady)
    return None


def _same(first: Expression, second: Expression, context: Context) -> bool:
    return context.editor.text(strip_data(first)) == context.editor.text(strip_data(second))


def _one_statement(statement: cst.CSTNode, context: Context) -> _Parts | None:
    match statement:
        case cst.Expr(value=cst.Call() as call) if method_name(call) == "lerp_":
            current, weight = argument(call, "end", 0), argument(call, "weight", 1)
            if current and weight and _is_parameter(current, context):
                return receiver(call), current, None, weight
        case cst.Expr(value=cst.Call() as call) if method_name(call) == "add_":
            return _scaled_then_added(_scaling(receiver(call)), call, context)
        case cst.Expr(value=cst.Call(args=[arg]) as call) if method_name(call) == "copy_":
            return _weighted_sum(receiver(call), arg.value, context)
        case cst.Assign(targets=[target]) if not isinstance(target.target, cst.Name):
            return _weighted_sum(target.target, statement.value, context)
    return None


def _two_statements(
    first: cst.CSTNode, second: cst.CSTNode | None, context: Context
) -> _Parts | None:
    scaling = _scaling(first.value if isinstance(first, cst.Expr) else first)
    match second:
        case cst.Expr(value=cst.Call() as call) if scaling and method_name(call) == "add_":
            same = _same(scaling[0], receiver(call), context)
            return _scaled_then_added(scaling, call, context) if same else None
        case cst.AugAssign(operator=cst.AddAssign()) if scaling:
            product = _product(second.value, context)
            if product and _same(scaling[0], second.target, context):
                return scaling[0], product[0], scaling[1], product[1]
    return None


def _scaling(node: cst.CSTNode) -> tuple[Expression, Expression] | None:
    match node:
        case cst.Call(args=[factor]) if method_name(node) == "mul_":
            return receiver(node), factor.value
        case cst.AugAssign(operator=cst.MultiplyAssign()):
            return node.target, node.value
    return None


def _scaled_then_added(
    scaling: tuple[Expression, Expression] | None, add: cst.Call, context: Context
) -> _Parts | None:
    added, alpha = first_argument(add), argument(add, "alpha")
    product = (added, alpha) if added and alpha else _product(added, context)
    if scaling is None or product is None or not _is_parameter(product[0], context):
        return None
    return scaling[0], product[0], scaling[1], product[1]


def _weighted_sum(average: Expression, total: Expression, context: Context) -> _Parts | None:
    if not (isinstance(total, cst.BinaryOperation) and isinstance(total.operator, cst.Add)):
        return None
    for old, new in ((total.left, total.right), (total.right, total.left)):
        kept = (rest for one, rest in _factors(old) if _same(one, average, context))
        if (decay := next(kept, None)) and (product := _product(new, context)):
            return average, product[0], decay, product[1]
    return None


def _factors(node: Expression | None) -> list[tuple[Expression, Expression]]:
    if isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Multiply):
        return [(node.left, node.right), (node.right, node.left)]
    return []


def _product(node: Expression | None, context: Context) -> tuple[Expression, Expression] | None:
    """The parameter and its factor."""
    return next((pair for pair in _factors(node) if _is_parameter(pair[0], context)), None)


def _is_parameter(node: Expression, context: Context) -> bool:
    """Whether the loop supplies it. An optimiser's average of gradients is another matter."""
    inner = strip_data(node)
    if isinstance(inner, cst.Subscript):
        inner = context.tree.operands(inner)[-1]
    return any(isinstance(each.site, cst.For) for each in context.names.definitions(inner))
