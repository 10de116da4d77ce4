"""Under --max-steps a job ends with status 0, whatever in it would have waited or gone on."""

import sys
from pathlib import Path

import psutil
import pytest

from detlint.runtime.launch import step_limit
from detlint.runtime.record.options import Options
from detlint.runtime.store.reader import read_trace
from tests.forks.commands import forking_runner
from tests.runtime.helpers import assert_identical, blame

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

PRELUDE = """\
import multiprocessing, os, queue, random, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import detlint
fork = multiprocessing.get_context("fork")
def train(seed=0, fetch=lambda: None):
    rng = random.Random(seed)
    while True:
        fetch(), rng.random(), detlint.step()
def produce(put):
    while True:
        put(1)
def spin():
    while True:
        pass
if "child" in sys.argv:
    train()
CHILD = [sys.executable, "train.py", "child"]
print("began")
"""
# Each program, and how many of its processes reach the limit.
PROGRAMS = {
    "producer thread": (
        "q = queue.Queue(2); threading.Thread(target=produce, args=[q.put]).start()\n"
        "train(fetch=q.get)",
        1,
    ),
    "busy thread": ("threading.Thread(target=spin).start(); train()", 1),
    "thread that is joined": (
        "with ThreadPoolExecutor() as pool: pool.submit(time.sleep, 999); train()",
        1,
    ),
    "training in a thread": ("threading.Thread(target=train).start(); queue.Queue().get()", 1),
    "producer process": (
        "q = fork.Queue(2); fork.Process(target=produce, args=[q.put]).start(); train(fetch=q.get)",
        1,
    ),
    "pool": ("with fork.Pool(2) as pool: pool.map(train, range(4), 1)", 4),
    "executor": ("with ProcessPoolExecutor(1, fork) as pool: list(pool.map(train, range(4)))", 1),
    "parent that waits": ("fork.Process(target=train).start(); fork.Queue().get()", 1),
    "parent that spins": ("fork.Process(target=train).start(); spin()", 1),
    "parent that ignores the request": (
        "import signal; signal.signal(signal.SIGURG, signal.SIG_IGN); sys.stdout.flush()\n"
        "subprocess.run(CHILD); time.sleep(999)",
        1,
    ),
    "sweep": ("for _ in range(3): subprocess.run(CHILD, check=True)", 3),
    "orphan": (
        "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(999)'])\n"
        "time.sleep(0.5); train()",
        1,
    ),
    "swallowed, and asleep": ("try: train()\nexcept BaseException: time.sleep(999)", 1),
    "exit handler": ("import atexit; atexit.register(time.sleep, 999); train()", 1),
}


@pytest.fixture
def run_limited(project, monkeypatch):
    """Runs a program for three steps, under a launcher that has little patience."""
    monkeypatch.chdir(project.folder)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    for name in ("_QUIET", "_QUIET_AFTER_OWN_LIMIT", "_GRACE", "_PATIENCE"):
        monkeypatch.setattr(step_limit, name, 0.8)

    def run(program, **options):
        project.write(program, prelude=PRELUDE)
        command, options = [sys.executable, "train.py"], Options(max_steps=3, **options)
        outcome = forking_runner()(command, Path("trace"), options, capture=True)
        assert (outcome.status, outcome.log.read_text()) == (0, "began\n")
        trace = read_trace(Path("trace"))
        for process in trace.processes:
            assert not psutil.pid_exists(process.pid) or is_zombie(process.pid)
        return trace

    return run


def is_zombie(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.e2e
@pytest.mark.parametrize(("program", "trainers"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_job_ends_and_leaves_no_process(run_limited, program, trainers):
    assert run_limited(program).facts("limit") == [3] * trainers


def test_a_request_to_end_that_a_finaliser_swallows_prints_no_traceback(run_limited):
    program = """
        class Slow:
            def __del__(self):
                time.sleep(600)
        fork.Process(target=train).start()
        Slow()
        time.sleep(600)
    """
    assert run_limited(program).facts("limit") == [3]


def test_a_last_step_in_a_finaliser_prints_no_traceback(run_limited):
    program = """
        class Trainer:
            def __del__(self):
                train()
        Trainer()
        train()
    """
    assert run_limited(program).facts("limit") == [3]


def test_a_program_that_is_restarted_for_ever_ends(run_limited, monkeypatch):
    monkeypatch.setattr(step_limit, "_MOST_LATECOMERS", 2)
    program = "while True: child = fork.Process(target=train); child.start(); child.join()"
    assert len(run_limited(program).facts("limit")) > 3


def test_a_job_whose_recording_has_stopped_ends(project):
    project.write(
        "[random.random() + random.randrange(9) for _ in range(999)]; train()", prelude=PRELUDE
    )
    result = project.trace("--max-steps", "3", "--max-size", "10kB", "train.py", timeout=120)
    assert "--max-size" in result.stderr


def test_a_producer_that_is_further_ahead_in_one_run_is_no_difference(project):
    program = """
        q = queue.Queue(9 if "run2" in os.environ["DETLINT_RUN_DIR"] else 2)
        rng = random.Random(None if "unseeded" in sys.argv else 1)  # created
        threading.Thread(target=produce, args=[lambda _: q.put(rng.random())]).start()
        train(fetch=q.get)
    """
    project.write(program, prelude=PRELUDE)
    assert_identical(project.verify("--max-steps", "3", "train.py"))
    report = project.verify("--max-steps", "3", "train.py", "unseeded")
    assert blame(report) == ("unseeded", project.at("created"))


def test_the_verdict_names_the_last_step_that_was_compared(project):
    program = """
        rng = random.Random(0)
        for step in range(9):
            if step == 3:
                rng.seed()
            rng.random(), detlint.step()
    """
    project.write(program, prelude=PRELUDE)
    assert project.verify("--max-steps", "3", "train.py")["outcome"] == "Identical through step 2."
    assert project.verify("--max-steps", "4", "train.py")["divergence"]["step"] == 3


@pytest.mark.e2e
def test_verify_finds_the_cause_inside_a_pool(project):
    project.forked = True
    project.torch("""
        import multiprocessing
        def train(seed):
            torch.manual_seed(seed)
            model = nn.Linear(20, 1)
            x = torch.tensor([float(name) for name in {str(n) for n in range(20)}])  # set
            for _ in range(10):
                update(model, model(x).sum())
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(train, [0])
    """)
    assert blame(project.verify(timeout=300)) == ("order", project.at("set"))
