"""Random values of which only the shape matters.

torch.onnx.export(model, torch.randn(1, 3, 224, 224), "model.onnx")
"""

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.context import Context, once_per_file
from detlint.analysis.libraries.random_apis import MODEL_INSPECTORS, MODEL_INSPECTORS_PACKAGES
from detlint.analysis.syntax.nodes import last_name

_NEARBY = 40  # steps of data flow


def is_dummy_input(draw: cst.Call, context: Context) -> bool:
    """Whether the values go to an export, a trace or a count of operations, and not to training."""
    if not inspects_model(context):
        return False
    reached = context.flow.influenced(draw, most=_NEARBY)
    calls = [each for each in reached if isinstance(each, cst.Call)]
    if any(map(context.loops.is_training_call, calls)):
        return False
    return any(_is_inspection(call, context) for call in calls)


@once_per_file
def inspects_model(context: Context) -> bool:
    """Whether the file exports, traces, measures or profiles a model."""
    return any(_is_inspection(call, context) for call in context.tree.all(cst.Call))


def _is_inspection(call: cst.Call, context: Context) -> bool:
    callee = context.names.callee(call)
    if callee in MODEL_INSPECTORS or callee.startswith(MODEL_INSPECTORS_PACKAGES):
        return True
    return conventions.looks_like_inspection(last_name(call.func))
