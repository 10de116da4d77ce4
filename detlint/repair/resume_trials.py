"""Trials under `--resume`: an unbroken run and a resumed one, both with the patch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from detlint.repair.trials import Trial, Trials
from detlint.runtime.compare.report import Divergence
from detlint.runtime.launch.resume import verify_resume
from detlint.runtime.store.reader import read_trace


class ResumeTrials(Trials):
    """The two runs are short, and are always made together."""

    def compare(self, trial: Trial, runs: int = 2) -> Trial:
        return trial

    def prove(self, trial: Trial, runs: int) -> Trial:
        return trial

    def investigate(self, trial: Trial) -> Divergence | None:
        return trial.divergence

    def _add_run(self, trial: Trial, command: Sequence[str] | None = None) -> None:
        self._leftovers.put_away()
        plan = replace(self.plan, folder=self.plan.folder / trial.folder, options=trial.options)
        if command:
            plan = replace(plan, command=command)
        self._watch(trial)
        self._progress.say = lambda message: None  # it would be the same for every trial
        trial.report = verify_resume(plan, self._progress, self._runner)
        trial.has_hung = self._progress.has_struck
        trial.traces = [read_trace(Path(run.trace)) for run in trial.report.runs]
        for trace in trial.traces:
            self._program.learn(trace)
        self._leftovers.learn(trial.traces)

    def _limit(self, step: int | None) -> None:
        return None
