"""Printed text is a result, apart from the times, ids and paths in it."""

import re
import textwrap

import pytest

import detlint
from tests.runtime.helpers import Project

# SECOND stands in for a fault that leaves no record: it is true in the second run of `verify`.
PRELUDE = """\
import os, random, sys, time
SECOND = "run2" in os.environ.get("DETLINT_RUN_DIR", "")
random.Random(0).random()
def work():
    time.sleep(0.013 if SECOND else 0.004)
"""

SAME = {
    "a bare interval": """
        start = time.time(); work()
        print(time.time() - start)
    """,
    "labels that nobody has listed": """
        for epoch in range(4):
            start = time.perf_counter(); work()
            spent = time.perf_counter() - start
            print(f"{epoch} | nll 0.5 | zeit {spent:.4f} | bilder {512 / spent:.1f}")
    """,
    "a training log": """
        start = last = time.time()
        for step in range(1, 4):
            work(); now = time.time(); dt, last = now - last, now
            print(f"step {step:5d} | loss: {1 / step:.6f} | lr {3e-4:.4e} | dt: {dt * 1000:7.2f}ms"
                  f" | tok/sec: {4096 / dt:,.0f} | ETA {(now - start) / step * (9000 - step):.0f}s")
        print("Training complete in {:.0f}m {:.3f}s".format(*divmod(time.time() - start, 60)))
    """,
    "meters with a current value and an average": """
        times = []
        for step in range(3):
            end = time.time(); work(); times.append(time.time() - end)
            mean = sum(times) / len(times)
            print(f"Epoch: [0][{step}/3]\\tTime {times[-1]:6.3f} ({mean:6.3f})\\t"
                  f"Data {times[-1]:6.3f} ({mean:6.3f})\\tLoss 0.5 (0.6)")
    """,
    "a table with a column of durations": """
        print("  epoch    train_loss    valid_acc     dur")
        print("-------  ------------  -----------  ------")
        for epoch in range(2):
            start = time.time(); work(); work(); work()
            print(f"{epoch:7d}  {0.5:12.4f}  {0.75:11.4f}  {time.time() - start:6.2f}")
    """,
    "dates in several forms": """
        import datetime, logging
        logging.basicConfig(format="[%(asctime)s][%(process)d][%(thread)d] %(message)s", level=0)
        began = datetime.datetime.now(); time.sleep(SECOND)
        logging.info("accuracy 0.9")
        now = datetime.datetime.now()
        print(now, now.isoformat(), time.ctime(), f"{now:%m/%d %H:%M:%S}", f"{now:%b%d_%H-%M-%S}")
        print("spent", now - began, "or", (now - began).total_seconds(), "at", int(time.time()))
    """,
    "memory, ids and addresses": """
        import resource, threading
        ballast = b"x" * (SECOND * 30_000_000)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"peak memory: {peak / 1024:.1f} MB, rss_kb={peak}, max mem: {peak // 1024}")
        print(f"worker {os.getpid()} of {os.getppid()}", work, id(work), threading.current_thread())
    """,
    "memory with no label": """
        import tracemalloc
        tracemalloc.start(); ballast = b"x" * (1_000_000 + SECOND * 300_000)
        now, most = tracemalloc.get_traced_memory()
        print(now, f"{most / 1024:.1f}", f"grew by {(now - 1000) / 1e6:.2f} MB")
    """,
    "a count within the label, and a bare number of milliseconds": """
        start = time.time(); work(); took = time.time() - start
        print(f"Elapsed time for epoch 3: {took:.2f}\\nTime for 100 steps: {took:.2f}")
        print("time", int(took * 1000), f"speedup {0.1 / took:.1f}x")
    """,
    "paths of the run": """
        import pathlib, tempfile, uuid
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
            print("scratch:", folder, file.name, os.environ["DETLINT_RUN_DIR"])
        numbered = pathlib.Path("runs", "exp2" if os.path.exists("runs/exp") else "exp")
        numbered.mkdir(parents=True)
        named = pathlib.Path("runs", "%08x" % os.getpid() + "f")
        named.mkdir()
        print("study", uuid.uuid4())
        print(f"Results saved to {numbered} and {named}/last.pt")
    """,
    "nested bars among prints and logs": """
        import logging
        from tqdm import tqdm, trange
        logging.basicConfig(level=0)
        for epoch in trange(2, mininterval=0.01, ncols=70):
            for step in (bar := trange(4, leave=False, mininterval=0.01)):
                work(); bar.set_postfix(loss=1 / (step + 1), refresh=False)
                logging.info("step %d", step)
            tqdm.write(f"epoch {epoch} done")
    """,
    "a rich bar": """
        from rich.console import Console
        from rich.progress import Progress, TimeElapsedColumn
        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        console = Console(force_terminal=True)
        time.sleep(SECOND)  # its log shows whole seconds
        with Progress(*columns, console=console, refresh_per_second=200) as progress:
            for step in progress.track(range(6), update_period=0.005):
                work(); progress.console.log("step", step)
    """,
    "a bar that wraps, and shows the number of the run's folder": """
        os.mkdir(f"version_{SECOND:d}"); time.time()
        wrap = "\\n" + " " * 40
        print("Epoch ━━━━ 16/16", "10.8it/s" + wrap if SECOND else "7.8it/s", f"v_num: {SECOND:d}")
        time.time()
    """,
    "the number of the run's folder, with decimals": """
        os.mkdir(f"version_{SECOND:d}"); print(f"v_num: {SECOND:.3f}")
    """,
    "a status line that a clock redraws": """
        last = 0
        for step in range(1, 13):
            work()
            if time.time() - last > 0.02 or step == 12:
                last = time.time(); print(f"\\rstep {step}/12", end="", flush=True)
        print()
    """,
    "a pool, threads and a child in any order": """
        import multiprocessing, subprocess, threading
        def square(n):
            start = time.time(); time.sleep(0.01 * (n % 2 == SECOND))
            name = multiprocessing.current_process().name
            print(name, os.getpid(), "square", n * n, f"in {time.time() - start:.4f}s", flush=True)
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(square, range(6), 1)
        threads = [threading.Thread(target=square, args=(n,)) for n in (7, 8)]
        for thread in threads: thread.start()
        subprocess.run(["date"])
    """,
    "a warning about what the first run left": """
        import warnings
        if SECOND: warnings.warn("the folder exists")
        print("accuracy 0.9")
    """,
    "percentiles of a latency": """
        import numpy
        times = []
        for step in range(6):
            start = time.perf_counter(); work(); times.append(time.perf_counter() - start)
        print("p50 {:.6f} p95 {:.6f}".format(*numpy.percentile(times, [50, 95])))
    """,
    "a processor's load": """
        print(f"cpu {40 + SECOND}% | gpu_util: {90 + SECOND}")
    """,
    "a table whose index has no heading": """
        start = time.time(); work()
        print(f"   model  accuracy  fit_time\\n0  ridge       0.5      {time.time() - start:.2f}")
    """,
    "a date as repr shows it": """
        import datetime
        print({"started": datetime.datetime.now()})
    """,
    "free space on the disk": """
        import shutil
        print(f"Setup complete ({shutil.disk_usage('.').free / 2**20 + SECOND:.1f} MB disk free)")
    """,
    "a speed in milliseconds, a forecast with no label, and the time of a score": """
        start = time.time(); work(); took = time.time() - start
        print(f"Speed: {took * 37:.1f}ms pre-process")
        print("0m 0s (- %dm %ds)" % divmod(took * 9000, 60))
        print(f"mean_score_time={took / 3:.3f}")
    """,
    "a bar that prints a line whenever its clock says so": """
        for done in (0, 30, 60, 100) if SECOND else (0, 50, 100):
            print(f"{done:3}% ({done} of 100) |{'#' * (done // 10):10}|", os.getpid())
    """,
    "an identifier in hex": """
        import uuid
        name = uuid.uuid4().hex
        print("run", name)
    """,
    "a smoothed time and a sum of sections": """
        smooth, totals = 0.01, {"rollout": 0.0, "learn": 0.0}
        for step in range(5):
            a = time.monotonic(); work(); b = time.monotonic(); work(); c = time.monotonic()
            totals["rollout"] += b - a; totals["learn"] += c - b
            smooth = 0.9 * smooth + 0.1 * (c - a)
            print(f"step_time={smooth:.4f}")
        print(totals)
    """,
}

