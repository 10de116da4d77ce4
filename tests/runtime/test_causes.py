"""Two runs of one program differ, and `verify` names the line to change."""

import numpy as np
import pytest

from tests.runtime.helpers import TWO_RANKS, assert_identical, blame


@pytest.mark.parametrize(
    "generator",
    [
        "np.random.default_rng()",
        "np.random.RandomState()",
        "np.random.Generator(np.random.Philox())",
        "np.random.Generator(np.random.PCG64(np.random.SeedSequence().spawn(1)[0]))",
        "random.Random()",
    ],
)
def test_a_generator_seeded_by_the_system_is_traced_to_its_creation(project, generator):
    project.write(f"""
        import copy, random, numpy as np
        random.seed(0), np.random.seed(0)
        rng = {generator}  # created
        rng = copy.deepcopy(rng)
        rng.random()  # drawn
    """)
    report = project.verify()
    assert blame(report) == ("unseeded", project.at("created"))
    assert report["divergence"]["site"] == project.at("drawn")
    assert [hazard["kind"] for hazard in report["hazards"]] == ["unseeded"]


def test_a_seeding_after_the_first_draw_is_late(project):
    project.write("""
        import numpy as np
        np.random.rand()  # drawn
        np.random.seed(0)  # seeded
        np.random.rand()
    """)
    report = project.verify()
    assert blame(report) == ("seeded-late", project.at("seeded"))
    assert report["divergence"]["site"] == project.at("drawn")


@pytest.mark.parametrize("seeding", ["rng = np.random.default_rng", "rng = np.random.RandomState"])
def test_a_seed_from_the_clock_is_named_with_its_source(project, seeding):
    project.write(f"""
        import time, numpy as np
        seed = time.time_ns() % 2**32  # clock
        {seeding}(seed)  # seeded
        rng.random()
    """)
    report = project.verify()
    assert blame(report) == ("different-seed", project.at("seeded"))
    assert f"train.py:{project.at('clock')['line']}" in report["divergence"]["message"]


def test_random_in_a_forked_child_is_unseeded(project):
    project.write("""
        import multiprocessing, random
        def work():
            random.random()  # drawn
        random.seed(0)
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start(), child.join()
    """)
    found = project.verify()["divergence"]
    assert (found["cause"], found["process"]) == ("unseeded", "main/process0")
    assert found["site"] == project.at("drawn")


@pytest.mark.e2e
def test_an_unseeded_generator_is_followed_into_a_spawned_worker(project):
    project.torch("""
        class Data(Dataset):
            def __init__(self):
                self.rng = np.random.default_rng()  # created
            def __len__(self):
                return 4
            def __getitem__(self, i):
                return self.rng.random()
        if __name__ == "__main__":
            torch.manual_seed(0)
            list(DataLoader(Data(), num_workers=1, multiprocessing_context="spawn"))
    """)
    report = project.verify()
    assert blame(report) == ("unseeded", project.at("created"))
    assert report["divergence"]["process"] == "main/worker0"


def test_workers_of_an_unseeded_parent_are_unseeded(project):
    project.torch("""
        class Data(Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, i):
                return np.random.rand()  # drawn
        np.random.seed(0)
        list(DataLoader(Data(), num_workers=1, multiprocessing_context="fork"))
    """)
    found = project.verify()["divergence"]
    assert (found["cause"], found["site"]) == ("unseeded", project.at("drawn"))
    assert "torch.manual_seed" in found["help"]


def test_the_guilty_rank_is_named_rather_than_the_one_it_infects(project):
    project.torch("""
        torch.distributed.init_process_group("gloo")
        rank = torch.distributed.get_rank()
        torch.manual_seed(0)
        model = nn.Linear(4, 1)
        torch.manual_seed(rank + 1)
        for step in range(4):
            if rank == 1 and step == 2:
                torch.seed()  # reseeded
            x = torch.randn(3, 4)
            torch.distributed.all_reduce(x)
            update(model, model(x).sum())
        torch.distributed.destroy_process_group()
    """)
    report = project.verify(*TWO_RANKS, "train.py")
    assert blame(report) == ("unseeded", project.at("reseeded"))
    assert (report["divergence"]["process"], report["divergence"]["step"]) == ("rank1", 2)


