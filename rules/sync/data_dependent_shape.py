from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    name_set,
    receiver,
)
from detlint.analysis.training.loops import Unit
from detlint.rule import Finding, Rule
from detlint.rules.sync._readbacks import is_device_tensor, may_be_device_tensor
from detlint.rules.sync._repeats import once_per_line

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
        """
        import torch
        class Experts(torch.nn.Module):
            def forward(self, x: torch.Tensor, choice: torch.Tensor):
                counts = torch.bincount(choice)  # here
                bias = self.bias.repeat_interleave(counts, dim=0)  # here
                x[choice > 0] = x.new_ones(9, 9)  # here
                return torch.nn.functional.one_hot(choice)  # here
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
        """
        import torch
        class Experts(torch.nn.Module):
            def forward(self, x: torch.Tensor, counts: torch.Tensor):
                x.repeat_interleave(2), x.repeat_interleave(counts, output_size=len(x))
                return torch.nn.functional.one_hot(counts, 8)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        return once_per_line(self._every_wait(context), context)

    def _every_wait(self, context: Context) -> Iterator[Finding]:
        found = [(node, label, "") for node, label in _operations(context)]
        for node, label, help in (*found, *_sized_by_values(context)):
            if hot := context.hot_paths.of(node):
                yield Finding(
                    node,
                    f"{label} waits for the device to learn the result's size {hot.when}",
                    help=help or (_VECTORISED if hot.unit is Unit.SAMPLE else _MASKED),
                    related=hot.chain,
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
        if any(_is_mask(each.slice, context) for each in subscript.slice):
            if type(context.tree.parent(subscript)) is not cst.AssignTarget:
                yield subscript, "indexing with a mask"
            elif _stores_many(subscript, context):
                yield subscript, "assigning through a mask"


def _stores_many(target: cst.Subscript, context: Context) -> bool:
    """A single value is a `masked_fill`. A masked read on the right is already reported."""
    statement = context.tree.parent(context.tree.parent(target))
    assert isinstance(statement, cst.Assign)
    value = context.values.of(statement.value)
    reads = (
        part for each in context.tree.within(statement.value, cst.Subscript) for part in each.slice
    )
    return (
        value.is_device_tensor
        and not value.small
        and not any(_is_mask(each.slice, context) for each in reads)
    )


def _sized_by_values(context: Context) -> Iterator[tuple[cst.CSTNode, str, str]]:
    for call in context.calls.of_method("repeat_interleave"):
        is_function = context.names.callee(call) == "torch.repeat_interleave"
        repeats = argument(call, "repeats", int(is_function))
        if repeats and not argument(call, "output_size") and is_device_tensor(repeats, context):
            yield call, "`repeat_interleave()`", "pass `output_size=`"
    for call in context.calls.to("torch.nn.functional.one_hot"):
        labels = first_argument(call)
        if (
            labels
            and not argument(call, "num_classes", 1)
            and may_be_device_tensor(labels, context)
        ):
            yield call, "`one_hot()`", "pass `num_classes=`"
    for call in context.calls.of_method("bincount"):
        callee = context.names.callee(call)
        counted = first_argument(call) if callee else receiver(call)
        if callee in ("", "torch.bincount") and counted and may_be_device_tensor(counted, context):
            yield call, "`bincount()`", "count into a tensor of fixed size, with `scatter_add_`"


def _is_mask(index: cst.BaseSlice, context: Context) -> bool:
    if not isinstance(index, cst.Index) or type(index.value) is cst.Integer:
        return False
    return is_device_tensor(index.value, context) and context.values.of(index.value).dtype == "bool"
