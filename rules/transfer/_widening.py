"""Weighs the evidence that a cast widens its data. The source's dtype is seldom written down."""

from dataclasses import dataclass

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import (
    looks_like_accelerator,
    looks_like_resizing,
    looks_like_settings,
)
from detlint.analysis.libraries.tensor_ops import REARRANGING, STORED_ARRAYS
from detlint.analysis.syntax.nodes import (
    first_argument,
    last_name,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.values.conversions import BYTES, Cast
from detlint.analysis.values.value import ValueKind
from detlint.rules.transfer._cast_flow import Journey

_NEARBY = 24  # steps of data flow
_PIXEL_RANGES: tuple[object, ...] = (255, 256, 127.5)
_SAME_DATA = REARRANGING | name_set("array asarray from_numpy")
_DATA_KINDS = (
    ValueKind.UNKNOWN,
    ValueKind.MIXED,
    ValueKind.TENSOR,
    ValueKind.ARRAY,
    ValueKind.IMAGE,
)


@dataclass(frozen=True)
class Narrow:
    """The dtype that a cast widens."""

    dtype: str | None  # None if it is only known not to be wider


def narrower_source(cast: Cast, journey: Journey, context: Context) -> Narrow | None:
    source = context.values.of(cast.source)
    if source.kind not in _DATA_KINDS or source.on_device or source.small or cast.dtype is None:
        return None
    if context.roles.in_test(cast.call):
        return None
    if not source.on_host and (
        _is_computed_mask(cast, context) or _follows_other(journey, context)
    ):
        return None  # a mask, or a tensor that is lined up with another, is seldom on the host
    if source.dtype:
        return Narrow(source.dtype) if BYTES[source.dtype] < BYTES[cast.dtype] else None
    from_python = context.names.callee(cast.call).startswith("torch.") and not source.on_host
    if "float" in cast.dtype and not from_python and _holds_pixels(cast, context):
        return Narrow("uint8")
    if cast.dtype == "int64" and source.maker in STORED_ARRAYS:
        return Narrow(None)  # stored 64-bit integers would need no cast
    return Narrow(None) if _cannot_narrow(cast, journey, context) else None


def _cannot_narrow(cast: Cast, journey: Journey, context: Context) -> bool:
    """`x.long().to(device)`, where `x` is data that the file was given."""
    source, senders = context.values.of(cast.source), [each.source for each in journey.transfers]
    if method_name(cast.call) not in ("double", "long") or senders[:1] != [cast.call]:
        return False
    if source.maker or not (source.is_tensor or method_name(cast.call) == "long"):
        return False  # made here in its natural dtype, or perhaps a module
    if context.names.callee(cast.source) in ("torch.as_tensor", "torch.tensor"):
        return False  # Python's integers are already int64
    computed = not source.on_host and isinstance(cast.source, (cst.BinaryOperation, cst.Call))
    set_up = context.roles.is_set_up(context.tree.function_of(cast.call))
    return not (set_up or computed)


def _is_computed_mask(cast: Cast, context: Context) -> bool:
    calls = (each for each in context.flow.sources(cast.source) if isinstance(each, cst.Call))
    is_cast = any(map(context.values.conversions.cast, calls))
    return context.values.of(cast.source).dtype == "bool" and not is_cast


def _follows_other(journey: Journey, context: Context) -> bool:
    """`.to(x.device)`, where `x` is neither the model nor the settings."""
    device = journey.transfers[0].device if journey.transfers else None
    return isinstance(device, cst.Attribute) and not (
        context.names.instance_class(device.value)
        or looks_like_settings(last_name(device.value))
        or looks_like_accelerator(last_name(device.value))
        or context.values.results.is_model(device.value)
    )


def _holds_pixels(cast: Cast, context: Context) -> bool:
    forms = _earlier_forms(cast.source, context)
    dtypes = {context.values.of(each).dtype for each in forms} - {None}
    if dtypes - {"uint8"} or any(isinstance(each, cst.BinaryOperation) for each in forms):
        return False
    later = context.flow.influenced(cast.call, most=_NEARBY)
    return bool(dtypes) or any(_scales_pixels(each, context) for each in later)


def _earlier_forms(data: cst.BaseExpression, context: Context) -> list[cst.CSTNode]:
    """What the data was before it was sliced, rearranged and resized, back to a known dtype."""
    forms: list[cst.CSTNode] = [data]
    for form in forms:
        if len(forms) < _NEARBY and not context.values.of(form).dtype:
            inner = _rearranged(form, context)
            earlier = [inner] if inner else context.flow.sources(form)
            if isinstance(form, cst.List):
                earlier = [element.value for element in form.elements]
            forms += [each for each in earlier if each not in forms]
    return forms


def _rearranged(node: cst.CSTNode, context: Context) -> cst.BaseExpression | None:
    if isinstance(node, cst.Subscript):
        return node.value
    if not isinstance(node, cst.Call):
        return None
    name = last_name(node.func)
    if name not in _SAME_DATA and not looks_like_resizing(name):
        return None
    is_function = context.names.callee(node) or not method_name(node)
    return first_argument(node) if is_function else receiver(node)


def _scales_pixels(node: cst.CSTNode, context: Context) -> bool:
    parent, divisor = context.tree.parent(node), None
    if isinstance(parent, cst.BinaryOperation) and isinstance(parent.operator, cst.Divide):
        scaled_before = isinstance(node, cst.BinaryOperation)
        divisor = parent.right if parent.left is node and not scaled_before else None
    elif isinstance(parent, cst.AugAssign) and isinstance(parent.operator, cst.DivideAssign):
        divisor = parent.value
    elif isinstance(node, cst.Call) and method_name(node) in ("div", "div_"):
        divisor = first_argument(node)
    return context.flow.constant(divisor) in _PIXEL_RANGES
