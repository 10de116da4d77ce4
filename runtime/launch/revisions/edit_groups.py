"""Which edits have to be undone together, since a program with half a rename would not run."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from detlint.runtime.launch.revisions.edits import Hunk, Statement

_NAME = re.compile(r"\b[A-Za-z_]\w*")
_DEFINITION = re.compile(r"(?:async def|def|class) (\w+)")


def grouped_hunks(hunks: Sequence[Hunk]) -> list[list[Hunk]]:
    """Hunks go together if they share a name that has come or gone, or a statement that has moved.

    The groups keep the order of `hunks`.
    """
    files = dict.fromkeys(hunk.file for hunk in hunks)
    before = _names(each for file in files for each in file.statements(file.before))
    after = _names(each for file in files for each in file.statements(file.after))
    links = before ^ after
    for hunk in hunks:
        links |= _defined(hunk.old) ^ _defined(hunk.new)
    removed = {each.code for hunk in hunks for each in hunk.old}
    links |= removed & {each.code for hunk in hunks for each in hunk.new}

    groups: list[tuple[set[str], list[int]]] = []
    for number, hunk in enumerate(hunks):
        statements = [*hunk.old, *hunk.new]
        keys = links & (_names(statements) | {each.code for each in statements})
        members = [number]
        for other in [group for group in groups if not keys.isdisjoint(group[0])]:
            groups.remove(other)
            keys |= other[0]
            members += other[1]
        groups.append((keys, members))
    return [[hunks[n] for n in members] for members in sorted(sorted(m) for _, m in groups)]


def beyond_renames(hunks: Sequence[Hunk]) -> list[Hunk]:
    """Those that do more than replace names, each of which is replaced alike somewhere else."""
    replaced = {hunk: _replaced_names(hunk) for hunk in hunks}
    counts = Counter(pair for pairs in replaced.values() for pair in pairs or ())
    return [
        h for h, pairs in replaced.items() if not pairs or min(map(counts.__getitem__, pairs)) < 2
    ]


def _replaced_names(hunk: Hunk) -> list[tuple[str, str]] | None:
    """None if anything but names has changed."""
    old, new = ("\n".join(f"{s.depth} {s.code}" for s in side) for side in (hunk.old, hunk.new))
    if _NAME.split(old) != _NAME.split(new):
        return None
    return [(a, b) for a, b in zip(_NAME.findall(old), _NAME.findall(new), strict=True) if a != b]


def _names(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in _NAME.findall(statement.code)}


def _defined(statements: Iterable[Statement]) -> set[str]:
    return {found[1] for each in statements if (found := _DEFINITION.match(each.code))}