TIMED = "start = time.time(); work(); took = time.time() - start\n"
# Each prints one line, with a result that could be mistaken for something else.
LOOKALIKES = {
    "a loss beside a time": 'print(f"loss {0.31 + SECOND / 100:.2f} in {took:.3f}s")',
    "a loss with a unit": 'print(f"loss {0.001 + SECOND / 1000:.3f}s")',
    "a loss named after time": 'print(f"time_loss={0.004 + SECOND * 0.009:.3f}")',
    "a rate of success": 'print({"success_rate": 0.5 + SECOND / 4, "time": took})',
    "a simulated time": 'print(f"mean survival time: {3.21 + SECOND:.2f}")',
    "a simulated time with a unit": 'print(f"mean wait {31.5 + SECOND:.1f}s")',
    "a speed of the agent": 'print(f"speed {1.25 + SECOND:.2f} m/s")',
    "a count of time steps": 'print("| time/total_timesteps |", 100 + SECOND, "|")',
    "a replay memory": 'print("memory:", 640 + SECOND)',
    "a step size": 'print("eta", 0.5 + SECOND / 4)',
    "a simulation's clock": 'print("time", 0.5 + SECOND / 4)',
    "a share of the model on a device": 'print(f"gpu accuracy {40 + SECOND}%")',
    "a track's id": 'print("best tid", 1 + SECOND)',
    "a harbour": 'print("chosen port:", 3 + SECOND)',
    "a file of the data in /tmp": 'print("first: /tmp/" + ["cat.png", "dog.png"][SECOND])',
    "a size": 'print(f"wrote {12 + SECOND} MB")',
    "a value before a rate's label": 'print(f"dice 0.{7 + SECOND} fps {9 / took} n 1")',
    "a file in a temporary folder": 'print("first: /tmp/data/" + "ab"[SECOND])',
    "a bare number": "print(0.5 + SECOND / 8, took)",
    "a date in the data": 'print(f"first order: 2019-03-0{1 + SECOND} 10:00:00")',
    "a hash": 'print("digest", hex(0xABCDEF123456 + SECOND))',
}
# Each prints the text that is given beside it in run 2, and another in run 1.
DIFFERENT = {
    "a column of identifiers": ('import uuid\nfor _ in "ab": print("row", uuid.uuid4())', "row"),
    "a column of identifiers in hex": (
        'import uuid\nfor _ in "ab": print("row", uuid.uuid4().hex)',
        "row",
    ),
    "a word": ('print("predicted:", "dog" if SECOND else "cat")', "dog"),
    "one more line": ('SECOND and print("stopping early")', "stopping early"),
    "the order of lines": ('for w in ["b", "a"] if not SECOND else ["a", "b"]: print(w)', "2   a"),
    "the last state of a bar": (
        "from tqdm import trange\nfor _ in (bar := trange(2)): bar.set_postfix(acc=7 + SECOND)",
        "acc=8",
    ),
    "a line that is drawn over": ('print(f"acc {7 + SECOND}", end="\\r"); print("done")', "acc 8"),
    "a line with no end": ('sys.stdout.write(f"acc {7 + SECOND}")', "acc 8"),
    "a log": ('import logging; logging.warning("acc %d", 7 + SECOND)', "acc 8"),
    "the descriptor": ('os.write(1, b"acc %d\\n" % (7 + SECOND))', "acc 8"),
    "native code": ('import ctypes; ctypes.CDLL(None).printf(b"acc %d\\n", 7 + SECOND)', "acc 8"),
    "a shell": ('os.system(f"echo acc {7 + SECOND}")', "acc 8"),
    "a forked child": (
        'if not os.fork(): print("acc", 7 + SECOND, flush=True); os._exit(0)\nos.wait()',
        "acc 8",
    ),
    "an exit handler": ('import atexit; atexit.register(print, "acc", 7 + SECOND)', "acc 8"),
    "work that a clock limits": (
        "n = 0\nwhile time.time() - start < took + 0.05: n += 1; work()\n"
        'print("trials", n, "reached" * SECOND)',
        "trials",
    ),
}


