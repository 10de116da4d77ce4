"""What hashing a large model costs: counted on the stand-in accelerator, and timed on the CPU."""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import DETLINT, Figure, cost_of
from benchmarks.runtime import trainer

_HERE = Path(__file__).parent
_PERIOD = 8  # steps, in which a large model's weights are hashed once

# What the estimate assumes: a 7B Llama on an H100.
_PARAMETERS, _TENSORS, _STEP_SECONDS = 6.74e9, 291, 0.4
_DEVICE_BYTES_A_SECOND = 2e12  # 60% of its memory's peak
_HOST_BYTES_A_SECOND = 4e9  # a copy to pageable memory, and its hash
_LAUNCH_SECONDS = 40e-6  # with the Python around it, none of which is taken to overlap
_WAIT_SECONDS = 1e-3  # the device idles until the host has queued more


def figures(scratch: Path) -> Iterator[Figure]:
    yield from _counted(scratch)
    ratio, step = time_ratio("fine_tune", 3, scratch, repeats=True)
    detail = f"{step:.2f} s a step untraced"
    yield Figure("trace: distilgpt2 with a batch of one", ratio, at_most=1.05, detail=detail)


def time_ratio(workload: str, rounds: int, scratch: Path, repeats: bool) -> tuple[float, float]:
    """Traced over untraced, and the seconds of an untraced step. With `repeats`, losses agree."""
    tracer: list[str | Path] = [DETLINT, "trace", "-o", scratch / workload]
    with trainer([sys.executable], workload) as plain, trainer(tracer, workload) as traced:
        plain("1"), traced("1")  # the second step is hashed too
        pairs = [(plain(str(_PERIOD)), traced(str(_PERIOD))) for _ in range(rounds)]
    if repeats and any(base[1] != ours[1] for base, ours in pairs):
        raise RuntimeError(f"tracing changed the losses of {workload}")
    ratio = statistics.median(ours[0] / base[0] for base, ours in pairs)
    return ratio, statistics.median(base[0] for base, _ in pairs) / _PERIOD


def _counted(scratch: Path) -> Iterator[Figure]:
    folder = cost_of([sys.executable, "-m", "tests.standin.build"], cwd=_HERE.parent).stdout.strip()
    env, program = {**os.environ, "PYTHONPATH": folder}, _HERE / "workloads" / "counted_steps.py"
    launchers: list[list[str | Path]] = [[sys.executable], [DETLINT, "trace", "-o", "counted"]]
    plain, traced = (
        json.loads(cost_of([*launcher, program], cwd=scratch, env=env).stdout)
        for launcher in launchers
    )
    steps = list(zip(plain["steps"], traced["steps"], strict=True))
    added = {name: [ours[name] - base[name] for base, ours in steps] for name in steps[0][0]}
    parameters, tensors = plain["parameters"], plain["tensors"]

    moved, launches = max(added["bytes_moved"]) / parameters, max(added["launches"]) / tensors
    yield Figure("accelerator: moved for each bfloat16 parameter hashed", moved, "B", at_most=12)
    yield Figure("accelerator: launches for each tensor hashed", launches, "", at_most=4)
    yield Figure("accelerator: waits a step", max(added["waits"]), "", at_most=1)

    mean = {name: statistics.mean(counts) for name, counts in added.items()}
    always = min(added["launches"])  # for the loss
    seconds = (
        mean["bytes_moved"] * _PARAMETERS / parameters / _DEVICE_BYTES_A_SECOND
        + mean["bytes_to_host"] * _PARAMETERS / parameters / _HOST_BYTES_A_SECOND
        + (always + (mean["launches"] - always) * _TENSORS / tensors) * _LAUNCH_SECONDS
        + mean["waits"] * _WAIT_SECONDS
    )
    detail = f"{seconds * 1e3:.1f} ms of a {_STEP_SECONDS} s step, from those counts: not a timing"
    share = 100 * seconds / _STEP_SECONDS
    yield Figure("accelerator: estimate for a 7B model", share, "%", at_most=2, detail=detail)
