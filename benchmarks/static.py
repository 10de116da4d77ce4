"""`detlint check` beside TorchFix and ruff, with its cache, on one file, and on growing input."""

import os
import random
import shutil
import statistics
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.corpus import unpacked_corpus
from benchmarks.measuring import DETLINT, Cost, Figure, cost_of

_FINDINGS = (0, 1)
_SAMPLED_FILES = 120  # TorchFix would need half an hour for all 2,598
_STEP = """\
noise_{n} = torch.randn_like(batch)
loss = model(batch + noise_{n}, scale).mean()
if loss > {n}:
    scale = scale / 2
total += loss.item()
"""
_LOOP = "def train_{n}(model, loader, scale):\n    total = 0\n    for batch in loader:\n"


def figures(scratch: Path) -> Iterator[Figure]:
    corpus = unpacked_corpus()
    files = sorted(corpus.rglob("*.py"))
    yield from _beside_peers(files, scratch)
    yield from _whole_corpus(corpus, scratch)
    yield _one_file(files, scratch)
    yield _growth("functions in a file", _many_functions, scratch)
    yield _growth("lines in a function", _one_function, scratch)


def _check(*arguments: str | Path, cwd: Path) -> Cost:
    return cost_of([DETLINT, "check", "--isolated", *arguments], cwd=cwd, exit_codes=_FINDINGS)


def _beside_peers(files: list[Path], scratch: Path) -> Iterator[Figure]:
    sample = scratch / "sample"
    sample.mkdir()
    for number, path in enumerate(random.Random(0).sample(files, _SAMPLED_FILES)):
        shutil.copy(path, sample / f"{number}_{path.name}")
    ruff = [str(Path(sys.executable).with_name("ruff")), "check", "--isolated", "--no-cache"]
    torchfix = _installed_torchfix(scratch)

    def short_runs() -> list[float]:
        """A shared machine can slow one of these by half, where the peer's long run evens out."""
        return [_check("--no-cache", "--jobs", "1", cwd=sample).cpu_seconds for _ in range(4)]

    before = short_runs()
    peer = cost_of([torchfix, "-j", "1", "."], cwd=sample, exit_codes=_FINDINGS).cpu_seconds
    ours = statistics.median(before + short_runs())
    limit = cost_of([*ruff, "--select", "NPY002"], cwd=sample, exit_codes=_FINDINGS).cpu_seconds

    detail = f"{peer:.1f} s and {ours:.2f} s of CPU, {_lines(sample):,} lines"
    yield Figure("check: speed beside TorchFix 0.7.0", peer / ours, at_least=25, detail=detail)
    yield Figure("check: ruff's speed beside ours", ours / limit, detail=f"{limit:.2f} s, one rule")


def _installed_torchfix(scratch: Path) -> Path:
    """It pins an older libcst, so it needs an environment of its own."""
    home = scratch / "torchfix"
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    install: list[str | Path] = [home / "bin/pip", "install", "--quiet", "torchfix==0.7.0"]
    cost_of(install, cwd=scratch)
    return home / "bin/torchfix"


def _lines(folder: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py"))


def _whole_corpus(corpus: Path, scratch: Path) -> Iterator[Figure]:
    copy = shutil.copytree(corpus, scratch / "corpus")
    cold = _check(cwd=copy)
    warm = min((_check(cwd=copy) for _ in range(3)), key=lambda cost: cost.seconds)
    if warm.stdout != cold.stdout:
        raise RuntimeError("the cache changed the report")
    detail = f"{cold.seconds:.1f} s and {warm.seconds:.2f} s, {_lines(copy):,} lines"
    gain, cores = cold.seconds / warm.seconds, cold.cpu_seconds / cold.seconds
    yield Figure("check: cold time over cached time", gain, at_least=20, detail=detail)
    yield Figure("check: cores kept busy", cores, unit="", detail=f"of {os.cpu_count()}")
    yield Figure("check: memory of the largest process", cold.megabytes, "MB", at_most=500)


def _one_file(files: list[Path], scratch: Path) -> Figure:
    users_of_torch = [path for path in files if b"import torch" in path.read_bytes()]
    median = sorted(users_of_torch, key=lambda path: path.stat().st_size)[len(users_of_torch) // 2]
    ordinary = Path(shutil.copy(median, scratch / "ordinary.py"))
    rounds = [
        (
            _check("--no-cache", ordinary, cwd=scratch).seconds,
            cost_of([sys.executable, "-c", "import libcst"], cwd=scratch).seconds,
        )
        for _ in range(15)
    ]
    ours, floor = map(min, zip(*rounds, strict=True))
    detail = f"{ours:.3f} s and {floor:.3f} s, best of {len(rounds)}"
    return Figure("check: one file over importing libcst", ours / floor, at_most=2, detail=detail)


def _steps(numbers: range) -> str:
    return textwrap.indent("".join(_STEP.format(n=n) for n in numbers), " " * 8)


def _many_functions(count: int) -> str:
    return "".join(_LOOP.format(n=n) + _steps(range(n, n + 1)) for n in range(count))


def _one_function(count: int) -> str:
    return _LOOP.format(n=0) + _steps(range(count))


def _growth(what: str, program: Callable[[int], str], scratch: Path) -> Figure:
    def seconds(count: int) -> float:
        (scratch / "grown.py").write_text("import torch\n" + program(count))
        return min(_check("--no-cache", "grown.py", cwd=scratch).cpu_seconds for _ in range(2))

    start, small, large = seconds(1), seconds(500), seconds(5_000)
    detail = f"{large - start:.1f} s and {small - start:.2f} s beyond start-up"
    ratio = (large - start) / (small - start)
    return Figure(f"check: ten times the {what}", ratio, at_most=12, detail=detail)
