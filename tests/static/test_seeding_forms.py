"""The forms that seeding mistakes take in real code, each beside its repair or its look-alike.

A line that should be reported ends in its code, and no other line may get that code.
"""

import re

import pytest

from tests.static.helpers import findings, tidy

GYM = "import gymnasium as gym, torch\ntorch.manual_seed(0)\n"
NUMBA = "import numba, numpy as np\nnp.random.seed(0)\n"
RESUME = """
import torch
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
net = torch.nn.Sequential(torch.nn.Dropout(0.1)).to(device)
state = torch.load("last.pt"){mark}
{restore}
for step in range(state["step"], 100):
    net(x).backward()
"""
SAMPLER = """
import random, torch
class Buckets(torch.utils.data.Sampler):
    def __init__(self, rows, size):
        order = torch.randperm(len(rows)).tolist(){mark}
        self.batches = [order[i : i + size] for i in range(0, len(order), size)]
    def __iter__(self):
        for batch in self.batches:
            yield batch
"""
JITTER = """
import numpy as np, torch, torchvision
class Jitter:
    def __init__(self):
        self.generator = torch.Generator(){mark}
        self.generator.manual_seed(0)
    def __call__(self, x):
        return x + torch.rand(1, generator=self.generator)
"""
RESEEDING_SAMPLER = """
import torch
class Shuffled(torch.utils.data.DistributedSampler):
    def __init__(self, size, seed):
        self.size, self.seed, self.epoch = size, seed, 0
    def __iter__(self):
        generator = torch.Generator()
        generator.manual_seed({seed}){mark}
        {repeat}:
            yield from torch.randperm(self.size, generator=generator)
"""
FROZEN = """
import numpy as np, torch
def jitter(n, seed=None):
    if seed is not None:
        np.random.seed(seed){mark}
    return torch.tensor(np.random.rand(n))
def validate(model):
    return model(jitter(4, seed=0))
for step in range(100):
    model(jitter({given})).sum().backward()
"""

