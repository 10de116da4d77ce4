"""Correct programs verify as identical, however they are scheduled."""

import pytest

from tests.runtime.helpers import assert_identical

SEEDED_TASKS = """
    import multiprocessing, os, sys, time
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np

    def task(i):
        if sys.argv[1] != "threads":
            np.random.seed(i)
            np.random.rand()
        return np.random.default_rng(i).random(4).sum()

    if __name__ == "__main__":
        size = 3 if "run2" in os.environ["DETLINT_RUN_DIR"] else 2  # tasks land elsewhere
        if sys.argv[1] == "threads":
            pool = ThreadPoolExecutor(size)
        else:
            pool = multiprocessing.get_context(sys.argv[1]).Pool(size)
        with pool:
            print(list(pool.map(task, range(20))))
"""


@pytest.mark.parametrize("pool", ["threads", "fork", "spawn", "forkserver"])
def test_a_pool_of_seeded_tasks(project, pool):
    project.write(SEEDED_TASKS)
    report = project.verify("train.py", pool)
    assert_identical(report)
    assert report["compared"]["draws"] == (20 if pool == "threads" else 40)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_that_fetch_further_ahead_in_one_run(project, persistent):
    project.torch(f"""
        class Data(Dataset):
            def __len__(self):
                return 64
            def __getitem__(self, i):
                return torch.randn(2) + np.random.rand() + random.random()
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        loader = DataLoader(
            Data(), 2, num_workers=2, prefetch_factor=6 if SECOND else 1,
            persistent_workers={persistent}, multiprocessing_context="fork",
        )
        for epoch in range(2):
            for step, x in enumerate(loader):
                update(model, model(x).sum())
                if epoch and step == 3:
                    time.sleep(0.2)
                    break
    """)
    report = project.verify()
    assert_identical(report)
    assert report["compared"]["steps"] == 36


def test_a_daemon_thread_that_runs_further_ahead_in_one_run(project):
    project.write("""
        import os, random, threading
        done = threading.Event()
        def produce():
            rng = random.Random(0)
            for _ in range(300 if "run2" in os.environ["DETLINT_RUN_DIR"] else 200):
                rng.random()
            done.set()
            threading.Event().wait()
        threading.Thread(target=produce, daemon=True).start()
        done.wait()
    """)
    assert_identical(project.verify())


def test_temporary_names_and_identifiers(project):
    project.write("""
        import os, random, secrets, tempfile, uuid
        with tempfile.TemporaryDirectory() as folder:
            paths = [os.path.join(folder, f"{i}.png") for i in range(9)]
            random.Random(0).shuffle(paths)
        names = uuid.uuid4(), uuid.uuid1(), secrets.token_hex(), secrets.choice(paths)
    """)
    assert_identical(project.verify())


def test_an_unseeded_program_that_only_iterates_a_loader_and_saves_its_generators(project):
    project.torch("""
        import io
        for batch in DataLoader(torch.arange(8.0), 4):
            print(batch.sum().item())
        torch.save({"rng": torch.get_rng_state(), "last": batch}, io.BytesIO())
    """)
    assert_identical(project.verify())


def test_restoring_a_state_is_no_gap(project):
    project.write("""
        import pickle, random, numpy as np
        rng, own = np.random.default_rng(0), random.Random(0)
        np.random.seed(0)
        saved = rng.bit_generator.state, own.getstate(), np.random.get_state()
        rng.random(), own.random(), np.random.rand()
        rng.bit_generator.state = saved[0]
        own.setstate(saved[1]), np.random.set_state(saved[2])
        rng.bit_generator.advance(5)
        rng.random(), own.random(), np.random.rand(), pickle.loads(pickle.dumps(rng)).random()
        fresh = np.random.default_rng()
        fresh.bit_generator.state = saved[0]
        fresh.random()
    """)
    assert_identical(project.verify())


def test_an_edit_that_moves_every_line(project):
    program = """
        import random
        random.seed(0)
        for _ in range(500):
            random.random()
    """
    project.write(program)
    project.trace(to="before")
    project.write(program, prelude="# A comment.\n")
    project.trace(to="after")
    report = project.json("diff", "before", "after")
    assert_identical(report)
    assert report["compared"]["draws"] == 500


def test_a_library_that_was_installed_into_any_folder(project):
    libraries = project.folder / "libraries"
    (libraries / "noisy-1.0.dist-info").mkdir(parents=True)
    (libraries / "noisy-1.0.dist-info" / "RECORD").write_text("noisy.py,,\n")
    (libraries / "noisy.py").write_text("import random\nTOKEN = random.Random().random()\n")
    project.write("import random, noisy\nrandom.seed(0)\nrandom.random()\n")
    assert_identical(project.verify(env={"PYTHONPATH": libraries}))