def test_loaded_weights_hide_their_unseeded_start_but_not_a_new_head(project):
    project.torch("""
        body = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        nn.init.trunc_normal_(body[0].weight.data)
        body.load_state_dict({k: torch.ones_like(v) / 8 for k, v in body.state_dict().items()})
        if "head" in sys.argv:
            body.append(nn.Linear(4, 4))  # head
        update(body, body(torch.ones(4)).sum())
    """)
    assert_identical(project.verify())
    assert project.verify("train.py", "head")["divergence"]["site"] == project.at("head")


def test_harmless_unseeded_draws_are_said_to_be_harmless(project):
    project.torch("""
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        for step in range(3):
            update(model, model(torch.randn(2)).sum())
            random.random()
    """)
    assert project.verify()["outcome"] == "Draws differ, yet all 3 steps agree."
    assert project.verify("--compare", "results", "train.py")["verdict"] == "identical"


def test_a_set_in_another_file_is_found_behind_a_dataclass_batch(project):
    vocabulary = """
        def build(words):
            distinct = set(words)  # set
            return {word: i for i, word in enumerate(distinct)}
    """
    project.write(vocabulary, "vocabulary.py")
    project.torch("""
        import dataclasses
        from vocabulary import build

        @dataclasses.dataclass
        class Batch:
            ids: torch.Tensor

        words = [f"word{i}" for i in range(40)]
        ids = build(words)
        def collate(rows):
            return Batch(torch.tensor([ids[word] for word in rows]))
        for batch in DataLoader(words, batch_size=20, collate_fn=collate):
            pass
    """)
    assert blame(project.verify()) == ("order", project.at("set", "vocabulary.py"))


def test_a_set_that_is_shuffled_with_a_fixed_seed_is_still_unordered(project):
    project.write("""
        import random
        names = list({f"name{i}" for i in range(40)})  # set
        random.Random(0).shuffle(names)
    """)
    assert blame(project.verify()) == ("order", project.at("set"))


def test_a_set_that_the_source_does_not_show_is_confirmed_by_a_probe(project):
    project.torch("""
        names = [f"name{i}" for i in range(40)]
        order = [names.index(name) for name in eval("set")(names)]
        x = torch.tensor(order)  # built
        print(x.cumsum(0).sum().item(), x.tolist())
    """)
    found = project.verify()["divergence"]
    assert (found["cause"], found["site"]) == ("order", project.at("built"))


def test_results_gathered_as_they_finish_are_a_race(project):
    project.torch("""
        from concurrent.futures import ThreadPoolExecutor, as_completed
        turn = [threading.Event(), threading.Event()]
        def load(i):
            turn[i].wait()
            return torch.full((2,), float(i))
        parts = []
        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(load, i) for i in range(2)]
            turn[SECOND].set()
            for future in as_completed(futures):  # gathered
                parts.append(future.result())
                turn[not SECOND].set()
        print(torch.cat(parts).tolist())
    """)
    assert blame(project.verify()) == ("race", project.at("gathered"))


@pytest.mark.parametrize("main_draw", ["np.random.rand(3)", "draw()"])
def test_threads_that_share_a_generator_are_a_race(project, main_draw):
    project.torch(f"""
        np.random.seed(0)
        def draw():
            return np.random.rand(3)  # thread
        def other():
            thread = threading.Thread(target=draw)
            thread.start(), thread.join()
        if SECOND:
            other()
        x = {main_draw}
        if not SECOND:
            other()
        print(torch.from_numpy(x).sum().item())
    """)
    assert blame(project.verify()) == ("race", project.at("thread"))


def test_a_loader_that_yields_out_of_order_is_a_race(project):
    project.torch("""
        import multiprocessing
        go = multiprocessing.Event()
        class Data(Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, i):
                if i != SECOND:
                    go.wait()
                return i
        multiprocessing.set_start_method("fork", force=True)
        loader = DataLoader(Data(), num_workers=2, in_order=False)  # loader
        for batch in loader:
            go.set()
    """)
    assert blame(project.verify()) == ("race", project.at("loader"))


def test_memory_that_is_only_partly_filled_is_traced_to_its_allocation(project):
    project.torch("""
        import ctypes
        table = torch.empty(4, 8)  # allocated
        if "run" in os.path.basename(os.environ["DETLINT_RUN_DIR"]).split("-")[0]:
            ctypes.memset(table.data_ptr(), 0x3F * SECOND, table.nbytes)  # what the heap held
        for row in range(3):
            table[row] = row
        print(table.double().sum().item())
    """)
    assert blame(project.verify()) == ("uninitialised", project.at("allocated"))


