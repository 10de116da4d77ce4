"""The options that make a job of days fit to verify."""

import os
import sys

import pytest

from tests.runtime.helpers import DETLINT, assert_identical

ENDLESS = """
    torch.manual_seed(0)
    model = nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    while True:
        for _ in range(2):
            model(torch.randn(2)).sum().backward()
        optimizer.step()
"""


def test_max_steps_ends_an_endless_job(project):
    project.torch(ENDLESS)
    report = project.verify("--max-steps", "5", "train.py")
    assert_identical(report)
    assert report["outcome"] == "Identical through step 4."
    assert [(run["steps"], run["draws"]) for run in report["runs"]] == [(5, 12)] * 2


def test_max_steps_counts_backward_passes_and_outlasts_a_bare_except(project):
    project.torch("""
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        while True:
            try:
                update(model, model(torch.randn(2)).sum())
            except:
                pass
    """)
    assert project.show("--max-steps", "3", "train.py")["steps"] == 3


def test_explicit_steps_win_over_backward_passes(project):
    project.torch("""
        from detlint.runtime.record.steps import step
        for i in range(6):
            torch.ones(1, requires_grad=True).backward()
            if i % 3 == 2:
                step()
    """)
    assert project.show()["steps"] == 2


def test_every_and_record_thin_the_trace(project):
    project.torch(ENDLESS)

    def kinds(*options):
        project.trace("--max-steps", "6", *options, "train.py")
        return [event["kind"] for event in project.json("show", "--events", "trace")["events"]]

    assert kinds("--every", "3").count("weight") == 2 * 2
    draws_only = kinds("--record", "draws")
    assert (draws_only.count("draw"), draws_only.count("weight")) == (14, 0)


RESUMES_BY_ITSELF = """
    import os, random, sys
    path = os.path.join(os.environ["DETLINT_RUN_DIR"] if sys.argv[1:] else "", "state.txt")
    random.seed(open(path).read() if os.path.exists(path) else "start")
    with open(path, "w") as file:
        file.write(str(random.random()))
"""


def test_a_file_left_by_the_first_run_is_reported_first(project):
    project.write(RESUMES_BY_ITSELF)
    first = project.detlint("verify", "train.py").stdout.splitlines()[0]
    assert first == "warning: run 2 read state.txt, which an earlier run wrote (train.py:4)."
    assert (project.folder / "state.txt").exists()


@pytest.mark.parametrize(
    "words", [("--before-each", "rm -f state.txt", "train.py"), ("train.py", "fresh")]
)
def test_a_reset_or_a_fresh_folder_makes_runs_independent(project, words):
    project.write(RESUMES_BY_ITSELF)
    report = project.verify("--runs", "3", *words)
    assert_identical(report)
    assert (len(report["runs"]), report["leftovers"]) == (3, [])


def test_a_third_run_that_differs_is_caught(project):
    project.write(
        "import os, random\nrandom.Random('run3' in os.environ['DETLINT_RUN_DIR']).random()"
    )
    assert project.verify("--runs", "3", "train.py")["verdict"] == "diverged"


def test_piped_input_is_replayed_to_each_run(project):
    project.write("""
        import random, sys
        text = sys.stdin.read()
        assert len(text) == 300_000
        random.Random(text).random()
    """)
    assert_identical(project.verify(input="abc" * 100_000))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress(project):
    import pty
    import subprocess

    project.write("import random, time\nrandom.Random(0).random()\ntime.sleep(1.5)")
    reader, writer = pty.openpty()
    command = [*DETLINT, "verify", "train.py"]
    subprocess.run(command, cwd=project.folder, stdin=subprocess.DEVNULL, stderr=writer, check=True)
    shown = os.read(reader, 65536)
    os.close(reader), os.close(writer)
    assert b"Running the program 2 times" in shown
    assert b"\rrun 1 of 2: 0:0" in shown


def test_traces_stay_small(project):
    project.write("""
        import os, random
        if os.fork() == 0:
            [random.Random(i).random() for i in range(4)]
            os._exit(0)
        os.wait()
        random.seed(0)
        for _ in range(70_000):
            random.random()
    """)
    assert project.show()["draws"] == 70_004
    assert sum(file.stat().st_size for file in project.folder.glob("trace/*/*")) < 10_000
