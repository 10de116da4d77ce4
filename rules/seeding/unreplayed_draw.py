from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import argument, first_argument, is_none, method_name
from detlint.analysis.training.compiled import CHECKPOINTS
from detlint.rule import Finding, Rule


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
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for checkpoint in context.calls.to(*CHECKPOINTS):
            calls = context.compiled.calls_run_by(first_argument(checkpoint))
            restores = any(method_name(call) in ("set_state", "setstate") for call in calls)
            if (
                restores
                or any(map(context.seedings.at, calls))
                or argument(checkpoint, "context_fn")
            ):
                continue
            rewinds = context.flow.constant(argument(checkpoint, "preserve_rng_state")) is not False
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


def _is_from_torch_global(draw: Draw, context: Context) -> bool:
    """Also where the file shows no generator that could be passed."""
    if draw.library is not Library.TORCH:
        return False
    sources = context.flow.sources(draw.generator) if draw.generator else []
    return all(
        is_none(each) or isinstance(each, cst.Param) or each is draw.call for each in sources
    )
