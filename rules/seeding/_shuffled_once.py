"""Finds the samplers that shuffle when they are made, and never again."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import PERMUTATIONS
from detlint.analysis.randomness.draws import Draw
from detlint.analysis.syntax.nodes import first_argument, last_name, method_name, parameters

_NEARBY = 80  # steps of data flow
_PLAIN_METHODS = ("append", "copy", "extend", "items", "keys", "tolist", "values")


def lone_shuffles(context: Context) -> Iterator[Draw]:
    for owner in context.tree.all(cst.ClassDef):
        if not any(base.endswith("Sampler") for base in context.names.base_names(owner)):
            continue
        constructor, iterate = (context.calls.method(owner, n) for n in ("__init__", "__iter__"))
        if not (constructor and iterate) or _serves_one_pass(owner, constructor, context):
            continue
        if _may_change_order(owner, constructor, iterate, context):
            continue
        draws = context.draws.among(context.calls.reachable(constructor.body))
        shuffles = (each for each in draws if last_name(each.call.func) in PERMUTATIONS)
        yield from [each for each in shuffles if _decides_order(each, iterate, context)][:1]


def _serves_one_pass(owner: cst.ClassDef, constructor: cst.FunctionDef, context: Context) -> bool:
    """A sampler for evaluation, or one that is made anew for each epoch."""
    if conventions.looks_like_evaluation(owner.name.value):
        return True
    if conventions.looks_like_epoch(*(each.name.value for each in parameters(constructor))):
        return True
    return any(any(context.calls.loops_around(c)) for c in context.calls.callers(constructor))


def _may_change_order(
    owner: cst.ClassDef, constructor: cst.FunctionDef, iterate: cst.FunctionDef, context: Context
) -> bool:
    for call in context.calls.reachable(iterate.body):
        callee = context.names.callee(call)
        is_plain = callee.startswith(("builtins.", "itertools.", "math.")) and "super" not in callee
        if not (is_plain or context.calls.target(call) or method_name(call) in _PLAIN_METHODS):
            return True
    for method in context.tree.within(owner, cst.FunctionDef):
        callers = map(context.tree.function_of, context.calls.callers(method))
        name = method.name.value
        is_helper = name.startswith("_") and not name.endswith("__")
        if method is constructor or (is_helper and set(callers) == {constructor}):
            continue
        if name == "set_epoch" or context.draws.among(context.calls.reachable(method.body)):
            return True
    return False


def _decides_order(shuffle: Draw, iterate: cst.FunctionDef, context: Context) -> bool:
    """Whether `__iter__` reads what was shuffled. Its head alone is a subset, meant to be fixed."""
    starts: list[cst.CSTNode] = [shuffle.call]
    if last_name(shuffle.call.func) == "shuffle" and (shuffled := first_argument(shuffle.call)):
        starts = list(context.flow.other_reads(shuffled))
    reached = [each for start in starts for each in context.flow.influenced(start, most=_NEARBY)]
    return any(context.tree.contains(iterate, each) for each in reached) and not any(
        map(_takes_head, reached)
    )


def _takes_head(value: cst.CSTNode) -> bool:
    part = value.slice[0].slice if isinstance(value, cst.Subscript) else None
    return isinstance(part, cst.Slice) and part.lower is None and part.upper is not None
