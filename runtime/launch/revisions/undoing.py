"""Finding the edit that changes the numbers, by running the new version with edits undone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import Blame, Divergence, Edit, Evidence, Report
from detlint.runtime.launch import repeating
from detlint.runtime.launch.revisions.changes import Changes
from detlint.runtime.launch.revisions.edit_groups import beyond_renames, grouped_hunks
from detlint.runtime.launch.revisions.edits import Hunk, hunks_of
from detlint.runtime.launch.revisions.runs import RevisionRuns, Tried

_MOST_RUNS = 12
_MOST_CRASHES = 3
_STEPS_BEYOND = 5
_WORTH_CUTTING = 50  # steps; runs that are cut short need one more, to be compared with
_MOST_FOR_ONE_LINE = 3  # hunks; of more that go together, the first is no answer


class Culprit(NamedTuple):
    """Some neighbours in a list of changes."""

    changes: range
    is_alone: bool  # undoing nothing else gives the old numbers


def search(count: int, restores: Callable[[range], bool | None]) -> Culprit | None:
    """Among `count` changes, the likeliest first. `restores` says whether undoing some of them
    gives the old numbers, or None if the program then fails."""
    known: dict[range, bool | None] = {}

    def test(undone: range) -> bool | None:
        if undone not in known:
            known[undone] = restores(undone)
        return known[undone]

    low, high = 0, count  # undoing `low` of them is too little, and `high` should be enough
    while splits := [n for n in range(low + 1, high) if range(n) not in known]:
        if len(known) + 2 >= _MOST_RUNS or list(known.values()).count(None) >= _MOST_CRASHES:
            return None
        split = min(splits, key=lambda n: abs(2 * n - low - high)) if known else 1
        if (restored := test(range(split))) is not None:
            low, high = (low, split) if restored else (split, high)
    if test(range(low, high)):
        return Culprit(range(low, high), is_alone=True)
    return Culprit(range(low, high), is_alone=False) if test(range(high)) else None


def with_edits(runs: RevisionRuns, report: Report, new: Tried, old: Tried) -> Report:
    """With the edit to blame, or else all that may be. Its paths must be the user's own."""
    found = report.divergence
    assert found
    changes = runs.changes(new, old)
    hunks = _nearest_first([hunk for file in changes.edited for hunk in hunks_of(file)], found)
    culprit, extent = None, ""
    if hunks and runs.plan.rerun:
        runs.progress.say("Undoing edits, to see which one changes the numbers.")
        groups = grouped_hunks(hunks)
        experiment = _Experiment(runs, changes, groups, report, new, old)
        culprit = search(len(groups), experiment.restores) if experiment.is_fair() else None
        extent = experiment.extent
    if culprit is None:
        hunks += (hunk for file in changes.added for hunk in hunks_of(file))
        return replace(report, edits=_edits(_nearest_first(hunks, found)))
    blamed = [hunk for number in culprit.changes for hunk in groups[number]]
    likeliest = beyond_renames(blamed) or blamed
    edits = _edits(list(dict.fromkeys([*likeliest, *blamed])))
    if not culprit.is_alone:
        return replace(report, edits=edits, blame=Blame.PARTLY)
    if any(_is_at(edit, found) for edit in _edits(likeliest)):
        found = replace(found, evidence=Evidence.CONFIRMED)
    elif len(likeliest) <= _MOST_FOR_ONE_LINE:
        found = _caused_by(edits[0], found, extent)
    return replace(report, divergence=found, edits=edits, blame=Blame.ALONE)


class _Experiment:
    """Runs of the new version with some edits undone, each compared with the old version."""

    def __init__(
        self,
        runs: RevisionRuns,
        changes: Changes,
        groups: list[list[Hunk]],
        sought: Report,
        new: Tried,
        old: Tried,
    ) -> None:
        self._runs, self._changes, self._groups = runs, changes, groups
        self._sought, self._commit, self._count = sought, new.commit, 0
        self._options, self._reference, self.extent = runs.plan.options, old.trace, ""
        assert sought.divergence
        limit = (sought.divergence.step or 0) + _STEPS_BEYOND
        if repeating.is_in_numbers(sought) and old.trace.step_count > limit + _WORTH_CUTTING:
            self._options = self._options._replace(max_steps=limit)
            self._reference = runs.rerun(
                old.commit, "unedited", "without the edits", True, self._options, {}
            )
            self.extent = f" through step {limit - 1}"

    def is_fair(self) -> bool:
        """Cutting the runs short, or putting back a file, must not hide the difference itself."""
        has_moved = any(file.name != file.old_name for file in self._changes.edited)
        is_plain = not (self.extent or has_moved or self._changes.removed)
        return is_plain or self.restores(range(0)) is False

    def restores(self, undone: range) -> bool | None:
        runs, hunks = self._runs, [hunk for number in undone for hunk in self._groups[number]]
        files = dict(self._changes.removed)
        for file in self._changes.edited:
            own = [hunk for hunk in hunks if hunk.file is file]
            # A file that has moved is put in both places, so that either import finds it.
            content = file.with_undone(own) if own else file.after
            files.update(dict.fromkeys((file.name, file.old_name), content))
        self._count += 1
        name, label = f"undone{self._count}", f"undoing edits, run {self._count}"
        trace = runs.rerun(self._commit, name, label, False, self._options, {}, files)
        if observation.failure(trace) or observation.blind_spots(trace):
            return None
        report = verdict.compare_runs([trace, self._reference], runs.plan.settings)
        if repeating.shows(report, self._sought):
            return False
        return True if report.compared else None


def _caused_by(edit: Edit, found: Divergence, extent: str) -> Divergence:
    """What the traces blame is then only where the edit shows."""
    seen = found.known or found
    message = f"with this edit undone, and no other, the difference is gone{extent}."
    if seen.evidence is not Evidence.SUSPECTED:
        place = seen.origin or seen.site
        message += f" It shows{f' at {place}' if place else ''}: {seen.message}"
    return replace(
        seen,
        message=message,
        help="undo the edit, unless the numbers are meant to change",
        origin=edit.place,
        evidence=Evidence.CONFIRMED,
        rule=None,
        culprit=None,
        caller=None,
    )


def _is_at(edit: Edit, found: Divergence) -> bool:
    """By its text, since the origin may be a line of either version."""
    place = found.origin
    if place is None or not place.text:
        return False
    is_new = (place.file, place.line, place.text) == (*edit.place[:2], edit.place.text)
    return is_new or (place.text == edit.before and not edit.place.text)


def _distance(edit: Edit, found: Divergence) -> tuple[int, int]:
    if _is_at(edit, found):
        return 0, 0
    for rank, place in enumerate((found.origin, found.caller, found.site), 1):
        if place and place.file == edit.place.file:
            return rank, abs(place.line - edit.place.line)
    return 4, 0


def _nearest_first(hunks: Sequence[Hunk], found: Divergence) -> list[Hunk]:
    return sorted(hunks, key=lambda hunk: min(_distance(edit, found) for edit in hunk.edits))


def _edits(hunks: Sequence[Hunk]) -> tuple[Edit, ...]:
    return tuple(edit for hunk in hunks for edit in hunk.edits)
