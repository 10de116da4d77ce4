"""The memory and time of comparing dumps, and what the plugin adds to pytest's start."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import DETLINT, Cost, Figure, cost_of

_PAIRS = 3
_ELEMENTS = 32_000_000
_PAIR_MEGABYTES = 2 * 4 * _ELEMENTS / 1e6
_ROUNDS = 15

_WRITER = """
import os, sys, torch, detlint
kind, pairs, elements = sys.argv[1], *map(int, sys.argv[2:])
for folder, scale in ("a", 1), ("b", 1.001):
    x = torch.linspace(1, 2, elements).mul_(scale)
    if kind == "traces":
        with detlint.trace(folder):
            for number in range(pairs):
                detlint.dump(f"x{number}", x)
    else:
        os.mkdir(folder)
        for number in range(pairs):
            torch.save(x, f"{folder}/step=0___rank=0___dump_index={number}___name=x{number}.pt")
"""
_PLAIN_NUMPY = """
import glob, numpy as np
for files in zip(*(sorted(glob.glob(f"{folder}/*/dumps/*")) for folder in "ab")):
    x, y = (np.fromfile(f, "f4", offset=8 + int(np.fromfile(f, "u8", 1)[0])) for f in files)
    x, y = x.astype(float), y.astype(float)
    gaps = np.abs(x - y)
    print(1 - 2 * (x * y).sum() / (x * x + y * y).sum(), gaps.mean(), gaps.argmax())
"""


def figures(scratch: Path) -> Iterator[Figure]:
    yield from _comparison("traces", scratch)
    yield from _comparison("SGLang folders", scratch)
    yield _plugin(scratch)


def _diff(kind: str, elements: int, folder: Path) -> Cost:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    cost_of([sys.executable, "-c", _WRITER, kind, str(_PAIRS), str(elements)], cwd=folder)
    cost = cost_of([DETLINT, "diff", "--output-format=json", "a", "b"], cwd=folder, exit_codes=(1,))
    if [row["status"] for row in json.loads(cost.stdout)["tensors"]] != ["different"] * _PAIRS:
        raise RuntimeError(f"not every pair was measured:\n{cost.stdout}")
    return cost


def _comparison(kind: str, scratch: Path) -> Iterator[Figure]:
    """Beyond what the same command needs for tensors of one element."""
    folder = scratch / "dumps"
    floor, large = _diff(kind, 1, folder), _diff(kind, _ELEMENTS, folder)
    ratio = (large.megabytes - floor.megabytes) / _PAIR_MEGABYTES
    detail = (
        f"{large.megabytes:.0f} MB less {floor.megabytes:.0f} MB, "
        f"{_PAIRS} pairs of {_PAIR_MEGABYTES:.0f} MB"
    )
    yield Figure(f"diff: memory over one pair, {kind}", ratio, at_most=1.25, detail=detail)
    if kind == "traces":
        plain = cost_of([sys.executable, "-c", _PLAIN_NUMPY], cwd=folder)
        detail = f"{large.cpu_seconds:.1f} s and {plain.cpu_seconds:.1f} s of CPU"
        detail += f"; NumPy takes {plain.megabytes:,.0f} MB"
        ratio = large.cpu_seconds / plain.cpu_seconds
        yield Figure("diff: time over the same measures in plain NumPy", ratio, detail=detail)
    shutil.rmtree(folder)


def _plugin(scratch: Path) -> Figure:
    """With no other plugin, since those would hide the cost."""
    (scratch / "test_one.py").write_text("def test_one():\n    pass\n")
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    env.pop("PYTHONDONTWRITEBYTECODE", None)

    def seconds(*options: str) -> float:
        command = [sys.executable, "-m", "pytest", *options, "test_one.py"]
        return cost_of(command, cwd=scratch, env=env).cpu_seconds

    rounds = [(seconds("-p", "detlint.pytest_plugin"), seconds()) for _ in range(_ROUNDS)]
    loaded, bare = map(min, zip(*rounds, strict=True))
    detail = f"{loaded:.3f} s and {bare:.3f} s of CPU, best of {_ROUNDS}"
    name = "pytest: one test with the plugin over without"
    return Figure(name, loaded / bare, at_most=1.05, detail=detail)
