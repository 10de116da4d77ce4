"""`with detlint.trace(...)`."""

import functools
import random
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import detlint
from tests.api.helpers import command, diff_json, record
from tests.runtime.helpers import assert_identical, blame


def train(seed=0):
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    rng = np.random.default_rng(seed)
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in DataLoader(torch.randn(6, 2), batch_size=2, shuffle=True):
        model(batch * (rng.random() + np.random.rand() + random.random())).sum().backward()
        optimizer.step()
    return model[0].weight.tolist(), torch.rand(1).item(), np.random.rand(), random.random()


def test_it_works_again_and_again_and_changes_no_result():
    results = []
    for folder, seed in ("a", 0), ("b", 0), ("c", 1):
        with detlint.trace(folder) as given:
            results.append(train(seed))
        assert given == Path(folder)

    assert results == [train(0), train(0), train(1)]
    same = diff_json("a", "b")
    assert_identical(same)
    assert same["compared"].items() >= {"steps": 3, "losses": 3, "batch_fields": 3}.items()
    found = detlint.diff("a", "c").divergence
    assert (found.cause, found.origin.text) == (
        "different-seed",
        "rng = np.random.default_rng(seed)",
    )


SNAPSHOT = """
import gc, multiprocessing, signal, subprocess, warnings, detlint

def snapshot():
    found = {}
    for name, module in list(sys.modules.items()):
        if name != "__main__" and not name.startswith("detlint"):
            for key, value in list(getattr(module, "__dict__", {}).items()):
                if callable(value):
                    found[name, key] = id(value)
                if isinstance(type(value), type) and issubclass(type(value), type):
                    found[name, key, "members"] = {
                        k: id(v) for k, v in vars(value).items() if hasattr(type(v), "__get__")
                    }
    for module in (torch.nn.modules.module, sys.modules["torch.optim.optimizer"]):
        found.update({k: len(v) for k, v in vars(module).items() if k.endswith("_hooks")})
    return found | {
        "kernels": torch._C._dispatch_get_registrations_for_dispatch_key("BackendSelect"),
        "environment": dict(os.environ),
        "paths": (sys.path[:], sys.meta_path[:], os.getcwd()),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "tracers": (sys.gettrace(), sys.getprofile(), sys.excepthook, gc.callbacks[:]),
        "threads": threading.enumerate(),
        "warnings": warnings.filters[:],
        "states": (torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()),
    }

def changes(before):
    after = snapshot()
    return [key for key in before if before[key] != after.get(key)]

model = nn.Linear(2, 2)
np.random.rand()
trace, before = detlint.trace, snapshot()
for folder in "ab":
    try:
        with trace(folder, dump="*"):
            print(len(changes(before)) > 20)
            update(model, model(torch.rand(2, generator=torch.Generator())).sum())
            if folder == "b":
                raise KeyError
    except KeyError:
        pass
    print(changes(before))
"""


def test_it_leaves_the_process_as_it_found_it(project):
    result = project.python(project.torch(SNAPSHOT))
    assert (result.stdout, result.stderr) == ("True\n[]\n" * 2, "")


def test_libraries_that_are_imported_inside_it_are_recorded_and_released(project):
    project.write("""
        import detlint
        for folder in "ab":
            with detlint.trace(folder):
                import numpy, torch
                torch.manual_seed(0), numpy.random.seed(0)
                torch.rand(2), numpy.random.rand()
            torch.rand(2), numpy.random.rand()
        print(type(numpy.random.rand).__module__, type(torch.Generator.manual_seed).__name__)
    """)
    result = project.python("train.py")
    assert "detlint" not in result.stdout and "method_descriptor" in result.stdout, result.stderr
    report = diff_json("a", "b")
    assert_identical(report)
    assert [run["draws"] for run in report["runs"]] == [2, 2]


def test_a_function_that_was_imported_by_name_before_it_leaves_a_gap():
    unhooked = random.random
    for folder, count in ("a", 1), ("b", 1), ("c", 2):
        with detlint.trace(folder):
            random.seed(0)
            for _ in range(count):
                unhooked()
            random.random()
    same = detlint.diff("a", "b")
    assert (same.verdict, [hazard.kind for hazard in same.hazards]) == ("identical", ["gap"])
    assert detlint.diff("a", "c").verdict == "diverged"


def test_a_block_that_raises_is_inconclusive_and_the_error_is_the_programs():
    with pytest.raises(ZeroDivisionError), detlint.trace("a"):
        detlint.dump("x", 1)
        detlint.dump("y", 1 / 0)
    report = detlint.diff("a", record("b", x=1))
    assert report.verdict == "inconclusive" and "Run 1 exited with status 1" in str(report)


def test_without_a_path_it_goes_beneath_a_folder_that_git_ignores():
    with detlint.trace() as first:
        detlint.dump("x", 1)
    with detlint.trace() as second:
        detlint.dump("x", 2)
    assert detlint.diff(first, second).verdict == "diverged"
    assert (first.parent / ".gitignore").read_text() == "*\n"


def test_it_replaces_an_older_trace_and_nothing_else():
    record("a", old=1)
    Path("a/notes.txt").write_text("mine")
    record("a", new=1)
    assert [row.name for row in detlint.diff("a", "a").tensors] == ["new"]
    assert len(list(Path("a").glob("*/dumps/*"))) == 1 and Path("a/notes.txt").exists()


