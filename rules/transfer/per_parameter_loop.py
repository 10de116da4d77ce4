from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_averaging
from detlint.analysis.edits import Edit
from detlint.analysis.syntax.nodes import method_name, positional
from detlint.analysis.syntax.spans import Span
from detlint.rule import Finding, Fix, Rule
from detlint.rules.transfer._ema import Blend, blend_in


class PerParameterLoop(Rule):
    """A moving average of the weights is updated one parameter at a time.

    Why it matters: each parameter costs two or more kernel launches, so a model with hundreds of
    small tensors keeps the device waiting for the host. `torch._foreach_*` does them all in a few.

    The fix uses `_foreach_mul_` and `_foreach_add_`. It is unsafe: it equals the in-place
    `mul_(d).add_(p, alpha=1 - d)` bit for bit in float32, but not in bfloat16, and it rounds
    differently from `a * d + p * (1 - d)`. A loop that calls `lerp_` becomes `_foreach_lerp_`.
    A loop that may also meet integer buffers, as in a `state_dict()`, gets no fix.
    """

    code = "DET303"
    name = "per-parameter-loop"

    flagged = (
        """
        import torch
        @torch.no_grad()
        def update_ema(ema, model, decay):
            for average, p in zip(ema.parameters(), model.parameters()):  # here
                average.mul_(decay).add_(p, alpha=1 - decay)
        """,
        """
        import torch
        class Average:
            def update(self, model):
                for name, p in model.named_parameters():  # here
                    if p.requires_grad:
                        self.shadow[name] = 0.99 * self.shadow[name] + 0.01 * p.data
        """,
        """
        import torch
        for step in range(steps):
            loss.backward()
            if step % every == 0:
                for old, new in zip(target.parameters(), net.parameters()):  # here
                    old.data.copy_(tau * new.data + (1 - tau) * old.data)
        """,
    )
    clean = (
        """
        import torch
        @torch.no_grad()
        def update_ema(ema, model, decay):
            averages = list(ema.parameters())
            torch._foreach_mul_(averages, decay)
            torch._foreach_add_(averages, list(model.parameters()), alpha=1 - decay)
        """,
        """
        def update_target(target, model):
            for old, new in zip(target.parameters(), model.parameters()):
                old.data.copy_(new.data)
        """,
        """
        def merge(first, second):
            for a, b in zip(first.parameters(), second.parameters()):
                a.data.lerp_(b.data, 0.5)
        """,
    )
    fixed = (
        (
            """
            import torch
            def update_ema(ema, net, decay):
                for a, p in zip(ema.parameters(), net.parameters()):
                    a.data.mul_(decay).add_(p.data, alpha=1 - decay)
            """,
            """
            import torch
            def update_ema(ema, net, decay):
                if pairs := [(a.data, p.data) for a, p in zip(ema.parameters(), net.parameters())]:
                    averages, weights = zip(*pairs)
                    torch._foreach_mul_(averages, decay)
                    torch._foreach_add_(averages, weights, alpha=1 - decay)
            """,
        ),
        (
            """
            import sys
            @no_grad()
            def soft_update(net, target, tau):
                for p, q in zip(net.parameters(), target.parameters()):  # Polyak
                    q.copy_(tau * p + (1 - tau) * q)
            """,
            """
            import sys
            import torch
            @no_grad()
            def soft_update(net, target, tau):
                if pairs := list(zip(net.parameters(), target.parameters())):  # Polyak
                    weights, averages = zip(*pairs)
                    with torch.no_grad():
                        torch._foreach_mul_(averages, (1 - tau))
                        torch._foreach_add_(averages, weights, alpha=tau)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for loop in context.tree.all(cst.For):
            blend = blend_in(loop, context) if context.loops.is_over_parameters(loop) else None
            if blend and _runs_each_step(loop, context):
                yield Finding(
                    loop,
                    "this average launches kernels for each parameter, on every update",
                    help="update them all at once with `torch._foreach_mul_` and `_foreach_add_`",
                    fix=_fix(loop, blend, context),
                )


def _runs_each_step(loop: cst.For, context: Context) -> bool:
    function = context.tree.function_of(loop)
    if function and looks_like_averaging(function.name.value):
        return not context.roles.in_test(loop)
    # A target network is updated under an interval, which is often 1.
    in_training = any(context.loops.unit(each).is_step for each in context.tree.loops_around(loop))
    return (in_training and not context.roles.in_test(loop)) or bool(context.hot_paths.of(loop))


def _fix(loop: cst.For, blend: Blend, context: Context) -> Fix | None:
    """Keeps the `zip`: `_foreach` refuses lists that are empty or of different lengths."""
    editor, scope = context.editor, context.names.bindings.scope_of(loop)
    variables, torch = _zipped_variables(loop, context), editor.module_name("torch", loop)
    if not (
        torch
        and blend.is_whole_body
        and sorted(variables) == sorted((blend.average, blend.current))
    ):
        return None
    factors = (context.values.of(each) for each in (blend.decay, blend.weight))
    if any(each.is_tensor for each in factors) or not _holds_floats(loop, context):
        return None
    call = context.tree.within(loop, cst.Call)[0]
    if context.compiled.how(call) or context.compiled.may_be_scripted(call):
        return None
    pairs, averages, weights = (
        next((each for each in (name, f"ema_{name}") if editor.is_free(each, scope)), "")
        for name in ("pairs", "averages", "weights")
    )
    start, end = editor.span(loop.body.body[0]).start, editor.span(loop.body.body[-1]).end
    if not (pairs and averages and weights) or editor.holds_comment(Span(start, end)):
        return None
    (name, imports), weight, step = torch, editor.text(blend.weight), editor.indent_step(loop)
    lists = ", ".join(averages if each == blend.average else weights for each in variables)
    lines = [f"{lists} = zip(*{pairs})"]
    if "data" in context.tree.labels(loop.body):
        # A write through `.data` goes unnoticed by a backward pass that is still to come.
        parts = ", ".join(f"{each}.data" for each in variables)
        opening, closing, step = f"[({parts}) for {', '.join(variables)} in ", "]", ""
    else:
        opening, closing = "list(", ")"
        lines.append(f"with {name}.no_grad():")
    if blend.decay is None:
        lines.append(f"{step}{name}._foreach_lerp_({averages}, {weights}, {weight})")
    else:
        lines.append(f"{step}{name}._foreach_mul_({averages}, {editor.text(blend.decay)})")
        lines.append(f"{step}{name}._foreach_add_({averages}, {weights}, alpha={weight})")
    zipped = editor.outer_span(loop.iter)
    header = Edit(editor.span(loop).start, zipped.start, f"if {pairs} := {opening}")
    body = Edit(start, end, f"\n{editor.indent_of(loop.body.body[0])}".join(lines))
    edits = (*imports, header, Edit(zipped.end, zipped.end, closing), body)
    return Fix("Fuse the loop into `_foreach` calls", edits)


def _holds_floats(loop: cst.For, context: Context) -> bool:
    """`copy_` rounds into an integer buffer, which `mul_` and `lerp_` would already refuse."""
    calls = [*context.tree.within(loop.body, cst.Call), *context.loops.iterated(loop.iter)]
    return any(method_name(each) in ("lerp_", "mul_", "parameters") for each in calls)


def _zipped_variables(loop: cst.For, context: Context) -> list[str]:
    """The two in `for a, b in zip(x, y)`, where nothing later reads them."""
    tree, zipped = context.tree, loop.iter
    if not isinstance(zipped, cst.Call) or context.names.callee(zipped) != "builtins.zip":
        return []
    if loop.orelse or not isinstance(loop.body, cst.IndentedBlock) or len(positional(zipped)) != 2:
        return []
    variables = tree.within(loop.target, cst.Name)
    bindings = filter(None, map(context.names.binding_at, variables))
    read_later = any(not tree.contains(loop, r) for b in bindings for r in context.names.reads(b))
    shadowed = context.names.bindings.owner("list", loop)
    return [] if read_later or shadowed else [variable.value for variable in variables]
