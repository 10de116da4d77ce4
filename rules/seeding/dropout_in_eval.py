from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_training_mode
from detlint.analysis.libraries.random_apis import DROPOUT_FUNCTIONS, DROPOUT_MODULES
from detlint.analysis.semantic.dataflow import Walk
from detlint.analysis.syntax.nodes import (
    argument,
    has_unpacking,
    is_decorated,
    last_name,
    parameters,
)
from detlint.rule import Finding, Fix, Rule

_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
_CONSEQUENCE = "this dropout stays on after `eval()`, so inference is random"


class DropoutInEval(Rule):
    """Functional dropout in a module ignores whether the module is training.

    Why it matters: `model.eval()` only sets `self.training`. `F.dropout` drops unless it is told
    otherwise, and `scaled_dot_product_attention` always applies `dropout_p`, so inference stays
    random. An explicit `training=True`, as in Monte Carlo dropout, is left alone.

    The fix ties the call to `self.training`. It is unsafe, because evaluation results change.
    """

    code = "DET509"
    name = "dropout-in-eval"
    severity = "error"

    flagged = (
        """
        import torch.nn.functional as F
        from torch import nn
        class Head(nn.Module):
            def forward(self, x):
                return F.dropout(x, 0.1)  # here
        """,
        """
        import torch.nn.functional as F
        from torch import nn
        class Attention(nn.Module):
            def __init__(self, drop):
                self.drop = drop
            def forward(self, q):
                return F.scaled_dot_product_attention(q, q, q, dropout_p=self.drop)  # here
        """,
        """
        from torch import nn
        def thin(x):
            return nn.functional.dropout(x, 0.1)  # here
        class Head(nn.Module):
            def forward(self, x):
                return thin(nn.Dropout(0.5)(x))  # here
        """,
    )
    clean = (
        """
        import torch.nn.functional as F
        from torch import nn
        class Head(nn.Module):
            def forward(self, x):
                return F.dropout(x, 0.1, training=self.training)
        """,
        """
        import torch.nn.functional as F
        from torch import nn
        class Attention(nn.Module):
            def forward(self, q, rate):
                p = self.drop if self.training else 0.0
                F.scaled_dot_product_attention(q, q, q, dropout_p=p)
                F.scaled_dot_product_attention(q, q, q, dropout_p=0.0)
                F.scaled_dot_product_attention(q, q, q, dropout_p=rate)
                F.dropout(q, 0.5, training=True)
                if self.training:
                    F.dropout(q)
                if not self.training:
                    return q
                return F.dropout(q)
        """,
    )
    fixed = (
        (
            """
            import torch.nn.functional as F
            from torch import nn
            class Block(nn.Module):
                def forward(self, x):
                    return F.dropout(x, 0.1)
            """,
            """
            import torch.nn.functional as F
            from torch import nn
            class Block(nn.Module):
                def forward(self, x):
                    return F.dropout(x, 0.1, training=self.training)
            """,
        ),
        (
            """
            from torch.nn.functional import scaled_dot_product_attention as attend
            from torch import nn
            class Block(nn.Module):
                def forward(self, x):
                    return attend(x, x, x, dropout_p=0.1)
            """,
            """
            from torch.nn.functional import scaled_dot_product_attention as attend
            from torch import nn
            class Block(nn.Module):
                def forward(self, x):
                    return attend(x, x, x, dropout_p=0.1 if self.training else 0.0)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for call in context.calls.to(_ATTENTION, *DROPOUT_FUNCTIONS):
            is_attention = context.names.callee(call) == _ATTENTION
            rate = argument(call, "dropout_p", 4) if is_attention else argument(call, "p", 1)
            told = not rate if is_attention else argument(call, "training", 2)
            if not told and not has_unpacking(call) and _ignores_mode(call, rate, context):
                yield Finding(
                    call, _CONSEQUENCE, *_advice(call, rate if is_attention else None, context)
                )
        for layer in context.calls.to(*DROPOUT_MODULES):
            used_at_once = type(context.tree.parent(layer)) is cst.Call
            if used_at_once and _ignores_mode(layer, argument(layer, "p", 0), context):
                yield Finding(
                    layer, _CONSEQUENCE, "make the layer in `__init__`, where `eval()` finds it"
                )


def _advice(
    call: cst.Call, rate: cst.BaseExpression | None, context: Context
) -> tuple[str, Fix | None]:
    editor, function = context.editor, context.tree.function_of(call)
    if not function or not _is_module_method(function, context):
        return "pass the module's `self.training` down to it", None
    mode, message = f"{parameters(function)[0].name.value}.training", "Drop only while training"
    if rate is None:
        return f"pass `training={mode}`", Fix(message, editor.set_keyword(call, "training", mode))
    edit = editor.replace(rate, f"{editor.operand(rate)} if {mode} else 0.0")
    return f"pass `dropout_p=0.0` unless `{mode}`", Fix(message, (edit,))


def _is_module_method(function: cst.FunctionDef | None, context: Context) -> bool:
    if (
        function is None
        or not parameters(function)
        or is_decorated(function, "classmethod", "staticmethod")
    ):
        return False
    in_module = context.roles.is_module(context.tree.class_of(function))
    return in_module and function.name.value != "training_step"


def _ignores_mode(call: cst.Call, rate: cst.BaseExpression | None, context: Context) -> bool:
    """Whether a module runs this, and its mode decides neither that nor the rate."""
    tree, function = context.tree, context.tree.function_of(call)
    if function is None or (rate and context.flow.constant(rate) == 0):
        return False
    callers = context.calls.callers(function)
    if not any(_is_module_method(tree.function_of(each), context) for each in (call, *callers)):
        return False
    parts = context.flow.ingredients(rate) if rate else Walk()
    given = (each for each in parts if isinstance(each, cst.Param) and each.name.value != "self")
    if not parts.complete or any(_owner(each, context) != "__init__" for each in given):
        return False  # a caller may decide
    guards = context.rare_branches
    tests = [test for node in (call, *parts, *callers) for test in guards.tests_before(node)]
    mentioned = (n for node in (*tests, *parts) for n in tree.within(node, cst.Name, cst.Attribute))
    return not looks_like_training_mode(*map(last_name, mentioned))


def _owner(param: cst.Param, context: Context) -> str:
    function = context.tree.enclosing(param, cst.FunctionDef)
    return function.name.value if function else ""
