"""The changed files that a pair of runs read."""

import os
from collections.abc import Collection
from dataclasses import dataclass

from detlint.runtime.launch.revisions.edits import ChangedFile
from detlint.runtime.launch.revisions.git import Repository

_ALIKE = 0.5  # the share of lines that a file must keep, to have moved
_MOST_PAIRS = 2_500


@dataclass(frozen=True)
class Changes:
    """From one commit to another, or to the working tree."""

    edited: list[ChangedFile]
    added: list[ChangedFile]
    removed: dict[str, bytes]


def changes(
    repository: Repository,
    old: str,
    new: str | None,
    read: Collection[str],
    untracked: Collection[str],
) -> Changes:
    """`untracked` is code that git does not know yet, to which a file may have moved."""

    def file(name: str, old_name: str, before: bytes, after: bytes) -> ChangedFile:
        shown = str(repository.top / name).removeprefix(os.getcwd() + os.sep)
        return ChangedFile(name, old_name, shown, before, after)

    changed = repository.changed_files(old, new)
    edited, gone, come = [], {}, {}
    for name in dict.fromkeys(name for name in (*changed, *untracked) if name in read):
        before, after = repository.content(old, name), repository.content(new, name)
        if before is not None and after is not None:
            edited.append(file(name, name, before, after))
        elif before is not None:
            gone[name] = before
        elif after is not None:
            come[name] = after
    for old_name in list(gone) if len(gone) * len(come) <= _MOST_PAIRS else ():
        likeness = {name: _likeness(gone[old_name], after) for name, after in come.items()}
        if likeness and likeness[name := max(likeness, key=likeness.__getitem__)] >= _ALIKE:
            edited.append(file(name, old_name, gone.pop(old_name), come.pop(name)))
    added = [file(name, name, b"", after) for name, after in come.items() if name in changed]
    return Changes(edited, added, gone)


def _likeness(first: bytes, second: bytes) -> float:
    a, b = ({line.strip() for line in each.splitlines()} - {b""} for each in (first, second))
    return len(a & b) / max(len(a), len(b), 1)
