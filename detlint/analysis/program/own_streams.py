"""Draws from the generators of Numba and Gymnasium, which no global seeding reaches."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.context import Context
from detlint.analysis.libraries import random_apis
from detlint.analysis.program.execution_order import execution_order
from detlint.analysis.randomness.numba_kernels import in_numba_kernel
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.syntax.nodes import argument, has_unpacking, is_none, last_name, method_name

_NUMBA_STREAMS = {
    "numpy.random.seed": random_apis.NUMPY_DRAWS,
    "random.seed": random_apis.STDLIB_DRAWS,
}


class UnseededStream(NamedTuple):
    """A script's first draw from a generator that it never seeds."""

    draw: cst.Call
    owner: str
    remedy: str


def unseeded_streams(context: Context) -> Iterator[UnseededStream]:
    packages = context.names.imported_packages
    if "numba" in packages:
        yield from _in_kernels(context)
    if packages & {"gym", "gymnasium"}:
        yield from _in_environments(context)


def _in_kernels(context: Context) -> Iterator[UnseededStream]:
    tree, names, order = context.tree, context.names, execution_order(context)
    run = [event.call for event in order.events]
    if any(context.seedings.may_seed(call) or _is_own_helper(call, context) for call in run):
        return
    for seeder, draws in _NUMBA_STREAMS.items():
        if any(_may_be_compiled(call, context) for call in context.calls.to(seeder)):
            continue
        drawn = (call for call in run if names.callee(call) in draws)
        if first := next((call for call in drawn if in_numba_kernel(call, tree, names)), None):
            remedy = f"call `{seeder}(seed)` in an `@njit` function; from Python it misses Numba"
            yield UnseededStream(first, "Numba's own generator", remedy)


def _is_own_helper(call: cst.Call, context: Context) -> bool:
    """A project's `set_seed` may hold a compiled seeding. Those of the libraries hold none."""
    package, _, rest = context.names.callee(call).partition(".")
    seeds_all = rest.rpartition(".")[2] in random_apis.SEED_EVERYTHING
    return seeds_all and package not in ("accelerate", "lightning", "transformers")


def _may_be_compiled(seeding: cst.Call, context: Context) -> bool:
    """Also where its function is handed to something, as in `njit(seed_all)`."""
    tree, names = context.tree, context.names
    function = tree.function_of(seeding)
    binding = function and names.binding_at(function)
    handed_on = binding and any(map(tree.call_taking, names.reads(binding)))
    return bool(handed_on or (function and function.decorators)) and execution_order(
        context
    ).may_run(seeding)


def _in_environments(context: Context) -> Iterator[UnseededStream]:
    tree, order = context.tree, execution_order(context)
    holders: list[cst.CSTNode] = []
    for made in context.calls.to(*random_apis.ENVIRONMENT_MAKERS):
        reached = walk(made, lambda each: _same_environment(each, context))
        if not reached.complete or any(_escapes(each, context) for each in reached):
            return
        holders += reached
    seeded = [
        last_name(call.func.value)  # type: ignore[attr-defined]
        for call in context.calls.of_method("seed")
        if not context.names.callee(call)
    ]
    resets = filter(None, map(tree.call_on, holders))
    first = next((c for c in resets if method_name(c) == "reset" and order.runs(c)), None)
    given_seed = any(_may_pass_seed(call) for call in context.calls.of_method("reset"))
    by_hand = context.names.is_mentioned("np_random") or "np_random" in context.names.from_outside
    if first and not (given_seed or by_hand) and all(name.endswith("_space") for name in seeded):
        yield UnseededStream(first, "the environment", "pass `seed=` to its first `reset`")
    if not any(name.endswith("_space") for name in seeded):
        spaces = (tree.parent(each) for each in holders)
        calls = (tree.call_on(each) for each in spaces if last_name(each).endswith("action_space"))
        if sample := next(
            (c for c in calls if c and method_name(c) == "sample" and order.runs(c)), None
        ):
            remedy = "call `action_space.seed(seed)`; `reset(seed=)` does not reach it"
            yield UnseededStream(sample, "the action space", remedy)


def _same_environment(holder: cst.CSTNode, context: Context) -> Iterator[cst.CSTNode]:
    yield from context.flow.copied_to(holder)
    taker = context.tree.call_taking(holder)
    if taker and context.names.callee(taker).startswith(("gym.wrappers.", "gymnasium.wrappers.")):
        yield taker


def _escapes(holder: cst.CSTNode, context: Context) -> bool:
    """Whether code that we cannot see gets the environment, and so may seed it."""
    parent = context.tree.parent(holder)
    if isinstance(holder, cst.Call) and any(
        arg.star or conventions.looks_like_seed(last_name(arg.keyword)) for arg in holder.args
    ):
        return context.calls.target(holder) is None
    is_handed_on = type(parent) in (cst.Arg, cst.Element, cst.DictElement, cst.Lambda, cst.ListComp)
    return is_handed_on and not any(_same_environment(holder, context))


def _may_pass_seed(reset: cst.Call) -> bool:
    seed = argument(reset, "seed", 0)
    return has_unpacking(reset) or (seed is not None and not is_none(seed))