FORMS = {
    "DET101": {
        "tests that seed, and one that does not": """
            import pytest, torch, unittest
            @pytest.fixture
            def fixed():
                torch.manual_seed(0)
            @pytest.fixture
            def rows(fixed):
                return torch.rand(3)
            def noise():
                return torch.rand(3)
            def shared():
                return torch.rand(3)  # DET101
            def test_itself():
                torch.manual_seed(0)
                assert noise() + shared() + torch.rand(3)
            def test_by_fixture(rows):
                assert torch.rand(3)
            @pytest.mark.usefixtures("fixed")
            def test_by_mark():
                assert torch.rand(3)
            def test_unseeded():
                assert shared() + torch.rand(3)  # DET101
            class Base(unittest.TestCase):
                def setUp(self):
                    torch.manual_seed(0)
            class SumTest(Base):
                def test_sum(self):
                    torch.rand(3)
            """,
        "an automatic fixture": """
            import pytest, torch
            @pytest.fixture(autouse=True)
            def fixed():
                torch.manual_seed(0)
            def test_sum():
                assert torch.rand(3)
            """,
        "a test that seeds another library": """
            import random, torch
            def test_sum():
                random.seed(0)
                assert torch.rand(3)  # DET101
            """,
        "a script with a self-test": """
            import torch
            torch.manual_seed(0)
            def test_shapes():
                assert True
            def train():
                model(torch.rand(3)).backward()  # DET101
            train()
            """,
    },
    "DET102": {
        "a kernel has its own generator": NUMBA + "@numba.njit\ndef f():\n    np.random.rand()",
        "object mode has none": NUMBA
        + "@numba.jit(forceobj=True)\ndef f():\n    np.random.rand()  # DET102",
    },
    "DET503": {
        "a distribution in a variable": """
            import random, torch
            from torch.distributions import Categorical
            random.seed(0)
            policy = Categorical(logits=scores)
            print(policy.sample())  # DET503
            """,
        "a low-rank factorisation": "import torch\nprint(torch.pca_lowrank(x))  # DET503",
        "a transform": """
            import numpy as np
            from torchvision import transforms
            np.random.seed(0)
            flip = transforms.RandomHorizontalFlip()  # DET503
            for x in images:
                model(flip(x)).backward()
            """,
        "a solver that draws": """
            from sklearn.linear_model import LogisticRegression
            LogisticRegression().fit(x, y)
            LogisticRegression(solver="saga").fit(x, y)  # DET503
            """,
        "a device's seeder": "import torch\ntorch.xpu.manual_seed(0)\ntorch.rand(1, device='xpu')",
        "a device's seeder and a draw on the host": "import torch\ntorch.mps.manual_seed(0)\n"
        "print(torch.rand(1))  # DET503",
        "a kernel": NUMBA + "@numba.njit\ndef f():\n    return np.random.rand()  # DET503\nf()",
        "a seeded kernel": NUMBA
        + "@numba.njit\ndef f(s):\n    np.random.seed(s)\n    return np.random.rand()\nf(0)",
        "a kernel's seeding misses NumPy": "import numba, numpy as np\n"
        "@numba.njit\ndef f():\n    np.random.seed(0)\nf()\nprint(np.random.rand())  # DET503",
        "a wrapped environment": GYM
        + "env = gym.wrappers.Autoreset(gym.make('A'))\nenv.reset()  # DET503",
        "an action space": GYM
        + "env = gym.make('A')\nenv.reset(seed=0)\nenv.action_space.sample()  # DET503",
        "a seeded environment": GYM + "env = gym.make('A')\nenv.reset(seed=0)\nenv.reset()\n"
        "env.action_space.seed(0)\nenv.action_space.sample()",
        "an environment that a library may seed": GYM
        + "env = gym.make('A')\nagent = PPO('Mlp', env)\nenv.reset()",
        "an optional seed": "import torch\ndef f(seed=None):\n    if seed:\n"
        "        torch.manual_seed(seed)  # DET503\n        torch.cuda.manual_seed(seed)",
        "seeds counted from 0": """
            import torch
            def run(seed):
                if seed:
                    torch.manual_seed(seed)  # DET503
            for seed in range(3):
                run(seed)
            """,
        "other ways to lose a seed of 0": """
            import random, time, torch
            def either(seed=None):
                seed = seed or random.randrange(99)
                torch.manual_seed(seed)  # DET503
            def early(seed: int | None, rank):
                if not seed:
                    return
                torch.manual_seed(seed + rank)  # DET503
            def replaced(seed=None):
                if not seed:
                    seed = int(time.time())
                torch.manual_seed(seed)  # DET503
            def constant(seed=None, offset=None):
                torch.manual_seed(seed or 42)
                if offset:
                    torch.manual_seed(seed + offset)
            """,
        "0 may stand for no seed": "import torch\ndef f(seed=42):\n    if seed:\n"
        "        torch.manual_seed(seed)",
        "a target network": """
            import torch
            class Net(torch.nn.Module):
                def __init__(self):
                    self.layer = torch.nn.Linear(2, 2)
            net = Net()  # DET503
            target = Net()
            target.load_state_dict(net.state_dict())
            for x in data:
                net(x).backward()
            """,
        "a copy of loaded weights": """
            import torch
            class Net(torch.nn.Module):
                def __init__(self):
                    self.layer = torch.nn.Linear(2, 2)
            net = Net()
            net.load_state_dict(torch.load("net.pt"))
            average = Net()
            average.load_state_dict(net.state_dict())
            print(average(x))
            """,
        "an export": """
            import torch
            model = torch.nn.Linear(2, 2)
            torch.onnx.export(model, (torch.randn(1, 2),), "model.onnx")
            print("exported")
            """,
        "a trace beside training": """
            import random, torch
            random.seed(0)
            torch.jit.trace(model, torch.randn(1, 2))
            for step in range(9):
                model(torch.randn(1, 2)).backward()  # DET503
            """,
        "a library's demonstration": """
            import torch
            def rotate(x):
                return x.flip(0)
            if __name__ == "__main__":
                print(rotate(torch.randn(3)))
            """,
    },
    "DET504": {
        "a library's default argument": """
            import random
            def blur(image, radius=random.uniform(1, 2)):  # DET504
                return image
            def start(seed=random.randrange(99), pick=lambda: random.random()):
                return seed
            """,
        "a script's default argument": """
            import random
            def blur(image, radius=random.uniform(1, 2)):  # DET504
                return image
            random.seed(0)
            """,
        "a default after the seeding": "import random\nrandom.seed(0)\n"
        "def blur(radius=random.random()):\n    pass",
    },
    "DET505": {
        "a sampler's fixed seed": RESEEDING_SAMPLER.format(
            seed="self.seed", mark="  # DET505", repeat="if self.size"
        ),
        "an epoch that the base class sets": RESEEDING_SAMPLER.format(
            seed="self.seed + self.epoch", mark="", repeat="if self.size"
        ),
        "an endless sampler": RESEEDING_SAMPLER.format(
            seed="self.seed", mark="", repeat="while True"
        ),
        "a seed that only validation passes": FROZEN.format(mark="", given="4"),
        "a seed that training passes": FROZEN.format(mark="  # DET505", given="4, 0"),
        "a generator seeded on both branches": """
            import torch
            def pick(n, seed=None):
                generator = torch.Generator()
                if seed is not None:
                    generator.manual_seed(seed)
                else:
                    generator.seed()
                return torch.randperm(n, generator=generator)
            """,
        "workers of a loader that another file trains on": """
            import numpy as np
            from torch.utils.data import DataLoader
            def for_training(worker):
                np.random.seed(7 + worker)  # DET505
            def for_validation(worker):
                np.random.seed(7 + worker)
            def batches(data):
                train = DataLoader(data, shuffle=True, num_workers=4, worker_init_fn=for_training)
                return train, DataLoader(data, num_workers=4, worker_init_fn=for_validation)
            """,
        "one endless stream": """
            import torch
            def indices(n, seed=None):
                generator = torch.Generator()
                if seed is not None:
                    generator.manual_seed(seed)
                while True:
                    yield from torch.randperm(n, generator=generator)
            """,
        "a generator used only where it is seeded": """
            import torch
            def pick(n, seed=None):
                generator = torch.Generator()
                if seed is not None:
                    generator.manual_seed(seed)
                return torch.randperm(n, generator=None if seed is None else generator)
            """,
    },
    "DET506": {
        "a transform of a library's dataset": JITTER.format(mark="  # DET506")
        + "steps = torchvision.transforms.Compose([Jitter()])\n"
        "data = torchvision.datasets.ImageFolder(root, transform=steps)\n"
        "torch.utils.data.DataLoader(data, num_workers=2)",
        "a transform that ran beforehand": JITTER.format(mark="") + "jitter = Jitter()\n"
        "torch.utils.data.DataLoader([jitter(x) for x in rows], num_workers=2)",
        "a subclass's collate_fn": JITTER.format(mark="  # DET506")
        + "class Endless(torch.utils.data.DataLoader):\n    pass\n"
        "Endless(data, num_workers=2, collate_fn=Jitter())",
        "a dataset beneath others": """
            import numpy as np
            from torch.utils.data import ConcatDataset, DataLoader, random_split
            class Noisy:
                def __init__(self, seed):
                    self.rng = np.random.default_rng(seed)  # DET506
                def __getitem__(self, i):
                    return self.rng.normal()
            def everything():
                return ConcatDataset([Noisy(seed) for seed in (1, 2)])
            train, held_out = random_split(everything(), [0.9, 0.1])
            DataLoader(train, num_workers=2)
            """,
        "a retry": """
            import random, torch
            class Rows:
                def __init__(self):
                    self.rng = random.Random(0)
                def __getitem__(self, i):
                    while True:
                        if row := self.read(i):
                            return row
                        i = self.rng.randrange(99)
            torch.utils.data.DataLoader(Rows(), num_workers=2)
            """,
        "a partial": """
            import functools, numpy as np, torch
            def mask(rows, rng: np.random.Generator):
                return rows * (rng.random(8) > 0.15)
            collate = functools.partial(mask, rng=np.random.default_rng(0))  # DET506
            torch.utils.data.DataLoader(data, num_workers=2, collate_fn=collate)
            """,
        "a collating closure": """
            import numpy as np, torch
            def batches(data):
                rng = np.random.default_rng(0)  # DET506
                def mask(rows):
                    return rows * (rng.random(8) > 0.15)
                return torch.utils.data.DataLoader(data, num_workers=2, collate_fn=mask)
            """,
    },
    "DET507": {
        "a sampler that shuffles once": SAMPLER.format(mark="  # DET507"),
        "a sampler that can be shuffled again": SAMPLER.format(mark="")
        + "    def shuffle(self):\n        random.shuffle(self.batches)",
        "a sampler made for each epoch": SAMPLER.format(mark="")
        + "for epoch in range(9):\n    train(Buckets(rows, 8))",
        "a loader in a global": """
            from torch.utils.data import DataLoader, DistributedSampler
            def prepare():
                global loader
                loader = DataLoader(data, sampler=DistributedSampler(data))  # DET507
            def train():
                for step, x in enumerate(loader):
                    model(x).backward()
            prepare()
            for epoch in range(9):
                train()
            """,
    },
    "DET511": {
        "a library that only the workers seed": """
            import numpy as np, torch
            loader = torch.utils.data.DataLoader(data, worker_init_fn=lambda i: np.random.seed(i))
            optimizer.load_state_dict(torch.load("last.pt"))
            for x in loader:
                model(x + np.random.rand()).backward()
            """,
        "dropout on the device, and the host's state": RESUME.format(
            mark="  # DET511", restore="torch.set_rng_state(state['rng'])"
        ),
        "dropout on the device, and its state": RESUME.format(
            mark="", restore="torch.cuda.set_rng_state_all(state['rng'])"
        ),
    },
}


@pytest.mark.parametrize(
    ("code", "source"),
    [
        pytest.param(code, source, id=f"{code}: {title}")
        for code, forms in FORMS.items()
        for title, source in forms.items()
    ],
)
def test_exactly_the_marked_lines_are_reported(code, source):
    lines = tidy(source).split("\n")
    marked = [row for row, line in enumerate(lines, 1) if re.search(f"# {code}$", line)]

    assert [each.location.row for each in findings(source, code)] == marked
