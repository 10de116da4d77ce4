"""Whether the argument of `.to()` is a device. It may as well be a dtype, or a tensor to match."""

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_only_device
from detlint.analysis.syntax.nodes import argument, last_name, method_name
from detlint.analysis.values.conversions import Move
from detlint.analysis.values.value import Evidence, Value, ValueKind

_DEVICE_KINDS = (ValueKind.DEVICE, ValueKind.NUMBER, ValueKind.STRING)


def evidence_of_device(move: Move, context: Context) -> Evidence | None:
    """Nothing where a fix that took it for a device could well stop the program."""
    call, target, conversions = move.call, move.device, context.values.conversions
    # In all these forms torch accepts nothing else.
    if (
        not target
        or method_name(call) == "cuda"
        or argument(call, "device")
        or conversions.cast(call)
    ):
        return Evidence.PROVED
    value = context.values.of(target)
    is_attribute = type(target) is cst.Attribute and target.attr.value == "device"
    if _is_proved(value) or (is_attribute and _attribute_holds_devices(context)):
        return Evidence.PROVED
    for source in context.flow.sources(target):
        if context.values.of(source).is_tensor or _is_dtype(source, context):
            return None
    is_likely = value.kind in _DEVICE_KINDS or looks_like_only_device(last_name(target))
    return Evidence.GUESSED if is_likely else None


def _is_proved(value: Value) -> bool:
    return value.kind in _DEVICE_KINDS and value.is_proved


@once_per_file
def _attribute_holds_devices(context: Context) -> bool:
    """`.device` is torch's own attribute, unless the file gives it to an object of its own."""
    return all(
        _is_proved(context.values.bound(each))
        for each in context.names.bindings.all
        if each.name.endswith(".device")
        or (each.name, type(each.scope)) == ("device", cst.ClassDef)
    )


def _is_dtype(node: cst.CSTNode, context: Context) -> bool:
    named = isinstance(node, cst.Attribute) and context.values.conversions.dtype(node)
    return bool(named) or last_name(node) == "dtype"
