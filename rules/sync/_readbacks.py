"""Finds the places that bring a tensor's values into Python, which waits for the device."""

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import (
    looks_like_chore,
    looks_like_environment,
    looks_like_taking_batch,
)
from detlint.analysis.semantic.outside import Link
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.training.hot_paths import Hot
from detlint.analysis.values.value import ValueKind

_SCALAR_CONVERSIONS = name_set("bool float int", "builtins.") | name_set(
    "isfinite isinf isnan", "math."
)
_FORMATTERS = name_set("format print repr str", "builtins.")
_NEARBY = 16  # steps of data flow
_KEEPING = name_set("add_scalar append extend format update")
_SCALAR_LOGGERS = name_set("add_scalar")


@dataclass(frozen=True)
class Readback:
    """A place that waits. One with help of its own is no value that could be read later."""

    node: cst.CSTNode
    label: str
    help: str = ""
    related: tuple[Link, ...] = ()


def may_be_device_tensor(node: cst.BaseExpression, context: Context) -> bool:
    """Enough for a call such as `.item()`, which says "tensor or array". Cold code is skipped."""
    if not context.hot_paths.is_possible(node):
        return False
    value = context.values.of(node)
    if value.on_host or value.kind not in (ValueKind.TENSOR, ValueKind.UNKNOWN, ValueKind.MIXED):
        return False
    if value.on_device:
        return True
    if context.roles.is_data_code(context.tree.function_of(node)):
        return False
    return value.is_tensor or "torch" in context.names.imported_packages


def is_device_tensor(node: cst.BaseExpression, context: Context) -> bool:
    """For `float(x)` and `if x:`, where only the value's origin can say that it is a tensor."""
    return may_be_device_tensor(node, context) and context.values.of(node).is_tensor


def readbacks(context: Context) -> Iterator[Readback]:
    yield from _by_method(context)
    for call in context.calls.to(*_SCALAR_CONVERSIONS):
        if len(call.args) == 1 and is_device_tensor(call.args[0].value, context):
            yield Readback(call, f"`{last_name(call.func)}()` of a tensor")
    for value in _formatted(context):
        if is_device_tensor(value, context):
            yield Readback(value, "formatting a tensor")
    for bound in _bounds(context):
        if is_device_tensor(bound, context) and context.values.of(bound).on_device:
            yield Readback(bound, "using a tensor as a bound")
    for call in context.calls.of_method(*_SCALAR_LOGGERS):
        if (scalar := argument(call, "scalar_value", 1)) and is_device_tensor(scalar, context):
            yield Readback(scalar, "logging a tensor")


def is_needed_on_host(readback: cst.CSTNode, context: Context) -> bool:
    """Whether the same step hands the value to code that takes no tensor, as an environment is."""
    tree = context.tree
    is_array = method_name(tree.call_on(readback)) == "numpy"
    for use in context.flow.influenced(readback, most=_NEARBY):
        call = tree.call_taking(use)
        if call is None or tree.loops_around(call)[:1] != tree.loops_around(readback)[:1]:
            continue
        if method_name(call) == "step" and looks_like_environment(last_name(receiver(call))):
            return True
        if is_array and _takes_arrays(call, context):
            return True
    return False


def _takes_arrays(call: cst.Call, context: Context) -> bool:
    """Code that is not NumPy's or Python's own, whose work torch could not do on the device."""
    callee = context.names.callee(call)
    if callee.startswith(("builtins.", "math.", "numpy.", "torch.")) or context.calls.target(call):
        return False
    return method_name(call) not in _KEEPING and not looks_like_chore(last_name(call.func))


def is_seldom_a_wait(readback: cst.CSTNode, hot: Hot, context: Context) -> bool:
    """Under a test that has just waited, or that only a tensor passes where none is known to."""
    for test, outcome in context.tree.conditions_of(readback):
        if is_device_tensor(test, context):
            return True
        if hot.chain and outcome and context.names.callee(test) == "builtins.isinstance":
            tested = context.values.of(first_argument(test))  # type: ignore[arg-type]
            if not (tested.is_tensor or tested.on_device):
                return True
    return False


def _by_method(context: Context) -> Iterator[Readback]:
    for call in context.calls.of_method("cpu", "item", "numpy", "to", "tolist"):
        name, source = method_name(call), receiver(call)
        if not context.hot_paths.is_possible(call):
            continue
        if context.names.callee(call) or (name in ("item", "tolist") and call.args):
            continue
        if name == "to" and not _blocks_on_copy_to_host(call, context):
            continue
        if name == "numpy" and not (argument(call, "force") or _is_computed(source, context)):
            continue  # it only works on the host, so the wait was elsewhere
        if name == "tolist" and not _more_likely_tensor(source, context):
            continue
        if name == "cpu" and _moves_module(call, context):
            continue
        if may_be_device_tensor(source, context) and not context.calls.class_of(source):
            yield Readback(call, '`.to("cpu")`' if name == "to" else f"`.{name}()`")


def _moves_module(call: cst.Call, context: Context) -> bool:
    then = method_name(context.tree.call_on(call))
    return then in ("eval", "parameters", "state_dict") or context.values.results.is_model(
        receiver(call)
    )


def _is_computed(node: cst.BaseExpression, context: Context) -> bool:
    return method_name(node) == "detach" and context.values.of(node).on_device


def _more_likely_tensor(node: cst.BaseExpression, context: Context) -> bool:
    value, packages = context.values.of(node), context.names.imported_packages
    if value.is_tensor or value.on_device or not packages & {"numpy", "pandas"}:
        return True
    function = context.tree.function_of(node)
    given = (
        each.site
        for name in context.tree.within(node, cst.Name)
        for each in context.names.definitions(name)
    )
    takes_batch = function is not None and looks_like_taking_batch(function.name.value)
    return takes_batch and any(isinstance(site, cst.Param) for site in given)


def _blocks_on_copy_to_host(call: cst.Call, context: Context) -> bool:
    if literal(argument(call, "device", 0)) != "cpu" or argument(call, "non_blocking"):
        return False
    return is_device_tensor(receiver(call), context)


def _bounds(context: Context) -> Iterator[cst.BaseExpression]:
    """Python turns the ends of a range or a slice into integers."""
    ends = [arg.value for call in context.calls.to("builtins.range") for arg in call.args]
    ends += [end for part in context.tree.all(cst.Slice) for end in (part.lower, part.upper) if end]
    # Arithmetic counts as a tensor if any operand may be one, which is too weak here.
    yield from (end for end in ends if isinstance(end, (cst.Call, cst.Name, cst.Subscript)))


def _formatted(context: Context) -> Iterator[cst.BaseExpression]:
    tree = context.tree
    yield from (part.expression for part in tree.all(cst.FormattedStringExpression))
    templates = (call for call in context.calls.of_method("format") if _is_text(receiver(call)))
    for call in (*context.calls.to(*_FORMATTERS), *templates):
        yield from (arg.value for arg in call.args if not arg.star)
    for operation in tree.all(cst.BinaryOperation):
        if type(operation.operator) is cst.Modulo and _is_text(operation.left):
            values = operation.right
            yield from tree.operands(values) if isinstance(values, cst.Tuple) else [values]


def _is_text(node: cst.BaseExpression) -> bool:
    return isinstance(node, cst.BaseString)
