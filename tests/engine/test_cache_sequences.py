"""After any edits, creations, deletions and renames, the cache says what a cold run does."""

import os
import random
from collections import Counter

import pytest

from detlint.lint import project_file, runner
from detlint.lint.runner import RunOptions
from detlint.lint.settings import SettingsFinder
from tests.engine.helpers import notebook
from tests.engine.projects import HOT, IDLE, LOOP, NORM, ROUTE, SCRIPT, SEEDS
from tests.static.helpers import write
from tests.static.in_process import NoWorkers

# What each file may hold. The first two of most have one size, so that only times tell them apart.
VERSIONS = {
    "boot.py": [SEEDS, SEEDS.replace("manual_seed", "ones_like_x"), IDLE, "from other import *\n"],
    "boot/__init__.py": [IDLE, SEEDS],
    "other.py": [SEEDS, IDLE, "def ("],
    "main.py": [SCRIPT, SCRIPT.replace("start", "other"), LOOP],
    "helpers.py": [NORM, NORM.replace("item", "sqrt"), "\n" + NORM],
    "train.py": [LOOP, LOOP.replace("loader", "folder"), ROUTE["train.py"], "\n" + LOOP],
    "noise.py": [ROUTE["noise.py"], ROUTE["noise.py"].replace("randn", "zeros")],
    "run.ipynb": [notebook(LOOP), notebook("", LOOP)],
    ".gitignore": ["train.py\n", "other.py\n"],
    "detlint.toml": ["", "hot-functions = ['norm']", "seed-functions = ['start']"],
}


def disturb(folder, rng):
    name = rng.choice(list(VERSIONS))
    path, choice = folder / name, rng.random()
    if path.exists() and choice < 0.15:
        path.unlink()
    elif path.exists() and choice < 0.3 and name.endswith(".py"):
        path.replace(folder / rng.choice(["boot.py", "other.py", "helpers.py", "moved.py"]))
    else:
        earlier = path.stat() if path.exists() else None
        write(folder, {name: rng.choice(VERSIONS[name])})
        if earlier:  # as after `cp -p` or a checkout by a build tool
            os.utime(path, ns=(earlier.st_atime_ns, earlier.st_mtime_ns))


def findings(paths, *, cached):
    outcome = runner.run(paths, SettingsFinder(), RunOptions(use_cache=cached))
    assert outcome.errors == []
    return {result.path: result.diagnostics for result in outcome.results}


@pytest.mark.parametrize("settled", [False, True], ids=["by content", "by times"])
def test_the_cache_is_never_stale(tmp_path, monkeypatch, settled):
    monkeypatch.setattr(runner, "Pool", lambda count: NoWorkers())
    if settled:  # as if each edit were old; a run takes longer than a tick of the clock
        monkeypatch.setattr(project_file, "_SETTLING_NANOSECONDS", 0)
    monkeypatch.chdir(tmp_path)
    write(tmp_path, HOT | ROUTE | {"main.py": SCRIPT, "boot.py": SEEDS})
    rng, seen = random.Random(settled), Counter()

    for step in range(80):
        disturb(tmp_path, rng)
        cold = findings([tmp_path], cached=False)
        some = rng.sample(sorted(cold), min(2, len(cold))) if step % 3 else [tmp_path]
        warm = findings(some, cached=True)

        assert warm == {path: cold[path] for path in warm}, step
        for each in (each for found in warm.values() for each in found):
            seen.update([each.code, "related" * bool(each.related), "fix" * bool(each.project_fix)])
    assert {"DET201", "DET503", "related", "fix"} <= seen.keys()
