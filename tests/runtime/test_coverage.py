"""Every way to draw is recorded, at the line that asked for it."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from tests.runtime.helpers import DETLINT, HERE, TORCHRUN, assert_identical, draws_at

TORCH_DRAWS = {
    "factory": ("torch.randn(3)", 1),
    "imported early": ("rand(3)", 1),
    "operator": ("torch.ops.aten.rand([3])", 1),
    "dropout": ("nn.Dropout()(x)", 1),
    "no dropout": ("nn.functional.scaled_dot_product_attention(x[None], x[None], x[None])", 0),
    "initialisation": ("nn.Linear(2, 2)", 2),
    "distribution": ("torch.distributions.Gamma(x, x).sample()", 1),
    "shuffle": ("next(iter(DataLoader(x, shuffle=True)))", 3),
    "script": ("scripted(x)", 1),
    "vmap": ("torch.vmap(lambda r: r + torch.rand(()), randomness='different')(x)", 1),
    "compiled": ("torch.compile(nn.Dropout(), backend='aot_eager')(x)", 1),
    "meta": ("torch.randn(3, device='meta')", 0),
}


def test_torch(project):
    lines = "".join(f"{code}  # {name}\n" for name, (code, _) in TORCH_DRAWS.items())
    setup = """\
from torch import rand
def noisy(x):
    return x + torch.rand(2)
scripted, x = torch.jit.script(noisy), torch.ones(2, 2)
torch.manual_seed(0)
"""
    project.torch(setup + lines)
    summary = project.show()
    found = {name: draws_at(summary, project.at(name)) for name in TORCH_DRAWS}
    assert found == {name: count for name, (_, count) in TORCH_DRAWS.items()}
    assert summary["hazards"] == []  # so the audit found no gap


def test_every_seeded_operator_is_recorded_or_known_not_to_draw(project):
    result = project.trace(HERE / "seeded_operators.py")
    assert result.stdout.splitlines()[-1] == "all accounted for"
    assert project.json("show", "trace")["hazards"] == []


def test_libraries_that_draw_from_numpy(project):
    project.write("""
        import numpy as np, pandas, scipy.stats, sklearn.model_selection
        np.random.seed(0)  # seeded
        scipy.stats.norm.rvs(size=3)  # scipy
        pandas.Series(range(9)).sample(3)  # pandas
        sklearn.model_selection.train_test_split(range(9))  # sklearn
    """)
    summary = project.show()
    assert [draws_at(summary, project.at(name)) for name in ("scipy", "pandas", "sklearn")] == [
        1
    ] * 3
    assert [site["seeded_at"] for site in summary["sites"]] == [project.at("seeded")] * 3
    assert summary["hazards"] == []


def test_events_carry_their_step_module_process_and_values(project):
    project.torch("""
        import collections, json
        class Data(Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, i):
                return collections.UserDict(x=torch.rand(2), name=f"sample{i}")
        torch.manual_seed(0)
        block = nn.Sequential(collections.OrderedDict(drop=nn.Dropout(), out=nn.Linear(2, 1)))
        model = nn.Sequential(collections.OrderedDict(block=block))
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
        for batch in DataLoader(Data(), num_workers=1, multiprocessing_context="fork"):
            loss = model(batch["x"]).sum()
            loss.backward()
            optimizer.step()
            seen.append([batch["x"][0].tolist(), loss.item()])
        print(json.dumps(seen))
    """)
    seen = json.loads(project.trace("--values", "train.py").stdout)
    events = project.json("show", "--events", "trace")["events"]

    def having(**fields):
        return [event for event in events if fields.items() <= event.items()]

    assert [e["step"] for e in having(kind="draw", module="block.drop")] == [0, 1]
    assert [e["values"] for e in having(kind="draw", process="main/worker0")] == [
        x for x, _ in seen
    ]
    assert [e["values"] for e in having(kind="loss")] == [[loss] for _, loss in seen]
    assert [e["name"] for e in having(kind="batch", step=0)] == ["name", "x"]
    assert [e["name"] for e in having(kind="weight", step=1)] == [
        "block.out.weight",
        "block.out.bias",
    ]


def test_the_summary_is_a_table_of_sites(project):
    project.write("import random\nrandom.seed(42)\nfor _ in range(3):\n    random.random()\n")
    table = [" ".join(line.split()) for line in project.trace().stderr.splitlines()]
    row = "3 train.py:4 random global train.py:2 (seed 42) random.random()"
    assert row in table
    shown = project.detlint("show", "trace")
    assert shown.returncode == 0
    assert row in [" ".join(line.split()) for line in shown.stdout.splitlines()]


DISTRIBUTED = """
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    x = torch.randn(2)
    torch.distributed.all_reduce(x)
    print(x.tolist())
    torch.distributed.destroy_process_group()
"""


def run_two_nodes(project, folders):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = [
        subprocess.Popen(
            [
                *DETLINT,
                "trace",
                "-o",
                folder,
                "--",
                *TORCHRUN,
                *job,
                f"--node-rank={n}",
                "train.py",
            ],
            cwd=project.folder,
            env=project.environment(),
        )
        for n, folder in enumerate(folders)
    ]
    assert [node.wait(timeout=300) for node in nodes] == [0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface")
@pytest.mark.slow
def test_two_nodes_share_a_folder_or_are_copied_together(project):
    project.torch(DISTRIBUTED)
    run_two_nodes(project, ["shared", "shared"])
    run_two_nodes(project, ["east", "west"])
    alone = project.json("diff", "east", "east")
    assert alone["verdict"] == "inconclusive"
    assert "lacks rank 1" in alone["unobserved"][0]
    shutil.copytree(project.folder / "west", project.folder / "east", dirs_exist_ok=True)
    report = project.json("diff", "shared", "east")
    assert_identical(report)
    assert report["compared"].items() >= {"draws": 2, "readbacks": 2, "processes": 2}.items()


def test_a_recording_can_be_taken_back_and_started_again(project):
    project.torch("""
        from pathlib import Path
        from detlint.runtime.record import session
        from detlint.runtime.record.options import Options
        from detlint.runtime.store import folder
        def patched():
            owners = (random, random.Random, np.random, np.random.Generator, torch.Generator, os)
            return [dict(vars(owner)) for owner in (*owners, torch.Tensor)], list(sys.meta_path)
        np.random.seed(0)
        before = patched()
        for name in ("a", "b"):
            launch = folder.begin_launch(Path(name), {"command": [], "root": "", "commit": None})
            session.start(Options(folder=str(launch)))
            torch.manual_seed(0), np.random.seed(0), random.seed(0)
            torch.rand(1), np.random.rand(), random.random()
            session.stop()
            folder.seal(launch, 0)
            torch.rand(1)
            assert patched() == before
    """)
    result = project.python("train.py")
    assert result.returncode == 0, result.stderr
    report = project.json("diff", "a", "b")
    assert_identical(report)
    assert report["compared"]["draws"] == 3
