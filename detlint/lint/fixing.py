"""Applies fixes to a text, pass by pass, until none is left."""

from bisect import bisect_left, insort
from dataclasses import dataclass

from detlint.lint.checker import Checked, check_text
from detlint.lint.diagnostic import Diagnostic, TextEdit
from detlint.lint.settings import Profile
from detlint.lint.source import Lines

# One fix can uncover another, as when a caller must pass on a new `generator` parameter.
_MOST_PASSES = 50


@dataclass
class Fixed:
    text: str
    count: int
    remaining: Checked


def fix_text(text: str, filename: str, profile: Profile, *, unsafe: bool) -> Fixed:
    result = Fixed(text, 0, check_text(text, filename, profile))
    for _ in range(_MOST_PASSES):
        fixable = [each for each in result.remaining.diagnostics if each.is_fixable(unsafe=unsafe)]
        if not fixable:
            return result
        edits, count = _compatible_edits(fixable)
        edited = apply_edits(result.text, edits)
        checked = check_text(edited, filename, profile)
        if not checked.readable:
            break
        result = Fixed(edited, result.count + count, checked)
    original = Fixed(text, 0, check_text(text, filename, profile))
    original.remaining.errors.append(
        f"{filename}: not fixed: the result would not be valid, which is a bug in detlint"
    )
    return original


def apply_edits(text: str, edits: list[TextEdit]) -> str:
    lines, pieces, done = Lines(text), [], 0
    for edit in sorted(edits, key=lambda edit: (edit.location, edit.end_location)):
        pieces += [text[done : lines.offset(edit.location)], edit.content]
        done = lines.offset(edit.end_location)
    return "".join([*pieces, text[done:]])


def _compatible_edits(diagnostics: list[Diagnostic]) -> tuple[list[TextEdit], int]:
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
