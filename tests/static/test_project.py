"""Findings that take more than one file. A line to be reported ends in its code."""

import re

import pytest

from detlint.lint.selection import default_codes
from tests.static.helpers import tidy
from tests.static.in_process import check_project, fix_project

CODES = [code for code in default_codes() if not code.startswith("DET1")]
NET = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        self.layer, self.drop = torch.nn.Linear(2, 1), torch.nn.Dropout()
    def forward(self, x):
        return self.drop(self.layer(x))
"""
SEEDS = "import torch\ndef start(seed):\n    torch.manual_seed(seed)"
NORM = "import torch\ndef norm(x):\n    return 2 * x.norm().item()  # DET201"
COLD_NORM = NORM.removesuffix("  # DET201")
TRAIN = "for x in loader:\n    model(x).backward()\n"
EPOCH = "def run_epoch(model, loader):\n    for x in loader:\n        model(x).backward()"


def loop_calling(imports, call):
    return f"{imports}\nfor x in loader:\n    {call}"


LINES = """
import torch
class Lines(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from open("corpus.txt")  # DET513
"""
PREVIEW = "import torch\ndef preview(model):\n    {}\n    print(model(torch.randn(2)))"
NOISY_EPOCHS = """
import torch
from show import preview
torch.manual_seed(0)
for epoch in range(9):
    for x in loader:
        model(x + torch.randn(2)).backward()
    preview(model)"""

UNSEEDED = f"model = torch.nn.Linear(2, 2)\n{TRAIN}"
STARTS = f"import torch, util\nutil.start(0)\n{UNSEEDED}"
EMPTY_NET = """
import torch, util
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(2, 2)){}
    def forward(self, x):
        return x @ self.weight
