"""The rows for plain attributes and variables that training changes, which no state dict holds.

Many of them only feed a log, such as a meter's sum. So each has a weight, and the table decides by
what else differs which ones to show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from detlint.runtime.compare.report import Evidence, StateRow
from detlint.runtime.compare.resume.restarts import Restart, against, differ, differing, value_in
from detlint.runtime.compare.source_facts import source_facts
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.state_facts import Piece, PieceKind, Value

_OBJECTS: tuple[PieceKind, ...] = ("holder", "object", "library")


class Bearing(IntEnum):
    """What is known of a lost attribute's effect on training."""

    CERTAIN = 0  # it is training's state in itself, or other state is seen to part after it
    DORMANT = 1  # a count that decides something, which a few steps need not show
    LIKELY = 2  # a count beside a model or a tensor, or a value that the loss is computed from
    UNKNOWN = 3  # it may as well be a total for the log, or a time


@dataclass(frozen=True)
class Attribute:
    row: StateRow
    bearing: Bearing


def attributes(restart: Restart) -> list[Attribute]:
    parting = _parting_later(restart)
    found = [
        attribute
        for first, second in restart.pieces(*_OBJECTS)
        for attribute in _of_object(restart, first, second, parting)
    ]
    for first, second in restart.pieces("variables"):
        found += _of_variables(restart, first, second)
    if parting and not any(
        a.bearing is Bearing.CERTAIN and a.row.status != "restored" for a in found
    ):
        found.append(Attribute(_drifting(restart, *parting[0]), Bearing.CERTAIN))
    return found


def _changes(restart: Restart, piece: Piece, name: str) -> bool:
    """Whether the unbroken run's steps change it. Anything else is a setting."""
    run = restart.unbroken
    others = (run.at_start, *map(run.snapshot, range(1, restart.steps_after)))
    values = (value_in(snapshot, piece, name) for snapshot in others)
    return any(value and differ(value, piece.values[name]) for value in values)


def _parting_later(restart: Restart) -> list[tuple[Piece, Piece, str, int]]:
    """Tensors outside the optimiser that are equal at first, and part while the losses agree."""
    kinds: tuple[PieceKind, ...] = ("holder", "library", "parameters", "buffers")
    at_first = {
        (a.owner, a.variable, key) for a, b in restart.pieces(*kinds) for key in differing(a, b)
    }
    found = []
    for later in range(1, restart.steps_after if restart.agrees_throughout else 0):
        for first, second in restart.pieces(*kinds, later=later):
            for key in differing(first, second):
                is_tensor = all(
                    p.values.get(key, Value("", 0)).kind == "array" for p in (first, second)
                )
                if (
                    is_tensor
                    and first.variable
                    and (first.owner, first.variable, key) not in at_first
                ):
                    found.append((first, second, key, restart.step + later))
    return found


def _drifting(restart: Restart, first: Piece, second: Piece, key: str, step: int) -> StateRow:
    return restart.row(
        "attribute",
        f"what updates {first.variable}",
        first,
        status="lost",
        detail=f"`{key}` is restored, but by step {step} it is {against(first, second, key)}",
        help="save and restore all that its update reads, such as a counter in a closure",
    )


def _row(restart: Restart, name: str, key: str, first: Piece, second: Piece) -> StateRow:
    owner = f"{first.variable}." if first.kind != "variables" and first.variable else ""
    is_saved = restart.saved(f"key {key}") > 0
    action = "save `{}` with the checkpoint, and set it when resuming"
    action = "the checkpoint has that name: set `{}` from it" if is_saved else action
    row = restart.row(
        "attribute",
        name,
        first,
        status="lost",
        detail=against(first, second, key),
        help=action.format(owner + key),
        in_checkpoint=True if is_saved else None,
    )
    if _is_one_off(restart, key, first, second):
        action = f"`{owner}{key}` is restored one off: save it for the step that comes next"
        return replace(row, status="shifted", help=action, origin=restart.loaded_at)
    return row


def _is_one_off(restart: Restart, key: str, first: Piece, second: Piece) -> bool:
    a, b = first.values[key], second.values[key]
    is_fresh = value_in(restart.unbroken.at_start, first, key) == b
    return (
        a.text.isdigit()
        and b.text.isdigit()
        and abs(int(a.text) - int(b.text)) == 1
        and not is_fresh
    )


