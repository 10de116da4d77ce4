"""Ctrl-C, kills and simultaneous runs lose nothing."""

import json
import os
import signal
import sys
from contextlib import suppress

import pytest

from tests.engine.helpers import (
    check_after,
    children,
    is_running,
    refusal,
    start_check,
    wait_until,
)
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, reported, write

pytestmark = [pytest.mark.e2e, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

NAMES = [f"m{number:02}.py" for number in range(20)]
# Each worker stops itself on its first file, so the run is certain to be under way.
PAUSED = """
import os, signal
from detlint.lint import jobs
work, go = jobs.summarise, os.path.abspath("go")
def summarise(job, ask):
    if not os.path.exists(go):
        os.kill(os.getpid(), signal.SIGSTOP)
    return work(job, ask)
jobs.summarise = summarise
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
"""


def at_event(event, action, skipping=0):
    """Code that runs `action` just before a file operation of the command's."""
    return (
        f"import os, sys\nseen = []\ndef hook(event, args):\n    if event == {event!r}:\n"
        f"        seen.append(args)\n        if len(seen) == {skipping + 1}: {action}\n"
        "sys.dont_write_bytecode = True\nsys.addaudithook(hook)"
    )


@pytest.fixture
def paused_run(tmp_path):
    write(tmp_path, dict.fromkeys(NAMES, DRAW))
    with start_check(tmp_path, "--jobs", "2", "--output-format", "json", prelude=PAUSED) as process:
        workers = wait_until(lambda: len(found := children(process.pid, "T")) == 2 and found)
        (tmp_path / "go").touch()
        yield process, workers
        for pid in filter(is_running, [process.pid, *workers]):
            os.kill(pid, signal.SIGKILL)


def test_ctrl_c_ends_the_run_and_its_workers_quietly(paused_run):
    process, workers = paused_run

    os.killpg(process.pid, signal.SIGINT)

    assert (process.communicate(timeout=120), process.returncode) == (("", ""), 130)
    assert not any(map(is_running, workers))


def test_workers_that_are_killed_are_replaced_and_no_finding_is_lost(paused_run):
    process, workers = paused_run

    for pid in workers:
        os.kill(pid, signal.SIGKILL)

    report, errors = process.communicate(timeout=120)
    assert [(f["filename"], f["code"]) for f in json.loads(report)] == [
        (name, "DET101") for name in NAMES
    ]
    assert errors == ""


def test_workers_do_not_outlive_a_killed_run(paused_run):
    process, workers = paused_run

    process.kill()
    process.wait()
    for pid in workers:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)

    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("event", ["os.chmod", "os.rename"])
def test_a_kill_during_a_fix_leaves_each_file_old_or_new(tmp_path, event):
    write(tmp_path, dict.fromkeys(NAMES, CAST))

    killed = check_after(
        at_event(event, "os.kill(os.getpid(), 9)", skipping=3), tmp_path, "--fix", "--no-cache"
    )

    assert killed.returncode == -signal.SIGKILL
    texts = [(tmp_path / name).read_text() for name in NAMES]
    assert (texts.count(CAST_FIXED), texts.count(CAST)) == (3, 17)
    assert check(tmp_path, "--fix").stdout.startswith("Fixed 17 findings. No findings left in 20")


def test_a_kill_during_a_cache_write_changes_no_later_report(tmp_path):
    write(tmp_path, dict.fromkeys(NAMES, DRAW))

    killed = check_after(at_event("os.rename", "os.kill(os.getpid(), 9)", skipping=3), tmp_path)

    assert killed.returncode == -signal.SIGKILL
    assert reported(tmp_path) == [(name, 3, "DET101") for name in NAMES]


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path):
    write(tmp_path, {"a.py": CAST})
    full = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))"
    prelude = f"import sys\nsys.dont_write_bytecode = True\n{full}"

    process = start_check(tmp_path, "--fix", "--no-cache", prelude=prelude)  # pipes have no size
    report, errors = process.communicate(timeout=120)

    assert (process.returncode, errors) == (2, "error: a.py: not fixed: File too large\n")
    assert report.startswith("a.py:5:12: DET301")
    assert (os.listdir(tmp_path), (tmp_path / "a.py").read_text()) == (["a.py"], CAST)


def test_an_edit_made_during_the_check_is_not_overwritten(tmp_path):
    write(tmp_path, {"a.py": CAST})
    saves = at_event("fcntl.flock", "os.system('echo edited >> a.py')")

    result = check_after(saves, tmp_path, "--fix")

    assert refusal(result) == "a.py: not fixed: the file changed while it was being checked"
    assert (tmp_path / "a.py").read_text() == CAST + "edited\n"


def test_two_fixes_at_once_both_succeed(tmp_path):
    write(tmp_path, dict.fromkeys(NAMES, CAST))

    runs = [start_check(tmp_path, "--fix") for _ in range(2)]

    assert [(each.communicate()[1], each.returncode) for each in runs] == [("", 0)] * 2
    assert {(tmp_path / name).read_text() for name in NAMES} == {CAST_FIXED}


def test_baseline_updates_at_once_all_count(tmp_path):
    write(tmp_path, dict.fromkeys(NAMES[:4], DRAW))
    update = ("--baseline", "known.json", "--update-baseline")

    runs = [start_check(tmp_path, name, *update) for name in NAMES[:4]]

    assert [each.communicate()[1] for each in runs] == [""] * 4
    assert reported(tmp_path, "--baseline", "known.json") == []
