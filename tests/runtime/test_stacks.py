"""Real training libraries: unchanged by tracing, identical when correct, explained when broken."""

import importlib.util

import pytest

from tests.runtime.helpers import HERE, Project, assert_identical, blame

pytestmark = pytest.mark.slow

# For each program: the library that it needs, its seeding, and that line without the seed.
STACKS = {
    "diffusers_ddpm": ("diffusers", "    set_seed(0)\n", ""),
    "hf_trainer": ("transformers", "    set_seed(42)\n", ""),
    "lightning_fit": ("lightning", "    L.seed_everything(0, workers=True)\n", ""),
    "sb3_ppo": ("stable_baselines3", "n_epochs=2, seed=0,", "n_epochs=2,"),
}


@pytest.fixture
def project(tmp_path, request):
    return Project(tmp_path, forked=not request.node.get_closest_marker("e2e"))


def write(project, name, *edit, to="train.py"):
    if importlib.util.find_spec(STACKS[name][0]) is None:
        pytest.skip(f"needs {STACKS[name][0]}")
    text = (HERE / "stacks" / f"{name}.py").read_text()
    assert not edit or text.count(edit[0]) == 1
    return project.write(text.replace(*edit) if edit else text, to)


def hashes(output):
    return [line for line in output.splitlines() if line.startswith("HASH")]


def line(project, place):
    return (project.folder / place["file"]).read_text().splitlines()[place["line"] - 1].strip()


@pytest.mark.e2e
@pytest.mark.parametrize("name", STACKS)
def test_a_correct_program_is_unchanged_and_identical(project, name):
    write(project, name)
    (plain,) = hashes(project.python("train.py").stdout)
    report = project.verify("-o", "runs", "train.py")
    assert_identical(report)
    assert report["compared"]["steps"] > 10 and report["compared"]["draws"] > 150
    assert report["compared"]["printed_lines"] > 10 and report["compared"]["files"] > 2
    assert any("rate" in entry["reason"] for entry in report["set_aside"])
    assert [hashes(log.read_text()) for log in project.folder.glob("runs/*/*/*.log")] == [
        [plain]
    ] * 2


@pytest.mark.parametrize(
    ("name", "cause", "site"),
    [
        ("diffusers_ddpm", "unseeded", "UNet2DModel("),
        ("hf_trainer", "seeded-late", "torch.randint"),  # Trainer seeds as it is built
        ("lightning_fit", "unseeded", "torch.randn(320, 16)"),
        ("sb3_ppo", "unseeded", "PPO("),
    ],
)
def test_a_missing_seed_is_caught(project, name, cause, site):
    write(project, name, *STACKS[name][1:])
    report = project.verify("--max-steps", "2", "train.py")
    assert blame(report)[0] == cause
    assert site in line(project, report["divergence"]["site"])


@pytest.mark.parametrize(
    ("name", "edit", "cause", "origin"),
    [
        (
            "lightning_fit",
            ("np.random.uniform(", "np.random.default_rng().uniform("),
            "unseeded",
            "default_rng()",
        ),
        (
            "hf_trainer",
            (
                "    config = GPT2Config(",
                "    rows = [rows[int(i)] for i in {str(i) for i in range(80)}]\n"
                "    config = GPT2Config(",
            ),
            "order",
            "{str(i) for i in range(80)}",
        ),
        (
            "sb3_ppo",
            ("n_epochs=2, seed=0,", "n_epochs=2, seed=hash('ppo') % 2**31,"),
            "different-seed",
            "PPO(",
        ),
        (
            "diffusers_ddpm",
            ("    for epoch in", "    print('seed', torch.seed())\n    for epoch in"),
            "unseeded",
            "torch.seed()",
        ),
    ],
)
def test_another_slip_is_explained(project, name, edit, cause, origin):
    write(project, name, *edit)
    found, place = blame(project.verify("--max-steps", "2", "train.py"))
    assert found == cause
    assert origin in line(project, place)


