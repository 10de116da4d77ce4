from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.syntax.nodes import name_set, positional, words
from detlint.rule import Finding, Fix, Rule
from detlint.rules.transfer._ema import Blend, blend_in

_UPDATE_WORDS = name_set("average ema momentum polyak soft update")


class PerParameterLoop(Rule):
    """A moving average of the weights is updated one parameter at a time.

    Why it matters: each parameter costs two or more kernel launches, so a model with hundreds of
    small tensors keeps the device waiting for the host. `torch._foreach_*` does them all in a few.

    The fix uses `_foreach_mul_` and `_foreach_add_`. It is unsafe: it equals the in-place
    `mul_(d).add_(p, alpha=1 - d)` bit for bit in float32, but not in bfloat16, and it rounds
    differently from `a * d + p * (1 - d)`. A loop that calls `lerp_` becomes `_foreach_lerp_`.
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
            def update_ema(ema, model, decay):
                for average, p in zip(ema.parameters(), model.parameters()):
                    average.data.mul_(decay).add_(p.data, alpha=1 - decay)
            """,
            """
            import torch
            def update_ema(ema, model, decay):
                with torch.no_grad():
                    averages = list(ema.parameters())
                    torch._foreach_mul_(averages, decay)
                    torch._foreach_add_(averages, list(model.parameters()), alpha=1 - decay)
            """,
        ),
        (
            """
            import sys
            def soft_update(net, target, tau):
                for p, q in zip(net.parameters(), target.parameters()):  # Polyak
                    q.data.copy_(tau * p.data + (1 - tau) * q.data)
            """,
            """
            import sys
            import torch
            def soft_update(net, target, tau):
                with torch.no_grad():  # Polyak
                    averages = list(target.parameters())
                    torch._foreach_mul_(averages, (1 - tau))
                    torch._foreach_add_(averages, list(net.parameters()), alpha=tau)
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
    if function and words(function.name.value) & _UPDATE_WORDS:
        return not context.roles.in_test(loop)
    return context.hot_paths.of(loop) is not None


def _fix(loop: cst.For, blend: Blend, context: Context) -> Fix | None:
    editor, zipped = context.editor, loop.iter
    lists = _lists_by_variable(loop, context)
    torch = editor.module_name("torch", loop)
    if not (torch and blend.is_whole_body and set(lists) == {blend.average, blend.current}):
        return None
    scope = context.names.bindings.scope_of(loop)
    free = (name for name in ("averages", "average_params") if editor.is_free(name, scope))
    start, end = editor.span(loop.body.body[0]).start, editor.span(loop.body.body[-1]).end
    if not (averages := next(free, None)) or context.compiled.how(zipped):  # type: ignore[arg-type]
        return None
    if editor.holds_comment(editor.span(loop)._replace(start=start)):
        return None
    name, imports = torch
    current, weight = f"list({lists[blend.current]})", editor.text(blend.weight)
    lines = [f"{averages} = list({lists[blend.average]})"]
    if blend.decay is None:
        lines.append(f"{name}._foreach_lerp_({averages}, {current}, {weight})")
    else:
        lines.append(f"{name}._foreach_mul_({averages}, {editor.text(blend.decay)})")
        lines.append(f"{name}._foreach_add_({averages}, {current}, alpha={weight})")
    header = Edit(editor.span(loop).start, editor.outer_span(zipped).end, f"with {name}.no_grad()")
    body = Edit(start, end, f"\n{editor.indent_of(loop.body.body[0])}".join(lines))
    return Fix("Fuse the loop into `_foreach` calls", (*imports, header, body))


def _lists_by_variable(loop: cst.For, context: Context) -> dict[str, str]:
    """For `for a, b in zip(x, y)`, where nothing later reads `a` or `b`."""
    tree, zipped = context.tree, loop.iter
    if not isinstance(zipped, cst.Call) or context.names.callee(zipped) != "builtins.zip":
        return {}
    if loop.orelse or not isinstance(loop.body, cst.IndentedBlock):
        return {}
    variables = tree.within(loop.target, cst.Name)
    bindings = filter(None, map(context.names.binding_at, variables))
    read_later = any(not tree.contains(loop, r) for b in bindings for r in context.names.reads(b))
    if read_later or len(variables) != len(positional(zipped)):
        return {}
    if context.editor.holds_comment(context.editor.span(zipped)):
        return {}
    texts = map(context.editor.text, positional(zipped))
    return {variable.value: text for variable, text in zip(variables, texts, strict=True)}
