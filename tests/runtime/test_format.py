"""Traces of format 1 open in every release, and damaged ones get a message and never "identical".

The folders in format1/ were written by the first release. Never record them again.
"""

import json
import random
import shutil

import numpy as np
import pytest

from detlint.errors import DetlintError
from detlint.output import event_lines
from detlint.output.runtime_json import report_json, summary_json
from detlint.runtime.compare import summary
from detlint.runtime.compare.listing import listed_events
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store import folder
from detlint.runtime.store.events import EVENT_DTYPE
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import HERE, assert_identical, blame

SAMPLES = HERE / "format1"
ODD_VALUES = [None, True, -1, 0, 3, 2**70, 0.5, float("inf"), "", "x", "\ud800", "\0", [], [0], {}]


def test_a_stored_trace_is_shown(project):
    shown = project.json("show", SAMPLES / "training")
    assert (shown["draws"], shown["steps"], shown["exit_code"]) == (13, 2, 0)
    assert [(h["kind"], h["origin"]["line"]) for h in shown["hazards"]] == [
        ("duplicate-stream", 11)
    ]


def test_stored_traces_are_compared(project):
    report = project.json("diff", SAMPLES / "training", SAMPLES / "unseeded")
    assert blame(report) == ("unseeded", {"file": "train.py", "line": 11})


def test_a_stored_trace_equals_a_new_one(project):
    project.trace(SAMPLES / "draws.py")
    report = project.json("diff", SAMPLES / "draws", "trace")
    assert_identical(report)
    assert report["compared"]["draws"] == 102


def copy_of_sample(tmp_path):
    shutil.rmtree(tmp_path / "copy", ignore_errors=True)
    return shutil.copytree(SAMPLES / "training", tmp_path / "copy")


def damage_bytes(content, rng):
    at = rng.randrange(len(content))
    flipped = bytes([content[at] ^ 1 << rng.randrange(8)])
    middle, rest = rng.choice([(b"", len(content)), (flipped, at + 1), (b"x", at), (b"", at + 48)])
    return content[:at] + middle + content[rest:]


def test_any_damage_to_a_recording_is_refused(tmp_path):
    rng = random.Random(0)
    for _ in range(200):
        trace = copy_of_sample(tmp_path)
        file = rng.choice(sorted(filter(folder.is_recording, trace.glob("*/*"))))
        file.write_bytes(damage_bytes(file.read_bytes(), rng))
        with pytest.raises(DetlintError, match=f"{file.name}: the trace is damaged"):
            read_trace(trace)


@pytest.mark.parametrize("version", [0, "1", None, True, 1.5])
def test_a_format_that_is_no_version_is_refused(tmp_path, version):
    trace = copy_of_sample(tmp_path)
    (trace / "detlint-trace.json").write_text(json.dumps({"format": version}))
    with pytest.raises(DetlintError, match="damaged"):
        read_trace(trace)


def damage_json(value, rng):
    if not isinstance(value, (list, dict)) or not value or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = damage_json(value[key], rng)
    return value


def damage_facts(file, rng):
    lines = [json.loads(line) for line in file.read_text().splitlines()]
    damaged = damage_json(lines, rng)
    damaged = damaged if isinstance(damaged, list) else [damaged]
    file.write_text("".join(json.dumps(x) + "\n" for x in damaged))


def damage_events(file, rng):
    events = np.fromfile(file, EVENT_DTYPE)
    for _ in range(rng.choice([1, 1, 5, 30])):
        column = events[rng.choice(EVENT_DTYPE.names)]
        largest = np.iinfo(column.dtype).max
        like = [0, largest, rng.randrange(32), *(rng.choice(column) for _ in range(9))]
        column[rng.randrange(len(column))] = rng.choice(like)
    np.delete(events, [rng.randrange(len(events))] * rng.randrange(2)).tofile(file)


def damage_beneath_the_seal(trace, rng):
    """Damage that no hash reveals, as in a trace whose launcher was killed."""
    (launch,) = folder.launches(trace)
    manifest = json.loads((launch / "launch.json").read_text())
    manifest["files"] = {}
    target = rng.choice(["facts", "facts", "events", "events", "events", "manifest"])
    if target == "manifest":
        manifest = damage_json(manifest, rng)
    else:
        damage = damage_facts if target == "facts" else damage_events
        damage(rng.choice(sorted(launch.glob(f"*.{target}"))), rng)
    (launch / "launch.json").write_text(json.dumps(manifest))


def use_in_every_way(path, rng):
    trace, other = read_trace(path), read_trace(SAMPLES / rng.choice(["training", "unseeded"]))
    json.dumps(summary_json(summary.summarise(trace)))
    json.loads("".join(event_lines.json_lines({"version": 1}, listed_events(trace))))
    list(event_lines.text_lines(listed_events(trace)))
    settings = Settings(rng.choice(["all", "all", "draws", "results"]))
    json.dumps(report_json(compare_runs(rng.sample([trace, other], 2), settings)))


def test_nonsense_gets_an_answer_or_a_message_and_never_a_traceback(tmp_path):
    refused = 0
    for seed in range(150):
        rng, trace = random.Random(seed), copy_of_sample(tmp_path)
        damage_beneath_the_seal(trace, rng)
        try:
            use_in_every_way(trace, rng)
        except DetlintError as error:
            assert str(trace) in str(error)
            refused += 1
    assert 20 < refused < 130
