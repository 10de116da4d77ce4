from collections.abc import Iterator

import libcst as cst

from detlint.analysis.catalogue import DROPOUT_FUNCTIONS
from detlint.analysis.context import Context
from detlint.analysis.syntax import (
    argument,
    has_unpacking,
    is_decorated,
    last_name,
    parameters,
    words,
)
from detlint.rule import Finding, Fix, Rule

_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"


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
        editor = context.editor
        for call in context.calls.to(_ATTENTION, *DROPOUT_FUNCTIONS):
            method = context.tree.function_of(call)
            if not method or not context.roles.is_module(context.tree.class_of(method)):
                continue
            is_attention = context.names.callee(call) == _ATTENTION
            rate = argument(call, "dropout_p", 4) if is_attention else argument(call, "p", 1)
            told = not rate if is_attention else argument(call, "training", 2)
            if told or has_unpacking(call) or _knows_mode(call, rate, method, context):
                continue
            mode = f"{parameters(method)[0].name.value}.training"
            if rate and is_attention:
                action = f"pass `dropout_p={editor.text(rate)} if {mode} else 0.0`"
                edits = (editor.replace(rate, f"{editor.operand(rate)} if {mode} else 0.0"),)
            else:
                action = f"pass `training={mode}`"
                edits = editor.set_keyword(call, "training", mode)  # type: ignore[assignment]
            yield Finding(
                call,
                "this dropout stays on after `eval()`, so inference is random",
                help=action,
                fix=Fix("Drop only while training", edits),
            )


def _knows_mode(
    call: cst.Call, rate: cst.BaseExpression | None, method: cst.FunctionDef, context: Context
) -> bool:
    """Whether the mode may already decide the rate, or whether the call runs at all."""
    tree = context.tree
    if method.name.value == "training_step" or is_decorated(method, "staticmethod"):
        return True
    parts = context.flow.ingredients(rate) if rate else []
    if rate and context.flow.constant(rate) == 0:
        return True
    for part in parts:
        if (
            isinstance(part, cst.Param)
            and part.name.value != "self"
            and tree.contains(method, part)
        ):
            return True  # the caller decides
    deciding = [call, *parts, *context.calls.callers(method)]
    tests = [test for node in deciding for test in context.heat.guards.tests_before(node)]
    mentioned = (
        each for node in (*tests, *parts) for each in tree.within(node, cst.Name, cst.Attribute)
    )
    return any(words(last_name(each)) & {"train", "training"} for each in mentioned)
