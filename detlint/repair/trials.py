"""Running the program with a patch that exists only in a scratch folder."""

import itertools
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from detlint.repair.leftovers import Leftovers
from detlint.repair.observed import Observed
from detlint.repair.patch import Patch
from detlint.repair.program import Program
from detlint.repair.watchdog import Watchdog
from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import Divergence, Report
from detlint.runtime.launch import crashes
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress, Verification
from detlint.runtime.record.options import Options
from detlint.runtime.store.trace import Trace

PERTURBED = ("hash", "listing")
_RESULTS = "One run does more work, which changes no result. Verify it with --compare results."
_STEPS_BEYOND = 5
_LEAST_SAVED = 3 * 10**9  # nanoseconds; a short trial that agrees has to be made again in full


@dataclass(eq=False)
class Trial:
    """The runs of one patch."""

    patch: Patch
    options: Options
    folder: str
    is_short: bool
    traces: list[Trace] = field(default_factory=list)
    hash_seeds: list[int] = field(default_factory=list)
    report: Report | None = None  # None while there is nothing to compare
    is_investigated: bool = False
    has_hung: bool = False

    @cached_property
    def seen(self) -> Observed:
        return Observed(self.traces[:1], self.patch)

    @property
    def seen_in_both(self) -> Observed:
        """With the run that parted from the first."""
        numbers = self.report.pair if self.report and len(self.traces) > 1 else (1,)
        return Observed([self.traces[number - 1] for number in numbers], self.patch)

    @property
    def failed(self) -> bool:
        return any(map(observation.failure, self.traces))

    @property
    def divergence(self) -> Divergence | None:
        return self.report.divergence if self.report else None

    @property
    def agrees(self) -> bool:
        """Nothing that was recorded differs. The verdict may still be inconclusive."""
        return bool(self.report) and not self.divergence and not self.failed


