"""Whether a draw uses an accelerator's generator, which is saved and restored on its own."""

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.libraries.random_apis import (
    DROPOUT_FUNCTIONS,
    DROPOUT_MODULES,
    GLOBAL_RESTORERS,
    Library,
)
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import last_name, literal, receiver
from detlint.analysis.values.value import ValueKind

_ACCELERATORS = ("cuda", "mps", "xpu")


def draws_on_device(draw: Draw, context: Context) -> bool:
    if draw.library is not Library.TORCH or not _names_accelerator(context):
        return False
    callee = context.names.callee(draw.call)
    if callee in DROPOUT_FUNCTIONS or callee in DROPOUT_MODULES:
        return _moves_model(context)
    return draw.form in (Form.FUNCTION, Form.METHOD) and context.values.of(draw.call).on_device


def restores_device(context: Context) -> bool:
    """Any restoring but the host's counts, as in `get_device_module(device).set_rng_state`."""
    restorers = ("set_rng_state", "set_rng_state_all", "set_state")
    calls = (call for call in context.tree.all(cst.Call) if last_name(call.func) in restorers)
    return any(context.names.callee(call) not in GLOBAL_RESTORERS for call in calls)


@once_per_file
def _names_accelerator(context: Context) -> bool:
    texts = map(literal, context.tree.all(cst.SimpleString))
    named = any(str(text).partition(":")[0] in _ACCELERATORS for text in texts)
    return named or bool(context.calls.of_method("cuda", "xpu"))


@once_per_file
def _moves_model(context: Context) -> bool:
    return any(
        context.values.of(receiver(call)).kind is ValueKind.MODULE
        and context.values.of(call).on_device
        for call in context.calls.of_method("cuda", "to", "xpu")
    )
