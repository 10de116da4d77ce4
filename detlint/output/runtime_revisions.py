"""What a report says of git: the commit that `bisect` found, and the lines that changed."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from detlint.output.runtime_text import source_line
from detlint.output.terminal import Painter, plural
from detlint.runtime.compare.report import Bisection, Blame, Edit

MOST_EDITS = 5
_HEADINGS = {
    Blame.UNKNOWN: "Lines that changed, in the files that the program read:",
    Blame.PARTLY: "Reruns show that this edit makes a difference, and that others do too:",
    Blame.ALONE: "Reruns show that this edit alone makes the difference:",
}


def bisection_lines(found: Bisection | None, paint: Painter) -> Iterator[str]:
    if found is None or found.commit is None:
        return
    among = " that runs and" if found.candidates else " that"
    yield paint(f"The first commit{among} changes the numbers is {found.title}.", "bold")
    if found.candidates:
        yield "The change may have come with one of these, which could not be run:"
        yield from (f"    {paint(title)}" for title in found.candidates)
    elif found.skipped:
        yield f"{plural(len(found.skipped), 'other commit')} could not be run."
    yield ""


def edit_lines(edits: Sequence[Edit], blame: Blame, paint: Painter) -> Iterator[str]:
    if edits:
        yield ""
        yield _HEADINGS[blame]
    for place, alike in groupby(edits[:MOST_EDITS], lambda edit: edit.place):
        yield source_line(place._replace(text=place.text or "(removed)"), paint)
        for edit in alike:
            yield paint("    added" if edit.before is None else f"    was  {edit.before}", "dim")
    if len(edits) > MOST_EDITS:
        yield f"and {plural(len(edits) - MOST_EDITS, 'more line')}"
