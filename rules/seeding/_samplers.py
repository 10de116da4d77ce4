"""Finds the samplers that give every epoch the same order."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import PERMUTATIONS
from detlint.analysis.program.reseeding import draws_from, is_steady
from detlint.analysis.randomness.draws import Draw
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.syntax.nodes import (
    first_argument,
    is_none,
    last_name,
    method_name,
    parameters,
)

_NEARBY = 80  # steps of data flow
_ENDLESS = {"itertools.count", "itertools.cycle", "itertools.repeat"}
_PLAIN_METHODS = ("append", "copy", "extend", "items", "keys", "tolist", "values")


def lone_shuffles(context: Context) -> Iterator[Draw]:
    """The shuffles that run when a sampler is made, and never again."""
    for owner in context.tree.all(cst.ClassDef):
        if not _is_sampler(owner, context):
            continue
        constructor, iterate = (context.calls.method(owner, n) for n in ("__init__", "__iter__"))
        if not (constructor and iterate) or _serves_one_pass(owner, constructor, context):
            continue
        if _may_change_order(owner, constructor, iterate, context):
            continue
        draws = context.draws.among(context.calls.reachable(constructor.body))
        shuffles = (each for each in draws if last_name(each.call.func) in PERMUTATIONS)
        yield from [each for each in shuffles if _decides_order(each, iterate, context)][:1]


def restarts_each_epoch(seeding: Seeding, context: Context) -> bool:
    """Whether `__iter__`, in a class that is meant for many epochs, shuffles from a fixed seed."""
    tree, iterate = context.tree, context.tree.function_of(seeding.call)
    owner = tree.class_of(iterate) if iterate and iterate.name.value == "__iter__" else None
    if not (iterate and owner and seeding.seed) or is_none(seeding.seed):
        return False
    constructor = context.calls.method(owner, "__init__")
    if constructor is None or _serves_one_pass(owner, constructor, context):
        return False
    calls = context.calls.reachable(iterate.body)
    endless = tree.within(iterate, cst.While) or _ENDLESS & set(map(context.names.callee, calls))
    if endless or not _is_sampler(owner, context):
        return False
    # A base class or a trainer may set the epoch, and may set anything that the file sets outside.
    labels = [last_name(each) for each in context.flow.ingredients(seeding.seed)]
    outside = (each for label in labels for each in context.names.from_outside.get(label, ()))
    if conventions.looks_like_epoch(*labels) or any(map(context.names.binding_at, outside)):
        return False
    others = (each for each in map(context.seedings.at, calls) if each and each is not seeding)
    if any(each.seed and not is_steady(each.seed, [iterate], context) for each in others):
        return False
    if _reads_epoch(iterate, context) or not is_steady(seeding.seed, [iterate], context):
        return False
    return bool(draws_from(seeding, calls, context))


def _reads_epoch(iterate: cst.FunctionDef, context: Context) -> bool:
    """A fixed shuffle is right where each epoch takes another part of it."""
    called = filter(None, map(context.calls.target, context.calls.reachable(iterate.body)))
    labels = (label for each in (iterate, *called) for label in context.tree.labels(each))
    return conventions.looks_like_epoch(*labels)


def _is_sampler(owner: cst.ClassDef, context: Context) -> bool:
    return any(base.endswith("Sampler") for base in context.names.base_names(owner))


def _serves_one_pass(owner: cst.ClassDef, constructor: cst.FunctionDef, context: Context) -> bool:
    """A sampler for evaluation, one whose order is meant to stay, or one made for each epoch."""
    title = owner.name.value
    if conventions.looks_like_evaluation(title) or conventions.looks_like_fixed_order(title):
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
