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
from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.launch import crashes, early_stop, program
from detlint.runtime.launch.probes import Scope
from detlint.runtime.launch.reruns import Investigation, Run
from detlint.runtime.launch.run import Outcome, Runner
from detlint.runtime.launch.stdin import Replay
from detlint.runtime.record.options import Options
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace

PERTURBATIONS = ("hash", "listing", "threads", "global-rng")


class Progress(Protocol):
    """Where `verify` says what it is doing."""

    def say(self, message: str) -> None: ...
    def tick(self, label: str, seconds: float, size: int) -> None: ...
    def clear(self) -> None: ...


@dataclass(frozen=True)
class Plan:
    """What to run, how often, and how to compare it."""

    command: Sequence[str]
    folder: Path
    options: Options
    settings: Settings
    against: Sequence[str] | None = None
    runs: int = 2
    before_each: str | None = None
    rerun: bool = True
    perturb: tuple[str, ...] = ()
    stop_early: bool = True  # a later run of the same program, once the answer is settled


def verify(plan: Plan, progress: Progress, runner: Runner) -> Report:
    return Verification(plan, progress, runner).report()


class Verification:
    """The runs of one plan, which share their input and know when the first began."""

    def __init__(self, plan: Plan, progress: Progress, runner: Runner) -> None:
        self._plan = plan
        self._progress = progress
        self._runner = runner
        self._stdin = Replay()
        self._began: int | None = None

    def report(self) -> Report:
        plan = self._plan
        more = ", and again if a cause has to be found" if plan.rerun else ""
        self._progress.say(f"Running the program {plan.runs} times{more}.")
        traces: list[Trace] = []
        for n in range(plan.runs):
            label = f"run {n + 1} of {plan.runs}"
            first = traces[0] if traces and self.may_stop_early() else None
            traces.append(self.run(f"run{n + 1}", label, n > 0, plan.options, {}, first))
            if observation.failure(traces[-1]):
                return crashes.report(traces, plan.settings, plan.runs)
            if traces[-1].cut_short_at is not None:
                break
        report = verdict.compare_runs(traces, plan.settings)
        if traces[-1].cut_short_at is not None:
            notes = early_stop.notes(traces[-1], len(traces), plan.runs)
            report = replace(report, notes=(*report.notes, *notes))
        if program.EDITED in (commit := traces[0].launches[0].commit or ""):
            note = f"The working tree has uncommitted edits to commit {commit.split()[0]}."
            report = replace(report, notes=(*report.notes, note))
        if report.divergence and plan.rerun and report.verdict == "diverged":
            one_program = not plan.against or list(plan.against) == list(plan.command)
            search = self.investigation(report, self.run, one_program)
            report = replace(report, divergence=search.cause(report.divergence))
        return report

    def may_stop_early(self) -> bool:
        """Another program's later steps may hold hazards. All dumps and syncs are wanted."""
        plan = self._plan
        is_whole_wanted = (
            plan.against or plan.options.dump or plan.options.syncs or plan.settings.step_offset
        )
        has_results = plan.options.results and plan.settings.scope != "draws"
        return plan.stop_early and has_results and not is_whole_wanted

    def investigation(self, report: Report, run: Run, one_program: bool) -> Investigation:
        plan = self._plan
        scope = Scope(
            hash_seed=_hash_seed() is None or "hash" in plan.perturb,
            anything=one_program and not report.leftovers,
            one_program=one_program,
        )
        say = self._progress.say
        options = plan.options._replace(every=max(plan.options.every, report.weight_interval))
        return Investigation(options, plan.settings, scope, report.leftovers, run, say)

    def run(
        self,
        name: str,
        label: str,
        second: bool,
        options: Options,
        extra: dict[str, str],
        first: Trace | None = None,
        command: Sequence[str] | None = None,
    ) -> Trace:
        """Given the `first` run, this one is compared with it as it goes, and may be stopped."""
        plan, trace = self._plan, self._plan.folder / name
        stop = early_stop.EarlyStop(first, trace, plan.settings) if first else None
        self.reset()
        now = time.time_ns()
        options = options._replace(
            perturb=plan.perturb if second else (),
            stoppable=first is not None,
            earlier_runs=(self._began, now) if self._began else None,
        )
        scratch = fresh_folder(plan.folder, name)
        # By the file system's clock, which is coarser than ours and may be another machine's.
        self._began = self._began or os.stat(scratch).st_mtime_ns + 1
        variables = {"DETLINT_RUN_DIR": scratch, **_perturbed(options.perturb), **extra}

        def on_tick(seconds: float, size: int) -> None:
            self._progress.tick(label, seconds, size)
            if stop:
                stop.check()

        with self._stdin.for_one_run() as stdin, stop or contextlib.nullcontext():
            outcome = self._runner(
                command or (plan.against if second and plan.against else plan.command),
                trace,
                options,
                capture=True,
                stdin=stdin,
                variables=variables,
                on_tick=on_tick,
            )
        self._progress.clear()
        with contextlib.suppress(OSError):
            os.rmdir(scratch)  # only if the program left it empty
        _stop_if_interrupted(outcome, label, trace)
        return read_trace(trace)

    def forget_earlier_runs(self) -> None:
        """What they wrote no longer counts as left over."""
        self._began = None

    def reset(self) -> None:
        command = self._plan.before_each
        if command:
            status = subprocess.call(command, shell=True, stdin=subprocess.DEVNULL, stdout=2)
            if status:
                raise DetlintError(f"--before-each `{command}` exited with status {status}")


def fresh_folder(parent: Path, name: str) -> str:
    try:
        parent.mkdir(parents=True, exist_ok=True)
        return tempfile.mkdtemp(prefix=f"{name}-files-", dir=parent.resolve())
    except OSError as error:
        raise DetlintError(f"{parent}: cannot write a trace here: {error.strerror}") from None


def _stop_if_interrupted(outcome: Outcome, label: str, trace: Path) -> None:
    if {signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", None)} & set(outcome.signals):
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