def _of_object(
    restart: Restart, first: Piece, second: Piece, parting: list[tuple[Piece, Piece, str, int]]
) -> Iterator[Attribute]:
    holds_state = "object" not in (first.kind, second.kind) or first.kind == "holder"
    for key, value in first.values.items():
        if key not in second.values or not _changes(restart, first, key):
            continue
        name = f"{first.owner}.{key}"
        if not differ(value, second.values[key]):
            if holds_state and value.kind in ("count", "array"):
                yield Attribute(restart.row("attribute", name, first), Bearing.CERTAIN)
            continue
        is_own = restart.first_losses is None or restart.is_as_at_save(first, key)
        if value.kind != "count" and not is_own:
            continue  # it may only follow from what else was lost
        row, bearing = _row(restart, name, key, first, second), Bearing.UNKNOWN
        affected = [p for p in parting if p[0].variable.startswith(first.variable)] or parting
        if value.kind == "array" and holds_state:
            bearing = Bearing.CERTAIN
        elif affected and holds_state and affected[0][0].variable.startswith(first.variable):
            _, _, tensor, step = affected[0]
            detail = f"{row.detail}, and `{tensor}` differs from step {step}"
            row, bearing = replace(row, detail=detail), Bearing.CERTAIN
        elif first.kind == "library":
            pass  # what it decides shows in the batches or the settings
        elif value.kind == "count" and source_facts().decides(restart.unbroken.process, key):
            bearing = Bearing.DORMANT
        elif (value.kind == "count" and holds_state) or _feeds_loss(restart, key):
            bearing = Bearing.LIKELY
        yield _attribute(row, bearing)


def _feeds_loss(restart: Restart, name: str) -> bool:
    run = restart.resumed
    losses = [] if restart.agrees_throughout else run.process.each(run.rows(Kind.LOSS))
    lines = filter(None, (loss.site.user for loss in losses[:1]))
    return any(source_facts().feeds(run.process, name, line) for line in lines)


def _attribute(row: StateRow, bearing: Bearing) -> Attribute:
    evidence = Evidence.OBSERVED if bearing is Bearing.CERTAIN else Evidence.SUSPECTED
    return Attribute(replace(row, evidence=evidence), bearing)


def _of_variables(restart: Restart, first: Piece, second: Piece) -> Iterator[Attribute]:
    shared = [key for key in first.values if key in second.values]
    lost = [key for key in shared if differ(first.values[key], second.values[key])]
    ends = _loop_counters(restart, set(shared), set(lost)) if lost else {}
    for key in (key for key in lost if key in ends or _changes(restart, first, key)):
        is_own = restart.first_losses is None or restart.is_as_at_save(first, key)
        row = _row(restart, f"`{key}`", key, first, second)
        if key in ends:
            loop, bearing = ends[key]
            detail = f"{row.detail}, so the loop at {loop} ends at another step"
            action = f"start `{key}` at the value that it has in the step after the checkpoint"
            origin = restart.loaded_at if row.in_checkpoint else row.origin
            yield _attribute(
                replace(row, detail=detail, help=action, origin=origin, site=loop), bearing
            )
        elif first.values[key].kind == "count" or is_own:
            feeds = first.values[key].kind == "count" and _feeds_loss(restart, key.split()[-1])
            yield _attribute(row, Bearing.LIKELY if feeds else Bearing.UNKNOWN)


def _loop_counters(
    restart: Restart, known: set[str], lost: set[str]
) -> dict[str, tuple[Place, Bearing]]:
    """Variables that end a loop around the step, where nothing else in that test has changed."""
    run = restart.resumed
    snapshot = run.snapshot()
    found, has_other_end = {}, False
    for line in snapshot.stack if snapshot else ():
        for end in source_facts().loop_ends(run.process, line):
            # A variable that an inner function's hides has its function before its name.
            names = [own if (own := f"{line.function}: {n}") in known else n for n in end.names]
            changed = [name for name in names if name in lost]
            if len(changed) == 1 and (end.is_test or changed == names[:1]):
                found[changed[0]] = end.place
            has_other_end |= end.is_test and not changed
    bearing = Bearing.DORMANT if has_other_end else Bearing.CERTAIN
    return {name: (place, bearing) for name, place in found.items()}
