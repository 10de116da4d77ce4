"""The layer that the rules share: names, values, heat and positions."""

import ast

import libcst as cst
import pytest

from detlint.analysis.context import Context, RuleOptions
from detlint.analysis.syntax.from_ast import parse_bare
from detlint.analysis.values.value import Device, ValueKind
from tests.static.helpers import parse_in_full, tidy
from tests.support import REPOSITORY

PRELUDE = "import numpy as np\nimport torch\n"


def probe(source):
    """The context of `source`, and the argument of its one call to `probe`."""
    text = PRELUDE + tidy(source)
    context = Context(parse_in_full(text), RuleOptions())
    (call,) = [c for c in context.tree.all(cst.Call) if getattr(c.func, "value", "") == "probe"]
    return context, call.args[0].value


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import torch.nn.functional as F\nprobe(F.dropout)", "torch.nn.functional.dropout"),
        (
            "from torch.utils.data.dataloader import DataLoader as D\nprobe(D)",
            "torch.utils.data.DataLoader",
        ),
        ("r = np.random\nprobe(r.rand)", "numpy.random.rand"),
        ("probe(float)", "builtins.float"),
        ("float = 1\nprobe(float)", None),
        ("probe(torch.rand)\ntorch = None", "torch.rand"),
        ("torch = load()\nprobe(torch.rand)", None),
        ("def f():\n    probe(np.ones)\n    np = 1", None),
        ("class A:\n    np = 1\n    def f(self):\n        probe(np.ones)", "numpy.ones"),
        ("[probe(np.ones) for np in x]", None),
        ("[1 for np in probe(np.ones)]", "numpy.ones"),
        ("lambda np: probe(np.ones)", None),
        ("def f(np=probe(np.ones)):\n    pass", "numpy.ones"),
        ("with open() as np:\n    probe(np.ones)", None),
        ("try:\n    pass\nexcept E as np:\n    probe(np.ones)", None),
        ("match x:\n    case [np]:\n        probe(np.ones)", None),
        ("if (np := x):\n    probe(np.ones)", None),
        (
            "def f():\n    global t\n    import torch as t\ndef g():\n    probe(t.rand)",
            "torch.rand",
        ),
        ("if x:\n    import jax.numpy as np\nprobe(np.ones)", None),
    ],
)
def test_names_resolve_through_imports_aliases_and_shadowing(source, expected):
    context, node = probe(source)

    assert context.names.qualified(node) == expected


@pytest.mark.parametrize(
    ("source", "kind", "place", "dtype"),
    [
        ("probe(torch.zeros(3, dtype=torch.uint8)[0].t())", ValueKind.TENSOR, Device.HOST, "uint8"),
        (
            "x = torch.zeros(3)\nif a:\n    x = x.cuda()\nprobe(x)",
            ValueKind.TENSOR,
            Device.ACCELERATOR,
            "float32",
        ),
        (
            "x = torch.ones(3).cuda()\nx = x.cpu().numpy()\nprobe(x)",
            ValueKind.ARRAY,
            Device.HOST,
            "float32",
        ),
        (
            "for row in np.ones(3, dtype='int16'):\n    probe(row)",
            ValueKind.ARRAY,
            Device.HOST,
            "int16",
        ),
        (
            "x = None\nfor _ in y:\n    probe(x)\n    x = np.ones(1)",
            ValueKind.ARRAY,
            Device.HOST,
            "float64",
        ),
        (
            "def f():\n    return 1, torch.ones(3) > 0\n_, m = f()\nprobe(m)",
            ValueKind.TENSOR,
            Device.HOST,
            "bool",
        ),
        (
            "def f(x):\n    probe(x)\nf(torch.ones(1).to(args.device))",
            ValueKind.TENSOR,
            Device.ACCELERATOR,
            "float32",
        ),
        (
            "def f(x: torch.Tensor | None):\n    probe(x.sum())",
            ValueKind.TENSOR,
            Device.UNKNOWN,
            None,
        ),
        ("def f(x: torch.Tensor | int):\n    probe(x)", ValueKind.MIXED, Device.UNKNOWN, None),
        ("probe(torch.nn.Linear(1, 1).to(device))", ValueKind.MODULE, Device.ACCELERATOR, None),
        ("probe(torch.Generator().manual_seed(0))", ValueKind.GENERATOR, Device.HOST, None),
        ("probe(load())", ValueKind.UNKNOWN, Device.UNKNOWN, None),
        (
            """
            class A:
                def __init__(self):
                    self.x = torch.ones(3).cuda()
                    self.x = self.x.cpu().half()
                def f(self):
                    probe(self.x)
            """,
            *(ValueKind.TENSOR, Device.HOST, "float16"),
        ),
        (
            """
            class Rows:
                def __getitem__(self, i):
                    return np.zeros(3, dtype=np.uint8), i
            for i, (x, y) in enumerate(torch.utils.data.DataLoader(Rows())):
                probe(x)
            """,
            *(ValueKind.TENSOR, Device.HOST, "uint8"),
        ),
    ],
)
def test_values_are_followed(source, kind, place, dtype):
    context, node = probe(source)

    value = context.values.of(node)

    assert (value.kind, value.device, value.dtype) == (kind, place, dtype)


