"""`detlint check` beside TorchFix and ruff, with its cache, on one file, and on growing input."""

import os
import shutil
import statistics
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmarks.corpus import unpacked_corpus
from benchmarks.measuring import DETLINT, Cost, Figure, cost_of

_FINDINGS = (0, 1)
_BESIDE_PEERS = ("controlnet-aux", "ultralytics")  # TorchFix would need half an hour for them all
_LARGE_PROJECT = ("ultralytics", "stable-baselines3")  # together about 100,000 lines
_EDITS = 9
_STEP = """\
noise_{n} = torch.randn_like(batch)
loss = model(batch + noise_{n}, scale).mean()
if loss > {n}:
    scale = scale / 2
total += loss.item()
"""
_LOOP = "def train_{n}(model, loader, scale):\n    total = 0\n    for batch in loader:\n"
_LIBRARY = """\
import torch
class Base(torch.nn.Module):
    def loss(self, x):
        return self(x).mean()
def start(seed):
    torch.manual_seed(seed)
def fit(model, loader):
    for x in loader:
        model.loss(x).backward()
"""
_MODEL = """\
import torch
from library import Base
class Net(Base):
    def __init__(self):
        self.layer = torch.nn.Linear(2, 1)
    def forward(self, x):
        return self.layer(x + torch.randn_like(x)) / x.norm().item()
"""
_SCRIPT = """\
import library
from model_{n} import Net
library.start({n})
library.fit(Net(), loader)
"""


def figures(scratch: Path) -> Iterator[Figure]:
    corpus = unpacked_corpus()
    files = sorted(corpus.rglob("*.py"))
    torchfix = _installed_torchfix(scratch)
    for name in _BESIDE_PEERS:
        yield from _beside_peers(shutil.copytree(_package(corpus, name), scratch / name), torchfix)
    yield from _whole_corpus(corpus, scratch)
    yield _one_file(files, scratch)
    yield _one_edit(corpus, scratch)
    yield _project_growth(scratch)
    yield _growth("functions in a file", _many_functions, scratch)
    yield _growth("lines in a function", _one_function, scratch)


def _package(corpus: Path, name: str) -> Path:
    return next(corpus.glob(f"{name}*"))


def _check(*arguments: str | Path, cwd: Path) -> Cost:
    return cost_of([DETLINT, "check", "--isolated", *arguments], cwd=cwd, exit_codes=_FINDINGS)


def _beside_peers(sample: Path, torchfix: Path) -> Iterator[Figure]:
    ruff = [str(Path(sys.executable).with_name("ruff")), "check", "--isolated", "--no-cache"]

    def short_runs() -> list[float]:
        """A shared machine can slow one of these by half, where the peer's long run evens out."""
        return [_check("--no-cache", "--jobs", "1", cwd=sample).cpu_seconds for _ in range(3)]

    before = short_runs()
    peer = cost_of([torchfix, "-j", "1", "."], cwd=sample, exit_codes=_FINDINGS).cpu_seconds
    ours = statistics.median(before + short_runs())
    limit = cost_of([*ruff, "--select", "NPY002"], cwd=sample, exit_codes=_FINDINGS).cpu_seconds

    detail = f"{peer:.1f} s and {ours:.2f} s of CPU; {sample.name}, {_lines(sample):,} lines"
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


def _median_torch_file(files: Iterable[Path]) -> Path:
    users_of_torch = [path for path in sorted(files) if b"import torch" in path.read_bytes()]
    return sorted(users_of_torch, key=lambda path: path.stat().st_size)[len(users_of_torch) // 2]


def _over_libcst(name: str, run: Callable[[int], Cost], rounds: int, at_most: float) -> Figure:
    importing = [sys.executable, "-c", "import libcst"]
    pairs = [(run(n).seconds, cost_of(importing, cwd=Path.cwd()).seconds) for n in range(rounds)]
    ours, floor = map(min, zip(*pairs, strict=True))
    detail = f"{ours:.3f} s and {floor:.3f} s, best of {rounds}"
    return Figure(
        f"check: {name} over importing libcst", ours / floor, at_most=at_most, detail=detail
    )


def _one_file(files: list[Path], scratch: Path) -> Figure:
    folder = scratch / "alone"
    folder.mkdir()
    ordinary = Path(shutil.copy(_median_torch_file(files), folder / "ordinary.py"))
    return _over_libcst("one file", lambda _: _check("--no-cache", ordinary, cwd=folder), 15, 2)


def _one_edit(corpus: Path, scratch: Path) -> Figure:
    """Each edit moves every line and adds a call, so the file's summary changes too."""
    project = scratch / "edited"
    for name in _LARGE_PROJECT:
        shutil.copytree(_package(corpus, name), project, dirs_exist_ok=True)
    path = _median_torch_file(project.rglob("*.py"))
    original = path.read_text("utf-8")
    _check(cwd=project)

    def edit_and_check(n: int) -> Cost:
        added = f"\ndef added_{n}(model, x):\n    return model(x)\n"
        path.write_text("#\n" * (n + 1) + original + added, "utf-8")
        return _check(path, cwd=project)

    return _over_libcst(f"one edit in {_lines(project):,} lines", edit_and_check, _EDITS, 3)


def _project_growth(scratch: Path) -> Figure:
    """Each script uses a model of its own, and a library that they all share."""

    def seconds(count: int) -> float:
        project = scratch / f"project_{count}"
        project.mkdir()
        (project / "library.py").write_text(_LIBRARY)
        for n in range(count):
            (project / f"model_{n}.py").write_text(_MODEL)
            (project / f"train_{n}.py").write_text(_SCRIPT.format(n=n))
        return min(_check("--no-cache", cwd=project).cpu_seconds for _ in range(2))

    return _tenfold("files in a project", seconds(1), seconds(150), seconds(1_500))


def _steps(numbers: range) -> str:
    return textwrap.indent("".join(_STEP.format(n=n) for n in numbers), " " * 8)


def _many_functions(count: int) -> str:
    return "".join(_LOOP.format(n=n) + _steps(range(n, n + 1)) for n in range(count))


def _one_function(count: int) -> str:
    return _LOOP.format(n=0) + _steps(range(count))


def _growth(what: str, program: Callable[[int], str], scratch: Path) -> Figure:
    folder = scratch / "grown"
    folder.mkdir(exist_ok=True)

    def seconds(count: int) -> float:
        (folder / "grown.py").write_text("import torch\n" + program(count))
        return min(_check("--no-cache", "grown.py", cwd=folder).cpu_seconds for _ in range(2))

    return _tenfold(what, seconds(1), seconds(500), seconds(5_000))


def _tenfold(what: str, start: float, small: float, large: float) -> Figure:
    detail = f"{large - start:.1f} s and {small - start:.2f} s beyond start-up"
    ratio = (large - start) / (small - start)
    return Figure(f"check: ten times the {what}", ratio, at_most=12, detail=detail)
