"""Values say whether they are proved, and are the same whichever is asked first."""

import importlib.util
import random
from pathlib import Path

import libcst as cst
import pytest

from detlint.analysis.context import Context, RuleOptions
from detlint.analysis.semantic.fixed_point import Question, Solver
from detlint.analysis.syntax.from_ast import parse_bare
from detlint.lint.parsing import on_deep_stack
from tests.static.test_analysis import probe


@pytest.mark.parametrize(
    "source",
    [
        "probe(torch.zeros(n).sum() / n)",
        "probe(torch.from_numpy(a)[0].float())",
        "x = torch.zeros(1)\nfor _ in a:\n    y = x * 2\n    x = y + 1\nprobe(x)",
        "def f(x: torch.Tensor):\n    probe(x.mean())",
        "Pairs = list[tuple[torch.Tensor, int]]\ndef f(a: Pairs):\n    for x, _ in a: probe(x)",
        "def f(x):\n    if isinstance(x, torch.Tensor):\n        probe(x)",
        "probe(torch.nn.MSELoss()(a, b))",
        "def _f(x):\n    probe(x)\n_f(torch.ones(1))",
        "def either(a, b):\n    return a if c else b\neither(1, 2)\nt = torch.ones(1)\n"
        "probe(either(t, t))",
    ],
)
def test_a_tensor_is_proved(source):
    context, node = probe(source)

    value = context.values.of(node)

    assert (value.is_tensor, value.is_proved) == (True, True)


@pytest.mark.parametrize(
    "source",
    [
        "probe(a.detach())",
        "def f(loss):\n    loss.backward()\n    probe(loss)",
        "probe(torch.zeros(1) if a else b)",
        "x = torch.zeros(1)\nfor _ in a:\n    x = f(x)\nprobe(x)",
        "probe(model(a).sum())",
        "probe(torch.nn.LSTM(1, 1)(a))",
        "probe(torch.max(a, 0))",
        "rows = [torch.ones(1)]\nfill(rows)\nprobe(rows[0])",
        "def f(x):\n    probe(x)\ndef g():\n    f(torch.ones(1))",
        "class A:\n    def f(self):\n        self.x = torch.ones(1)\n    def g(s): probe(s.x)",
    ],
)
def test_a_tensor_is_only_guessed(source):
    context, node = probe(source)

    value = context.values.of(node)

    assert (value.is_tensor, value.is_proved) == (True, False)


@pytest.mark.parametrize("name", ["optim/lbfgs.py", "optim/adam.py", "nn/modules/rnn.py"])
def test_answers_do_not_depend_on_what_was_asked_first(name):
    folder = Path(importlib.util.find_spec("torch").origin).parent
    parsed = parse_bare((folder / name).read_text("utf-8"))

    def answers(seed):
        context = Context(parsed, RuleOptions())
        nodes = context.tree.all(cst.Name, cst.Attribute, cst.Call)
        asked = random.Random(seed).sample(nodes, len(nodes))
        return {
            node: (
                context.values.of(node),
                context.calls.class_of(node),
                context.hot_paths.of(node),
            )
            for node in asked
        }

    first, *others = (on_deep_stack(lambda seed=seed: answers(seed)) for seed in range(3))

    assert sum(value.is_tensor for value, _, _ in first.values()) > 20
    assert all(each == first for each in others)


def test_a_circle_that_never_settles_is_unknown():
    opposite = Question(Solver(lambda each: each), lambda each: not opposite(each), False, None)

    assert opposite("a") is None
