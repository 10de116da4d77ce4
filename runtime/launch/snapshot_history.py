"""The line behind a difference from a snapshot, from a commit that still gives its numbers."""

from dataclasses import replace
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.compare import observation
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.snapshots.digest import digest
from detlint.runtime.compare.snapshots.verdict import gives
from detlint.runtime.launch.revisions import against
from detlint.runtime.launch.revisions.git import FETCH_HISTORY, Commit, Repository
from detlint.runtime.launch.revisions.runs import RevisionRuns, Tried, revision_runs
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress
from detlint.runtime.store.snapshot import Entry


def explained(
    file: Path, report: Report, recorded: Entry, plan: Plan, progress: Progress, runner: Runner
) -> Report:
    """A report on two runs if there is such a commit, and else `report`, of its one run."""
    try:
        repository = Repository.of_working_folder()
        commits = _candidates(repository, file)
    except DetlintError:  # no git, or the snapshot is outside the repository
        return report
    tried = None
    with revision_runs(repository, plan, progress, runner) as runs:
        for commit in commits:
            progress.say(f"It differs. Running commit {commit}, to find the line.")
            old = runs.run(commit, commit.short, commit.short, second=True)
            if observation.failure(old.trace):
                continue
            if gives(digest(old.trace, plan.settings), recorded, plan.settings):
                return _against(runs, old, report) or report
            tried = commit
    if repository.is_shallow:
        note = f"To find the line, detlint needs an earlier commit: {FETCH_HISTORY}."
    elif tried and tried == commits[-1]:
        note = (
            f"Commit {tried}, which wrote the snapshot, does not give its numbers here either, "
            "so the cause may lie in the packages, the data or the machine."
        )
    else:
        return report
    return replace(report, notes=(note, *report.notes))


def _candidates(repository: Repository, file: Path) -> list[Commit]:
    """The version just before this one, which has the fewest edits, and the snapshot's own."""
    path = f":(literal){file.resolve()}"
    written = repository.lines("log", "-1", "--format=%H", "--", path)
    changed = repository.changed_files("HEAD", None)
    if not written or any(repository.top / name == file.resolve() for name in changed):
        return []
    head, *parents = repository.lines("rev-list", "--parents", "-1", "HEAD", "--")[0].split()
    last = [head] if changed else parents[:1]
    last = [c for c in last if repository.succeeds("merge-base", "--is-ancestor", written[0], c)]
    if repository.is_shallow and not changed and written == [head]:
        return []  # the history ends here, so any file seems to be this commit's
    return [repository.commit(each) for each in dict.fromkeys([*last, *written])]


def _against(runs: RevisionRuns, old: Tried, report: Report) -> Report | None:
    """`old` gives the snapshot's numbers on this machine, which is therefore not to blame."""
    new = runs.run(None, "working-tree", "the working tree")
    if observation.failure(new.trace):
        return None
    if unsteady := against.unless_it_repeats(runs, new, report):
        return unsteady
    found = against.compare(runs, new, old)
    if found.verdict != "diverged":
        return None
    found = against.explained(runs, found, new, old)
    assert report.divergence
    action = report.divergence.help
    notes = ("Run 2 gives the snapshot's numbers.", action[0].upper() + action[1:])
    return replace(found, notes=(*found.notes, *notes))
