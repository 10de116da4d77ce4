"""Tells weight initialisation from the draws that training consumes.

self.table = nn.Parameter(torch.randn(8, 4))   # weights
x = x + torch.randn_like(x)                    # noise
"""

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.context import Context, once_per_file
from detlint.analysis.libraries.random_apis import TORCH_INIT_DRAWS
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
    name_set,
    receiver,
    strip_data,
)

_CONSTANT_FILLS = name_set("constant_ copy_ eye_ fill_ ones_ zero_ zeros_")


def initialises_weights(draw: Draw, context: Context) -> bool:
    call = draw.call
    if draw.form is Form.WEIGHTS or context.names.callee(call) in TORCH_INIT_DRAWS:
        return True
    if literal(argument(call, "requires_grad")) is True and not context.tree.loops_around(call):
        return True
    if _in_initialiser(call, context) or _becomes_parameter(call, context):
        return True
    fills = draw.form is Form.METHOD and method_name(call).endswith("_")
    return fills and _is_weight(receiver(call), context)


def overwrites_weights(call: cst.Call, context: Context) -> bool:
    """Whether the call replaces random initial weights with saved or constant ones."""
    name = last_name(call.func)
    if name == "load_state_dict" and _only_copies_weights(context):
        return False
    if name in ("load_state_dict", "vector_to_parameters") or (
        conventions.looks_like_loading(name) and conventions.looks_like_saved_weights(name)
    ):
        return True
    if name not in _CONSTANT_FILLS or not (call.args or method_name(call)):
        return False
    filled = call.args[0].value if context.names.callee(call) else receiver(call)
    return _is_weight(filled, context) and last_name(strip_data(filled)) != "bias"


@once_per_file
def _only_copies_weights(context: Context) -> bool:
    """Whether all that the file loads is one model's random weights into its twin."""
    states = map(first_argument, context.calls.of_method("load_state_dict"))
    labels = (last_name(call.func) for call in context.tree.all(cst.Call))
    return all(_is_state_of_own_model(each, context) for each in states) and not any(
        conventions.looks_like_loading(name) for name in labels if name != "load_state_dict"
    )


def _is_state_of_own_model(state: cst.BaseExpression | None, context: Context) -> bool:
    if not isinstance(state, cst.Call) or method_name(state) != "state_dict":
        return False
    return context.calls.class_of(receiver(state)) is not None


def _in_initialiser(call: cst.Call, context: Context) -> bool:
    function = context.tree.function_of(call)
    if function is None:
        return False
    name, owner = function.name.value, context.tree.class_of(function)
    if name in ("__init__", "__post_init__"):
        return context.roles.is_module(owner)
    if conventions.looks_like_initialiser(name):
        return True
    if not conventions.looks_like_initialising(name) or conventions.looks_like_activations(name):
        return False
    return conventions.looks_like_weights(name) or context.roles.is_module(owner)


def _becomes_parameter(call: cst.Call, context: Context) -> bool:
    statement = context.tree.enclosing(call, cst.SimpleStatementLine)
    for value in context.flow.influenced(call, most=24):
        if context.tree.function_of(value) is not context.tree.function_of(call):
            continue
        if context.names.callee(value) in ("torch.nn.Parameter", "torch.nn.Buffer"):
            return True
        if method_name(value) in ("register_buffer", "register_parameter"):
            return True
        copies = isinstance(value, cst.Call) and method_name(value) == "copy_"
        if copies and statement and context.tree.contains(statement, value):
            return _is_weight(receiver(value), context)  # type: ignore[arg-type]
    return False


def _is_weight(tensor: cst.BaseExpression, context: Context) -> bool:
    """Whether this is a parameter itself, or a view of one."""
    match tensor:
        case cst.Attribute(attr=cst.Name("data")) | cst.Subscript():
            return _is_weight(tensor.value, context)
        case cst.Attribute(attr=cst.Name("weight" | "bias")):
            return True
    return any(
        context.names.callee(binding.value) == "torch.nn.Parameter"
        or method_name(binding.value) in ("parameters", "named_parameters")
        for binding in context.names.definitions(tensor)
    )
