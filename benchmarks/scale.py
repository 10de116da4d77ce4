"""That cost grows no faster than the job: large jobs, and every command at ten million draws."""

import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import DETLINT, Figure, cost_of
from benchmarks.runtime import cheapest, diff_cost, trace_cost

_JOBS = Path(__file__).parent / "workloads" / "large_jobs.py"
_HUGE = 10_000_000
_MOST_MEGABYTES = 300
_READ_AND_HASH = """
import pathlib, sys, xxhash
block = bytearray(1 << 20)
for path in (path for trace in sys.argv[1:] for path in pathlib.Path(trace).glob("*/*")):
    hasher = xxhash.xxh3_64()
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(block):
            hasher.update(memoryview(block)[:size])
"""


class _Growth(NamedTuple):
    job: str
    what: str
    size: int  # of the smaller job
    at_most: float  # 12 if the job itself takes ten times as long, and 2 if it takes no longer


_GROWTHS = (
    _Growth("live_models", "live models", 100, 12),
    _Growth("rows_through_numpy", "rows of data.numpy()[i]", 2_000, 12),
    _Growth("printed_mask", "batch of a printed mask", 4, 2),
    _Growth("sparse_embedding", "rows of a sparse embedding", 100_000, 2),
)


def figures(scratch: Path) -> Iterator[Figure]:
    yield from _large_jobs(scratch)
    yield from _huge_traces(scratch)


def _large_jobs(scratch: Path) -> Iterator[Figure]:
    jobs = [f"{each.job}:{each.size * times}" for each in _GROWTHS for times in (1, 10)] * 3
    jobs.append("saved_array:800")
    printed = cost_of([DETLINT, "trace", "-o", "jobs", _JOBS, *jobs], cwd=scratch).stdout
    (scratch / "array.npy").unlink()
    seconds: dict[str, float] = {}
    megabytes: dict[str, float] = {}
    for job, line in zip(jobs, printed.splitlines(), strict=True):
        took, megabytes[job] = map(float, line.split())
        seconds[job] = min(took, seconds.get(job, took))
    for job, what, size, at_most in _GROWTHS:
        small, large = seconds[f"{job}:{size}"], seconds[f"{job}:{size * 10}"]
        detail = f"{large:.2f} s at {size * 10:,} and {small:.2f} s at {size:,}, best of 3"
        yield Figure(f"trace: ten times the {what}", large / small, at_most=at_most, detail=detail)
    for job, what in ("saved_array:800", "np.save of 800 MB"), ("printed_mask:40", "that mask"):
        yield Figure(f"trace: memory added by {what}", megabytes[job], "MB", at_most=40)


def _huge_traces(scratch: Path) -> Iterator[Figure]:
    first, shifted, same = scratch / "huge", scratch / "huge-shifted", scratch / "huge-copy"
    with ThreadPoolExecutor() as pool:
        other = pool.submit(trace_cost, "draws", _HUGE, _HUGE // 2, to=shifted)
        recording = trace_cost("draws", _HUGE, to=first)
        other.result()
    yield _memory(
        "trace", recording.megabytes, f"{recording.cpu_seconds / _HUGE * 1e6:.1f} µs a draw"
    )
    shutil.copytree(first, same)
    floor = cheapest([sys.executable, "-c", _READ_AND_HASH, first, same], scratch).cpu_seconds
    costs = {"equal": diff_cost(first, same), "one extra": diff_cost(first, shifted, "extra-draw")}
    for name, cost in costs.items():
        what = f"diff: ten million draws, {name}, over read and hash"
        detail = f"{cost.cpu_seconds:.2f} s and {floor:.2f} s of CPU"
        yield Figure(what, cost.cpu_seconds / floor, at_most=10, detail=detail)
        yield _memory(f"diff, {name}", cost.megabytes)
    pages = {"diff --html": ["diff", first, shifted], "show --html": ["show", first]}
    for name, words in pages.items():
        command = [DETLINT, *map(str, words), "--html", "page.html"]
        cost = cost_of(command, cwd=scratch, exit_codes=(int(shifted in words),))
        yield _memory(name, cost.megabytes, f"{cost.cpu_seconds:.1f} s of CPU")
    listing = cost_of(["sh", "-c", '"$0" show --events "$1" | wc -l', DETLINT, first], cwd=scratch)
    if int(listing.stdout) < _HUGE:
        raise RuntimeError(f"show --events printed only {listing.stdout.strip()} lines")
    yield _memory("show --events", listing.megabytes)
    detail = f"{listing.cpu_seconds:.0f} s and {recording.cpu_seconds:.0f} s of CPU"
    ratio = listing.cpu_seconds / recording.cpu_seconds
    yield Figure("show --events: time over that of recording", ratio, at_most=1, detail=detail)


def _memory(command: str, megabytes: float, detail: str = "") -> Figure:
    name = f"{command}: memory, ten million draws"
    return Figure(name, megabytes, "MB", at_most=_MOST_MEGABYTES, detail=detail)
