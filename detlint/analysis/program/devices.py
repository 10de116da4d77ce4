"""The devices that a file sends its data to.

model.to(args.device); torch.zeros(3, device="cuda")   # `args.device` and `"cuda"`
"""

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_accelerator, looks_like_settings
from detlint.analysis.syntax.nodes import last_name, method_name, name_set
from detlint.analysis.values.value import Device

# These put the model on an accelerator without a word in the program.
_LAUNCHERS = name_set("accelerate deepspeed lightning pytorch_lightning transformers")


@once_per_file
def accelerator_targets(context: Context) -> list[cst.BaseExpression]:
    """A bare `.cuda()` stands for itself. `x.device` only follows `x`, so it is left out."""
    conversions = context.values.conversions
    moves = filter(None, map(conversions.move, context.calls.of_method("cuda", "to")))
    targets = [move.call if method_name(move.call) == "cuda" else move.device for move in moves]
    targets += (
        arg.value for arg in context.tree.all(cst.Arg) if last_name(arg.keyword) == "device"
    )
    return [
        each
        for each in filter(None, targets)
        if method_name(each) == "cuda"
        or (conversions.device_of(each) is Device.ACCELERATOR and not _follows(each, context))
    ]


def uses_accelerator(context: Context) -> bool:
    return bool(context.names.imported_packages & _LAUNCHERS or accelerator_targets(context))


def may_use_accelerator(context: Context) -> bool:
    """In this file, or in one that it may call."""
    return uses_accelerator(context) or context.elsewhere.near_accelerator


def _follows(device: cst.BaseExpression, context: Context) -> bool:
    if not isinstance(device, cst.Attribute) or device.attr.value != "device":
        return False
    return (
        not context.names.definitions(device)
        and not looks_like_settings(last_name(device.value))
        and not looks_like_accelerator(last_name(device.value))
    )
