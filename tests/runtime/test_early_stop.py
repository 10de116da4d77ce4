"""`verify` stops the second run once the answer is settled, and nothing is the worse for it."""

import csv
import json
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from detlint.runtime.compare import verdict
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.settled import Finished
from detlint.runtime.launch import early_stop, run
from detlint.runtime.launch.program import command_for
from detlint.runtime.launch.verify import Plan, verify
from detlint.runtime.record.options import Options
from detlint.runtime.store.reader import read_trace
from tests.forks.commands import forking_runner
from tests.runtime.helpers import TWO_RANKS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

STEPS = 300
# From step 30 the second run dawdles, so that it is still there to be stopped on any machine.
LOOP = f"""
def steps(count={STEPS}):
    for step in range(count):
        yield step
        time.sleep(0.02 * max(1, step - 60) if SECOND and step > 30 and "slow" in sys.argv else 0)
def fit(model):
    update(model, model(torch.randn(2, 2)).square().mean())
"""


@pytest.fixture
def write(project, forks, monkeypatch):
    """Writes the program, for a launcher that looks often and stops a run for any gain."""
    monkeypatch.setattr(early_stop, "_LEAST_SAVED", 0)
    monkeypatch.setattr(early_stop, "_REST_FOR_EACH_SECOND", 1)
    monkeypatch.setattr(early_stop, "_REST_AFTER_REFUSAL", 0)
    monkeypatch.setattr(run, "_TICK", 0.05)

    def write(text):
        project.torch(text)
        script = Path("train.py")
        script.write_text(script.read_text().replace("\nSECOND =", f"{LOOP}\nSECOND =", 1))

    return write


def report_of(*words, **plan):
    plan = Plan(command_for(words), Path("runs"), Options(), Settings(), rerun=False, **plan)
    return verify(plan, Mock(), forking_runner())


def stopped(*launcher, **plan):
    report = report_of(*launcher, "train.py", "slow", **plan)
    assert [run.stopped for run in report.runs] == [False, True]
    assert report.runs[1].steps < report.runs[0].steps
    assert report.verdict == "diverged"
    return report


def traced(name, **options):
    forking_runner()(command_for(["train.py"]), Path(name), Options(**options), capture=True)
    return read_trace(Path(name))


def test_the_report_is_that_of_two_whole_runs(project, write):
    write("""
        model, teacher = nn.Linear(2, 1), nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in steps():
            model(torch.randn(2, 2)).sum().backward()
            optimizer.step()
            print(step)
        torch.manual_seed(0)  # seed
        torch.set_num_threads(torch.get_num_threads() + 1)
        print(np.random.default_rng().random(), random.random(), model.bias.item())
    """)
    whole, short = report_of("train.py", stop_early=False), stopped(runs=3)
    assert [run.steps for run in whole.runs] == [STEPS, STEPS]
    for report in (whole, short):
        found = report.divergence
        assert report.outcome == "Parameters differ from step 0."
        assert (found.cause, found.origin.line) == ("seeded-late", project.at("seed")["line"])
        assert report.environment == {}
    assert short.hazards == whole.hazards
    assert len(short.hazards) == 3
    last = short.runs[1].steps - 1
    assert short.unobserved == (
        f"In run 2, verify stopped the program after step {last}: the answer was settled.",
    )
    assert short.notes == (
        "The program was not run again.",
        "With --no-early-stop every run goes to its end.",
    )

    cut = read_trace(Path("runs/run2"))
    assert verdict.compare_runs([cut, cut], Settings()).verdict == "inconclusive"


