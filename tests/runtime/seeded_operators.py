"""Run under `detlint trace`: accounts for every aten operator that torch tags as seeded.

An operator is hooked, or is called here so that the recorder's audit can show that whatever it
drew was recorded, or has no CPU kernel beneath it and is a variant of a hooked one.
"""

import warnings

import torch

from detlint.runtime.record.hooks.torch_random import NEVER_DRAW, hooked_operators
from detlint.runtime.record.recorder import RECORDER

warnings.simplefilter("ignore")
has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key

# Accelerators' own operators, with the leaves that do their drawing.
ELSEWHERE = {
    "_cudnn_init_dropout_state": "seeds cuDNN from a number that `random_` drew",
    "_scaled_dot_product_fused_attention_overrideable": "an out-of-tree device supplies it",
}
SQUARE = (1, 1, 4, 4)


def value_for(name, argument):
    kind = str(argument.type)
    if name == "aten::native_dropout.out" and argument.name == "out1":
        return torch.empty(0, dtype=torch.bool)
    if argument.name.startswith("out"):
        return torch.empty(0, dtype=torch.int64 if "int" in name or "perm" in name else None)
    if argument.name == "dropout_p":
        return 0.0 if name in NEVER_DRAW else 0.5
    if argument.has_default_value():
        return True if argument.name == "training" else argument.default_value
    if argument.name == "high" and kind == "Tensor":
        return torch.tensor(5)
    simple = {"float": 0.5, "bool": True, "List[int]": [4], "int": 0, "number": 0.5}
    if kind == "int" and argument.name not in ("low", "from"):
        return 5
    if kind.startswith("Optional"):
        return True if "bool" in kind else None
    return (
        torch.full(SQUARE, -0.5 if "rrelu" in name else 0.5) if kind == "Tensor" else simple[kind]
    )


def recurrent_call(name):
    kind = name.removeprefix("aten::").partition(".")[0]
    options = {"nonlinearity": kind[4:]} if kind.startswith("rnn") else {}
    layer = getattr(torch.nn, kind[: 3 if options else None].upper())(
        2, 2, 2, dropout=0.5, **options
    )
    x = torch.ones(3, 2, 2)
    x = torch.nn.utils.rnn.pack_padded_sequence(x, [3, 3]) if name.endswith(".data") else x
    return lambda: layer(x)


def prepared_call(name):
    base, _, overload = name.removeprefix("aten::").partition(".")
    if base in ("gru", "lstm", "rnn_relu", "rnn_tanh"):
        return recurrent_call(name)
    operator = getattr(getattr(torch.ops.aten, base), overload or "default")
    arguments = operator._schema.arguments
    values = {argument.name: value_for(name, argument) for argument in arguments}
    if base == "_nested_tensor_softmax_with_shape":
        values = dict.fromkeys(values, torch.nested.nested_tensor([torch.ones(4, 4)]))
        values["self"] = torch.ones(SQUARE)
    positional = [values.pop(argument.name) for argument in arguments if not argument.kwarg_only]
    return lambda: operator(*positional, **values)


def is_seeded(name):
    base, _, overload = name.removeprefix("aten::").partition(".")
    packet = getattr(torch.ops.aten, base, None)
    operator = getattr(packet, overload or "default", None)
    return operator is not None and torch.Tag.nondeterministic_seeded in operator.tags


torch.manual_seed(0)
names = sorted(n for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::"))
seeded, hooked = list(filter(is_seeded, names)), set(hooked_operators(torch))
assert len(seeded) > 100 and len(hooked) > 30
drew = 0
for name in seeded:
    base = name.partition(".")[0]
    if name in hooked:
        assert has_kernel(name, "BackendSelect"), name
    elif base.removeprefix("aten::") not in ELSEWHERE and (
        base not in hooked or has_kernel(base, "CPU")
    ):
        call = prepared_call(name)
        state, records = torch.get_rng_state(), RECORDER.log.count
        try:
            call()
        except Exception as error:
            raise AssertionError(f"{name} is not hooked, and cannot be tried") from error
        moved = not torch.equal(state, torch.get_rng_state())
        assert moved == (RECORDER.log.count > records), name
        assert moved != (name in NEVER_DRAW), name
        drew += moved
assert drew > 60
print("all accounted for")
