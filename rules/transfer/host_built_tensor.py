from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.tensor_ops import FACTORIES, REARRANGING
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
)
from detlint.analysis.values.value import Device, Evidence, ValueKind
from detlint.rule import Finding, Fix, Rule
from detlint.rules.transfer._targets import evidence_of_device

_EXACT = ("empty", "eye", "full", "ones", "zeros")


class HostBuiltTensor(Rule):
    """Code that runs on every step builds a tensor on the host only to send it to the device.

    Why it matters: the copy blocks until the device has caught up, where `device=` would only have
    queued a kernel.

    The fix passes `device=` to the factory. It is safe for constants and whole-number ranges, where
    the file proves that the target is a device. Ranges of floats may round differently on the
    device, so there it is unsafe. Random factories get none, since each device has a generator of
    its own, and with `generator=` they are left alone: drawing on the host is how one gets the same
    numbers everywhere.
    """

    code = "DET302"
    name = "host-built-tensor"

    flagged = (
        """
        import torch
        class Decoder(torch.nn.Module):
            def forward(self, x):
                return x + torch.zeros(len(x), 8).to(x.device)  # here
        """,
        "import torch\nfor x in loader:\n    noise = torch.randn(8).cuda()  # here",
        """
        import torch
        class Decoder(torch.nn.Module):
            def forward(self, x):
                places = torch.arange(len(x)).unsqueeze(0).to(x.device)  # here
                return torch.empty(8).fill_(2).type_as(x)  # here
        """,
    )
    clean = (
        """
        import torch
        class Decoder(torch.nn.Module):
            def forward(self, x):
                return x + torch.zeros(len(x), 8, device=x.device)
        """,
        "import torch\nstate = torch.zeros(8).to(device)",
        "import torch\nfor x in loader:\n    torch.zeros(8).to(x.dtype)",
        "import torch\nfor x in loader:\n    torch.randn(8, generator=g).to(device)",
        """
        import torch
        def generate(prompt, timesteps):
            x = torch.zeros(8).to(device)
            for t in timesteps:
                x = model(x, t, prompt)
        for prompt in loader:
            generate(prompt, range(50))
        """,
    )
    fixed = (
        (
            "import torch\nfor x in loader:\n    mask = torch.ones(8, 8).to(device).tril()",
            "import torch\nfor x in loader:\n    mask = torch.ones(8, 8, device=device).tril()",
        ),
        (
            "import torch\nfor x in loader:\n    positions = torch.arange(len(x)).cuda()",
            'import torch\nfor x in loader:\n    positions = torch.arange(len(x), device="cuda")',
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for factory in context.calls.to(*FACTORIES):
            sent = _sending(factory, context) if context.hot_paths.is_possible(factory) else None
            is_empty = last_name(factory.func) in _EXACT and literal(first_argument(factory)) == 0
            if not sent or is_empty or argument(factory, "generator"):
                continue
            if not context.values.of(factory).on_host or argument(factory, "pin_memory"):
                continue
            if hot := context.hot_paths.of(factory):
                action = "build it there with `device=`"
                if context.draws.at(factory):
                    action += "; the numbers will change, as the device has its own generator"
                yield Finding(
                    sent,
                    f"`{last_name(factory.func)}()` is built on the host and copied {hot.when}",
                    help=action,
                    fix=_fix(factory, sent, context),
                    related=hot.chain,
                )


def _sending(factory: cst.Call, context: Context) -> cst.Call | None:
    """The call that sends it, perhaps after it is filled or reshaped."""
    call = context.tree.call_on(factory)
    while call and (
        method_name(call) in REARRANGING - {"pin_memory"} or method_name(call) in ("fill_", "zero_")
    ):
        call = context.tree.call_on(call)
    if call and (move := context.values.conversions.move(call)):
        return call if move.destination is Device.ACCELERATOR else None
    like = context.values.of(first_argument(call)) if call else None
    follows = method_name(call) == "type_as" or (
        method_name(call) == "to" and like and like.is_tensor
    )
    return call if follows and like and not like.on_host else None


def _fix(factory: cst.Call, sent: cst.Call, context: Context) -> Fix | None:
    move = context.values.conversions.move(sent)
    if move is None or move.source is not factory:
        return None
    editor, name = context.editor, context.names.callee(factory).removeprefix("torch.")
    hides_keywords = any(arg.star == "**" for arg in factory.args)
    if context.draws.at(factory) or context.compiled.how(factory) or hides_keywords:
        return None
    if any(argument(factory, keyword) for keyword in ("device", "out", "requires_grad")):
        return None
    if len(move.call.args) != bool(move.device) or editor.holds_comment(
        editor.method_span(move.call)
    ):
        return None
    evidence = evidence_of_device(move, context)
    if evidence is None or (method_name(move.call) == "cuda" and move.device):
        return None
    device = editor.text(move.device) if move.device else '"cuda"'
    edits = (*editor.set_keyword(factory, "device", device), editor.remove_method(move.call))
    counts = name == "arange" and all(_is_whole(arg.value, context) for arg in factory.args)
    is_exact = name in _EXACT or counts
    return Fix("Build it on the device", edits, safe=is_exact and evidence is Evidence.PROVED)


def _is_whole(bound: cst.BaseExpression, context: Context) -> bool:
    sources = context.flow.sources(bound)
    return context.values.of(bound).kind is ValueKind.NUMBER and all(
        isinstance(literal(each), int)
        or context.names.callee(each) == "builtins.len"
        or method_name(each) == "size"
        or last_name(each) == "shape"
        for each in sources
    )
