from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.memory import is_read_unfilled
from detlint.analysis.syntax import argument, last_name, literal, method_name, names, positional
from detlint.analysis.value import Kind
from detlint.analysis.weights import overwrites_weights
from detlint.rule import Finding, Rule

_ALLOCATORS = names("empty empty_like empty_strided", "torch.")
_SIZED_CONSTRUCTORS = names("FloatTensor Tensor", "torch.")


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
        sizes = positional(call)
        if context.names.callee(call) in _SIZED_CONSTRUCTORS:
            numbers = all(context.values.of(each).kind is Kind.NUMBER for each in sizes)
            if not (len(sizes) > 1 or (sizes and numbers)):
                continue
        no_elements = any(
            literal(each) == 0
            for each in context.tree.within(call, cst.Integer)
            if type(context.tree.parent(each)) is not cst.Index
            and method_name(context.tree.call_taking(each)) != "size"
        )
        if not no_elements and literal(argument(call, "device")) != "meta":
            yield call


def _may_be_filled_elsewhere(allocation: cst.Call, context: Context) -> bool:
    """An attribute is open to loaders and initialisers that never name it."""
    tree, function = context.tree, context.tree.function_of(allocation)
    owner = function and tree.class_of(function)
    statement = tree.enclosing(allocation, cst.Assign)
    target = statement.targets[0].target if statement else None
    is_parameter = "torch.nn.Parameter" in map(
        context.names.callee, tree.within(statement or allocation, cst.Call)
    )
    if not owner or not (is_parameter or isinstance(target, cst.Attribute)):
        return False
    for other in tree.all(cst.Attribute):
        if other.attr.value == last_name(target) and not context.names.definitions(other):
            return True
    fills = [call for call in tree.all(cst.Call) if last_name(call.func).endswith("_")]
    if any(_fills_each_parameter(call, context) for call in fills):
        return True
    if context.timeline.runs(allocation):
        return any(overwrites_weights(event.call, context) for event in context.timeline.events)
    return not any(tree.contains(owner, call) and context.draws.at(call) for call in fills)


def _fills_each_parameter(fill: cst.Call, context: Context) -> bool:
    loops = (loop for loop in context.tree.loops_around(fill) if isinstance(loop, cst.For))
    return any(method_name(loop.iter).endswith("parameters") for loop in loops)
