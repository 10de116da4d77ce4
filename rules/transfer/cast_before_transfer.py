from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.libraries.random_apis import DATA_LOADER
from detlint.analysis.syntax.nodes import (
    argument,
    has_unpacking,
    last_name,
    method_name,
    positional,
)
from detlint.analysis.values.conversions import BYTES, CAST_METHODS, Cast
from detlint.analysis.values.value import Device, Evidence
from detlint.rule import Finding, Fix, Rule
from detlint.rules.transfer._cast_flow import Journey, follow, is_undisturbed
from detlint.rules.transfer._targets import evidence_of_device
from detlint.rules.transfer._widening import Narrow, narrower_source

_METHODS = {dtype: name for name, dtype in CAST_METHODS.items()}


class CastBeforeTransfer(Rule):
    """Data is widened on the host and then sent to the device.

    Why it matters: pixels cast to float32 before the copy are four times as many bytes to move,
    and the cast itself is slower on the host. `.to(device, dtype)` does not help, because a
    blocking copy converts on the host too. Narrowing casts belong on the host and are left alone.

    The rule needs evidence that the source is narrower: a dtype in the file, an image, or scaling
    by 255. A cast to 64 bits right before the transfer needs none, since it cannot narrow.

    The fix moves the cast after the transfer, and never moves arithmetic. It is safe where the file
    proves that the source is a tensor and the target a device, that nothing else can see the wide
    data, and that nothing in between can write to the source. An annotation such as `device: str`
    is proof, and a name is not. It is unsafe across `cat` and `stack`, and for NumPy's `astype`,
    because torch has few operations for unsigned integers.
    """

    code = "DET301"
    name = "cast-before-transfer"

    flagged = (
        """
        import torch
        def upload(pixels, device):
            return torch.from_numpy(pixels).float().to(device) / 255  # here
        """,
        "def send(tokens, device):\n    return tokens.long().to(device)  # here",
        """
        import numpy as np, torch
        from PIL import Image
        def load(path):
            array = np.asarray(Image.open(path), dtype=np.float32) / 255  # here
            return torch.from_numpy(array)[None].cuda()
        """,
        """
        import numpy as np, torch
        def batch(path, device):
            data = np.memmap(path, dtype=np.int16)
            first = torch.from_numpy(data[:8]).to(device, torch.int64)  # here
            return first, torch.tensor(data[8:], dtype=torch.int64, device=device)  # here
        """,
        """
        import torch
        def upload(frames, device):
            for name in frames:
                frames[name] = frames[name].type(torch.float32) / 255  # here
                frames[name] = frames[name].to(device)
        """,
    )
    clean = (
        """
        import torch
        def upload(pixels, device):
            return torch.from_numpy(pixels).to(device).float() / 255
        """,
        "def send(x, device):\n    return x.half().to(device), x.bool().cuda()",
        "def send(x, device):\n    return x.float().to(device)",
        "def send(x, like):\n    return x.long().to(like.dtype), x.long().to('cpu')",
        "import torch\ndef f(n, device):\n    return torch.arange(n).float().to(device)",
        "import torch\ndef f(device):\n    return torch.tensor([1, 2]).double().to(device)",
        "import torch\ndef f(device):\n    return torch.nn.Linear(2, 2).double().to(device)",
        "def f(x, a, device):\n    return x.to(device).sum().long().to(a.device)",
        """
        import torch
        def f(device):
            mask = torch.zeros(64, dtype=torch.uint8)
            return mask.to(device, torch.float32, non_blocking=True)
        """,
        "import torch\ndef f(y, device):\n    return torch.eq(y, y.T).float().to(device)",
        "def f(tile, frames):\n    return (tile.float() / 255).to(frames.device)",
        "import torch\ndef f(ids, device):\n    return torch.tensor(ids).long().to(device)",
    )
    fixed = (
        (
            "def send(tokens, device):\n    return tokens.long().to(device)",
            "def send(tokens, device):\n    return tokens.to(device).long()",
        ),
        (
            """
            import torch
            def upload(pixels, device):
                x = torch.from_numpy(pixels).to(torch.float32)  # one image
                x = x.permute(2, 0, 1).to(device)
                return x / 255
            """,
            """
            import torch
            def upload(pixels, device):
                x = torch.from_numpy(pixels)  # one image
                x = x.permute(2, 0, 1).to(device).to(torch.float32)
                return x / 255
            """,
        ),
        (
            """
            import torch
            def send(n, device):
                return torch.zeros(n, dtype=torch.int16).to(device, dtype=torch.long)
            """,
            """
            import torch
            def send(n, device):
                return torch.zeros(n, dtype=torch.int16).to(device).long()
            """,
        ),
        (
            """
            import numpy as np, torch
            def batch(starts, device):
                data = np.memmap("train.bin", dtype=np.uint16, mode="r")
                x = torch.stack([torch.from_numpy(data[i:i+8].astype(np.int64)) for i in starts])
                if device == "cuda":
                    return x.pin_memory().to(device, non_blocking=True)
                return x.to(device)
            """,
            """
            import numpy as np, torch
            def batch(starts, device):
                data = np.memmap("train.bin", dtype=np.uint16, mode="r")
                x = torch.stack([torch.from_numpy(data[i:i+8].copy()) for i in starts])
                if device == "cuda":
                    return x.pin_memory().to(device, non_blocking=True).long()
                return x.to(device).long()
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for call in context.tree.all(cst.Call):
            cast = context.values.conversions.cast(call)
            if cast is None or cast.dtype is None or BYTES[cast.dtype] == 1:
                continue
            journey = _journey(cast, context)
            is_sent = journey.transfers or journey.sent
            if is_sent and (source := narrower_source(cast, journey, context)):
                after = f".{_METHODS[cast.dtype]}()" if cast.dtype in _METHODS else ".to(dtype)"
                first = "transfer first" if journey.transfers else "return it as it is,"
                yield Finding(
                    call,
                    _consequence(source, cast.dtype),
                    help=f"{first} and widen on the device: `.to(device){after}`",
                    fix=_fix(cast, source, journey, context),
                    related=(journey.sent,) if journey.sent else (),
                )


def _journey(cast: Cast, context: Context) -> Journey:
    move = context.values.conversions.move(cast.call)
    if move is None:
        return follow(cast.call, context)
    converts_on_host = move.destination is Device.ACCELERATOR and not argument(
        cast.call, "non_blocking", 2
    )
    return Journey([move] if converts_on_host else [])


def _consequence(source: Narrow, dtype: str) -> str:
    if source.dtype is None:
        return f"the cast to {dtype} runs on the host, so narrower data is sent at 8 bytes a value"
    factor = BYTES[dtype] // BYTES[source.dtype]
    return f"{source.dtype} data becomes {dtype} on the host, so {factor} times the bytes are sent"


def _fix(cast: Cast, source: Narrow, journey: Journey, context: Context) -> Fix | None:
    editor, call, method = context.editor, cast.call, method_name(cast.call)
    if not journey.direct or context.names.callee(call) or context.compiled.how(call):
        return None
    if editor.holds_comment(editor.method_span(call)) or cast.dtype not in _METHODS:
        return None
    targets = {evidence_of_device(transfer, context) for transfer in journey.transfers}
    if None in targets or any(has_unpacking(transfer.call) for transfer in journey.transfers):
        return None  # it may be given a dtype
    if _may_be_own_class(cast, context):
        return None
    joins = any(
        last_name(getattr(each, "func", None)) in ("cat", "stack") for each in journey.route
    )
    if joins and not context.values.of(cast.source).dtype:
        return None  # the parts may have dtypes that torch refuses to join
    message, widen = "Cast after the transfer", f".{_METHODS[cast.dtype]}()"
    if journey.transfers[0].call is call:
        device = journey.transfers[0].device
        if len(call.args) != 2 or device is None:
            return None
        named = "" if device in positional(call) else "device="
        split = f".to({named}{editor.text(device)}){widen}"
        return Fix(
            message,
            (Edit(*editor.method_span(call), split),),
            context.effects.is_tensor(cast.source),
        )
    if len(call.args) > 1:
        return None
    removal = editor.remove_method(call)
    if method == "astype":
        if source.dtype in ("uint16", "uint32") and context.options.torch_version < (2, 3):
            return None
        removal = Edit(*editor.method_span(call), ".copy()")
    elif method == "to" and "\n" not in (text := editor.source[slice(*editor.method_span(call))]):
        widen = text  # `.type(torch.LongTensor)` would bring the data back, so it is not kept
    added = (editor.append(transfer.call, widen) for transfer in journey.transfers)
    is_proved = targets == {Evidence.PROVED} and is_undisturbed(cast, journey, context)
    return Fix(message, (removal, *added), is_proved and not _may_race(cast, journey, context))


def _may_be_own_class(cast: Cast, context: Context) -> bool:
    """A batch or a module can have `long` and `to` that are nothing like a tensor's."""
    defined = {function.name.value for function in context.tree.all(cst.FunctionDef)}
    is_unproved = method_name(cast.call) in defined and not context.effects.is_tensor(cast.source)
    return is_unproved or context.calls.class_of(cast.source) is not None


def _may_race(cast: Cast, journey: Journey, context: Context) -> bool:
    """The cast made a copy. Without it, a pinned buffer may be refilled while it is being sent."""
    if not any(argument(transfer.call, "non_blocking") for transfer in journey.transfers):
        return False
    parts = context.flow.ingredients(cast.source)
    return not parts.complete or any(
        method_name(each) == "pin_memory" or argument(each, "pin_memory")
        for each in parts
        if isinstance(each, cst.Call) and context.names.callee(each) != DATA_LOADER
    )
