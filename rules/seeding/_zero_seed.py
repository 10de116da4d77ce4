"""Finds the tests that take a seed of 0 for no seed at all."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_seed
from detlint.analysis.libraries.nondeterminism import VARYING
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.syntax.nodes import (
    NOT_LITERAL,
    argument,
    final_statement,
    is_none,
    last_name,
    literal,
    positional,
)


def skipped_by_zero(context: Context) -> Iterator[Seeding]:
    """The first seeding behind each `if seed:` or `seed or ...` whose seed may well be 0."""
    seen: set[cst.CSTNode] = set()
    for seeding in context.seedings.all():
        if seeding.seed is None or context.roles.in_test(seeding.call):
            continue
        for test in _truth_tests(seeding, context):
            if test not in seen and _can_be_zero(test, context):
                seen.add(test)
                yield seeding


def _truth_tests(seeding: Seeding, context: Context) -> Iterator[cst.BaseExpression]:
    """The seed itself, where it must be true for the seeding, or its helper, to get it."""
    tree, function = context.tree, context.tree.function_of(seeding.call)
    callers = context.calls.callers(function) if function else []
    from_parameter = any(
        isinstance(each.site, cst.Param) for each in context.names.definitions(seeding.seed)
    )
    for call in (seeding.call, *(callers if from_parameter else ())):
        given = [each for arg in call.args for each in _terms(arg.value)]
        for test, outcome in (*tree.conditions_of(call), *_guards(call, context)):
            if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
                test, outcome = test.expression, not outcome
            if outcome and any(tree.same_code(test, each) for each in given):
                yield test
    for value in (seeding.seed, *(b.assigned for b in context.names.definitions(seeding.seed))):
        match value:
            case cst.BooleanOperation(operator=cst.Or()) if _is_chance(value.right, context):
                yield value.left
            case cst.IfExp() if tree.same_code(value.test, value.body):
                yield from [value.test] if _is_chance(value.orelse, context) else ()


def _terms(seed: cst.BaseExpression) -> list[cst.BaseExpression]:
    """The seed in `seed + rank`. An offset is often tested too, so it must be spelled as a seed."""
    if not isinstance(seed, cst.BinaryOperation):
        return [seed]
    terms = (*_terms(seed.left), *_terms(seed.right))
    return [each for each in terms if looks_like_seed(last_name(each))]


def _guards(call: cst.Call, context: Context) -> Iterator[tuple[cst.BaseExpression, bool]]:
    """Earlier tests in its function that, if they hold, return or pick a seed by chance."""
    tree, function = context.tree, context.tree.function_of(call)
    for branch in tree.between(tree.order(function or tree.module), tree.order(call), cst.If):
        if tree.contains(branch, call) or not tree.contains(tree.parent(branch), call):
            continue
        last = final_statement(branch.body)
        picks = isinstance(last, cst.Assign) and _is_chance(last.value, context)
        if picks or isinstance(last, cst.Return):
            yield branch.test, False


def _is_chance(value: cst.BaseExpression, context: Context) -> bool:
    calls = context.tree.within(value, cst.Call)
    return any(context.draws.at(each) or context.names.callee(each) in VARYING for each in calls)


def _can_be_zero(seed: cst.BaseExpression, context: Context) -> bool:
    """It is 0 somewhere, or it is open and `None` already stands for no seed."""
    for source in context.flow.sources(seed):
        if literal(source) == 0 and literal(source) is not False:
            return len(context.flow.sources(seed)) > 1
        if isinstance(source, cst.Param) and _is_optional(source, context):
            return True
        if isinstance(source, cst.For) and _counts_from_zero(source.iter, context):
            return True
        if isinstance(source, cst.Attribute) and _is_optional_integer(source, context):
            return True
    return False


def _is_optional(param: cst.Param, context: Context) -> bool:
    declared = context.tree.labels(param.annotation) if param.annotation else []
    return is_none(param.default) or "None" in declared or "Optional" in declared


def _counts_from_zero(iterable: cst.BaseExpression, context: Context) -> bool:
    if isinstance(iterable, cst.Call) and context.names.callee(iterable) == "builtins.range":
        return len(iterable.args) == 1 or literal(iterable.args[0].value) == 0
    return any(literal(each.value) == 0 for each in getattr(iterable, "elements", ()))


def _is_optional_integer(setting: cst.Attribute, context: Context) -> bool:
    for option in context.calls.of_method("add_argument"):
        flags = (literal(flag) for flag in positional(option))
        names = [str(f).lstrip("-").replace("-", "_") for f in flags if f is not NOT_LITERAL]
        if setting.attr.value in names and last_name(argument(option, "type")) == "int":
            default = argument(option, "default")
            return default is None or is_none(default)
    return False