def test_an_unseeded_evaluation_environment_is_found_with_the_scores_that_it_changes(project):
    write(project, "sb3_ppo", "n_envs=1, seed=100)", "n_envs=1)")
    report = project.verify()
    assert blame(report)[0] == "seeded-late"  # it takes a seed from NumPy before PPO seeds that
    assert line(project, report["divergence"]["site"]).startswith("eval_env =")
    assert report["outcome"] == "Draws differ, and so do the files that are written."


def test_a_trainer_that_replaces_the_seed_with_its_default_is_a_hazard(project):
    write(project, "hf_trainer", "        seed=42,\n", "")
    project.write((project.folder / "train.py").read_text().replace("set_seed(42)", "set_seed(1)"))
    (hazard,) = project.show()["hazards"]
    assert hazard["help"] == "set `TrainingArguments.seed` to the seed of the run"
    assert "Trainer(" in line(project, hazard["origin"])


def test_a_preview_that_reseeds_the_global_generator_is_a_hazard(project):
    write(project, "diffusers_ddpm", "torch.Generator().manual_seed(0)", "torch.manual_seed(0)")
    (hazard,) = project.show()["hazards"]
    assert hazard["kind"] == "duplicate-stream"
    assert line(project, hazard["origin"]) == "generator = torch.manual_seed(0)"


@pytest.mark.parametrize(
    ("name", "edit", "origin"),
    [
        ("hf_trainer", ("eval_steps=6", "eval_steps=4"), "trainer.train()"),
        (
            "lightning_fit",
            ("max_epochs=3,", "max_epochs=3, check_val_every_n_epoch=2,"),
            "val_loader =",
        ),
    ],
)
def test_a_changed_evaluation_interval_is_traced_to_the_loaders_draw(project, name, edit, origin):
    write(project, name)
    write(project, name, *edit, to="other.py")
    report = project.verify("--compare", "results", "--against", "other.py", "train.py")
    cause, place = blame(report)
    assert cause == "extra-draw"
    assert "iterating a DataLoader takes a number" in report["divergence"]["message"]
    assert origin in line(project, place)


@pytest.mark.e2e
def test_lightnings_own_ranks_are_named_and_quiet(project):
    write(project, "lightning_fit", "max_epochs=3,", "max_epochs=2, devices=2, strategy='ddp',")
    assert_identical(project.verify("-o", "runs", "train.py"))
    events = project.json("show", "--events", "runs/run1")["events"]
    names = {event["process"] for event in events if event["kind"] == "draw"}
    assert names == {f"rank{r}{w}" for r in (0, 1) for w in ("", "/worker0", "/worker1")}


NOTEBOOK = """
    import os, sys, nbclient, nbformat
    from jupyter_client import AsyncKernelManager
    from nbformat.v4 import new_code_cell, new_notebook
    cells = ["import os, time, numpy as np\\nnp.random.default_rng(0).random(3)", sys.argv[1]]
    notebook = new_notebook(cells=list(map(new_code_cell, cells)))
    manager = AsyncKernelManager(transport="ipc", ip=os.path.abspath("kernel"))
    nbclient.NotebookClient(notebook, km=manager).execute(cleanup_kc=True)
"""


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("cell", "verdict"),
    [
        ("t = time.time(); time.sleep(0.01); print('loss 0.5', time.time() - t)", "identical"),
        ("print('loss', int('run2' in os.environ['DETLINT_RUN_DIR']))", "inconclusive"),
    ],
)
def test_what_a_notebooks_cells_print_counts_and_its_kernel_does_not(project, cell, verdict):
    pytest.importorskip("nbclient")
    project.write(NOTEBOOK)
    report = project.verify("--no-rerun", "train.py", cell)
    assert (report["verdict"], report["hazards"]) == (verdict, []), report
    assert any("loss" in text for text in report["unobserved"]) == (verdict != "identical")