def test_an_operator_that_gives_two_answers_is_named_in_a_late_step(project):
    project.torch("""
        @torch.library.custom_op("mine::wobble", mutates_args=())
        def wobble(x: torch.Tensor, step: int) -> torch.Tensor:
            return x + (1e-3 if SECOND and step == 30 else 0)
        torch.manual_seed(0)
        model = nn.Linear(4, 1)
        for step in range(60):
            x = wobble(torch.randn(4), step)  # operator
            update(model, model(x).pow(2).sum())
    """)
    report = project.verify()
    assert blame(report) == ("arithmetic", project.at("operator"))
    assert report["divergence"]["step"] == 30
    assert blame(project.verify("--no-rerun", "train.py")) == ("other", None)


def test_the_clock_is_found_behind_a_loss(project):
    project.torch("""
        torch.manual_seed(0)
        model = nn.Linear(4, 1).double()
        scale = time.time_ns() % 10**9  # clock
        update(model, model(torch.ones(4).double()).sum() * scale)
    """)
    assert blame(project.verify()) == ("other", project.at("clock"))


def test_perturbing_the_listing_exposes_an_unsorted_one(project):
    (project.folder / "data").mkdir()
    for number in range(5):
        (project.folder / "data" / str(number)).touch()
    project.torch("""
        from pathlib import Path
        files = list(Path("data").iterdir())  # listed
        if "sort" in sys.argv:
            files.sort()
        print(torch.tensor([int(file.name) for file in files]).tolist())
    """)
    assert blame(project.verify("--perturb", "listing", "train.py")) == (
        "order",
        project.at("listed"),
    )
    assert_identical(project.verify("--perturb", "listing", "train.py", "sort"))


def test_perturbing_the_hash_seed_exposes_a_set_that_a_fixed_one_hides(project):
    project.write("""
        import random
        random.Random(0).shuffle(list({f"name{i}" for i in range(40)}))  # set
    """)
    fixed = {"PYTHONHASHSEED": "0"}
    assert_identical(project.verify(env=fixed))
    report = project.verify("--perturb", "hash", "train.py", env=fixed)
    assert blame(report) == ("order", project.at("set"))


def test_perturbing_the_global_generators_exposes_draws_that_use_them(project):
    project.write("""
        import sys, numpy as np
        np.random.seed(0)
        np.random.default_rng(1).random()
        if "global" in sys.argv:
            np.random.rand()  # global
    """)
    assert_identical(project.verify("--perturb", "global-rng", "train.py"))
    report = project.verify("--perturb", "global-rng", "train.py", "global")
    assert blame(report) == ("different-seed", project.at("global"))


def test_perturbing_the_threads_changes_their_number(project):
    project.write("""
        import os, random
        random.Random(0).choices(range(9), k=int(os.environ["OMP_NUM_THREADS"]))
    """)
    report = project.verify("--perturb", "threads", "train.py", env={"OMP_NUM_THREADS": "1"})
    assert report["verdict"] == "diverged"
    assert report["environment"]["OMP_NUM_THREADS"] == ["1", "2"]


def test_the_report_shows_the_line_its_values_and_the_fix(project):
    project.write("""
        import os, numpy as np
        rng = np.random.default_rng(int("run2" in os.environ["DETLINT_RUN_DIR"]))
        noise = rng.random(8)
    """)
    text = project.detlint("verify", "train.py").stdout
    for seed in (0, 1):
        assert f"run {seed + 1}   [ {np.random.default_rng(seed).random():.4f}," in text
    assert "train.py:4  noise = rng.random(8)" in text
    assert "another seed in each run: 0 and 1" in text
    assert "help: " in text


def test_a_cache_that_only_the_first_run_misses_is_not_blamed_on_hashing(project):
    project.torch("""
        if os.path.exists("cache.txt"):
            scale = float(open("cache.txt").read())  # loaded
        else:
            scale = 1 / 3
            open("cache.txt", "w").write(f"{scale:.2f}")
        print((torch.ones(2) * scale).tolist())
    """)
    report = project.verify()
    assert blame(report) == ("other", project.at("loaded"))
    assert report["leftovers"] == ["cache.txt"]


def test_the_systems_own_randomness_is_found_behind_a_draws_input(project):
    project.write("""
        import random
        items = random.SystemRandom().sample(range(10**6), 9)  # system
        random.Random(0).shuffle(items)
    """)
    assert blame(project.verify()) == ("unseeded", project.at("system"))
