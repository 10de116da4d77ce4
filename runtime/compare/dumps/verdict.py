"""What dumps and tolerances add to a verdict."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from detlint.runtime.compare.report import Divergence, TensorRow
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.dump_layout import RETURNED, TEXT
from detlint.runtime.store.dumps import RecordedDump
from detlint.runtime.store.trace import Trace

DIFFERENT = "Dumps differ from step {step}."


def agreement(settings: Settings, needed_tolerance: bool) -> str:
    return f"Equal within the tolerance ({settings.tolerance})" if needed_tolerance else "Identical"


def wanted(settings: Settings) -> str:
    return "dump of those names and steps" if settings.selection.narrows else "dump"


def selection_notes(settings: Settings) -> list[str]:
    return [f"Only dumps {settings.selection} were compared."] if settings.selection.narrows else []


def is_returned(row: TensorRow) -> bool:
    return row.name.partition(".")[0] == RETURNED


def describe(row: TensorRow) -> str:
    if TEXT in row.dtypes:
        return f"`{row.name}` holds other text in each run."
    if row.status == "shape-mismatch":
        first, second = (list(shape or ()) for shape in row.shapes)
        return f"`{row.name}` has the shape {first} in one run, and {second} in the other."
    if row.max_abs_diff is None:
        return f"`{row.name}` has other keys, shapes, integers or text in each run."
    if row.max_abs_diff == 0:
        return f"`{row.name}` holds 0.0 in one run where the other has -0.0."
    if row.values and not all(map(math.isfinite, row.values)):
        return f"`{row.name}` holds a NaN or an infinity that the other run does not have."
    dtypes = " between {} and {}".format(*row.dtypes) if row.smaller else ""
    return f"`{row.name}` differs by up to {row.max_abs_diff:.3g}{dtypes}."


def advice(row: TensorRow, settings: Settings, otherwise: str) -> str:
    if row.status == "shape-mismatch":
        return "dump it in one layout in both runs; only leading dimensions of size 1 may differ"
    if row.smaller and settings.tolerance is None:
        return "two dtypes round differently; accept that with --rtol and --atol"
    if is_returned(row):
        return (
            "look for state that the first call leaves behind, or dump what the result comes from"
        )
    return otherwise


def with_details(found: Divergence, rows: Sequence[TensorRow], settings: Settings) -> Divergence:
    """For a difference that no draw explains. Hashed operators would stop at the first rounding,
    so under a tolerance they are not asked."""
    if found.settled:
        return found
    row = next((row for row in rows if row.differs and _shows_at(found, row)), None)
    if row:
        action = "dump what it is computed from, or let `detlint verify` hash every operator"
        found = replace(found, message=f"{describe(row)} No draw explains it.", help=action)
    if settings.tolerance:
        action = "dump more before this line, or whole modules with --dump, to see where it grows"
        message = f"{found.message} The difference is beyond the tolerance ({settings.tolerance})."
        found = replace(found, message=message, help=action, settled=True)
    return replace(found, help=advice(row, settings, found.help)) if row else found


def _shows_at(found: Divergence, row: TensorRow) -> bool:
    dump, side = row.dumps[0], found.sides[0]
    return isinstance(dump, RecordedDump) and side is not None and dump.event["time"] == side.time


def unmatched_patterns(trace: Trace) -> Iterator[str]:
    asked = {str(pattern) for pattern in trace.facts("dump-pattern")}
    for pattern in sorted(asked - set(map(str, trace.facts("dump-matched")))):
        yield f"--dump {pattern} matched no module that was called outside compiled code"


def lacks_dumps(rows: Sequence[TensorRow], settings: Settings) -> bool:
    """Whether dumps were evidently the point, and yet none was compared."""
    both_dumped = all(any(row.dumps[side] for row in rows) for side in (0, 1))
    none_compared = all(row.status == "skipped" for row in rows)
    return none_compared and (both_dumped or settings.selection.narrows)