def test_files_are_left_readable_and_only_finished_ones_are_compared(write):
    write("""
        import json
        model = nn.Linear(2, 1)
        with open("labels.json", "w") as labels:
            json.dump({"cat": int(SECOND)}, labels)
        time.sleep(0.1)
        stream = open("stream.json", "w")
        stream.write("[0")
        with open("metrics.csv", "w") as metrics:
            for step in steps():
                fit(model)
                metrics.write(f"{step},{step}\\n")
                if step == 55:
                    stream.write("]"), stream.close()
        torch.save(model.state_dict(), "final.pt")
    """)
    report = stopped()
    assert report.runs[1].steps > 55
    assert json.loads(Path("stream.json").read_text()) == [0]
    rows = list(csv.reader(Path("metrics.csv").read_text().splitlines()))
    assert rows == [[str(step)] * 2 for step in range(report.runs[1].steps)]
    differing, left, _ = report.notes
    assert differing.startswith("`labels.json` differs")
    assert left.endswith("stopped: `labels.json`, `metrics.csv`, `stream.json`.")
    assert {entry.what for entry in report.set_aside} >= {"metrics.csv", "final.pt"}


@pytest.mark.parametrize(
    "ending", ["finally: assert sys.exc_info()[0] is None", "except BaseException: pass"]
)
def test_a_program_that_resists_the_stop_is_no_crash(write, ending):
    write(f"""
        model, log = nn.Linear(2, 1), open("steps.log", "w")
        for step in steps():
            try:
                log.write(f"{{step}}\\n")
                fit(model)
            {ending}
    """)
    report = stopped()
    assert report.outcome == "Losses differ from step 0."
    logged = len(Path("steps.log").read_text().splitlines())
    assert report.runs[1].steps < logged <= report.runs[1].steps + 2


def test_ranks_stop_at_one_step(write):
    write("""
        torch.distributed.init_process_group("gloo")
        model = nn.Linear(2, 1)
        for step in steps():
            fit(model)
            torch.distributed.all_reduce(torch.ones(1))
    """)
    report = stopped(*TWO_RANKS)
    assert read_trace(Path("runs/run2")).facts("cut-short") == [report.runs[1].steps] * 2


def test_the_answer_is_settled_only_some_steps_after_the_runs_part(write):
    write("""
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        for step in steps(60):
            if step == 20:
                torch.seed()
            fit(model)
    """)
    first = Finished(traced("whole"), Settings())
    assert [first.settles(traced("part", max_steps=n)) for n in (19, 25, 40)] == [
        False,
        False,
        True,
    ]


def test_a_hazard_that_the_first_run_lacks_keeps_the_second_going(write):
    write("""
        model = nn.Linear(2, 1)
        if os.path.exists("warm"):
            np.random.default_rng().random()
        for step in steps(60):
            fit(model)
    """)
    first = Finished(traced("whole"), Settings())
    assert first.settles(traced("part", max_steps=30))
    Path("warm").touch()
    assert not first.settles(traced("part", max_steps=30))


def test_a_program_that_dumps_tensors_is_never_settled(write):
    write("""
        import detlint
        model = nn.Linear(2, 1)
        for step in steps(60):
            fit(model)
        detlint.dump("bias", model.bias)
    """)
    assert not Finished(traced("whole"), Settings()).settles(traced("part", max_steps=30))


def test_the_run_goes_on_until_it_has_removed_what_the_first_removed(write):
    write("""
        model = nn.Linear(2, 1)
        open("warm-up.lock", "x").close()
        for step in steps():
            fit(model)
            if step == 62:
                os.remove("warm-up.lock")
    """)
    assert stopped().runs[1].steps > 62
    assert not Path("warm-up.lock").exists()


JOBS = {
    "plain": ("train(); torch.save({}, 'final.pt')", True),
    "saving thread": (
        "train(); threading.Thread(target=lambda: open('final.pt', 'w').close()).start()",
        False,
    ),
    "training thread": ("threading.Thread(target=train).start()", False),
    "later stage": (
        "import multiprocessing\n"
        "stage = multiprocessing.get_context('fork').Process(target=train)\n"
        "stage.start(), stage.join(), torch.rand(1)",
        False,
    ),
}


@pytest.mark.parametrize(("job", "can_end"), JOBS.values(), ids=JOBS)
def test_a_job_is_stopped_only_if_it_ends_with_its_training(write, job, can_end):
    write(f"def train(): [fit(model) for model in [nn.Linear(2, 1)] for _ in range(5)]\n{job}")
    assert early_stop.can_end_at_a_step(traced("whole")) is can_end
