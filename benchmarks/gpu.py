"""What `trace` costs on a real accelerator. It is run only when it is named."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.device import time_ratio
from benchmarks.measuring import Figure


def figures(scratch: Path) -> Iterator[Figure]:
    ratio, step = time_ratio("billion", 7, scratch, repeats=False)
    detail = f"{step * 1e3:.0f} ms a step untraced"
    yield Figure("trace: a billion parameters on a GPU", ratio, at_most=1.05, detail=detail)
