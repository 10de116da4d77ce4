"""What a report says of git: the commit that `bisect` found, and the lines that changed."""

from collections.abc import Iterator, Sequence

from detlint.output.runtime_text import source_line
from detlint.output.terminal import Painter, plural
from detlint.runtime.compare.report import Bisection, Edit

MOST_EDITS = 5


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


def edit_lines(edits: Sequence[Edit], paint: Painter) -> Iterator[str]:
    if edits:
        yield ""
        yield "Lines that changed, in the files that the program read:"
    for edit in edits[:MOST_EDITS]:
        if edit.place.text:
            yield source_line(edit.place, paint)
        else:
            yield f"{paint(str(edit.place), 'bold')}  (removed)"
        if edit.before is not None:
            yield paint(f"    was  {edit.before}", "dim")
    if len(edits) > MOST_EDITS:
        yield f"and {len(edits) - MOST_EDITS:,} more"
