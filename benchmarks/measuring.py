"""What a command costs, and how a figure stands against its target."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

DETLINT = str(Path(sys.executable).with_name("detlint"))

# Linux counts the parent's memory at the fork in a child's peak, so a small process does the fork.
_METER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as out:
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=out)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float  # of the process and of every child that it waited for
    megabytes: float  # the peak of the largest of those processes
    stdout: str


@dataclass(frozen=True)
class Figure:
    """One line of the benchmark. Without a bound it is there for comparison."""

    name: str
    value: float
    unit: str = "x"
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""  # the measurements behind a ratio

    @property
    def met(self) -> bool:
        too_high = self.at_most is not None and self.value > self.at_most
        too_low = self.at_least is not None and self.value < self.at_least
        return not (too_high or too_low)


def cost_of(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    exit_codes: tuple[int, ...] = (0,),
    env: Mapping[str, str] | None = None,
) -> Cost:
    """Run `command` once. A command that fails has measured nothing, so that is an error."""
    with tempfile.TemporaryDirectory() as folder:
        readings = Path(folder, "readings")
        metered = [sys.executable, "-S", "-c", _METER, readings, *command]
        done = subprocess.run(metered, cwd=cwd, env=env, capture_output=True, text=True)
        if done.returncode not in exit_codes or not readings.exists():
            words = " ".join(map(str, command))
            raise RuntimeError(f"{words} ended with {done.returncode}:\n{done.stderr[-2000:]}")
        seconds, cpu_seconds, peak = map(float, readings.read_text().split())
    return Cost(seconds, cpu_seconds, peak * _BYTES_PER_RSS_UNIT / 1e6, done.stdout)
