"""Running a program several times, comparing the runs, and rerunning it to find a cause."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from detlint.errors import DetlintError
from detlint.runtime.compare import verdict
from detlint.runtime.compare.causes import operators
from detlint.runtime.compare.causes import results as result_causes
from detlint.runtime.compare.report import Divergence, Leftover, Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.launch.run import Outcome, Runner
from detlint.runtime.launch.stdin import Replay
from detlint.runtime.record.options import Options
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace

PERTURBATIONS = ("hash", "listing", "threads", "global-rng")
_FROM_THE_START_BELOW = 20  # steps; the cause may be as old as the model
_STEPS_BEYOND = 5  # what is timing's doing may come a little later the next time


class Progress(Protocol):
    def say(self, message: str) -> None: ...
    def tick(self, label: str, seconds: float, size: int) -> None: ...
    def clear(self) -> None: ...


@dataclass(frozen=True)
class Plan:
    command: Sequence[str]
    folder: Path
    options: Options
    settings: Settings
    against: Sequence[str] | None = None
    runs: int = 2
    before_each: str | None = None
    rerun: bool = True
    perturb: tuple[str, ...] = ()


def verify(plan: Plan, progress: Progress, runner: Runner) -> Report:
    return _Verification(plan, progress, runner).report()


class _Verification:
    def __init__(self, plan: Plan, progress: Progress, runner: Runner) -> None:
        self._plan = plan
        self._progress = progress
        self._runner = runner
        self._stdin = Replay()
        self._began: int | None = None

    def report(self) -> Report:
        plan = self._plan
        more = ", and up to 4 more times if a cause has to be found" if plan.rerun else ""
        self._progress.say(f"Running the program {plan.runs} times{more}.")
        traces = [
            self._run(f"run{n + 1}", f"run {n + 1} of {plan.runs}", n > 0, plan.options)
            for n in range(plan.runs)
        ]
        report = verdict.compare_runs(traces, plan.settings)
        found = report.divergence
        if found and not found.settled and plan.rerun and report.verdict == "diverged":
            report = replace(report, divergence=self._investigate(found, report.leftovers))
        return report

    def _investigate(self, found: Divergence, leftovers: tuple[Leftover, ...]) -> Divergence:
        step = found.step or 0
        self._progress.say(f"Step {step} differs, and no draw explains it: hashing every operator.")
        limit = min(step + _STEPS_BEYOND, self._plan.options.max_steps or step + _STEPS_BEYOND)
        bounded = self._plan.options._replace(results=True, every=1, max_steps=limit)
        # A whole step early: the results before this one may have agreed only by rounding.
        start = 0 if step < _FROM_THE_START_BELOW else step - self._plan.options.every
        passes = [
            self._run(
                f"operators{n + 1}",
                f"operator pass {n + 1} of 2",
                n > 0,
                self._shifted(bounded._replace(operators_from=start, filler=n), n > 0),
            )
            for n in range(2)
        ]
        closer = operators.explain(passes[0], passes[1], self._plan.settings)
        if closer is None:
            return result_causes.not_repeated(found, leftovers)
        if not closer.settled and self._agrees_with_fixed_hash_seed(bounded):
            return result_causes.blame_string_hashes(closer)
        return closer

    def _shifted(self, options: Options, second: bool) -> Options:
        """A resumed process counts its steps from zero."""
        offset = self._plan.settings.step_offset if second else 0
        return options._replace(
            operators_from=max(0, (options.operators_from or 0) - offset),
            max_steps=max(1, (options.max_steps or 0) - offset),
        )

    def _agrees_with_fixed_hash_seed(self, options: Options) -> bool:
        if self._plan.against or (_hash_seed() is not None and "hash" not in self._plan.perturb):
            return False
        self._progress.say("Trying a fixed PYTHONHASHSEED.")
        probes = [
            self._run(f"probe{n + 1}", f"probe {n + 1} of 2", n > 0, options, PYTHONHASHSEED="0")
            for n in range(2)
        ]
        return verdict.compare_runs(probes, self._plan.settings).verdict == "identical"

    def _run(self, name: str, label: str, second: bool, options: Options, **extra: str) -> Trace:
        plan, trace = self._plan, self._plan.folder / name
        self._reset()
        now = time.time_ns()
        options = options._replace(
            perturb=plan.perturb if second else (),
            earlier_runs=(self._began, now) if self._began else None,
        )
        scratch = _fresh_folder(plan.folder, name)
        # By the file system's clock, which is coarser than ours and may be another machine's.
        self._began = self._began or os.stat(scratch).st_mtime_ns + 1
        variables = {"DETLINT_RUN_DIR": scratch, **_perturbed(options.perturb), **extra}
        with self._stdin.for_one_run() as stdin:
            outcome = self._runner(
                plan.against if second and plan.against else plan.command,
                trace,
                options,
                capture=True,
                stdin=stdin,
                variables=variables,
                on_tick=lambda seconds, size: self._progress.tick(label, seconds, size),
            )
        self._progress.clear()
        with contextlib.suppress(OSError):
            os.rmdir(scratch)  # only if the program left it empty
        _stop_if_interrupted(outcome, label, trace)
        return read_trace(trace)

    def _reset(self) -> None:
        command = self._plan.before_each
        if command:
            status = subprocess.call(command, shell=True, stdin=subprocess.DEVNULL, stdout=2)
            if status:
                raise DetlintError(f"--before-each `{command}` exited with status {status}")


def _fresh_folder(parent: Path, name: str) -> str:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return tempfile.mkdtemp(prefix=f"{name}-files-", dir=parent.resolve())
    except OSError as error:
        raise DetlintError(f"{parent}: cannot write a trace here: {error.strerror}") from None


def _stop_if_interrupted(outcome: Outcome, label: str, trace: Path) -> None:
    if {signal.SIGINT, signal.SIGTERM} & set(outcome.signals):
        raise DetlintError(f"interrupted in {label}; what it recorded is in {trace}")


def _hash_seed() -> int | None:
    seed = os.environ.get("PYTHONHASHSEED", "")
    return int(seed) if seed.isdigit() else None


def _perturbed(perturb: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    if "hash" in perturb:
        variables["PYTHONHASHSEED"] = str(((_hash_seed() or 0) + 1) % 2**32)
    if "threads" in perturb:
        single = os.environ.get("OMP_NUM_THREADS") == "1" or (os.cpu_count() or 1) == 1
        for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            variables[name] = "2" if single else "1"
    return variables
