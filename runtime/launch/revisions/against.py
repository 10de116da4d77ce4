"""`verify --against-rev`: does the working tree compute what a revision does?"""

from dataclasses import replace

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import Divergence, Evidence, Report
from detlint.runtime.launch import crashes, repeating
from detlint.runtime.launch.revisions import undoing
from detlint.runtime.launch.revisions.git import Repository
from detlint.runtime.launch.revisions.runs import RevisionRuns, Tried, revision_runs
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress
from detlint.runtime.record.options import Options
from detlint.runtime.store.trace import Trace


def verify_against(revision: str, plan: Plan, progress: Progress, runner: Runner) -> Report:
    repository = Repository.of_working_folder()
    commit = repository.commit(revision)
    with revision_runs(repository, plan, progress, runner) as runs:
        progress.say(f"Running the working tree, and then commit {commit}.")
        new = runs.run(None, "run1", "the working tree")
        if observation.failure(new.trace):
            return described(runs, crashes.report([new.trace], plan.settings, 2), new)
        old = runs.run(commit, "run2", commit.short, second=True)
        if observation.failure(old.trace):
            report = crashes.report([new.trace, old.trace], plan.settings, 2)
            return described(runs, report, new, old)
        report = compare(runs, new, old)
        if report.verdict != "diverged":
            return described(runs, report, new, old)
        progress.say("They differ. Running each again, to see whether it repeats itself.")
        for tried in (new, old):
            if unsteady := unless_it_repeats(runs, tried, report):
                return unsteady
        return explained(runs, report, new, old)


def compare(runs: RevisionRuns, new: Tried, old: Tried) -> Report:
    report = verdict.compare_runs([new.trace, old.trace], runs.plan.settings)
    if report.verdict == "diverged" or not (doubts := runs.doubts(new, old)):
        return report
    outcome = "The runs agree, but they did not see every change."
    unobserved = (*report.unobserved, *doubts)
    return replace(report, verdict="inconclusive", outcome=outcome, unobserved=unobserved)


def unless_it_repeats(runs: RevisionRuns, tried: Tried, difference: Report) -> Report | None:
    """Run it again. If the two runs differ, the report is on that, and not on `difference`."""
    name = f"{tried.trace.path.name}-again"
    again = runs.run(tried.commit, name, name.replace("-", " "))
    report = repeating.failure(tried.trace, again.trace, runs.plan.settings, tried.name, difference)
    if report is None:
        return None
    if report.divergence and runs.plan.rerun and not observation.failure(again.trace):
        report = replace(report, divergence=_cause(runs, report, tried, tried))
    notes = (f"Both runs are of {tried.name}.", *runs.notes(tried), *report.notes)
    return runs.as_in_tree(replace(report, notes=notes))


def explained(runs: RevisionRuns, report: Report, new: Tried, old: Tried) -> Report:
    """For two versions that differ, and that each repeat themselves."""
    found = report.divergence
    assert found
    if runs.plan.rerun and any(found.sides):  # no operator makes a file differ
        cause = _cause(runs, report, new, old)
        report = replace(report, divergence=cause, notes=(*_values(found, cause), *report.notes))
        if cause.evidence is Evidence.CONFIRMED:  # its runs had agreed by chance
            outcome = f"{repeating.sentence(new.name)} {report.outcome}"
            return described(
                runs, replace(report, verdict="inconclusive", outcome=outcome), new, old
            )
    return undoing.with_edits(runs, described(runs, report, new, old), new, old)


def described(runs: RevisionRuns, report: Report, *tried: Tried) -> Report:
    """Which run was which, and what the checkouts had in them."""
    which = ", and ".join(f"run {n} is {each.name}" for n, each in enumerate(tried, 1))
    notes = (f"R{which[1:]}.", *runs.notes(*tried), *report.notes)
    environment = {name: both for name, both in report.environment.items() if name != "commit"}
    return runs.as_in_tree(replace(report, notes=notes, environment=environment, newer_first=True))


def _cause(runs: RevisionRuns, report: Report, new: Tried, old: Tried) -> Divergence:
    def run(name: str, label: str, second: bool, options: Options, extra: dict[str, str]) -> Trace:
        return runs.rerun((old if second else new).commit, name, label, second, options, extra)

    assert report.divergence
    return runs.verification.investigation(report, run, new is old).cause(report.divergence)


def _values(first: Divergence, cause: Divergence) -> list[str]:
    """The two losses, say, which the search for their cause has left behind."""
    a, b = first.sides
    if not a or not b or cause.sides == first.sides or not len(a.numbers) == len(b.numbers) == 1:
        return []
    what = "loss" if a.operator == "loss" else "value"
    return [
        f"At step {first.step}, the {what} at {first.site} is {a.numbers[0]!r} in run 1 and "
        f"{b.numbers[0]!r} in run 2."
    ]
