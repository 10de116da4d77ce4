"""Every program in twins/ gets exactly its answer, on the CPU and on an accelerator.

twin_format.py says how to write one.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from detlint.runtime.compare.summary import summarise
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import DEVICE
from tests.runtime.twin_format import CORRECT, FAULTS, Twin, read_twins


@pytest.fixture(params=["cpu", pytest.param(DEVICE, marks=[pytest.mark.slow, pytest.mark.device])])
def device(request):
    return request.param


def placed(twin, device):
    if device != "cpu" and "host" in twin.traits:
        pytest.skip("an accelerator really differs here")
    return replace(twin, device=device)


def line(place):
    return place and place.line


@pytest.mark.parametrize("twin", FAULTS)
def test_the_fault_is_named_and_its_repair_is_clean(forks, twin, device, tmp_path, monkeypatch):
    twin = placed(twin, device)
    assert twin.line("origin") or twin.line("site"), "a fault must mark the line to report"

    divergence, hazards = twin.run(forks, "bad")

    found, *others = (hazards if twin.is_hazard else [divergence]) or [None]
    assert found, "the fault was missed"
    assert bool(others) == ("several" in twin.traits), others
    cause = found.kind if twin.is_hazard else found.cause
    assert (cause, line(found.origin)) == (twin.cause, twin.line("origin")), found
    assert twin.line("site") in (None, line(found.site)), found

    (tmp_path / "repaired").mkdir()  # away from the files that the faulty program wrote
    monkeypatch.chdir("repaired")
    assert twin.run(forks, "good") == (None, [])


@pytest.mark.parametrize("twin", CORRECT)
def test_a_correct_program_raises_no_alarm(forks, twin, device):
    assert placed(twin, device).run(forks, "good") == (None, [])


def test_a_draw_in_a_shared_helper_is_shown_with_the_call_that_one_run_makes(forks):
    text = "torch.manual_seed(0)\nmodel = mlp()\nif VARIANT:\n    ema = mlp()  # site\n"
    text += "print(model(torch.randn(8)).item())"
    twin = Twin("helper", "extra-draw", frozenset({"variant"}), text)
    divergence, _ = twin.run(forks, "bad")
    assert (divergence.cause, divergence.caller.line) == (twin.cause, twin.line("site"))


def test_the_hazards_do_not_depend_on_which_rank_started_first(forks):
    twin = next(each for each in read_twins() if each.name == "replicas-with-things-of-their-own")
    twin.run(forks, "good")

    for backwards in (False, True):
        trace = read_trace(Path("runs/run1"))
        trace.processes.sort(key=lambda process: process.rank, reverse=backwards)
        assert list(summarise(trace).hazards) == []
