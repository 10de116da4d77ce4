"""`detlint bisect`: the first commit that changes the numbers."""

import math
from dataclasses import replace

from detlint.errors import DetlintError
from detlint.runtime.compare import observation
from detlint.runtime.compare.report import Bisection, Report
from detlint.runtime.launch import crashes, repeating
from detlint.runtime.launch.revisions import against
from detlint.runtime.launch.revisions.git import FETCH_HISTORY, Commit, Repository
from detlint.runtime.launch.revisions.runs import RevisionRuns, Tried, revision_runs
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress
from detlint.runtime.store.reader import read_trace


def ends_of(span: str) -> tuple[Repository, Commit, Commit]:
    first, dots, last = span.partition("..")
    if not first or not dots or last.startswith("."):
        raise DetlintError(f"{span}: give the commits as GOOD..BAD, such as v1.0..HEAD")
    repository = Repository.of_working_folder()
    last = last or "HEAD"
    good, bad = repository.commit(first), repository.commit(last)
    if good == bad:
        raise DetlintError(f"{span}: both are commit {good.short}")
    if repository.succeeds("merge-base", "--is-ancestor", good.id, bad.id):
        return repository, good, bad
    advice = f"start from `git merge-base {first} {last}`"
    if repository.succeeds("merge-base", "--is-ancestor", bad.id, good.id):
        advice = f"did you mean {last}..{first}?"
    elif repository.is_shallow:
        advice = f"this clone is shallow, so {FETCH_HISTORY}"
    raise DetlintError(f"{span}: {first} is not an ancestor of {last}; {advice}")


def bisect(
    ends: tuple[Repository, Commit, Commit], plan: Plan, progress: Progress, runner: Runner
) -> Report:
    repository, good, bad = ends
    with revision_runs(repository, plan, progress, runner) as runs:
        report = _Search(runs, good, bad).report()
    return report if report.bisection else replace(report, bisection=Bisection())


class _Search:
    """Every commit is compared with the good end. Git chooses which one to try next."""

    def __init__(self, runs: RevisionRuns, good: Commit, bad: Commit) -> None:
        self._runs, self._git, self._say = runs, runs.repository, runs.progress.say
        self._good = [good]  # in the order in which they were found
        self._bad = bad
        self._tried = {good.id, bad.id}
        self._skipped: list[str] = []

    def report(self) -> Report:
        runs = self._runs
        self._say(f"Running both ends of {len(self._suspects()):,} commits.")
        ends = []
        for end in (self._good[0], self._bad):
            ends.append(tried := self._run(end))
            if observation.failure(tried.trace):
                report = crashes.report([tried.trace], runs.plan.settings, 1)
                outcome = f"{report.outcome} Both ends of the range have to run."
                return against.described(runs, replace(report, outcome=outcome), tried)
        reference, bad = ends
        difference = against.compare(runs, bad, reference)
        if difference.verdict != "diverged":
            return against.described(runs, difference, bad, reference)
        self._say(f"{difference.outcome} Checking that the good end repeats itself.")
        if unsteady := against.unless_it_repeats(runs, reference, difference):
            return unsteady
        while commit := self._next():
            self._try(commit, reference, difference)
        return self._conclusion()

    def _run(self, commit: Commit) -> Tried:
        self._tried.add(commit.id)
        return self._runs.run(commit, commit.short, commit.short)

    def _stored(self, commit: Commit) -> Tried:
        """Traces are read again when they are needed, so that only a few are in memory."""
        return Tried(commit, read_trace(self._runs.plan.folder / commit.short))

    def _list(self, *options: str) -> list[str]:
        span = (self._bad.id, *(f"^{good.id}" for good in self._good))
        return [line.split()[0] for line in self._git.lines("rev-list", *options, *span, "--")]

    def _suspects(self) -> list[str]:
        """The best to try come first. One that descends from no good commit proves nothing by
        differing: its branch may have begun before some older change."""
        return self._list("--bisect-all", "--ancestry-path")

    def _next(self) -> Commit | None:
        untried = [each for each in self._suspects() if each not in self._tried]
        if not untried and len(self._list()) > len(self._suspects()):
            # A merge is to blame. If its branch began with good numbers, that can be searched.
            starts = [each[1:] for each in self._list("--boundary") if each.startswith("-")]
            untried = [each for each in starts if each not in self._tried]
        return self._git.commit(untried[0]) if untried else None

    def _try(self, commit: Commit, reference: Tried, sought: Report) -> None:
        suspects = self._suspects()
        tried = self._run(commit)
        if failure := observation.failure(tried.trace):
            self._skip(commit, f"it {failure}")
            return
        report = against.compare(self._runs, tried, reference)
        if repeating.shows(report, sought):
            self._bad = commit if commit.id in suspects else self._bad
            outcome = "differs"
        elif not report.compared or observation.blind_spots(tried.trace):
            self._skip(commit, "its run cannot be compared")
            return
        else:
            self._good.append(commit)
            outcome = "the same"
        left = len(self._suspects())
        more = f"; {left:,} commits left, and about {math.ceil(math.log2(left))} to try" * (
            left > 1
        )
        self._say(f"{commit}: {outcome}{more}.")

    def _skip(self, commit: Commit, reason: str) -> None:
        self._skipped.append(commit.id)
        self._say(f"{commit}: skipped, since {reason}.")

    def _conclusion(self) -> Report:
        runs, culprit = self._runs, self._bad
        new, old = self._stored(culprit), self._stored(self._nearest_good())
        self._say(f"Found {culprit}. Looking for the cause.")
        report = against.compare(runs, new, old)
        if report.verdict == "diverged":
            unsteady = against.unless_it_repeats(runs, new, report)
            report = unsteady or against.explained(runs, report, new, old)
        else:  # both were compared with the good end, and a tolerance may let these two agree
            report = against.described(runs, report, new, old)
        others = [each for each in self._suspects() if each != culprit.id]
        candidates = tuple(str(self._git.commit(each)) for each in others)
        found = Bisection(culprit.id, str(culprit), tuple(self._skipped), candidates)
        return replace(report, bisection=found)

    def _nearest_good(self) -> Commit:
        def distance(good: Commit) -> tuple[bool, int]:
            ahead, behind = self._git.lines(
                "rev-list", "--left-right", "--count", f"{good.id}...{self._bad.id}"
            )[0].split()
            return ahead != "0", int(behind)

        return min(self._good, key=distance)
