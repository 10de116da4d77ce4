from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import first_argument, last_name, name_set, receiver
from detlint.analysis.training.loops import Unit
from detlint.rule import Finding, Rule
from detlint.rules.sync._readbacks import is_device_tensor, may_be_device_tensor

_OPERATIONS = name_set("argwhere masked_select nonzero unique unique_consecutive")
_VECTORISED = (
    "handle the whole batch at once: `rows, columns = mask.nonzero(as_tuple=True)`, "
    "or `mask.int().argmax(dim=1)` for each row's first match"
)
_MASKED = "keep the shape fixed, as in `torch.where(mask, x, 0)` or `(x * mask).sum() / mask.sum()`"


class DataDependentShape(Rule):
    """Code that runs on every step makes a tensor whose shape depends on values.

    Why it matters: the host allocates the result of `nonzero`, `unique` or `x[mask]`, so it must
    wait for the device to learn its size. In a loop over the samples of a batch it waits once for
    each of them.

    There is no fix, because the vectorised form returns another shape. The help shows that form.
    """

    code = "DET203"
    name = "data-dependent-shape"

    flagged = (
        """
        import torch
        def first_stops(tokens, batch_size, stop):
            for i in range(batch_size):
                yield (tokens[i] == stop).nonzero()[0]  # here
        """,
        """
        import torch
        class Loss(torch.nn.Module):
            def forward(self, x: torch.Tensor, labels: torch.Tensor):
                keep = labels >= 0
                classes = torch.unique(labels)  # here
                rows, = torch.where(keep)  # here
                return x[keep].mean()  # here
        """,
    )
    clean = (
        """
        import torch
        def first_stops(tokens, stop):
            return (tokens == stop).int().argmax(dim=1)
        """,
        """
        import torch
        class Loss(torch.nn.Module):
            def forward(self, x: torch.Tensor, labels: torch.Tensor):
                x[labels < 0] = 0
                return torch.where(labels > 0, x, 0)[labels.argsort()]
        """,
        "import numpy as np, torch\nfor x in loader:\n    np.asarray(x).nonzero()",
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for node, label in _operations(context):
            if hot := context.hot_paths.of(node):
                yield Finding(
                    node,
                    f"{label} waits for the device to learn the result's size {hot.when}",
                    help=_VECTORISED if hot.unit is Unit.SAMPLE else _MASKED,
                )


def _operations(context: Context) -> Iterator[tuple[cst.CSTNode, str]]:
    functions = context.calls.to("torch.where", *(f"torch.{name}" for name in _OPERATIONS))
    for call in functions:
        name, tensor = last_name(call.func), first_argument(call)
        selects = name != "where" or len(call.args) == 1
        if selects and tensor and may_be_device_tensor(tensor, context):
            yield call, f"`{name}()`"
    for call in context.calls.of_method(*_OPERATIONS):
        if not context.names.callee(call) and may_be_device_tensor(receiver(call), context):
            yield call, f"`.{last_name(call.func)}()`"
    for subscript in context.tree.all(cst.Subscript):
        stored = type(context.tree.parent(subscript)) is cst.AssignTarget
        if not stored and any(_is_mask(each.slice, context) for each in subscript.slice):
            yield subscript, "indexing with a mask"


def _is_mask(index: cst.BaseSlice, context: Context) -> bool:
    if not isinstance(index, cst.Index) or type(index.value) is cst.Integer:
        return False
    return is_device_tensor(index.value, context) and context.values.of(index.value).dtype == "bool"
