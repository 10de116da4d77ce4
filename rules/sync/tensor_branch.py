from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import final_statement, method_name, name_set, receiver
from detlint.rule import Finding, Rule
from detlint.rules.sync._readbacks import is_device_tensor, may_be_device_tensor
from detlint.rules.sync._repeats import once_per_line

_COMPARING_BUILTINS = name_set("all any max min sorted", "builtins.")
_BRANCH = "use `torch.where` or a mask, or test only every N steps"
_CHECK = "check only every N steps, or leave it to the device with `torch._assert_async`"


class TensorBranch(Rule):
    """Code that runs on every step branches on a tensor's value.

    Why it matters: Python must know the answer before it can go on, so `if t:` and `if t.any():`
    wait for the device just as `.item()` does. The builtins `any`, `all`, `max` and `min` wait once
    for every element. A check that raises waits too. An `assert` is left alone.

    There is no fix: the masked form depends on what the branches do.
    """

    code = "DET202"
    name = "tensor-branch"

    flagged = (
        """
        import torch
        class Pool(torch.nn.Module):
            def forward(self, x, padding):
                if padding.any():  # here
                    x = x.masked_fill(padding, 0)
                return x
        """,
        """
        import torch
        for x in loader:
            loss = model(x).mean()
            if not torch.isfinite(loss):  # here
                continue
            scale = 1 if loss > 1 and enabled else 2  # here
            worst = max(loss, worst)  # here
            found = any(model(x).argmax(1) == 0)  # here
        """,
        """
        import torch
        for x in loader:
            loss = model(x).sum()
            if not loss.isfinite():  # here
                raise FloatingPointError
        """,
        """
        import torch
        class Encoder(torch.nn.Module):
            scale = 1.0
            def clip(self, norm: torch.Tensor):
                self.scale = 1 / norm
            def forward(self, x, padding: torch.Tensor, always):
                padded = always or padding.any()
                if padded:  # here
                    x = x * padding
                return x * self.scale if self.scale != 1 else x  # here
        """,
        """
        import torch
        class Unscaling:
            def __init__(self):
                self.factor = 1.0
            def clip(self, norm):
                self.factor *= (1 / norm).clamp_(max=1)
            def step(self, closure=None):
                if self.factor != 1.0:  # here
                    self.inner.multiply_grads(self.factor)
                if torch.is_tensor(self.factor) or self.factor != 1.0:
                    self.inner.multiply_grads(self.factor)
        """,
    )
    clean = (
        """
        import torch
        class Pool(torch.nn.Module):
            def forward(self, x, padding):
                return x.masked_fill(padding, 0)
        """,
        """
        import torch
        class Block(torch.nn.Module):
            def forward(self, x: torch.Tensor, mask: torch.Tensor | None):
                if mask is not None and x.shape[0] > 1 and x.dim() == 3 and x.dtype == torch.half:
                    return x.chunk(2) or max(x.shape)
                assert not x.isnan().any()
        """,
        """
        import torch
        class Schedule(torch.nn.Module):
            def forward(self, count: torch.Tensor):
                return count.clamp(max=1) if isinstance(count, torch.Tensor) else min(count, 1)
        """,
        "import numpy as np, torch\nfor x in loader:\n    if np.isnan(x).any():\n        pass",
        "import torch\nfor x in loader:\n    if torch.rand(()) < 0.5:\n        pass",
    )

    def check(self, context: Context) -> Iterator[Finding]:
        return once_per_line(self._every_wait(context), context)

    def _every_wait(self, context: Context) -> Iterator[Finding]:
        for test in _truth_tests(context):
            if _needs_value(test, context) and (hot := context.hot_paths.of(test)):
                yield Finding(
                    test,
                    f"branching on a tensor makes the host wait for the device {hot.when}",
                    help=_CHECK if _only_raises(test, context) else _BRANCH,
                    related=hot.chain,
                )
        for call in context.calls.to(*_COMPARING_BUILTINS):
            compared = (arg.value for arg in call.args if not arg.keyword)
            if any(is_device_tensor(each, context) for each in compared) and (
                hot := context.hot_paths.of(call)
            ):
                name = context.names.callee(call).removeprefix("builtins.")
                yield Finding(
                    call,
                    f"Python's `{name}()` reads a tensor and waits for the device {hot.when}",
                    help="use torch's own function, and keep the result on the device",
                    related=hot.chain,
                )


def _only_raises(test: cst.BaseExpression, context: Context) -> bool:
    branch = context.tree.enclosing(test, cst.If)
    is_its_test = branch is not None and context.tree.contains(branch.test, test)
    return bool(branch and is_its_test and isinstance(final_statement(branch.body), cst.Raise))


def _truth_tests(context: Context) -> Iterator[cst.BaseExpression]:
    for branch in context.tree.all(cst.If, cst.IfExp, cst.While, cst.CompIf):
        yield from _operands(branch.test)  # type: ignore[attr-defined]


def _operands(test: cst.BaseExpression) -> Iterator[cst.BaseExpression]:
    match test:
        case cst.BooleanOperation():
            yield from _operands(test.left)
            yield from _operands(test.right)
        case cst.UnaryOperation(operator=cst.Not()):
            yield from _operands(test.expression)
        case _:
            yield test


def _needs_value(test: cst.BaseExpression, context: Context) -> bool:
    if isinstance(test, cst.Name) and context.hot_paths.is_possible(test):
        given = [each.assigned for each in context.names.definitions(test)]
        if len(given) == 1 and isinstance(given[0], cst.BooleanOperation):  # `flag or x.any()`
            return _needs_value(given[0].right, context)
    if isinstance(test, cst.Call):
        if context.names.callee(test) in ("torch.allclose", "torch.equal"):
            return all(may_be_device_tensor(arg.value, context) for arg in test.args[:2])
        if method_name(test) in ("all", "any") and not context.names.callee(test):
            function = context.tree.function_of(test)
            in_module = function and context.roles.is_module(context.tree.class_of(function))
            if in_module or "numpy" not in context.names.imported_packages:
                return may_be_device_tensor(receiver(test), context)
    return is_device_tensor(test, context)