def write(project, text, name="train.py"):
    return project.write(textwrap.dedent(text), name, PRELUDE)


def some_by_default(names, *quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.e2e) for name in names]


@pytest.fixture(scope="module")
def lookalikes(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("lookalikes"))
    write(project, TIMED + "\n".join(LOOKALIKES.values()))
    project.verify("--no-rerun", "-o", "runs", "train.py")
    return project.folder / "runs/run1", project.folder / "runs/run2"


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_result_is_not_taken_for_a_time(lookalikes, name):
    logs = (next(run.glob("*/output.log")).read_text().splitlines() for run in lookalikes)
    first, second = (lines[list(LOOKALIKES).index(name)] for lines in logs)
    all_others = f"^(?!{re.escape(first)}$|{re.escape(second)}$)"
    report = detlint.diff(*lookalikes, ignore_output=all_others)
    assert report.verdict == "inconclusive" and f"run 2   {second}" in str(report)


@pytest.mark.parametrize(
    "name",
    some_by_default(
        SAME,
        "a bare interval",
        "a training log",
        "dates in several forms",
        "paths of the run",
        "nested bars among prints and logs",
    ),
)
def test_what_is_each_runs_own_is_set_aside(project, name):
    write(project, SAME[name])
    report = project.verify()
    assert report["verdict"] == "identical", report["unobserved"]
    assert report["compared"]["printed_lines"] > 0
    assert report["set_aside"] or "status line" in name


