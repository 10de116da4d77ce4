"""Runs of one command at several revisions, and what a pair of them has to do with git."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from detlint.runtime.compare.report import Report
from detlint.runtime.launch import program
from detlint.runtime.launch.revisions.changes import Changes, changes
from detlint.runtime.launch.revisions.checkout import Checkout, scratch_checkout
from detlint.runtime.launch.revisions.git import LOCATING_VARIABLES, Commit, Repository
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress, Verification
from detlint.runtime.record.options import Options
from detlint.runtime.store.caches import is_beneath
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.trace import Trace

_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".rs")
_MOST_NAMED = 5
_Data = TypeVar("_Data")


@dataclass(frozen=True)
class Tried:
    """A run of a commit, or of the working tree."""

    commit: Commit | None
    trace: Trace

    @property
    def name(self) -> str:
        return f"commit {self.commit}" if self.commit else "the working tree"


@contextlib.contextmanager
def revision_runs(
    repository: Repository, plan: Plan, progress: Progress, runner: Runner
) -> Iterator["RevisionRuns"]:
    with scratch_checkout(repository, plan.folder.resolve()) as checkout:
        yield RevisionRuns(checkout, plan, progress, runner)


class RevisionRuns:
    def __init__(self, checkout: Checkout, plan: Plan, progress: Progress, runner: Runner) -> None:
        self.plan, self.progress, self.repository = plan, progress, checkout.repository
        self._checkout = checkout
        self._edited_head = program.commit() or ""
        command = [checkout.moved(word) for word in plan.command]
        moved = replace(plan, command=command, folder=plan.folder.resolve())
        self.verification = Verification(moved, progress, runner)
        self._variables = {
            name: checkout.moved(value)
            for name, value in os.environ.items()
            if name not in LOCATING_VARIABLES and checkout.moved(value) != value
        } | {"PWD": str(checkout.folder)}

    def run(self, commit: Commit | None, name: str, label: str, second: bool = False) -> Tried:
        return Tried(commit, self.rerun(commit, name, label, second, self.plan.options, {}))

    def rerun(
        self,
        commit: Commit | None,
        name: str,
        label: str,
        second: bool,
        options: Options,
        variables: dict[str, str],
        files: Mapping[str, bytes] | None = None,
    ) -> Trace:
        """`files` take the place of the revision's own."""
        checkout = self._checkout
        options = options._replace(
            tree=str(checkout.tree),
            checkout=str(checkout.top),
            commit=commit.id[:12] if commit else self._edited_head,
        )
        with checkout.entered(commit, files or {}):
            self.verification.run(name, label, second, options, self._variables | variables)
        return read_trace(self.plan.folder / name)

    def as_in_tree(self, report: Report) -> Report:
        """With the user's paths in place of the checkout's, which is about to go."""
        checkout = self._checkout
        pairs = [(f"{checkout.folder}{os.sep}", ""), (str(checkout.top), str(checkout.tree))]
        return _with_replaced(report, pairs)

    def doubts(self, new: Tried, old: Tried) -> list[str]:
        """The changes between the two that their runs cannot have seen."""
        changed = self._changed(new, old)
        outside = _facts("read-from-tree", new, old)
        found = [
            f"The program read `{name}` from the working tree by its absolute path, so both runs "
            "had that version; make the path relative."
            for name in sorted(outside)
            if any(is_beneath(name, path) for path in changed)
        ]
        read = self._read(new, old)
        is_tracked = (name not in self._checkout.untracked for name in _facts("read", new, old))
        if changed and not any(is_tracked) and read.isdisjoint(changed):
            found.append(
                f"The program read no file that git tracks in {self.repository.top}, so no "
                "revision can have changed it."
            )
        built = [name for name in _facts("extension", new, old) if name in self._checkout.untracked]
        native = [name for name in changed if name.endswith(_NATIVE_SOURCES)]
        if built and native and not self.plan.before_each:
            found.append(
                f"`{native[0]}` has changed, and both runs used the one build `{min(built)}`; "
                "build each revision with --before-each CMD."
            )
        return found[:_MOST_NAMED]

    def notes(self, *tried: Tried) -> list[str]:
        checkout = self._checkout
        untracked = {name for name in _facts("read", *tried) if name in checkout.untracked}
        written = {
            os.path.relpath(file.path, checkout.tree)
            for each in tried
            for launch in each.trace.launches
            for file in (launch.outputs.files if launch.outputs else ())
            if is_beneath(file.path, str(checkout.tree))
        }
        lists = {
            "Every revision read the same untracked files": untracked,
            "The repository's code ran in place of the installed": _facts("shadowed", *tried),
            "Submodules that are not initialised were left empty": checkout.absent_submodules,
            "The program wrote into the working tree itself": written
            | checkout.untracked.overwritten(),
        }
        return [f"{sentence}: {_listed(names)}." for sentence, names in lists.items() if names]

    def changes(self, new: Tried, old: Tried) -> Changes:
        """In the files that either run read."""
        assert old.commit
        checkout, read = self._checkout, self._read(new, old)
        code = sorted(name for name in read if name.endswith(".py") and name in checkout.untracked)
        if new.commit:
            return changes(self.repository, old.commit.id, new.commit.id, read, ())
        return changes(self.repository, old.commit.id, None, read, code)

    def _read(self, *tried: Tried) -> set[str]:
        """With what the command names, since a shell reads its script unseen."""
        named = (
            os.path.relpath(os.path.realpath(w), self._checkout.tree) for w in self.plan.command
        )
        return _facts("read", *tried) | {Path(name).as_posix() for name in named}

    def _changed(self, new: Tried, old: Tried) -> list[str]:
        assert old.commit
        return self.repository.changed_files(old.commit.id, new.commit.id if new.commit else None)


def _facts(name: str, *tried: Tried) -> set[str]:
    return {Path(fact).as_posix() for each in tried for fact in each.trace.facts(name)}


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"`{name}`" for name in sorted(names)[:_MOST_NAMED]) + more


def _with_replaced(data: _Data, pairs: list[tuple[str, str]]) -> _Data:
    """A copy of nested records, with each pair applied to every string."""
    copy: Any = data
    if type(data) is str:
        for old, new in pairs:
            copy = copy.replace(old, new)
    elif isinstance(data, tuple):
        items = [_with_replaced(item, pairs) for item in data]
        copy = copy._make(items) if hasattr(data, "_make") else tuple(items)
    elif dataclasses.is_dataclass(data):
        shown = (field.name for field in dataclasses.fields(data) if field.compare)
        copy = replace(copy, **{name: _with_replaced(getattr(data, name), pairs) for name in shown})
    return cast(_Data, copy)
