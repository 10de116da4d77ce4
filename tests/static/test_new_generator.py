"""The fix that makes a generator from the program's seed, and passes it to the draws."""

import random
import runpy
import sys

import numpy as np
import pytest
import torch

from tests.static.helpers import tidy
from tests.static.in_process import check_project, fix_project

IMPORTS = "import random, sys\nimport numpy as np\nimport torch\n"
JITTER = "def jitter(x):\n    return x + torch.randn_like(x)\n"
SHAKE = """
class Shake(torch.nn.Module):
    def __init__(self, scale=1.0):
        "Adds noise."
        super().__init__()
        self.scale = scale
    def forward(self, x):
        return x + self.scale * torch.randn_like(x)
"""
SEED = "seed = int(sys.argv[1])\ntorch.manual_seed(seed)\n"
USES_JITTER = f"{SEED}result = jitter(torch.zeros(3))\n"
DEVICE = 'device = "cuda" if torch.cuda.is_available() else "cpu"\n'

# Each is `main.py`, or that and other files. It leaves its draws in `result`.
FIXED = {
    "at the top level": f"{SEED}result = torch.rand(3), torch.randperm(9)",
    "through calls": f"""
{JITTER}
def step(x, *others, scale=1, **options):
    return jitter(x) * scale + torch.rand(1)
def main(seed):
    torch.manual_seed(seed)
    return [step(torch.zeros(3), scale=2) for _ in range(2)], jitter(torch.ones(1))
result = main(int(sys.argv[1]))
""",
    "recursion and a closure": f"""
def walk(depth):
    def step():
        return torch.rand(1)
    return walk(depth - 1) + step() if depth else 0
{SEED}result = walk(3)
""",
    "all three libraries, seeded by a helper": """
def set_seed(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
def sample():
    return torch.rand(2), np.random.randint(99), np.random.randn(2), random.random()
set_seed(int(sys.argv[1]))
result = sample()
""",
    "a seeding under a test": f"""
{JITTER}
if sys.argv[1:]:
    torch.manual_seed(sys.argv[1])
result = jitter(torch.zeros(3))
""",
    "a shuffling loader": f"""
def batches(data):
    return torch.utils.data.DataLoader(data, shuffle=True)
{SEED}result = list(batches(range(9)))
""",
    "a GAN has a generator already": f"""
def fake(generator):
    return generator(torch.randn(3))
{SEED}generator = torch.nn.Identity()
result = fake(generator)
""",
    "a trainer seeds in its constructor": """
class Trainer:
    def __init__(self, seed):
        torch.manual_seed(seed)
        self.size = 3
    def step(self):
        return torch.rand(self.size)
result = Trainer(int(sys.argv[1])).step()
""",
    "a function in another file": {
        "main.py": f"from pkg import jitter\nimport pkg.noise\n{USES_JITTER}"
        "result = result, pkg.noise.jitter(result)",
        "pkg/__init__.py": "from .noise import jitter",
        "pkg/noise.py": JITTER,
    },
    "two scripts share a library": {
        "main.py": f"from noise import *\n{USES_JITTER}",
        "other.py": f"import noise\n{SEED}print(noise.jitter(torch.ones(1)))",
        "noise.py": JITTER,
    },
    "a module in a module, and a seeding helper": {
        "main.py": """
import copy, nets, utils
utils.set_seed(int(sys.argv[1]))
result = copy.deepcopy(nets.build())(torch.zeros(3))
""",
        "utils.py": "def set_seed(seed):\n    torch.manual_seed(seed)",
        "layers.py": SHAKE,
        "nets.py": """
from layers import Shake
class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(Shake(), Shake(2.0))
def build() -> Net:
    return Net()
""",
    },
    "draws on the host and on the device": {
        "main.py": f"from layers import Shake\n{SEED}{DEVICE}"
        "result = Shake().to(device)(torch.rand(3).to(device))",
        "layers.py": SHAKE,
    },
}
LEFT_ALONE = {
    "called through a variable that holds its module": {
        "noise.py": JITTER,
        "main.py": f"import noise\nlib = noise\n{SEED}noise.jitter(torch.ones(1)), lib.jitter(x)",
    },
    "its object's attributes are listed": f"{SHAKE}{SEED}shake = Shake()\nprint(vars(shake))",
    "its object's class is called": f"{SHAKE}{SEED}shake = Shake()\ntype(shake)(2.0)",
    "a model that is tried on the host first": f"""
{SHAKE}{SEED}{DEVICE}
shake = Shake()
shake(torch.ones(1))
shake.to(device)(torch.ones(1).to(device))
""",
    "a number beside a tensor that may be on the device": f"""
{SEED}{DEVICE}actor = make().to(device)
torch.normal(0, actor.scale)
""",
    "another default device": f"{SEED}{DEVICE}with torch.device(device):\n    torch.rand(1)",
    "no seeding": f"{JITTER}jitter(torch.zeros(3))",
    "a call before the seeding": f"{JITTER}jitter(torch.zeros(1))\n{USES_JITTER}",
    "handed to other code": f"{JITTER}{USES_JITTER}list(map(jitter, result))",
    "called by a computed name": f"{JITTER}{USES_JITTER}globals()['jit' + 'ter'](result)",
    "registered": f"from functools import cache\n@cache\n{JITTER}{USES_JITTER}",
    "seeded again": f"{JITTER}{SEED}for i in range(2):\n    jitter(torch.ones(1))\n"
    "    torch.manual_seed(i)",
    "a state is restored": f"{JITTER}{USES_JITTER}torch.set_rng_state(torch.get_rng_state())",
    "training resumes": f"{JITTER}{USES_JITTER}optimizer.load_state_dict(torch.load('last.pt'))",
    "one seed on all ranks": """
torch.distributed.init_process_group()
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(net)
for x in loader:
    model(x + torch.randn_like(x)).backward()
""",
    "in a dataset": f"""
{JITTER}
class Noisy:
    def __getitem__(self, i):
        return jitter(torch.zeros(1))
{USES_JITTER}""",
    "a subclass in another file": {
        "main.py": f"from layers import Shake\n{SEED}Shake()(torch.ones(1))",
        "layers.py": SHAKE,
        "more.py": "import layers\nclass Still(layers.Shake):\n    pass",
    },
    "scripted in another file": {
        "main.py": f"from layers import Shake\n{SEED}torch.jit.script(Shake())(torch.ones(1))",
        "layers.py": SHAKE,
    },
    "another script never seeds": {
        "main.py": f"from noise import jitter\n{USES_JITTER}",
        "other.py": "from noise import jitter\ndef show(x):\n    return jitter(x)",
        "noise.py": JITTER,
    },
    "renamed on the way": {
        "main.py": f"from noise import jitter\nimport api\n{USES_JITTER}api.shake(result)",
        "api.py": "from noise import jitter as shake",
        "noise.py": JITTER,
    },
    "looked up in its module": {
        "main.py": f"from noise import jitter\n{USES_JITTER}",
        "api.py": "import noise\ndef find(name):\n    return getattr(noise, name)",
        "noise.py": JITTER,
    },
    "looked up in a module that has it by a circle of star imports": {
        "main.py": f"from noise import jitter\n{USES_JITTER}",
        "api.py": "import outer\ndef find(name):\n    return getattr(outer, name)",
        "outer.py": "from inner import *",
        "inner.py": "from outer import *\nfrom noise import *",
        "noise.py": JITTER,
    },
    **{
        f"its module is imported by {call}": {
            "main.py": f"from noise import jitter\n{USES_JITTER}",
            "api.py": f"from importlib import import_module\ndef go(name, x):\n    {call}(x)",
            "noise.py": JITTER,
        }
        for call in (
            "import_module('noise').jitter",
            "import_module(name).jitter",
            "getattr(import_module('noise'), name)",
        )
    },
    "the device is unknown": f"{JITTER}{SEED}{DEVICE}jitter(torch.load('x')), model.to(device)",
    "the model is moved elsewhere": {
        "main.py": f"import engine, layers\n{SEED}engine.fit(layers.Shake())",
        "engine.py": "def fit(model):\n    model.cuda()",
        "layers.py": SHAKE,
    },
}


