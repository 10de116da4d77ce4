"""An unsafe fix may change a program's numbers. It may not stop it, or hide an error."""

import runpy

import pytest

from tests.static.helpers import findings, fixed, tidy

IMPORTS = """\
import glob, json, os, pathlib, random
import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler
"""
EPOCHS = """
    for epoch in range(2):
        for x in loader:
            torch.nn.Linear(1, 1)(x).sum().backward()
"""
EMA = """
from torch import nn
@torch.no_grad()
def update_ema(ema, model):
    for a, p in zip(ema.{0}, model.{0}):
        {1}
update_ema({2}, nn.BatchNorm1d(2))
"""
SAMPLER = "DistributedSampler(data, num_replicas=1, rank=0)"

# By name: the rule, a program that it flags, and a piece of the fixed text, or None for no fix.
PROGRAMS = {
    "no generator to pass": ("DET101", "def f():\n    return torch.rand(2)\nf()", None),
    "a GAN's generator": (
        "DET101",
        """
        def f(generator, train):
            return train(torch.rand(2), generator=generator)
        globals()["f"](torch.nn.Identity(), lambda x, generator: generator(x))
        """,
        None,
    ),
    "a list of generators": (
        "DET101",
        """
        def f(generator: torch.Generator | list[torch.Generator] | None = None):
            return torch.rand(2)
        globals()["f"]([torch.Generator()])
        """,
        None,
    ),
    "a generator's name is used again": (
        "DET101",
        """
        g = torch.Generator().manual_seed(0)
        for g in [{"lr": 1}]:
            pass
        torch.rand(2)
        """,
        None,
    ),
    "a deleted generator": ("DET101", "g = torch.Generator()\ndel g\ntorch.rand(2)", None),
    "a constructor draws before it makes the generator": (
        "DET101",
        """
        class Base:
            def __init__(self):
                self.scatter()
        class Cloud(Base):
            def __init__(self):
                super().__init__()
                self.rng = torch.Generator()
            def scatter(self):
                self.points = torch.rand(2)
        Cloud()
        """,
        None,
    ),
    "a scripted module cannot read a global generator": (
        "DET101",
        """
        rng = torch.Generator()
        class Shake(torch.nn.Module):
            def forward(self, x):
                return x + torch.randn(2)
        vars(torch.jit)["script"](Shake())(torch.ones(2))
        """,
        None,
    ),
    "an integer reaches JSON": (
        "DET102",
        "rng = np.random.default_rng(0)\njson.dumps([np.random.randint(8)])",
        "int(rng.integers(8))",
    ),
    "an array of integers": (
        "DET102",
        "rng = np.random.default_rng(0)\nnp.random.randint(8, size=3)[2]",
        "rng.integers(8, size=3)[2]",
    ),
    "either of NumPy's classes": (
        "DET102",
        """
        def f(rng):
            return rng.normal(), np.random.randint(8), np.random.uniform()
        globals()["f"](np.random.RandomState(0))
        """,
        "np.random.randint(8), rng.uniform()",
    ),
    "an optional rng": (
        "DET102",
        """
        def f(rng: np.random.Generator | None):
            return np.random.uniform()
        globals()["f"](None)
        """,
        None,
    ),
    "an rng that seeds itself": ("DET103", "rng = random.Random()\nrandom.random()", None),
    "an override takes no generator": (
        "DET508",
        """
        class Base:
            def noise(self, generator=None):
                return torch.randn(2, generator=generator)
            def sample(self, generator=None):
                return self.noise()
        type("Silent", (Base,), {"noise": lambda self: 0})().sample(torch.Generator())
        """,
        None,
    ),
    "the callee takes NumPy's other class": (
        "DET508",
        """
        def crop(rng=np.random.RandomState(0)):
            return rng.randint(8)
        def sample(rng: np.random.Generator):
            return crop()
        sample(np.random.default_rng(0))
        """,
        None,
    ),
    "a listing is an iterator": (
        "DET402",
        """
        found = pathlib.Path().glob("*")
        first = next(found)
        random.shuffle(list(found))
        """,
        'iter(sorted(pathlib.Path().glob("*")))',
    ),
    "a listing is closed": (
        "DET402",
        "found = os.scandir()\nrandom.shuffle(list(found))\nfound.close()",
        None,
    ),
    "an optional sampler": (
        "DET507",
        f"""
def f(data, distributed):
    sampler = {SAMPLER} if distributed else None
    loader = DataLoader(data, sampler=sampler){EPOCHS}
f(torch.ones(2, 1), False), f(torch.ones(2, 1), True)
""",
        'if hasattr(loader.sampler, "set_epoch"):\n            loader.sampler.set_epoch(epoch)',
    ),
    "a sampler that is made in a branch": (
        "DET507",
        f"""
def f(data, distributed):
    loader = data
    if distributed:
        sampler = {SAMPLER}
        loader = DataLoader(data, sampler=sampler){EPOCHS}
f(torch.ones(2, 1), False)
""",
        None,
    ),
    "a set holds None": (
        "DET401",
        "names = {'a', None}\nids = {name: i for i, name in enumerate(names)}",
        "sorted(names, key=str)",
    ),
    "an average of integer buffers": (
        "DET303",
        EMA.format("state_dict().values()", "a.copy_(a * 0.9 + p * 0.1)", "nn.BatchNorm1d(2)"),
        None,
    ),
    "an average of fewer parameters": (
        "DET303",
        EMA.format("parameters()", "a.mul_(0.9).add_(p, alpha=0.1)", "nn.PReLU(2)"),
        "_foreach_add_",
    ),
    "an average of no parameters": (
        "DET303",
        EMA.format("parameters()", "a.lerp_(p, 0.1)", "nn.Identity()"),
        "_foreach_lerp_",
    ),
    "a tensor that is named like a device": (
        "DET302",
        """
        class Shift(torch.nn.Module):
            def forward(self, x_gpu):
                return x_gpu + torch.ones(3).to(x_gpu)
        [Shift][0]()(torch.ones(3).half())
        """,
        None,
    ),
    "a count stays an integer": (
        "DET201",
        """
        device, loader, count = 'cpu', [torch.ones(2, dtype=torch.long)], 0
        for x in loader:
            count += torch.sum(x.to(device)).item()
        range(count)
        """,
        "count = int(count)",
    ),
    "a seed that is too large for NumPy": (
        "DET503",
        "torch.manual_seed(2**40)\nprint(np.random.rand())",
        "np.random.seed(int(2**40) % 2**32)",
    ),
    "a seed that is NumPy's integer": (
        "DET503",
        "for seed in np.arange(2):\n    torch.manual_seed(seed)\n    print(random.random())",
        "random.seed(int(seed) % 2**32)",
    ),
    "an option that is None unless it is given": (
        "DET503",
        """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--seed", type=int)
        args = parser.parse_args([])
        np.random.seed(args.seed)
        print(torch.rand(1))
        """,
        None,
    ),
    "a sum whose loop ends by an exception that is suppressed": (
        "DET201",
        """
        import contextlib
        model, batches = torch.nn.Linear(1, 1), iter([torch.ones(1)])
        total = 0.0
        with contextlib.suppress(StopIteration):
            for step in range(9):
                loss = model(next(batches)).mean()
                loss.backward()
                total += loss.item()
        json.dumps(total)
        """,
        None,
    ),
    "a count that is summed by the function": (
        "DET201",
        """
        correct, model = 0, torch.nn.Identity()
        for x in DataLoader(torch.ones(2)):
            correct += torch.sum(model(x) == 1).item()
        print(f"{correct:d}")
        """,
        "correct = int(correct)",
    ),
    "an average that is updated between a forward and a backward pass": (
        "DET303",
        """
        def update_ema(ema, model):
            for a, p in zip(ema.parameters(), model.parameters()):
                a.data.mul_(0.9).add_(p.data, alpha=0.1)
        ema, model = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
        loss = ema(model(torch.ones(2))).sum()
        update_ema(ema, model)
        loss.backward()
        """,
        "_foreach_mul_",
    ),
    "a seed that is text": ("DET503", "seed = 'a'\nrandom.seed(seed)\nprint(torch.rand(1))", None),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("code", "program", "expected"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_program_runs_before_and_after(code, program, expected, tmp_path, monkeypatch):
    before = IMPORTS + tidy(program)
    monkeypatch.chdir(tmp_path)

    after = fixed(before, code)

    assert findings(before, code)
    assert expected in after if expected else after == before
    for number, text in enumerate((before, after)):
        (tmp_path / f"program{number}.py").write_text(text)
        runpy.run_path(str(tmp_path / f"program{number}.py"))


TRAINING = """
    import torch
    {set_up}
    def batch({parameter}):
        return torch.randn(8, 4)
    for step in range(9):
        net(batch()).backward()
    """
RESUMING = "torch.manual_seed(0); optimizer.load_state_dict(torch.load('last.pt'))"


@pytest.mark.parametrize("parameter", ["", "generator=None"])
@pytest.mark.parametrize(
    ("error", "set_up"),
    [
        ("DET503", ""),
        ("DET511", RESUMING),
        ("DET511", f"{RESUMING}; rng = torch.Generator().manual_seed(0)"),
        ("DET511", f"{RESUMING}; rng = torch.Generator(); rng.manual_seed(0)"),
    ],
)
def test_an_error_that_is_still_true_is_still_reported(error, set_up, parameter):
    source = TRAINING.format(set_up=set_up, parameter=parameter)

    before, after = (
        [each.code for each in findings(text, error, "DET508")] for text in (source, fixed(source))
    )

    assert before and before == after