net = Net()
{}
print(net(torch.ones(2)))
"""

PROJECTS = {
    "a draw that is switched off hides no later one": {
        "data.py": """
            import random
            def load(rows, shuffle=False):
                if shuffle:
                    random.shuffle(rows)
                return random.sample(rows, 2)
            """,
        "run.py": "import data, torch\ntorch.manual_seed(0)\nprint(data.load(rows))  # DET503",
    },
    "a callback that is kept in a list runs on every step": {
        "norms.py": NORM,
        "engine.py": """
            class Engine:
                def __init__(self, callback):
                    self.callbacks, self.by_name = [], {}
                    self.by_name["first"] = callback
                    self.callbacks.append(self.by_name["first"])
                def fit(self):
                    for x in self.loader:
                        self.model(x).backward()
                        for callback in self.callbacks:
                            callback(x)
            """,
        "run.py": "from engine import Engine\nfrom norms import norm\nEngine(norm)",
    },
    "a helper calls the seeding functions from a list": {
        "util.py": "import torch\ndef start(n):\n    for f in [torch.manual_seed]:\n        f(n)",
        "train.py": STARTS,
    },
    "a helper calls them from a table": {
        "util.py": "import torch\nBY = {0: torch.manual_seed}\ndef start(n):\n    BY[0](n)",
        "train.py": STARTS,
    },
    "a helper is another name for one": {
        "util.py": "import torch\nstart = torch.manual_seed",
        "train.py": STARTS,
    },
    "a decorator seeds": {
        "util.py": """
            import torch
            def steady(function):
                def wrapper():
                    torch.manual_seed(0)
                    function()
                return wrapper
            """,
        "train.py": """
            import torch, util
            @util.steady
            def main():
                for x in loader:
                    torch.nn.Linear(2, 2)(x).backward()
            main()
            """,
    },
    "a helper that seeds is handed to other code": {
        "util.py": SEEDS,
        "train.py": f"import torch, util\nlist(map(util.start, [0]))\n{UNSEEDED}",
    },
    "a helper that seeds is handed only to a loader's workers": {
        "util.py": SEEDS,
        "train.py": "import torch, util\nmodel = torch.nn.Linear(2, 2)  # DET503\n"
        f"loader = torch.utils.data.DataLoader(data, worker_init_fn=util.start)\n{TRAIN}",
    },
    "a file of settings is executed": {
        "train.py": f"import torch\nexec(open('settings.py').read())\n{UNSEEDED}",
    },
    "a folder on the path and a folder above have the same module": {
        "util.py": "def start(seed):\n    pass",
        "common/util.py": SEEDS,
        "bin/train.py": f"import sys\nsys.path.insert(0, '../common')\n{STARTS}",
    },
    "a helper returns a random port": {
        "util.py": "import random\ndef free_port():\n    return random.randint(2000, 3000)",
        "train.py": f"import torch, util\ntorch.manual_seed(0)\nprint(util.free_port())\n{TRAIN}",
    },
    "every caller switches the draw off": {
        "train.py": """
            import random, torch
            def load(rows, shuffle=True):
                if shuffle:
                    random.shuffle(rows)
            torch.manual_seed(0)
            load([1, 2], shuffle=False)
            """,
    },
    "fitting a scaler is no training": {
        "util.py": """
            import torch
            from sklearn.preprocessing import MinMaxScaler
            def batches(rows):
                to_unit = MinMaxScaler()
                to_unit.fit(rows)
                return torch.utils.data.DataLoader(rows, shuffle=True)
            """,
        "data.py": "import util\nif __name__ == '__main__':\n    print(util.batches([]))",
    },
    "another file's function fills the weights": {
        "util.py": "def clear(module):\n    module.weight.data.zero_()",
        "train.py": EMPTY_NET.format("", "net.apply(util.clear)"),
        "forgets.py": EMPTY_NET.format("  # DET404", ""),
    },
    "a module on a folder that the script adds to the path seeds": {
        "lib/py/boot.py": "import torch\ntorch.manual_seed(0)",
        "bin/train.py": """
            import os, sys, torch
            sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "lib", "py"))
            import boot
            print(torch.rand(1))
            """,
    },
    "a helper looks `set_epoch` up": {
        "util.py": "def begin(loader, n):\n    getattr(loader.sampler, 'set_epoch', print)(n)",
        "train.py": """
            import torch, util
            loader = torch.utils.data.DataLoader(d, sampler=torch.utils.data.DistributedSampler(d))
            for epoch in range(9):
                util.begin(loader, epoch)
                for x in loader:
                    model(x).backward()
            """,
    },
    "helpers return collections in an arbitrary order": {
        "util.py": """
            import os
            def images(folder):
                found = []
                for name in os.listdir(folder):
                    found.append(os.path.join(folder, name))
                return found
            def maybe_sorted(folder, sort):
                return sorted(os.listdir(folder)) if sort else os.listdir(folder)
            def labels(rows):
                return {row.strip() for row in rows}
            def listed(rows):
                return list(labels(rows))
            def numbers(rows):
                return {len(row) for row in rows}
            """,
        "data.py": """
            import util
            def split(rng, rows):
                rng.shuffle(util.images("a"))  # DET402
                rng.shuffle(util.listed(rows))  # DET401
                rng.shuffle(list(util.labels(rows)))  # DET401
                rng.shuffle(sorted(util.images("a")))
                rng.shuffle(util.maybe_sorted("a", True))
                rng.shuffle(list(util.numbers(rows)))
                return len(util.images("a")), "cat" in util.labels(rows)
            """,
    },
    "another file's loader gives a stream to several workers": {
        "data.py": LINES,
        "train.py": "import data, torch\ntorch.utils.data.DataLoader(data.Lines(), num_workers=4)",
    },
    "another file's loader gives a stream to one worker": {
        "data.py": LINES.replace("  # DET513", ""),
        "train.py": "import data, torch\ntorch.utils.data.DataLoader(data.Lines(), num_workers=1)",
    },
    "a preview in another file rewinds the stream": {
        "show.py": PREVIEW.format("torch.manual_seed(7)"),
        "train.py": f"{NOISY_EPOCHS}  # DET505",
    },
    "a preview in another file rewinds the stream through a third": {
        "boot.py": SEEDS.replace("start", "set_seed"),
        "show.py": "from boot import set_seed\n" + PREVIEW.format("set_seed(7)"),
        "train.py": f"{NOISY_EPOCHS}  # DET505",
    },
    "a preview in another file puts the stream back": {
        "show.py": PREVIEW.format("with torch.random.fork_rng(): torch.manual_seed(7)"),
        "train.py": NOISY_EPOCHS,
    },
    "a preview in another file has a seed that may change": {
        "show.py": PREVIEW.format("torch.manual_seed(model.steps)"),
        "train.py": NOISY_EPOCHS,
    },
    "an imported model is never seeded": {
        "net.py": NET,
        "train.py": f"from net import Net\nmodel = Net()  # DET503\n{TRAIN}",
    },
    "a helper seeds": {
        "net.py": NET,
        "boot.py": SEEDS,
        "train.py": f"import boot, net\nboot.start(0)\nmodel = net.Net()\n{TRAIN}",
    },
    "a helper only sounds as if it seeded": {
        "utils.py": "import random\ndef set_seed(seed):\n    random.seed(seed)",
        "train.py": "import torch, utils\nutils.set_seed(0)\nprint(torch.rand(1))  # DET503",
    },
    "a helper seeds late": {
        "net.py": NET,
        "boot.py": SEEDS,
        "train.py": f"import boot, net\nmodel = net.Net()  # DET504\nboot.start(0)\n{TRAIN}",
    },
    "a helper seeds every step": {
        "net.py": NET,
        "boot.py": SEEDS,
        "train.py": """
            import boot, net
            boot.start(0)
            model = net.Net()
            for x in loader:
                boot.start(1)  # DET505
                model(x).backward()
            """,
    },
    "a helper gets the clock": {
        "boot.py": SEEDS,
        "train.py": "import boot, time\nboot.start(int(time.time()))  # DET502",
    },
    "an import draws": {
        "pkg/__init__.py": "from .tables import NOISE",
        "pkg/tables.py": "import torch\nNOISE = torch.randn(8)",
        "train.py": "import torch\nimport pkg  # DET504\ntorch.manual_seed(0)",
    },
    "an import seeds": {
        "net.py": NET,
        "boot.py": "import torch\ntorch.manual_seed(0)",
        "train.py": f"import boot, net\nmodel = net.Net()\n{TRAIN}",
    },
    "a registry may call what seeds": {
        "net.py": NET,
        "hooks.py": "import torch\n@register\ndef begin():\n    torch.manual_seed(0)",
        "train.py": f"import hooks, net\nmodel = net.Net()\n{TRAIN}",
    },
    "only one of two scripts calls the library's seeding": {
        "lib/__init__.py": "",
        "lib/net.py": NET,
        "lib/boot.py": SEEDS,
        "a.py": f"from lib import boot, net\nboot.start(0)\nmodel = net.Net()\n{TRAIN}",
        "b.py": f"from lib import boot, net\nmodel = net.Net()  # DET503\n{TRAIN}",
    },
    "what another script passes to a shared function does not count": {
        "engine.py": "def fit(make, loader):\n    for x in loader:\n        make(x).backward()",
        "a.py": """
            import engine, numpy as np
            np.random.seed(0)
            def noisy(x):
                return x + np.random.rand()
            engine.fit(noisy, data)
            """,
        "b.py": "import engine, torch\ntorch.manual_seed(0)\nengine.fit(abs, data)",
    },
    "a dependency does not parse": {
        "utils.py": "def setup(:  # DET001",
        "train.py": "import torch, utils\nutils.setup(args)\nprint(torch.rand(1))",
    },
    "a subclass of a library's trainer seeds": {
        "fit.py": "import transformers\nclass Fit(transformers.Trainer): ...",
        "train.py": "import fit, torch\nfit.Fit(args)\nprint(torch.rand(1))",
    },
    "a command of Typer": {
        "net.py": NET,
        "train.py": """
            import net, typer
            app = typer.Typer()
            @app.command()
            def train():
                model = net.Net()  # DET503
                for x in loader:
                    model(x).backward()
            if __name__ == "__main__":
                app()
            """,
    },
    "a spawned function of another file": {
        "net.py": NET,
        "worker.py": "import net\ndef work(rank):\n    model = net.Net()\n"
        "    for x in loader:\n        model(x).backward()",
        "train.py": "import torch, worker\nif __name__ == '__main__':\n"
        "    torch.multiprocessing.spawn(worker.work)  # DET503",
    },
    "a sampler whose epoch runs elsewhere": {
        "engine.py": EPOCH,
        "train.py": """
            from engine import run_epoch
            from torch.utils.data import DataLoader, DistributedSampler
            loader = DataLoader(data, sampler=DistributedSampler(data))  # DET507
            for epoch in range(9):
                run_epoch(model, loader)
            """,
    },
    "a sampler that is made elsewhere": {
        "data.py": """
            from torch.utils.data import DataLoader, DistributedSampler
            def batches(data):
                return DataLoader(data, sampler=DistributedSampler(data))
            """,
        "train.py": """
            from data import batches
            loader = batches(rows)  # DET507
            for epoch in range(9):
                for x in loader:
                    model(x).backward()
            """,
    },
    "the epoch is told elsewhere": {
        "engine.py": EPOCH.replace("loader):", "loader, n):\n    loader.sampler.set_epoch(n)"),
        "train.py": """
            from engine import run_epoch
            from torch.utils.data import DataLoader, DistributedSampler
            loader = DataLoader(data, sampler=DistributedSampler(data))
            for epoch in range(9):
                run_epoch(model, loader, epoch)
            """,
    },
    "a helper resumes without state": {
        "net.py": NET,
        "io_utils.py": """
            import torch
            def pick_up(optimizer):
                optimizer.load_state_dict(torch.load("last.pt"))
            """,
        "train.py": "import io_utils, net, torch\ntorch.manual_seed(0)\nmodel = net.Net()\n"
        f"io_utils.pick_up(adam)  # DET511\n{TRAIN}",
    },
    "a dataset's generator goes to workers": {
        "data.py": """
            import numpy as np
            class Noisy:
                def __init__(self):
                    self.rng = np.random.default_rng(0)  # DET506
                def __getitem__(self, i):
                    return self.rng.normal()
            """,
        "train.py": "import data, torch\ntorch.utils.data.DataLoader(data.Noisy(), num_workers=2)",
    },
    "a dataset widens what a trainer sends": {
        "data.py": """
            import torch
            class Frames(torch.utils.data.Dataset):
                def __getitem__(self, i):
                    return {"image": self.pixels[i].float() / 255}  # DET301
            class Unsent(torch.utils.data.Dataset):
                def __getitem__(self, i):
                    return self.pixels[i].float() / 255
            """,
        "engine.py": "def fit(loader):\n    for batch in loader:\n        batch['image'].cuda()",
        "train.py": "import data, engine, torch\n"
        "engine.fit(torch.utils.data.DataLoader(data.Frames()))",
    },
    "a relative import, re-exported by a star, from src": {
        "src/pkg/__init__.py": "from .stats import *",
        "src/pkg/stats/__init__.py": "from .norms import norm",
        "src/pkg/stats/norms.py": NORM,
        "tools/train.py": loop_calling("import pkg", "pkg.norm(x)"),
    },
    "a namespace package": {
        "lib/maths/norms.py": NORM,
        "train.py": loop_calling("from lib.maths import norms", "norms.norm(x)"),
    },
    "an import cycle": {
        "a.py": "from b import *\nfrom c import norm",
        "b.py": "from a import *",
        "c.py": NORM,
        "train.py": loop_calling("from b import norm, absent", "norm(absent(x))"),
    },
    "a script's own folder comes first": {
        "utils.py": COLD_NORM,
        "vision/utils.py": NORM,
        "vision/train.py": loop_calling("import utils", "utils.norm(x)"),
    },
    "a call under an interval": {
        "utils.py": COLD_NORM,
        "train.py": loop_calling("import utils", "if step % 100 == 0: utils.norm(x)"),
    },
    "a meter that would read a tensor is given none": {
        "meter.py": """
            import torch
            def record(**values):
                for value in values.values():
                    if isinstance(value, torch.Tensor):
                        print(value.item())
            """,
        "train.py": loop_calling("import meter", "meter.record(rate=0.1)"),
    },
    "a call with an array": {
        "utils.py": COLD_NORM,
        "train.py": loop_calling("import numpy, utils", "utils.norm(numpy.zeros(3))"),
    },
    "a callable that an object is given": {
        "utils.py": NORM,
        "engine.py": """
            class Engine:
                def __init__(self, measure):
                    self.measure = measure
                def run(self, loader):
                    for x in loader:
                        self.measure(x)
            """,
        "train.py": "import engine, utils\nengine.Engine(utils.norm).run(data)",
    },
    "an override of what a base class calls": {
        "base.py": """
            class Base:
                def run(self, loader):
                    for x in loader:
                        self.measure(x)
            """,
        "mine.py": """
            import base, torch
            class Mine(base.Base):
                def measure(self, x):
                    return x.norm().item()  # DET201
                def report(self, x):
                    return x.norm().item()
            """,
    },
    "a wrapper is reported where it is called": {
        "utils.py": "import torch\ndef number(x):\n    return x.item()",
        "train.py": loop_calling("import torch, utils", "utils.number(model(x))  # DET201"),
    },
}


def findings(files, codes=CODES):
    found = check_project({path: tidy(text) for path, text in files.items()}, *codes)
    return {(each.filename, each.location.row, each.code): each for each in found}


def chain(finding):
    return tuple((each.filename, *each.location, each.message) for each in finding.related)


@pytest.mark.parametrize("name", PROJECTS)
def test_exactly_the_marked_lines_are_reported(name):
    files = PROJECTS[name]
    marked = {
        (path, row, mark[1])
        for path, text in files.items()
        for row, line in enumerate(tidy(text).splitlines(), 1)
        if (mark := re.search(r"# (DET\d+)$", line))
    }

    assert set(findings(files)) == marked


@pytest.mark.parametrize(
    ("handed_on", "given", "reported"),
    [
        ("**options", "shuffle=True", True),
        ("**options", "shuffle=True, generator=g", False),
        ("**options", "shuffle=False", False),
        ("generator=own(), **options", "shuffle=True", False),
        ("", "shuffle=True", False),
    ],
)
def test_a_loader_class_of_another_file_shuffles_as_torchs_does(handed_on, given, reported):
    graphs = f"""
        import torch
        class Graphs(torch.utils.data.DataLoader):
            def __init__(self, data, **options):
                super().__init__(data, {handed_on})
        """
    files = {"graphs.py": graphs, "train.py": f"import graphs\ngraphs.Graphs(data, {given})"}

    assert (("train.py", 2, "DET104") in findings(files, ["DET104"])) == reported


def test_a_scripts_own_calls_prove_nothing_once_another_file_calls_too():
    script = "import torch\ndef send(x: torch.Tensor, device):\n    return x.long().to(device)\n"
    alone = {"a.py": f"{script}send(torch.ones(1), torch.device('cuda'))\n"}
    shared = alone | {"b.py": "import a, torch\na.send(torch.ones(1), torch.half)\n"}

    assert fix_project(alone, "DET301", unsafe=False) != alone
    assert fix_project(shared, "DET301", unsafe=False) == shared


@pytest.mark.parametrize("draw", ["random.shuffle(rows)", "mix(rows)"])
@pytest.mark.parametrize(
    ("default", "given", "reported"),
    [
        (True, "rows, shuffle=False", False),
        (True, "rows, None", False),
        (False, "rows", False),
        (True, "rows", True),
        (False, "rows, flag", True),
        (False, "rows, **options", True),
    ],
)
def test_a_draw_that_the_caller_switches_off_needs_no_seed(draw, default, given, reported):
    data = f"""
        import random
        def mix(rows):
            random.shuffle(rows)
        def load(rows, shuffle={default}):
            if shuffle:
                {draw}
            return rows
        """
    script = f"import data, torch\ntorch.manual_seed(0)\nprint(data.load({given}))"

    assert bool(findings({"data.py": data, "run.py": script})) == reported


def test_the_chain_leads_from_the_loop_to_the_sync():
    found = findings(
        {
            "norms.py": NORM,
            "log.py": "import norms\ndef report(x):\n    print(norms.norm(x))",
            "train.py": loop_calling("import log", "log.report(x)"),
        }
    )

    (finding,) = found.values()

    assert finding.message.endswith("in the loop over `loader` in train.py, which leads to `norm`")
    assert chain(finding) == (
        ("train.py", 3, 5, "calls `log.report` on every batch"),
        ("log.py", 3, 11, "calls `norms.norm`"),
    )


def test_the_chain_leads_from_the_script_to_the_draw():
    found = findings(
        {
            "net.py": NET,
            "zoo.py": "import net\ndef build():\n    return net.Net()",
            "train.py": f"import zoo\nmodel = zoo.build()\n{TRAIN}",
        }
    )

    assert chain(found["train.py", 2, "DET503"]) == (
        ("zoo.py", 3, 12, "calls `net.Net`"),
        ("net.py", 4, 33, "`torch.nn.Linear()` draws the first weights"),
    )
