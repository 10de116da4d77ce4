"""A huge trace is thinned before it is compared, and that changes no answer.

The limits are lowered, so that some thousands of draws are huge.
"""

from dataclasses import replace

import pytest

from detlint.output.html_report import huge_runs
from detlint.output.html_report.page import comparison_page
from detlint.output.runtime_json import summary_json
from detlint.runtime.compare.align import large_traces
from detlint.runtime.compare.listing import listed_events
from detlint.runtime.compare.resume.offsets import resumed_step
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.summary import summarise
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store import events, trace
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import Project

PROGRAM = """
    import sys, numpy as np
    from detlint.runtime.record.steps import step
    change = sys.argv[1]
    rng, other = np.random.default_rng(0), np.random.default_rng(1)
    for i in range(3000):
        at = change if i == 2000 else ""
        if at == "extra":
            rng.random(2).sum()
        if at == "unseeded":
            rng = np.random.default_rng()
        if change == "repeat" and i % 1000 == 0:
            rng = np.random.default_rng(0)
        if change == "restored" and i == 1500:
            state, rng = rng.bit_generator.state, np.random.default_rng()
            rng.bit_generator.state = state
        if change == "interleaved":
            other.normal(0, 1, 2)
        rng.random(3 if at == "shape" else 2)
        if change != "interleaved":
            other.normal(0, 2 if at == "value" else 1, 2)
        if i % 10 == 9:
            step()
    seeds = [7, 8] if change == "seeds" else [8, 7]
    for seed in seeds:
        np.random.seed(seed)
        np.random.rand(2)
    if change == "longer":
        rng.random(2)
"""
CAUSES = {
    "none": None,
    "interleaved": None,
    "extra": "extra-draw",
    "longer": "extra-draw",
    "shape": "different-draw",
    "value": "different-draw",
    "unseeded": "unseeded",
    "repeat": "different-seed",
    "seeds": "order",
}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("huge"))
    project.write(PROGRAM)
    for change in [*CAUSES, "restored"]:
        project.trace("--values", "train.py", change, to=change)
    return project.folder


def lower_the_limits(monkeypatch):
    monkeypatch.setattr(trace, "_HUGE", 100)
    monkeypatch.setattr(events, "_BLOCK", 1000)
    for name, limit in {"_STRIDE": 16, "_HEAD": 256, "_WINDOW": 64, "_BUDGET": 512}.items():
        monkeypatch.setattr(large_traces, name, limit)
    monkeypatch.setattr(large_traces, "_HUGE_ALONE", 4000)
    monkeypatch.setattr(huge_runs, "_REACH", 300)


@pytest.mark.parametrize("change", CAUSES)
def test_thinning_changes_no_answer(traces, change, monkeypatch):
    def both():
        return [read_trace(traces / name) for name in ("none", change)]

    whole = compare_runs(both(), Settings())
    assert (whole.divergence and whole.divergence.cause) == CAUSES[change]
    assert [h.kind for h in whole.hazards] == {
        "repeat": ["duplicate-stream"],
        "unseeded": ["unseeded"],
    }.get(change, [])

    lower_the_limits(monkeypatch)
    for thin in large_traces.thinned(both(), Settings()):
        assert thin.processes[0].omitted.draws > 4000
    report = compare_runs(both(), Settings())
    if whole.divergence:  # the draws that were left out may not have been compared
        report = replace(report, compared=whole.compared)
    assert report == whole


@pytest.mark.parametrize("change", ["none", "unseeded", "repeat", "restored"])
def test_thinning_changes_no_summary(traces, change, monkeypatch):
    whole = summarise(read_trace(traces / change))
    assert sum(site.draws for site in whole.sites) == 6002
    assert {site.how for site in whole.sites} <= {"seed", "entropy"}
    lower_the_limits(monkeypatch)
    thin = summarise(read_trace(traces / change))
    assert thin.trace.processes[0].omitted.draws > 4000
    assert summary_json(thin) == summary_json(whole)


@pytest.mark.slow
@pytest.mark.parametrize("change", ["none", "extra", "value", "longer"])
def test_thinning_changes_no_page(traces, change, monkeypatch):
    def page():
        both = [read_trace(traces / name) for name in ("none", change)]
        return comparison_page(report, both)

    report = compare_runs([read_trace(traces / name) for name in ("none", change)], Settings())
    whole = page()
    lower_the_limits(monkeypatch)
    assert page() == whole


def test_a_resume_is_noticed_in_huge_traces_at_its_step(project, monkeypatch):
    project.torch("""
        torch.manual_seed(0)
        model, rng, first = nn.Linear(1, 1), np.random.default_rng(0), 0
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        if sys.argv[1:]:
            model.load_state_dict(torch.load("saved.pt"))
            first = 3
        for step in range(first, 8):
            [rng.random(2) for _ in range(50)]
            model(torch.ones(1)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            if step == 2:
                torch.save(model.state_dict(), "saved.pt")
    """)
    project.trace(to="whole")
    project.trace("train.py", "resume", to="resumed")
    lower_the_limits(monkeypatch)
    both = [read_trace(project.folder / name) for name in ("whole", "resumed")]
    assert resumed_step(*both, Settings()) == 3
    assert not any("events" in vars(process) for run in both for process in run.processes)


def test_a_listing_in_blocks_tells_what_each_event_does(project, monkeypatch):
    project.torch("""
        model, noisy = nn.Linear(1, 1), lambda items: torch.rand(len(items), 1)
        for batch in DataLoader(range(24), 2, num_workers=1, collate_fn=noisy):
            update(model, model(batch + torch.rand(1).item()).sum())
    """)
    project.trace("--values", "train.py")
    whole = read_trace(project.folder / "trace")
    kinds = set(Kind) - {Kind.SAMPLE, Kind.FETCH}
    expected = [
        (p.name, event.place, event.step, event["value"], event.numbers)
        for p in whole.processes
        for event in p.each(p.rows(*kinds))
    ]
    assert any("worker" in name and step for name, _, step, _, _ in expected)
    monkeypatch.setattr(trace, "_HUGE", 1)
    monkeypatch.setattr(events, "_BLOCK", 7)
    listed = listed_events(read_trace(project.folder / "trace"))
    assert [(t.process, t.place, step, value, n) for t, step, value, _, n in listed] == expected


def test_a_difference_that_thinning_misses_is_still_found(traces, monkeypatch):
    lower_the_limits(monkeypatch)
    monkeypatch.setattr(large_traces, "_BUDGET", 0)
    both = [read_trace(traces / name) for name in ("none", "value")]
    assert large_traces.thinned(both, Settings()) is both
    assert compare_runs(both, Settings()).verdict == "diverged"


def test_scalar_draws_that_are_cut_into_other_records_still_agree(project, monkeypatch):
    project.write("""
        import random, sys
        random.seed(0)
        for _ in range(2000):
            if sys.argv[1:]:
                random.random()
                random.random()
            else:
                for _ in range(2): random.random()
    """)
    project.trace(to="folded")
    project.trace("train.py", "single", to="single")
    lower_the_limits(monkeypatch)
    both = [read_trace(project.folder / name) for name in ("folded", "single")]
    assert compare_runs(both, Settings()).verdict == "identical"