def test_the_block_may_change_folder(monkeypatch, tmp_path):
    with detlint.trace("a"):
        monkeypatch.chdir("temporary")
        detlint.dump("x", 1)
    assert detlint.diff(tmp_path / "a", tmp_path / "a").verdict == "identical"


def test_wrong_calls_are_refused_and_do_not_spoil_the_next():
    Path("file").touch()
    with pytest.raises(detlint.DetlintError, match="cannot write a trace here"):
        record("file/a", x=1)
    with pytest.raises(TypeError, match="not the modules"), detlint.trace(dump=nn.ReLU()):
        pass
    with detlint.trace("a"):
        with pytest.raises(detlint.DetlintError, match="cannot be nested: a is"):
            record("b", x=1)
        detlint.dump("x", 1)
    assert detlint.diff("a", record("b", x=1), compare="results").verdict == "identical"


def test_models_that_it_does_not_touch_are_no_difference():
    bystander = nn.Linear(1, 1)
    record("a", x=1)
    nn.init.constant_(bystander.weight, 9)
    assert detlint.diff("a", record("b", x=1)).verdict == "identical"


def seed_workers(seed, worker):
    random.seed(seed + worker)


def noisy(items):
    detlint.dump("noise", random.random())
    return items


def test_workers_are_recorded():
    for folder, seed in ("a", 0), ("b", 0), ("c", 5):
        seeding = functools.partial(seed_workers, seed)
        options = {
            "collate_fn": noisy,
            "worker_init_fn": seeding,
            "multiprocessing_context": "fork",
        }
        with detlint.trace(folder):
            list(DataLoader(range(4), num_workers=1, generator=torch.Generator(), **options))
    same = detlint.diff("a", "b")
    assert (same.verdict, [row.process for row in same.tensors]) == (
        "identical",
        ["main/worker0"] * 4,
    )
    found = detlint.diff("a", "c").divergence
    assert (found.cause, found.process) == ("different-seed", "main/worker0")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_children_are_recorded_inside_the_block_alone(project, method):
    project.write("""
        import multiprocessing, random, sys, detlint
        def draw(seed):
            random.Random(seed).random()  # seeding
        def child(seed):
            process = multiprocessing.get_context(sys.argv[1]).Process(target=draw, args=(seed,))
            process.start(), process.join()
        if __name__ == "__main__":
            for seed in 1, 2:
                child(0)
                with detlint.trace(str(seed)):
                    child(seed)
    """)
    short_paths = {"TMPDIR": None}  # the fork server's socket has 108 bytes for its path
    assert project.python("train.py", method, env=short_paths).stderr == ""
    report = diff_json("1", "2")
    assert blame(report) == ("different-seed", project.at("seeding"))
    assert [run["draws"] for run in report["runs"]] == [1, 1]


def test_a_late_rank_replaces_its_own_part_of_a_trace_and_no_other(project):
    project.write("""
        import sys, detlint
        with detlint.trace("a"):
            detlint.dump(sys.argv[1], 1)
    """)

    def dumped(name, rank, world):
        project.python("train.py", name, env={"RANK": rank, "WORLD_SIZE": world})
        return {row.name for row in detlint.diff("a", "a").tensors}

    assert dumped("early", 0, 2) == {"early"}
    assert dumped("late", 1, 2) == {"early", "late"}
    assert dumped("again", 0, 2) == {"again", "late"}
    assert dumped("another job", 0, 1) == {"another job"}


def test_a_thread_may_draw_while_traces_begin_and_end():
    stop, drawn = threading.Event(), []

    def draw():
        generator = torch.Generator()
        while not stop.is_set():
            drawn.append(torch.rand(1, generator=generator).item())

    thread = threading.Thread(target=draw)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    thread.start()
    try:
        for number in range(4):
            record(str(number), x=1)
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)

    generator = torch.Generator()
    assert drawn == [torch.rand(1, generator=generator).item() for _ in drawn]
    assert all(command("show", number).stderr == "" for number in range(4))


def test_under_the_command_the_block_wins_and_the_outer_trace_says_so(project):
    project.write("""
        import random, detlint
        random.Random(0).random()
        with detlint.trace("inner"):
            detlint.dump("x", 1)
    """)
    report = project.verify()
    assert report["verdict"] == "inconclusive" and "detlint.trace()" in report["unobserved"][0]
    assert detlint.diff("inner", "inner").verdict == "identical"


@pytest.mark.parametrize(
    "code",
    [
        "import detlint",
        "import detlint; detlint.dump('x', 1); detlint.step(); detlint.trace, detlint.testing",
        "import detlint.pytest_plugin",
        "from detlint.cli import main; sys.argv[1:] = ['--help']; main()",
        "from detlint.cli import main; sys.argv[1:] = ['verify', '--help']; main()",
    ],
)
def test_neither_torch_nor_libcst_is_imported(project, code):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    result = project.python("-c", f"{listing}; {code}")
    loaded = set(result.stdout.splitlines()[-1].split())
    assert result.returncode == 0 and "detlint" in loaded
    assert not loaded & {"torch", "libcst", "matplotlib"}


def test_the_public_names():
    assert all(getattr(detlint, name) for name in detlint.__all__)
    assert not hasattr(detlint, "verify")
