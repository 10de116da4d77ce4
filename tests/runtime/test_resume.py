"""`verify --resume` tells apart each piece of state that a resume can lose."""

import pytest

from tests.runtime.helpers import HERE, Project, assert_identical, blame

PROGRAM = (HERE / "resumable.py").read_text()


def resume(project, *faults, options=()):
    command = " ".join(["train.py", "resume", *faults])
    return project.verify(*options, "--resume", command, "train.py", *faults)


def faults_of(report):
    return {row["name"]: row for row in report["state"] if row["status"] != "restored"}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write(PROGRAM)
    return project


def test_a_correct_resume_is_identical_after_two_short_runs(project):
    report = resume(project)
    assert_identical(report)
    assert [run["steps"] for run in report["runs"]] == [13, 5]
    assert report["compared"]["losses"] == 5 and report["leftovers"] == []
    assert {row["status"] for row in report["state"]} == {"restored"}
    assert {row["name"] for row in report["state"]} >= {
        *("weights of model", "buffers of model", "AdamW state", "AdamW settings", "LambdaLR"),
        *("GradScaler", "torch global", "numpy global", "numpy generator `own`"),
        *("position in the data", "Average.updates"),
    }
    assert "Meter.count" in [entry["what"] for entry in report["set_aside"]]


# The words that plant a fault; the row's name, status and origin; and words of its detail.
QUICK = [
    ("no-optimizer", "AdamW state", "lost", "save", "`exp_avg of 0.weight` is ["),
    ("evaluates", "torch global", "shifted", "save", "ahead, made by `estimate_loss`"),
    ("no-updates", "Average.updates", "lost", "save", "8 against 0"),
]
FAULTS = [
    ("model", "weights of model", "lost", "load", "`0.weight` is ["),
    ("optimizer", "AdamW state", "lost", "load", "against none"),
    ("no-scheduler", "LambdaLR.last_epoch", "lost", "save", "8 against 0"),
    ("late", "AdamW.lr", "lost", "scheduler", "0.045 against 0.005: LambdaLR is built after"),
    ("no-scaler", "GradScaler.scale", "lost", "save", "16 against 4"),
    ("no-torch", "torch global", "lost", "save", "starts again from its seed"),
    ("no-numpy", "numpy global", "lost", "save", "8 draws behind"),
    ("no-own", "numpy generator `own`", "lost", "save", "starts again from its seed"),
    ("reseeds", "torch global", "lost", "reseed", "then seeded again"),
    ("no-noise", "prefetched batch", "lost", "save", "`get_noise`"),
    ("epoch", "position in the data", "lost", "save", "batch 9 against 1 of its epoch"),
    ("ahead", "position in the data", "shifted", "save", "1 batch ahead"),
    ("repeats", "`step`", "shifted", "load", "8 against 7"),
]
# What follows from a fault, and so is in the table beside it.
BESIDE = {"model": {"buffers of model"}, "no-noise": {"numpy generator `own`"}}


@pytest.mark.parametrize(
    ("word", "name", "status", "origin", "detail"),
    [*QUICK, *(pytest.param(*fault, marks=pytest.mark.slow) for fault in FAULTS)],
    ids=[fault[0] for fault in QUICK + FAULTS],
)
def test_a_fault_gets_its_own_row_and_no_other(project, word, name, status, origin, detail):
    report = resume(project, word)
    faults = faults_of(report)
    assert faults.keys() - BESIDE.get(word, set()) == {name}, faults
    assert (faults[name]["status"], faults[name]["origin"]) == (status, project.at(origin))
    assert detail in faults[name]["detail"]
    assert blame(report) == ("state-not-restored", project.at(origin))
