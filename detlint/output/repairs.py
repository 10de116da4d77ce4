"""What `verify --fix` and `verify --diff` came to, for a person."""

from collections.abc import Iterable, Iterator

from detlint.output import patches
from detlint.output.terminal import Painter, plural
from detlint.runtime.compare.report import PatchedFile, Repairs

NO_REPAIR = "No repair was found, and no file was changed."
FOLLOWS_SEED = "Another seed still gives another run."
_WIDEST_TABLE = 120


def cause_lines(repairs: Repairs, paint: Painter) -> Iterator[str]:
    count = len(repairs.mended)
    yield paint(f"{plural(count, 'cause')}, {'each ' * (count > 1)}confirmed by a rerun.", "bold")
    rows = [(str(each.origin), each.problem, each.action) for each in repairs.mended]
    place, problem, action = (max(map(len, column)) for column in zip(*rows, strict=True))
    for where, what, how in rows:
        start = f"  {paint(where.ljust(place), 'bold')}  "
        if place + problem + action + 7 <= _WIDEST_TABLE:
            yield f"{start}{paint(what.ljust(problem))}   {paint(how)}"
        else:
            yield f"{start}{paint(what)}: {paint(how)}"


def conclusion(repairs: Repairs) -> str:
    files, report = plural(len(repairs.files), "file"), repairs.patched
    done = f"Patched {files}." if repairs.is_written else f"The patch changes {files}."
    if repairs.failure:
        done = f"No file was changed ({repairs.failure})."
    if report.divergence:
        return f"{done} The runs still part, for a cause that has no repair."
    if report.verdict != "identical":
        return f"{done} All that was recorded now agrees, but the verdict is inconclusive."
    steps = report.compared.get("steps")
    extent = f" over {plural(steps, 'step')}," if steps else ""
    return f"{done} The patched program is identical{extent} in {len(report.runs)} runs."


def refusal_lines(repairs: Repairs, paint: Painter) -> Iterator[str]:
    if not repairs.mended:
        yield paint(NO_REPAIR, "bold")
    if repairs.obstacle:
        yield paint(repairs.obstacle)
    for refusal in repairs.refused:
        yield f"  tried at {paint(refusal)}"


def patch_text(files: Iterable[PatchedFile]) -> str:
    return b"".join(patches.exact(*file) for file in files).decode(errors="replace")
