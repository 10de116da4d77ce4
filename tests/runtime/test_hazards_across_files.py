"""Hazards whose cause lies in another file than the training loop, and what finding them costs."""

from pathlib import Path

import pytest

from tests.runtime.twin_format import PRELUDE

AUGMENT = """\
import numpy as np
{at_import}
class Jitter:
    def __init__(self, scale, seed=42):
        {in_constructor}
    def __call__(self, x):
        return x + np.random.normal()
"""
TRAIN = """\
sys.path.insert(0, os.path.abspath({folder!r}))
SEED = 42
np.random.seed(SEED)
torch.manual_seed(SEED)
import augment
jitter = augment.Jitter({arguments})
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.01)
for step in range(4):
    learn(opt, model(jitter(torch.ones(8))).sum())
"""


@pytest.mark.parametrize(
    ("folder", "at_import", "in_constructor", "arguments", "fixed_at"),
    [
        ("vendor", "np.random.seed(0)", "pass", "1", "vendor/augment.py:2"),
        ("site-packages", "np.random.seed(0)", "pass", "1", "augment.py:2"),
        ("site-packages", "", "np.random.seed(seed)", "1", "augment.py:5"),
        ("site-packages", "", "np.random.seed(seed)", "1, SEED", None),
        ("vendor", "", "np.random.seed(seed)", "1, seed=SEED + 1", None),
    ],
)
def test_a_library_that_replaces_the_seed(
    forks, folder, at_import, in_constructor, arguments, fixed_at
):
    Path(folder).mkdir()
    library = Path(folder, "augment.py")
    library.write_text(AUGMENT.format(at_import=at_import, in_constructor=in_constructor))
    Path("train.py").write_text(PRELUDE + TRAIN.format(folder=folder, arguments=arguments))

    messages = [hazard.message for hazard in forks.hazards("train.py")]

    assert len(messages) == bool(fixed_at), messages
    assert all(f"NumPy's global generator is seeded again at {fixed_at}," in m for m in messages)


SETTINGS = """\
import dataclasses, numpy as np
@dataclasses.dataclass
class Settings:
    seed: int = 1234
class Jitter:
    def __init__(self, settings):
        self.settings = settings
        np.random.seed(self.settings.seed)
    def __call__(self, x):
        return x + np.random.normal()
"""


@pytest.mark.parametrize(("given", "count"), [("", 1), ("SEED", 0), ("SEED + 1", 0), ("1234", 0)])
def test_a_library_setting_that_is_left_at_its_default_seed(forks, given, count):
    Path("site-packages").mkdir()
    Path("site-packages/augment.py").write_text(SETTINGS)
    arguments = f"augment.Settings({given})"
    Path("train.py").write_text(PRELUDE + TRAIN.format(folder="site-packages", arguments=arguments))

    helps = [hazard.help for hazard in forks.hazards("train.py")]

    assert helps == ["set `Settings.seed` to the seed of the run"] * count


@pytest.mark.parametrize(("use", "count"), [("x = x + made", 1), ("shown.append(made)", 0)])
def test_noise_from_another_file_counts_if_it_is_handed_on_to_the_loss(forks, use, count):
    Path("noise.py").write_text(
        "import torch\n"
        "@torch.no_grad()\n"
        "def make():\n"
        "    return torch.randn(8, generator=torch.Generator().manual_seed(1))\n"
    )
    Path("train.py").write_text(
        f"{PRELUDE}import noise\n"
        "torch.manual_seed(0)\n"
        "model, shown = mlp(), []\n"
        "opt = torch.optim.SGD(model.parameters(), 0.01)\n"
        "for x in torch.randn(4, 8):\n"
        "    made = noise.make()\n"
        f"    {use}\n"
        "    learn(opt, model(x).sum())\n"
    )
    assert [str(hazard.origin) for hazard in forks.hazards("train.py")] == ["noise.py:4"] * count


def test_looking_for_the_rank_keeps_no_variable_alive(project):
    project.write("""
        import os, weakref, numpy as np
        os.environ["RANK"] = "0"
        def main():
            large = np.zeros(4)
            watched = weakref.ref(large)
            np.random.default_rng(0).permutation(4)
            del large
            assert watched() is None
        main()
    """)
    assert project.show()["exit_code"] == 0
    (facts,) = project.folder.glob("trace/*/*.facts")
    assert '"numbered"' in facts.read_text()