class Trials:
    """Makes each trial once. Later runs get another hash seed and another order of listings."""

    def __init__(self, plan: Plan, program: Program, progress: Progress, runner: Runner) -> None:
        self.plan = replace(plan, perturb=tuple(dict.fromkeys((*plan.perturb, *PERTURBED))))
        self.run_count = 0
        self._program, self._progress, self._runner = program, Watchdog(progress), runner
        self._verification = Verification(self.plan, self._progress, runner)
        self._leftovers = Leftovers(plan.folder / "leftovers")
        self._made: dict[object, Trial] = {}
        self._latest: Trial | None = None
        own = os.environ.get("PYTHONHASHSEED", "")
        first = int(own) if own.isdigit() else 0
        self._hash_seeds = [(first + n) % 2**32 for n in range(2)]  # those that last parted
        self._unused_seeds = (seed % 2**32 for seed in itertools.count(first + 2))

    def start(
        self, patch: Patch, step: int | None = None, command: Sequence[str] | None = None
    ) -> Trial:
        """The first run, which ends soon after `step` if that saves time."""
        limit = self._limit(step)
        key = frozenset((name, patch.text(name)) for name in patch.rows), limit, *(command or ())
        if key not in self._made:
            name = f"trial{len(self._made)}"
            options = self.plan.options._replace(
                patched=self._scratch_copies(patch, self.plan.folder / name),
                max_steps=limit or self.plan.options.max_steps,
            )
            self._made[key] = Trial(patch, options, name, limit is not None)
            self._add_run(self._made[key], command)
        return self._made[key]

    def compare(self, trial: Trial, runs: int = 2) -> Trial:
        """Adds runs until there are so many, or one fails or parts from the first."""
        while len(trial.traces) < runs and (trial.agrees or not trial.report):
            self._add_run(trial)
        if trial.report and trial.divergence:
            self._hash_seeds = [trial.hash_seeds[number - 1] for number in trial.report.pair]
        return trial

    def prove(self, trial: Trial, runs: int) -> Trial:
        self._progress.say(f"Proving the patch with {runs} runs.")
        return self.compare(trial, runs)

    def investigate(self, trial: Trial) -> Divergence | None:
        """What `verify` would say of the trial, after the reruns that it makes to find a cause."""
        report, found = trial.report, trial.divergence
        if not report or not found or not self.plan.rerun or trial.is_investigated:
            return found
        trial.is_investigated = True

        def run(
            name: str, label: str, second: bool, options: Options, extra: dict[str, str]
        ) -> Trace:
            self.run_count += 1
            extra = {"PYTHONHASHSEED": str(self._hash_seeds[second]), **extra}
            options = options._replace(patched=trial.options.patched)
            return self._verification.run(f"{trial.folder}/{name}", label, second, options, extra)

        plan = self.plan
        one_program = not plan.against or list(plan.against) == list(plan.command)
        found = self._verification.investigation(report, run, one_program).cause(found)
        trial.report = replace(report, divergence=found)
        return found

    def discard_all_but(self, *kept: Trial) -> None:
        for trial in self._made.values():
            if trial not in kept:
                shutil.rmtree(self.plan.folder / trial.folder, ignore_errors=True)

    def _add_run(self, trial: Trial, command: Sequence[str] | None = None) -> None:
        if trial is not self._latest:
            self._leftovers.put_away()
            self._verification.forget_earlier_runs()
        self._latest = trial
        self.run_count += 1
        number, traces = len(trial.traces), trial.traces
        unused = (seed for seed in self._hash_seeds if seed not in trial.hash_seeds)
        trial.hash_seeds.append(next(itertools.chain(unused, self._unused_seeds)))
        self._watch(trial)
        trace = self._verification.run(
            f"{trial.folder}/run{number + 1}",
            f"run {self.run_count}",
            number > 0,
            trial.options,
            {"PYTHONHASHSEED": str(trial.hash_seeds[-1])},
            traces[0] if traces and self._verification.may_stop_early() else None,
            command,
        )
        trial.has_hung = self._progress.has_struck
        traces.append(trace)
        self._program.learn(trace)
        self._leftovers.learn(traces)
        if trial.failed:
            trial.report = crashes.report(traces, self.plan.settings, len(traces))
        elif number:
            trial.report = self._verdict(traces)

    def _watch(self, trial: Trial) -> None:
        self._progress.watch(self.plan.folder / trial.folder if trial.patch.repairs else None)

    def _verdict(self, traces: list[Trace]) -> Report:
        """A variant, or a run that fills a cache, may do more work that moves nothing else."""
        settings = self.plan.settings
        report = verdict.compare_runs(traces, settings)
        found = report.divergence
        is_extra = found and (
            self.plan.against or (report.leftovers and found.cause == "extra-draw")
        )
        is_unseeded = any(hazard.kind == "unseeded" for hazard in report.hazards)
        if not is_extra or is_unseeded or settings.scope != "all":
            return report
        results = verdict.compare_runs(traces, replace(settings, scope="results"))
        return report if results.divergence else replace(results, notes=(*results.notes, _RESULTS))

    def _scratch_copies(self, patch: Patch, folder: Path) -> tuple[tuple[str, str], ...]:
        folder.mkdir(parents=True, exist_ok=True)
        copies = []
        for number, change in enumerate(self._program.written(patch)):
            copy = folder.resolve() / f"{number}-{change.path.name}.patched"
            copy.write_bytes(change.new)
            copies.append((os.path.realpath(change.path), str(copy)))
        return tuple(copies)

    def _limit(self, step: int | None) -> int | None:
        if step is None or not self._made or self.plan.settings.step_offset:
            return None
        limit, unpatched = step + _STEPS_BEYOND, next(iter(self._made.values())).traces[0]
        for process in unpatched.processes:
            times = process.events["time"][process.step_ends]
            if len(times) > limit and times[-1] - times[limit] > _LEAST_SAVED:
                return limit
        return None