@pytest.mark.parametrize(
    "name", some_by_default(DIFFERENT, "the order of lines", "native code", "a forked child")
)
def test_a_printed_result_that_differs_is_shown(project, name):
    text, shown = DIFFERENT[name]
    write(project, TIMED + text)
    report = project.verify("--no-rerun", "train.py")
    assert report["verdict"] == "inconclusive", report["set_aside"]
    assert any("run 2" in line and shown in line for line in report["unobserved"]), report


def test_other_spacing_is_listed(project):
    write(project, 'print(" " * SECOND + "return")')
    (entry,) = project.verify()["set_aside"]
    assert (entry["what"], entry["reason"]) == ("`return` in the printed text", "its spacing")


def test_a_time_needs_a_clock(project):
    write(project, 'print(f"time {1.5 + SECOND}s, {100 + SECOND} it/s")')
    assert project.verify("--no-rerun", "train.py")["verdict"] == "inconclusive"


BEFORE = """
    print("options:", sys.argv[1:])
    for step in range(4):
        print(f"step {step} loss {1 / (step + 1):.4f}")
    print("prediction: cat")
"""
VARIANTS = {
    "a metric more": (('}")', '} lr 0.1")'), "identical"),
    "another format": (
        ("step {step} loss {1 / (step + 1):.4f}", "step={step}, loss={1 / (step + 1):.2f}"),
        "identical",
    ),
    "fewer reports": (("range(4)", "range(0, 4, 2)"), "identical"),
    "a line more": (
        ("    for step", '    print("compiling the model")\n    for step'),
        "identical",
    ),
    "another value": (("1 /", "2 /"), "inconclusive"),
    "another value in other words": (("loss {1 /", "| lr 0.1 | loss: {2 /"), "inconclusive"),
    "another value in fewer reports": (
        ("range(4):\n", "(0, 2):\n        print('step', step, 'loss', 7.5); continue\n"),
        "inconclusive",
    ),
    "another word": (("cat", "dog"), "inconclusive"),
}


@pytest.mark.parametrize(
    "name", some_by_default(VARIANTS, "another format", "another value in other words")
)
def test_two_programs_must_agree_in_what_both_report(project, name):
    edit, verdict = VARIANTS[name]
    write(project, BEFORE)
    write(project, BEFORE.replace(*edit), "after.py")
    report = project.verify("--no-rerun", "--against", "after.py", "train.py")
    assert report["verdict"] == verdict, report


def test_what_only_one_program_reports_is_named(project):
    write(project, BEFORE)
    write(project, BEFORE + '    print("grad norm", 2.5)', "after.py")
    result = project.detlint("verify", "--against", "after.py", "train.py")
    assert result.returncode == 0 and "only run 2 has `grad norm`" in result.stdout


ECHOES = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--num-workers", type=int, default=0)
    parser.add_argument("--backend", default="eager")
    parser.add_argument("--fused", action="store_true")
    args = parser.parse_args()
    print(args)
    print("command:", *sys.argv)
    print(f"Using {args.num_workers} workers, backend: {args.backend}")
"""


def test_a_variants_own_arguments_are_set_aside(project):
    write(project, ECHOES)
    against = "train.py --num-workers 2 --backend=inductor --fused"
    report = project.verify("--against", against, "train.py")
    assert report["verdict"] == "identical", report["unobserved"]
    assert "the run's own argument" in {entry["reason"] for entry in report["set_aside"]}


def test_a_result_that_happens_to_equal_an_argument_counts(project):
    write(project, 'print("mistakes:", sys.argv[2])')
    report = project.verify("--against", "train.py --seed 1", "train.py", "--seed", "0")
    assert report["verdict"] == "inconclusive"


def test_the_options_excuse_more_or_less(project):
    write(project, TIMED + 'print("took", took)\nprint("host", "ab"[SECOND])')
    project.verify("--no-rerun", "-o", "runs", "train.py")

    def diff(*options):
        return project.json("diff", *options, "runs/run1", "runs/run2")

    assert diff()["verdict"] == "inconclusive"
    report = diff("--ignore-output", "^host")
    assert report["verdict"] == "identical"
    assert {(entry["what"], entry["site"]["line"]) for entry in report["set_aside"]} == {
        ("`host a` in the printed text", 8),
        ("`took` in the printed text", 7),
    }
    assert diff("--ignore-output", "^host", "--strict")["verdict"] == "inconclusive"
    project.write('ignore-output = ["^host"]', "detlint.toml")
    assert diff("--ignore-output", "took", "--strict")["verdict"] == "identical"
    refused = project.detlint("diff", "--ignore-output", "(", "runs/run1", "runs/run2")
    assert refused.returncode == 2 and "not a regular expression" in refused.stderr