@pytest.mark.parametrize(
    ("source", "when"),
    [
        (
            "for x in tqdm(enumerate(val_loader)):\n    probe(x)",
            "on every batch, in the loop over `val_loader`",
        ),
        ("while True:\n    loss.backward()\n    probe(x)", "on every step, in the `while` loop"),
        ("for _ in range(9):\n    x = model(x)\n    probe(x)", "on every step, in a loop"),
        (
            "for x in loader:\n    if args.log:\n        probe(x)",
            "on every batch, in the loop over `loader`",
        ),
        (
            "def g(x):\n    probe(x)\ndef f(x):\n    g(x)\nfor x in loader:\n    f(x)",
            "on every batch, in the loop over `loader`, which leads to `g`",
        ),
        (
            "def train_step(net):\n    for p in net.parameters():\n        probe(p)",
            "on every parameter, in `train_step`",
        ),
        ("for x in probe(loader):\n    pass", None),
        ("for x in loader:\n    pass\nelse:\n    probe(x)", None),
        ("for x in loader:\n    if x:\n        probe(x)\n        break", None),
        ("for x in loader:\n    if time.time() - last > 9:\n        probe(x)", None),
        ("for i, x in enumerate(loader):\n    if i == 0:\n        probe(x)", None),
        ("for i, x in enumerate(loader):\n    i % 9 or probe(x)", None),
        ("for x in loader:\n    try:\n        pass\n    except E:\n        probe(x)", None),
        ("for trial in range(9):\n    for x in loader:\n        x.backward()\n    probe(x)", None),
        ("for p in model.parameters():\n    probe(p)", None),
        (
            "def train_step(self):\n    if self.t is None:\n        self.t = probe(x)",
            None,
        ),
        (
            "class TestA:\n    def test_it(self):\n        for x in loader:\n            probe(x)",
            None,
        ),
    ],
)
def test_heat_and_its_reason(source, when):
    context, node = probe(source)

    hot = context.hot_paths.of(node)

    assert (hot and hot.when) == when


@pytest.mark.parametrize("parse", [parse_bare, parse_in_full])
def test_the_walk_and_its_positions_agree_with_pythons_parser(parse):
    texts = [path.read_text("utf-8") for path in sorted(REPOSITORY.glob("tests/static/*.py"))]
    texts.append("\fé = f('😀', (g()))\ntry:\n\tpass\nexcept A : h(\n\t1)\nx = [(k())]")
    for text in texts:
        context = Context(parse(text), RuleOptions())

        ours = [text[slice(*context.editor.span(call))] for call in context.tree.all(cst.Call)]

        calls = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call))
        assert sorted(ours) == sorted(ast.get_source_segment(text, call) for call in calls)
