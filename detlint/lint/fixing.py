"""Applies fixes to a text, pass by pass, until none is left."""

import gc
from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from detlint.lint.baseline import Entry, not_accepted
from detlint.lint.checker import Checked, check_text
from detlint.lint.diagnostic import Diagnostic, TextEdit
from detlint.lint.documents import Edits, document_for
from detlint.lint.parsing import compiles
from detlint.lint.settings import Profile

# One fix can uncover another, as when a caller must pass on the generator that is now used.
_MOST_PASSES = 50


@dataclass
class Fixed:
    text: str
    count: int
    remaining: Checked
    before: list[Diagnostic]


def fixable(
    diagnostics: list[Diagnostic], accepted: Sequence[Entry], *, unsafe: bool
) -> list[Diagnostic]:
    """A finding in the baseline is left as it is: the user was never shown its fix."""
    new = not_accepted(diagnostics, list(accepted))
    return [each for each in new if each.is_fixable(unsafe=unsafe)]


def fix_text(
    text: str, filename: str, profile: Profile, *, unsafe: bool, accepted: Sequence[Entry] = ()
) -> Fixed:
    checked = check_text(text, filename, profile)
    original = result = Fixed(text, 0, checked, checked.diagnostics)
    for _ in range(_MOST_PASSES):
        wanted = fixable(result.remaining.diagnostics, accepted, unsafe=unsafe)
        if not wanted:
            if result is original or _is_still_valid(original, result, filename):
                return result
            break
        edits, count = _compatible_edits(wanted)
        edited = document_for(result.text, filename).edited(edits)
        gc.collect(0)  # workers do not collect within a job, and each pass leaves a tree
        checked = check_text(edited, filename, profile)
        result = Fixed(edited, result.count + count, checked, original.before)
    original.remaining.errors.append(
        f"{filename}: not fixed: the result would not be valid, which is a bug in detlint"
    )
    return original


def _is_still_valid(original: Fixed, result: Fixed, filename: str) -> bool:
    if not result.remaining.readable:
        return False
    before, after = (document_for(each.text, filename).python for each in (original, result))
    return compiles(after) or not compiles(before)


def _compatible_edits(diagnostics: list[Diagnostic]) -> tuple[Edits, int]:
    edits: Edits = {}
    total = 0
    for cell, group in groupby(diagnostics, key=lambda diagnostic: diagnostic.cell):
        edits[cell], count = _compatible_in_cell(list(group))
        total += count
    return edits, total


def _compatible_in_cell(diagnostics: list[Diagnostic]) -> tuple[list[TextEdit], int]:
    """Takes each fix that touches no earlier one. Two may share an edit, such as an import."""
    chosen: list[TextEdit] = []
    seen: set[TextEdit] = set()
    count = 0
    for diagnostic in diagnostics:
        new = [edit for edit in diagnostic.fix.edits if edit not in seen] if diagnostic.fix else []
        if not any(_touches(edit, chosen) for edit in new):
            count += 1
            seen.update(new)
            for edit in new:
                insort(chosen, edit, key=lambda each: each.end_location)
    return chosen, count


def _touches(edit: TextEdit, chosen: list[TextEdit]) -> bool:
    following = bisect_left(chosen, edit.location, key=lambda each: each.end_location)
    return following < len(chosen) and chosen[following].location <= edit.end_location
