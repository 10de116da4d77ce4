from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_initialising
from detlint.analysis.program.execution_order import Event, execution_order
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import (
    argument,
    last_name,
    literal,
    method_name,
    name_set,
    positional,
)
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Rule
from detlint.rules.order._unfilled import is_read_unfilled

_ALLOCATORS = name_set("empty empty_like empty_strided", "torch.")
_SIZED_CONSTRUCTORS = name_set("FloatTensor Tensor", "torch.")


class UninitialisedTensor(Rule):
    """Memory from `torch.empty` is read, and nothing fills it first.

    Why it matters: it holds whatever the allocator last kept there, often zeros at first and
    garbage later, so results differ between runs and no seed helps. `torch.Tensor(3, 4)` is the
    same. A parameter is reported only in a script that builds the model and loads no weights, or
    where its class initialises its other parameters and misses this one.
    """

    code = "DET404"
    name = "uninitialised-tensor"
    severity = "error"

    flagged = (
        """
        import torch
        class Affine(torch.nn.Module):
            def __init__(self, n):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.empty(n, n))
                self.bias = torch.nn.Parameter(torch.empty(n))  # here
                torch.nn.init.xavier_uniform_(self.weight)
            def forward(self, x):
                return x @ self.weight + self.bias
        """,
        """
        import torch
        def total(rows):
            result = torch.Tensor(3, 4)  # here
            for row in rows:
                result += row
            return result
        """,
        """
        import torch
        class Centre(torch.nn.Module):
            def __init__(self):
                self.register_buffer("mean", torch.empty(8))  # here
            def forward(self, x):
                return x - self.mean
        print(Centre()(x))
        """,
        """
        import torch
        def affine(x, n):
            weight = torch.Tensor(n, n).normal_()
            return x @ weight + torch.Tensor(n)  # here
        """,
    )
    clean = (
        """
        import torch
        class Shift(torch.nn.Module):
            def __init__(self, n):
                super().__init__()
                self.bias = torch.nn.Parameter(torch.empty(n))
                torch.nn.init.zeros_(self.bias)
            def forward(self, x):
                return x + self.bias
        """,
        "import torch\ndef f(x):\n    y = torch.empty(2)\n    y[:] = x\n    return y * 2",
        "import torch\ndef f(x):\n    y = torch.empty(2)\n    torch.neg(x, out=y)\n    return -y",
        "import torch\ndef f(kernel):\n    y = torch.empty(2)\n    kernel(y)\n    return y * 2",
        "import torch\ndef f(x):\n    return torch.cat([torch.empty(0, 4), x])",
        "import torch\ndef f():\n    return torch.Tensor([1, 2]) * torch.empty(2).normal_()",
        """
        import torch
        class Pretrained(torch.nn.Module):
            def __init__(self, n):
                self.table = torch.nn.Parameter(torch.empty(n))
            def forward(self, x):
                return x + self.table
        """,
        """
        import torch
        def scores(q, k):
            return torch.baddbmm(torch.empty(2, 3, 3), q, k, beta=0)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for call in _allocations(context):
            if not is_read_unfilled(call, context) or context.roles.in_test(call):
                continue
            if not _may_be_filled_elsewhere(call, context):
                yield Finding(
                    call,
                    "this memory is read before anything fills it, so it holds garbage",
                    help="use `torch.zeros`, or fill it before it is read",
                )


def _allocations(context: Context) -> Iterator[cst.Call]:
    for call in context.calls.to(*_ALLOCATORS, *_SIZED_CONSTRUCTORS):
        given = positional(call)
        is_ambiguous = context.names.callee(call) in _SIZED_CONSTRUCTORS and len(given) < 2
        if is_ambiguous and not (given and _is_size(given[0], context)):
            continue  # it holds the data that it was given
        if not any(map(_has_no_elements, given)) and literal(argument(call, "device")) != "meta":
            yield call


def _is_size(given: cst.BaseExpression, context: Context) -> bool:
    """A number, or what another allocation takes as one of several dimensions."""
    if context.values.of(given).kind is ValueKind.NUMBER:
        return True
    takers = filter(None, map(context.tree.call_taking, context.flow.other_reads(given)))
    return any(
        context.names.callee(call) in _SIZED_CONSTRUCTORS and len(positional(call)) > 1
        for call in takers
    )


def _has_no_elements(size: cst.BaseExpression) -> bool:
    if isinstance(size, (cst.Tuple, cst.List)):
        return any(literal(each.value) == 0 for each in size.elements)
    return literal(size) == 0


def _may_be_filled_elsewhere(allocation: cst.Call, context: Context) -> bool:
    """An attribute is open to loaders and initialisers that never name it."""
    tree, function = context.tree, context.tree.function_of(allocation)
    wrappers = [allocation, *(parent for _, parent in tree.local_lineage(allocation))]
    attributes = [
        b.name for each in wrappers for b in context.flow.stored_in(each) if "." in b.name
    ]
    is_parameter = "torch.nn.Parameter" in map(context.names.callee, wrappers)
    owner = tree.class_of(function) if function else None
    if owner is None or not (attributes or is_parameter):
        return False
    if any(name.rpartition(".")[2] in context.names.from_outside for name in attributes):
        return True
    if _fills_each_parameter(context):
        return True
    if execution_order(context).runs(allocation):
        return any(_may_fill_a_model(each, context) for each in execution_order(context).events)
    return not context.draws.among(_fills(owner, context))


def _may_fill_a_model(event: Event, context: Context) -> bool:
    """By loading weights, or in code that is not this file's and is given the model."""
    call = event.call
    if event.does(Act.LOAD_WEIGHTS) or method_name(call) == "load_state_dict":
        return True
    if method_name(call) == "apply":
        return not any(context.calls.function(arg.value) for arg in call.args)
    is_foreign = context.names.callee(call).partition(".")[0] not in ("", "builtins", "torch")
    fills = event.does(Act.WEIGHTS) or looks_like_initialising(last_name(call.func))
    return is_foreign and fills and any(context.calls.class_of(arg.value) for arg in call.args)


def _fills(region: cst.CSTNode, context: Context) -> list[cst.Call]:
    calls = context.tree.within(region, cst.Call)
    return [call for call in calls if last_name(call.func).endswith("_")]


@once_per_file
def _fills_each_parameter(context: Context) -> bool:
    return any(
        last_name(fill.func) not in ("add_", "mul_", "sub_", "zero_")
        for loop in context.tree.all(cst.For)
        if method_name(loop.iter).endswith("parameters")
        for fill in _fills(loop.body, context)
    )
