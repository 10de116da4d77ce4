"""The verdict on two checkpoints."""

import math
from collections.abc import Sequence

from detlint.errors import DetlintError
from detlint.runtime.compare.checkpoints.excuses import is_setting
from detlint.runtime.compare.checkpoints.items import Item
from detlint.runtime.compare.checkpoints.rows import Rows
from detlint.runtime.compare.dumps import verdict as dump_verdict
from detlint.runtime.compare.report import Divergence, Report, Run, TensorRow, Verdict
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.checkpoints.reading import Checkpoint

_MOST_SETTINGS = 3  # named beside the first difference, since one may be the reason for the rest
_FIND_THE_LINE = "`detlint verify PROGRAM` names the line where two runs of a program part"
_EXCUSE = "if that does not matter, excuse it with --ignore-output REGEX, or choose with --filter"


def compare_checkpoints(first: Checkpoint, second: Checkpoint, settings: Settings) -> Report:
    selection = settings.selection
    if settings.step_offset or selection.start_step or selection.end_step is not None:
        raise DetlintError("a checkpoint has no steps; choose among its keys with --filter")
    if settings.scope == "draws":
        raise DetlintError("--compare draws: a checkpoint holds no draws")
    table = Rows(first, second, settings)
    measured = [row for row in table.rows if row.status != "skipped"]
    lone = [row for row in table.rows if row.status == "skipped" and not row.unreadable]
    tensors = [row for row in measured if _is_tensor(row)]
    differing = [row for row in measured if row.differs]
    divergence = None
    verdict: Verdict
    if differing or (lone and (measured or table.unlisted)):
        verdict, outcome = "diverged", _outcome(tensors, differing, lone)
        divergence = _divergence(differing or lone, settings)
    elif table.doubts:
        verdict, outcome = "inconclusive", "Not everything could be compared."
    elif not measured and not table.unlisted:
        wanted = "key that matches the filter" if selection.narrows else "key"
        verdict, outcome = "inconclusive", f"The checkpoints share no {wanted}."
    else:
        close = any(row.status == "close" for row in measured)
        verdict, outcome = "identical", f"{dump_verdict.agreement(settings, close)}."
    counts = {
        "tensors": len(tensors),
        "other values": len(measured) - len(tensors) + table.unlisted,
    }
    notes = [f"Only keys {selection} were compared."] if selection.narrows else []
    if table.unlisted:
        notes.append(f"Equal plain values that have no row: {table.unlisted:,}.")
    if recast := sum(row.dtypes[0] != row.dtypes[1] for row in tensors):
        notes.append(
            f"Tensors with another dtype in each checkpoint, compared by value: {recast:,}."
        )
    return Report(
        verdict,
        outcome,
        tuple(Run(str(checkpoint.path), None, 0, 0, None) for checkpoint in (first, second)),
        divergence=divergence,
        compared={name: count for name, count in counts.items() if count},
        unobserved=tuple(table.doubts),
        notes=(*notes, *table.notes),
        tensors=tuple(table.rows),
        set_aside=tuple(dict.fromkeys(table.set_aside)),
    )


def _is_tensor(row: TensorRow) -> bool:
    return any(isinstance(item, Item) and item.is_tensor for item in row.dumps)


def _is_setting(row: TensorRow) -> bool:
    return any(isinstance(item, Item) and is_setting(item) for item in row.dumps)


def _outcome(
    tensors: Sequence[TensorRow], differing: Sequence[TensorRow], lone: Sequence[TensorRow]
) -> str:
    unequal = sum(row.differs for row in tensors)
    others = len(differing) - unequal
    parts = [f"{unequal:,} of {len(tensors):,} tensor{'s' * (len(tensors) != 1)}"] * bool(unequal)
    parts += [f"{others:,} other value{'s' * (others != 1)}"] * bool(others)
    parts += [f"{len(lone):,} key{'s' * (len(lone) != 1)} that only one has"] * bool(lone)
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    agreed = " The tensors that both have agree." if tensors and not unequal else ""
    return f"The checkpoints differ in {listed}.{agreed}"


def _divergence(rows: Sequence[TensorRow], settings: Settings) -> Divergence:
    first = rows[0]
    message = _describe(first)
    arrays = [row for row in rows if row.rel_diff and math.prod(row.shapes[0] or ()) > 1]
    furthest = max(arrays, key=lambda row: row.rel_diff or 0, default=first)
    if furthest is not first:
        message += (
            f" Furthest apart is `{furthest.name}`, with a rel_diff of {furthest.rel_diff:.3g}."
        )
    chosen = [row for row in rows[1:] if row.differs and _is_setting(row)]
    message += "".join(f" {_describe(row)}" for row in chosen[:_MOST_SETTINGS])
    action = _FIND_THE_LINE if any(row.differs and _is_tensor(row) for row in rows) else _EXCUSE
    if first.smaller:
        action = dump_verdict.advice(first, settings, action)
    return Divergence("other", message, action, "", None, None, None)


def _describe(row: TensorRow) -> str:
    if row.status == "skipped":
        return f"Only run {1 + (row.dumps[0] is None)} has `{row.name}`."
    if row.note:
        return f"`{row.name}` differs: {row.note}."
    if row.values and row.shapes == ((), ()):
        return "`{}` is {} in run 1 and {} in run 2.".format(row.name, *row.values)
    return dump_verdict.describe(row)
