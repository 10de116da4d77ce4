"""A time that passes through a tensor is known by what the clocks returned, and by nothing else."""

import pytest

from tests.runtime.helpers import TWO_RANKS

TIMED = """\
torch.manual_seed(0)
model, times = nn.Linear(4, 1), []
for step in range(5):
    start = time.perf_counter()
    update(model, model(torch.randn(8, 4)).square().mean())
    time.sleep(0.002 + SECOND * 0.001 * step)
    times.append(time.perf_counter() - start)
held = torch.tensor(times)
"""
CASES = {
    "held.mean().item(), held.max().item(), held.std().item()": "identical",
    "held[1:].sum().item(), float(held.median() * 1000)": "identical",
    "(40 / held.sum()).item()": "identical",
    "held.tolist()": "identical",
    "torch.tensor([5, 0.25, sum(times)], dtype=torch.float64).tolist()": "identical",
    "torch.tensor(time.time(), dtype=torch.float64).item()": "identical",
    "(held * torch.tensor([0.3, 0.2, 0.1, 0.15, 0.25])).sum().item()": "inconclusive",
    "(held.sum() * 0.7312).item()": "inconclusive",
    "torch.tensor([0.75 + SECOND / 8, sum(times)]).tolist()": "diverged",
    "held.mean().item(), torch.tensor(0.75 + SECOND / 8).item()": "diverged",
    "model(held[:4]).item()": "diverged",
}


@pytest.mark.parametrize("expression", CASES)
def test_a_value_that_is_read_back(project, expression):
    project.torch(f"{TIMED}kept = {expression}  # read\n")
    report = project.verify("--no-rerun", "train.py")
    assert report["verdict"] == CASES[expression], report
    listed = project.at("read") in [entry["site"] for entry in report["set_aside"]]
    assert listed == (report["verdict"] == "identical")


def test_the_verdict_needs_no_source_and_strict_counts_times(project):
    project.torch(f"{TIMED}held.mean().item()\n")
    first = project.verify("-o", "runs", "train.py")
    for file in [project.folder / "train.py", *project.folder.glob("runs/*/*/*.source")]:
        file.unlink()
    again = project.json("diff", "runs/run1", "runs/run2")
    assert (again["verdict"], again["set_aside"]) == ("identical", first["set_aside"])
    assert project.json("diff", "--strict", "runs/run1", "runs/run2")["verdict"] == "diverged"


def test_a_time_that_is_averaged_over_ranks(project):
    project.torch(
        f"{TIMED}torch.distributed.init_process_group('gloo')\n"
        "total = held.sum()\n"
        "torch.distributed.all_reduce(total)\n"
        "print('rank', torch.distributed.get_rank(), 'mean', (total / 2).item())\n"
    )
    report = project.verify("--no-rerun", *TWO_RANKS, "train.py")
    assert report["verdict"] == "identical", report


@pytest.mark.parametrize(
    ("loop", "verdict"),
    [
        ("for _ in range(30):", "inconclusive"),  # the clock decides when to report
        ("while time.monotonic() < end:", "diverged"),  # and here how much work is done
    ],
)
def test_a_clock_in_a_condition(project, loop, verdict):
    project.torch(f"""
        total, last, end = torch.zeros(()), time.monotonic(), time.monotonic() + 0.1
        torch.manual_seed(0), torch.rand(1)
        {loop}
            total += 1
            time.sleep(0.03 if SECOND else 0.002)
            if time.monotonic() - last > 0.025:
                last = time.monotonic()
                total.item()
        total.tolist()
    """)
    assert project.verify("--no-rerun", "train.py")["verdict"] == verdict
