from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import argument, first_argument, last_name, name_set, receiver
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Rule

_ALWAYS, _NEVER = (0, 0), (999, 0)
# The operations that `torch.use_deterministic_algorithms` lists, each with the first release that
# we know to have a deterministic form. The lists of 2.8, 2.13 and 2.14 were compared.
DETERMINISTIC_SINCE = {
    **dict.fromkeys(
        name_set(
            """ReplicationPad1d ReplicationPad2d ReplicationPad3d index_add index_copy index_put
            index_select repeat_interleave scatter scatter_add scatter_reduce gather Conv1d Conv2d
            Conv3d ConvTranspose1d ConvTranspose2d ConvTranspose3d"""
        ),
        _ALWAYS,
    ),
    **dict.fromkeys(
        name_set(
            """AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool2d AvgPool3d CTCLoss
            FractionalMaxPool2d FractionalMaxPool3d MaxUnpool1d MaxUnpool2d MaxUnpool3d
            NLLLoss ReflectionPad1d ReflectionPad3d bincount grid_sample histc interpolate
            median put"""
        ),
        _NEVER,
    ),
    "MaxPool3d": (2, 13),
    "ReflectionPad2d": (2, 7),
    "cumsum": (2, 6),
    "scaled_dot_product_attention": _ALWAYS,
    "kthvalue": _NEVER,
}
# Here torch's list lags behind its source, which has a deterministic form.
MISLISTED = name_set("ReflectionPad2d cumsum scaled_dot_product_attention")
_EXACT_MODES: dict[object, tuple[int, int]] = {"bilinear": _ALWAYS, "trilinear": (2, 13)}
UNLISTED_SINCE = {"kthvalue": (2, 13)}
_SMOOTH_MODES: tuple[object, ...] = ("bicubic", "bilinear", "linear", "trilinear")
# `adaptive_avg_pool2d`, `scatter_add_` and `Upsample` are spellings of listed operations.
_LISTED = {name.replace("_", "").lower(): name for name in DETERMINISTIC_SINCE}
_LISTED["upsample"] = "interpolate"


class NondeterministicKernel(Rule):
    """An operation is one that torch lists as nondeterministic on CUDA.

    Why it matters: these kernels, or their gradients, add in no fixed order, so the last bits
    differ between runs and training drifts apart. Most models hold some, and whether one matters
    depends on its inputs, so the rule is opt-in: `extend-select = ["DET406"]`.

    In a file that calls `torch.use_deterministic_algorithms`, only the operations that have no
    deterministic form in `torch-version` are reported.
    """

    code = "DET406"
    name = "nondeterministic-kernel"
    opt_in = True

    flagged = (
        """
        import torch
        def pool(messages, index, size):
            return messages.new_zeros(size).scatter_add_(0, index, messages)  # here
        """,
        """
        import torch
        torch.use_deterministic_algorithms(True)
        up = torch.nn.Upsample(scale_factor=2, mode="bicubic")  # here
        """,
    )
    clean = (
        """
        import torch
        torch.use_deterministic_algorithms(True)
        def pool(messages, index, size):
            return messages.new_zeros(size).scatter_add_(0, index, messages)
        """,
        "import torch\nup = torch.nn.Upsample(scale_factor=2, mode='nearest')",
        "import torch\npool = torch.nn.AdaptiveAvgPool2d(1)",
        "import torch\ndef f(x, queue):\n    queue.put(torch.bincount(x))",
        "import torch\ndef f():\n    return torch.rand(9).cumsum(0)",
        """
        import torch
        class Load:
            @classmethod
            def gather(cls):
                return cls()
        def f():
            return Load.gather()
        """,
        """
        import torch
        torch.use_deterministic_algorithms(True)
        up = torch.nn.Upsample(scale_factor=2, mode="bilinear")
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        strict = bool(context.calls.to("torch.use_deterministic_algorithms"))
        version = context.options.torch_version
        for call in context.tree.all(cst.Call):
            name = _LISTED.get(last_name(call.func).replace("_", "").lower())
            if name is None or version >= UNLISTED_SINCE.get(name, _NEVER):
                continue
            mode = context.flow.constant(argument(call, "mode")) if name == "interpolate" else None
            curable = version >= _EXACT_MODES.get(mode, DETERMINISTIC_SINCE[name])
            if _is_torch_on_device(call, context) and _applies(name, call, context):
                action = "call `torch.use_deterministic_algorithms(True)`"
                if not (curable and strict):
                    yield Finding(
                        call,
                        f"`{name}` or its gradient can round differently on each run on CUDA",
                        help=action if curable else "use another operation; this has no exact form",
                    )


def _is_torch_on_device(call: cst.Call, context: Context) -> bool:
    if callee := context.names.callee(call):
        is_torch = callee.startswith("torch.") and not callee.startswith("torch.distributed.")
        return is_torch and not (callee[-1].islower() and _on_host(first_argument(call), context))
    method = isinstance(call.func, cst.Attribute) and not context.calls.target(call)
    return method and context.values.of(receiver(call)).is_device_tensor


def _on_host(node: cst.BaseExpression | None, context: Context) -> bool:
    value = context.values.of(node)
    return value.is_tensor and value.on_host


def _applies(name: str, call: cst.Call, context: Context) -> bool:
    """The conditions that torch's list attaches, where the call shows them."""
    if name == "interpolate":
        return context.flow.constant(argument(call, "mode")) in _SMOOTH_MODES
    if name == "median":  # only with indices
        return argument(call, "dim", int(bool(context.names.callee(call)))) is not None
    if name == "scatter":  # only of a tensor
        source = argument(call, "src", 2 + bool(context.names.callee(call)))
        return source is not None and context.values.of(source).kind is not ValueKind.NUMBER
    if name == "bincount":
        return argument(call, "weights", int(bool(context.names.callee(call)))) is not None
    if name.startswith("AdaptiveAvg"):  # to a size of 1 it is a plain mean
        sizes = context.tree.within(call.args[-1], cst.Integer) if call.args else []
        return not sizes or any(size.value != "1" for size in sizes)
    data = first_argument(call) if context.names.callee(call) else receiver(call)
    return name != "cumsum" or context.values.of(data).dtype not in ("bool", "int32", "int64")
