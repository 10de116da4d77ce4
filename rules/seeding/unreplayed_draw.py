from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import DROPOUT_RATES, Library
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import argument, first_argument, is_none, literal, method_name
from detlint.analysis.training.compiled import CHECKPOINTS
from detlint.rule import Finding, Rule

_WRAPPER = "torch.distributed.algorithms._checkpoint.checkpoint_wrapper.checkpoint_wrapper"
_CONTAINERS = ("torch.nn.ModuleList", "torch.nn.Sequential", "torch.nn.TransformerEncoder")
_DEEPEST_CONTAINER = 5


class UnreplayedDraw(Rule):
    """Activation checkpointing will not replay a draw.

    Why it matters: the backward pass runs the function again, and rewinds only torch's global
    generators for it. An explicit generator, NumPy or `random` gives new numbers the second time,
    so the gradients belong to another forward pass, without any error. Dropout is replayed, unless
    `preserve_rng_state=False`.
    """

    code = "DET510"
    name = "unreplayed-draw"
    severity = "error"

    flagged = (
        """
        import torch
        from torch.utils.checkpoint import checkpoint
        generator = torch.Generator().manual_seed(0)
        def block(x):
            return x * torch.rand(8, generator=generator)  # here
        y = checkpoint(block, x, use_reentrant=False)
        """,
        """
        import random, torch
        class Block(torch.nn.Module):
            def forward(self, x):
                return x if random.random() < 0.1 else 2 * x  # here
        class Net(torch.nn.Module):
            def __init__(self):
                self.blocks = torch.nn.ModuleList([Block() for _ in range(4)])
            def forward(self, x):
                for block in self.blocks:
                    x = torch.utils.checkpoint.checkpoint(block, x)
        """,
        """
        import torch
        from torch.utils.checkpoint import checkpoint
        checkpoint(lambda x: torch.nn.functional.dropout(x), x, preserve_rng_state=False)  # here
        """,
        """
        from torch import nn
        from torch.utils.checkpoint import checkpoint
        class Net(nn.Module):
            def __init__(self):
                self.drop = nn.Dropout(0.1)
                self.layers = nn.ModuleList([nn.TransformerEncoderLayer(8, 2) for _ in range(4)])
            def head(self, x):
                return self.drop(x)  # here
            def forward(self, x):
                for layer in self.layers:
                    x = checkpoint(layer, x, preserve_rng_state=False)  # here
                return checkpoint(self.head, x, preserve_rng_state=False)
        """,
    )
    clean = (
        """
        import torch
        from torch.utils.checkpoint import checkpoint
        generator = torch.Generator().manual_seed(0)
        def block(x, noise):
            return x * noise
        y = checkpoint(block, x, torch.rand(8, generator=generator), use_reentrant=False)
        """,
        """
        import torch
        from torch.utils.checkpoint import checkpoint
        def block(x, seed):
            own = torch.Generator().manual_seed(seed)
            return torch.nn.functional.dropout(x) * torch.rand(8, generator=own)
        checkpoint(block, x, 1)
        """,
        """
        from torch import nn
        from torch.utils.checkpoint import checkpoint
        checkpoint(nn.Sequential(nn.Dropout(0.1)), x)
        checkpoint(nn.Sequential(nn.Dropout(config.rate)), x, preserve_rng_state=False)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for checkpoint in context.calls.to(*CHECKPOINTS, _WRAPPER):
            calls = context.compiled.calls_run_by(first_argument(checkpoint))
            restores = any(method_name(call) in ("set_state", "setstate") for call in calls)
            if (
                restores
                or any(map(context.seedings.at, calls))
                or argument(checkpoint, "context_fn")
            ):
                continue
            rewinds = context.flow.constant(argument(checkpoint, "preserve_rng_state")) is not False
            for call in () if rewinds else _runs_dropout_layer(checkpoint, calls, context):
                yield Finding(
                    call,
                    "dropout draws anew in the recomputation, so the gradients are wrong",
                    help="remove `preserve_rng_state=False`",
                )
            for draw in context.draws.among(calls):
                if draw.form is Form.WEIGHTS or (rewinds and _is_from_torch_global(draw, context)):
                    continue
                yield Finding(
                    draw.call,
                    f"{draw.label} draws anew in the recomputation, so the gradients are wrong",
                    help="draw outside and pass the values in"
                    if rewinds
                    else "remove `preserve_rng_state=False`",
                )


def _runs_dropout_layer(
    checkpoint: cst.Call, calls: list[cst.Call], context: Context
) -> Iterator[cst.Call]:
    if _drops(first_argument(checkpoint), context):
        yield checkpoint
    for call in calls:
        if context.names.callee(call) == "torch.nn.functional.scaled_dot_product_attention":
            rate = argument(call, "dropout_p", 4)
            if rate and _is_positive(rate, context):
                yield call
        elif not context.calls.target(call) and _drops(call.func, context):
            yield call


def _drops(layer: cst.BaseExpression | None, context: Context, depth: int = 0) -> bool:
    """Whether it is one of torch's layers with dropout, or a container of one."""
    if layer is None or depth > _DEEPEST_CONTAINER:
        return False
    for made in context.flow.sources(layer):
        inner: list[cst.BaseExpression] = []
        if isinstance(made, cst.Call) and (rate := DROPOUT_RATES.get(context.names.callee(made))):
            given = argument(made, rate.keyword, rate.position)
            if _is_positive(given, context) if given else rate.is_on_by_default:
                return True
        elif isinstance(made, cst.Call) and context.names.callee(made) in _CONTAINERS:
            inner = [arg.value for arg in made.args]
        elif isinstance(made, (cst.List, cst.ListComp, cst.GeneratorExp)):
            inner = context.tree.operands(made)
        elif isinstance(made, (cst.For, cst.Subscript)):
            inner = [made.iter if isinstance(made, cst.For) else made.value]
        if any(_drops(each, context, depth + 1) for each in inner):
            return True
    return False


def _is_positive(rate: cst.BaseExpression, context: Context) -> bool:
    """A rate from the settings may be 0, which is the reason to save no state."""
    values = map(literal, context.flow.sources(rate))
    return any(isinstance(each, float) and each > 0 for each in values)


def _is_from_torch_global(draw: Draw, context: Context) -> bool:
    """Also where the file shows no generator that could be passed."""
    if draw.library is not Library.TORCH:
        return False
    sources = context.flow.sources(draw.generator) if draw.generator else []
    return all(
        is_none(each) or isinstance(each, cst.Param) or each is draw.call for each in sources
    )
