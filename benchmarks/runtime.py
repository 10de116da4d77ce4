"""What `trace` costs a training loop, what stopping early saves, and how costs grow."""

import contextlib
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.measuring import DETLINT, Cost, Figure, cost_of
from detlint.runtime.record import native

_WORKLOADS = Path(__file__).parent / "workloads"

Round = Callable[[str], tuple[float, str]]  # from a request to CPU seconds and a hash of weights


def figures(scratch: Path) -> Iterator[Figure]:
    yield from _overhead("transformer", "transformer", 10, 1.05, scratch)
    yield from _overhead("tiny MLP", "tiny_mlp", 300, 1.35, scratch)
    in_python: list[str | Path] = ["env", f"{native.SWITCH}=1", DETLINT, "trace"]
    counting: list[str | Path] = [DETLINT, "trace", "--syncs"]
    for name, workload, steps in (
        ("transformer", "transformer", 10),
        ("tiny MLP", "tiny_mlp", 300),
    ):
        ratio = _rough_overhead(in_python, workload, steps, scratch)
        yield Figure(f"trace with no native core: the {name}'s loop", ratio)
        ratio = _rough_overhead(counting, workload, steps, scratch)
        yield Figure(f"trace --syncs: the {name}'s loop", ratio)
    yield _early_stop(800, scratch)
    yield from _growth("draws", 100_000, scratch)
    yield from _growth("steps", 5_000, scratch)
    yield from _growth("workers", 20, scratch)
    yield _worker_size(scratch / "workers-20")


@contextlib.contextmanager
def trainer(launcher: Sequence[str | Path], workload: str) -> Iterator[Round]:
    command = [*launcher, _WORKLOADS / "rounds.py", workload]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdin and process.stdout and process.stderr
        requests, answers, errors = process.stdin, process.stdout, process.stderr

        def train(request: str) -> tuple[float, str]:
            print(request, file=requests, flush=True)
            if not (answer := answers.readline().split()):
                raise RuntimeError(f"{workload} failed:\n{errors.read()[-2000:]}")
            return float(answer[0]), answer[1]

        train("1")  # the first step imports half of torch
        yield train
        if "recording stopped" in process.communicate()[1] or process.returncode:
            raise RuntimeError(f"{workload} was not recorded to its end")


def _overhead(
    name: str, workload: str, steps: int, target: float, scratch: Path
) -> Iterator[Figure]:
    """The two take short turns, so that whatever else slows the machine slows both."""
    tracer: list[str | Path] = [DETLINT, "trace", "-o", scratch / workload]
    rounds, peer = [], []
    for _ in range(3):  # a process can be lucky in where its memory lies
        with trainer([sys.executable], workload) as plain, trainer(tracer, workload) as traced:
            for _ in range(9):
                (base, expected), (ours, weights) = plain(str(steps)), traced(str(steps))
                if weights != expected:
                    raise RuntimeError(f"tracing changed the weights of {workload}")
                rounds.append((ours / base, base / steps))
            peer.append(plain(f"{steps // 3} debug-mode")[0] / (steps // 3))
    ratio, step = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{step * 1e3:.2f} ms a step untraced, median of {len(rounds)} pairs"
    detail += "" if native.CORE else "; the native core is not built"
    yield Figure(f"trace: the {name}'s loop", ratio, at_most=target, detail=detail)
    yield Figure(f"torch's DebugMode with hashes: the {name}'s loop", min(peer) / step)


def _rough_overhead(command: list[str | Path], workload: str, steps: int, scratch: Path) -> float:
    """From one pair of processes."""
    tracer = [*command, "-o", scratch / workload]
    with trainer([sys.executable], workload) as plain, trainer(tracer, workload) as traced:
        rounds = [(plain(str(steps)), traced(str(steps))) for _ in range(9)]
    if any(base[1] != ours[1] for base, ours in rounds):
        raise RuntimeError(f"{command} changed the weights of {workload}")
    return statistics.median(ours[0] / base[0] for base, ours in rounds)


def _early_stop(steps: int, scratch: Path) -> Figure:
    """The first run is always whole, so the ratio cannot fall below a half."""
    program: list[str | Path] = [_WORKLOADS / "unseeded.py", str(steps)]
    verify = [DETLINT, "verify", "--output-format", "json"]
    short, whole = (
        cost_of([*verify, *options, *program], cwd=scratch, exit_codes=(1,))
        for options in ([], ["--no-early-stop"])
    )
    reports = [json.loads(cost.stdout) for cost in (short, whole)]
    answers = [(r["divergence"]["cause"], r["divergence"]["origin"], r["hazards"]) for r in reports]
    if answers[0] != answers[1]:
        raise RuntimeError(f"stopping early changed the answer:\n{short.stdout}\n{whole.stdout}")
    taken = reports[0]["runs"][1]["steps"]
    detail = f"{short.seconds:.0f} s and {whole.seconds:.0f} s; run 2 took {taken} of {steps} steps"
    ratio = short.seconds / whole.seconds
    return Figure("verify: time to an answer, over two whole runs", ratio, detail=detail)


def trace_cost(what: str, *numbers: int, to: Path) -> Cost:
    program: list[str | Path] = [_WORKLOADS / f"many_{what}.py", *map(str, numbers)]
    return cost_of([DETLINT, "trace", "-o", to, *program], cwd=to.parent)


def diff_cost(first: Path, second: Path, cause: str | None = None) -> Cost:
    command: list[str | Path] = [DETLINT, "diff", "--output-format", "json", first, second]
    cost = cheapest(command, first.parent, exit_code=int(cause is not None))
    if cause and json.loads(cost.stdout)["divergence"]["cause"] != cause:
        raise RuntimeError(f"diff did not find the {cause}:\n{cost.stdout}")
    return cost


def cheapest(command: Sequence[str | Path], cwd: Path, exit_code: int = 0) -> Cost:
    costs = (cost_of(command, cwd=cwd, exit_codes=(exit_code,)) for _ in range(3))
    return min(costs, key=lambda cost: cost.cpu_seconds)


def _growth(what: str, count: int, scratch: Path) -> Iterator[Figure]:
    """Start-up is left in for `diff`, whose smaller run takes too little more to divide by."""
    traces = {size: scratch / f"{what}-{size}" for size in (2, count, 10 * count)}
    rounds = [
        [trace_cost(what, size, to=to).cpu_seconds for size, to in traces.items()] for _ in range(3)
    ]
    start, small, large = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{large - start:.1f} s and {small - start:.2f} s beyond start-up"
    ratio = (large - start) / (small - start)
    yield Figure(f"trace: ten times the {what}", ratio, at_most=12, detail=detail)
    small, large = (diff_cost(trace, trace).cpu_seconds for trace in list(traces.values())[1:])
    detail = f"{large:.2f} s and {small:.2f} s"
    yield Figure(f"diff: ten times the {what}", large / small, at_most=12, detail=detail)


def _worker_size(trace: Path) -> Figure:
    sizes = [
        facts.stat().st_size + facts.with_suffix(".events").stat().st_size
        for facts in trace.glob("*/*.facts")
    ]
    size = statistics.median(sizes) / 1e3
    return Figure("trace: a worker that draws four times", size, "kB", at_most=10)