def files_of(program):
    files = program if isinstance(program, dict) else {"main.py": program}
    return {name: IMPORTS + tidy(text) for name, text in files.items()}


@pytest.fixture
def result_of(tmp_path, monkeypatch):
    """Runs a project. `shifted` draws once more from each global generator after its seeding."""

    def run(files, seed=0, shifted=False):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        with monkeypatch.context() as patch:
            patch.syspath_prepend(folder)
            patch.setattr(sys, "argv", ["main.py", str(seed)])
            for owner, name, draw in SEEDERS if shifted else ():
                seeder = getattr(owner, name)
                patch.setattr(owner, name, lambda seed, s=seeder, d=draw: (s(seed), d()))
            try:
                return repr(runpy.run_path(str(folder / "main.py"))["result"])
            finally:
                for name in files:
                    module = name.removesuffix(".py").removesuffix("/__init__")
                    sys.modules.pop(module.replace("/", "."), None)

    return run


SEEDERS = [
    (torch, "manual_seed", lambda: torch.rand(1)),
    (np.random, "seed", np.random.rand),
    (random, "seed", random.random),
]


@pytest.mark.parametrize("program", FIXED.values(), ids=FIXED)
def test_the_draws_follow_the_seed_and_nothing_else(program, result_of):
    before = files_of(program)

    after = fix_project(before)

    assert check_project(after, "DET101", "DET102", "DET103", "DET104") == []
    errors = [each.code for each in check_project(after) if each.severity == "error"]
    assert errors == [each.code for each in check_project(before) if each.severity == "error"]
    assert result_of(before, shifted=True) != result_of(before)
    assert result_of(after, shifted=True) == result_of(after) != result_of(after, seed=1)


@pytest.mark.parametrize("program", LEFT_ALONE.values(), ids=LEFT_ALONE)
def test_there_is_no_fix_unless_every_way_to_the_draw_is_seen(program):
    before = files_of(program)

    assert check_project(before, "DET101")
    assert fix_project(before, "DET101") == before


def test_a_generator_is_made_for_each_device():
    after = fix_project(files_of(FIXED["draws on the host and on the device"]))

    assert f"{DEVICE}device_generator = torch.Generator(device).manual_seed(" in after["main.py"]
    assert "torch.rand(3, generator=cpu_generator)" in after["main.py"]
    assert "normal_(generator=self.device_generator)" in after["layers.py"]


TRAINING = """
import torch
from noise import jitter
torch.manual_seed(0)
weight = torch.zeros(3, requires_grad=True)
optimizer = torch.optim.SGD([weight], 0.1)
for step in range(3):
    (weight - jitter(torch.ones(3))).square().sum().backward()
    optimizer.step()
"""


def test_verify_no_longer_sees_the_draw_move(project):
    project.write(TRAINING, "train.py")
    project.write(IMPORTS + JITTER, "noise.py")
    perturbed = ("verify", "--perturb", "global-rng", "train.py")
    assert project.detlint(*perturbed).returncode == 1

    assert project.detlint("check", "--fix", "--unsafe-fixes").returncode == 0

    assert project.detlint(*perturbed).returncode == 0
