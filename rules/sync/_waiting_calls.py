"""Finds the calls that wait for the device although nothing in them reads like a readback."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.nondeterminism import CLOCKS
from detlint.analysis.libraries.tensor_ops import (
    CHECKED_LINEAR_ALGEBRA,
    HAS_UNCHECKED_FORM,
    SYNCHRONISERS,
)
from detlint.analysis.syntax.nodes import argument, first_argument, last_name, method_name, receiver
from detlint.analysis.values.value import Device, ValueKind
from detlint.rules.sync._readbacks import Readback, is_device_tensor, may_be_device_tensor

_OLDER_NAMES = {"torch.inverse": "inv", "torch.cholesky": "cholesky", "torch.svd": "svd"}
_TRUTH_TESTS = (cst.If, cst.IfExp, cst.While, cst.CompIf, cst.BooleanOperation, cst.UnaryOperation)


def waiting_calls(context: Context) -> Iterator[Readback]:
    for find in (_synchronisers, _linear_algebra, _comparisons, _counts, _constants, _wrappers):
        yield from find(context)


def _synchronisers(context: Context) -> Iterator[Readback]:
    for call in context.calls.to(*SYNCHRONISERS):
        if not _is_benchmark(call, context):
            yield Readback(call, "`synchronize()`", "remove it, or time only every Nth step")


def _is_benchmark(call: cst.Call, context: Context) -> bool:
    """Code that reads a clock and does not train is there to wait."""
    around = context.tree.function_of(call) or context.tree.module
    calls = context.tree.within(around, cst.Call)
    timed = any(
        context.names.callee(c) in CLOCKS or method_name(c) == "elapsed_time" for c in calls
    )
    return timed and not context.loops.trains(around)


def _linear_algebra(context: Context) -> Iterator[Readback]:
    names = {f"torch.linalg.{name}": name for name in CHECKED_LINEAR_ALGEBRA} | _OLDER_NAMES
    found = [
        (c, names[context.names.callee(c)], first_argument(c)) for c in context.calls.to(*names)
    ]
    for call in context.calls.of_method("inverse"):
        if not call.args and is_device_tensor(receiver(call), context):
            found.append((call, "inv", receiver(call)))
    for call, name, matrix in found:
        if matrix and may_be_device_tensor(matrix, context):
            help = "compute it once, or for many matrices in one call"
            if name in HAS_UNCHECKED_FORM:
                help = f"use `torch.linalg.{name}_ex`, which leaves the check for errors to you"
            yield Readback(call, f"the check for errors in `{last_name(call.func)}()`", help)


def _comparisons(context: Context) -> Iterator[Readback]:
    """Those that a branch tests are DET202."""
    for call in context.calls.of_method("allclose", "equal"):
        callee = context.names.callee(call)
        subject = first_argument(call) if callee.startswith("torch.") else receiver(call)
        is_tested = type(context.tree.parent(call)) in _TRUTH_TESTS
        if subject and not is_tested and is_device_tensor(subject, context):
            yield Readback(
                call, f"`{last_name(call.func)}()`", "compare into a tensor, with `.all()`"
            )
    for test in context.tree.all(cst.Comparison):
        only = test.comparisons[0]
        if type(only.operator) in (cst.In, cst.NotIn) and is_device_tensor(
            only.comparator, context
        ):
            is_key = context.values.of(test.left).kind is ValueKind.STRING
            if not is_key and context.values.of(only.comparator).is_proved:
                yield Readback(test, "`in` on a tensor", "use `torch.isin`, and keep the mask")


def _counts(context: Context) -> Iterator[Readback]:
    for call in context.calls.of_method("topk"):
        count = argument(call, "k", int(context.names.callee(call) == "torch.topk"))
        if count and is_device_tensor(count, context):
            yield Readback(call, "a tensor as `k`", "use a fixed `k`, and mask what is left over")


def _constants(context: Context) -> Iterator[Readback]:
    """A copy from ordinary host memory blocks. Data that arrives on the host has to be copied."""
    for call in context.calls.to("torch.as_tensor", "torch.tensor"):
        if not context.hot_paths.is_possible(call) or context.compiled.how(call):
            continue
        move = context.values.conversions.move(call)
        if move and move.destination is Device.ACCELERATOR:
            source = context.values.of(move.source)
            is_listed = isinstance(move.source, (cst.List, cst.Tuple)) and move.source.elements
            if source.kind is ValueKind.NUMBER or is_listed or _is_table(move.source, context):
                help = "build it once, or fill it there: `torch.full((), value, device=...)`"
                yield Readback(call, f"`{last_name(call.func)}(..., device=)`", help)


def _is_table(source: cst.BaseExpression, context: Context) -> bool:
    """A list that is made as the file is imported or the object is set up, and then only read."""
    if context.values.of(source).kind is not ValueKind.SEQUENCE:
        return False
    tree, made = context.tree, context.names.definitions(source)
    uses = [*(each.site for each in made), *filter(tree.call_on, context.flow.other_reads(source))]
    is_shared = isinstance(source, cst.Attribute) or tree.function_of(source)
    is_assigned = made and all(each.assigned for each in made)
    return bool(is_assigned and is_shared) and all(
        (not (function := tree.function_of(use)) and not tree.loops_around(use))
        or (function is not tree.function_of(source) and context.roles.is_set_up(function))
        for use in uses
    )


def _wrappers(context: Context) -> Iterator[Readback]:
    for call, callee in context.elsewhere.callees.items():
        if not (callee.readback and isinstance(call, cst.Call)):
            continue
        if (given := first_argument(call)) and may_be_device_tensor(given, context):
            yield Readback(call, f"`{last_name(call.func)}()`", related=(callee.readback,))
