"""The rows for plain attributes and variables that training changes, which no state dict holds.

Many of them only feed a log, such as a meter's sum. So each has a weight, and the table decides by
what else differs which ones to show.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from detlint.runtime.compare.report import Evidence, StateRow
from detlint.runtime.compare.resume.restarts import Restart, against, differ, differing, value_in
from detlint.runtime.compare.source_facts import source_facts
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.state_facts import Piece, PieceKind

_OBJECTS: tuple[PieceKind, ...] = ("holder", "object", "library")
_TENSORS = ("array", "shadow")


class Bearing(IntEnum):
    """What is known of a lost attribute's effect on training."""

    CERTAIN = 0  # it is training's state in itself, or other state is seen to part after it
    DORMANT = 1  # a tensor, or a count that decides something: a few steps need not show it
    LIKELY = 2  # a count beside a model or a tensor, or a value that the loss is computed from
    UNKNOWN = 3  # it may as well be a total for the log, or a time


@dataclass(frozen=True)
class Attribute:
    row: StateRow
    bearing: Bearing


class _Drift(NamedTuple):
    """A tensor outside the optimiser that is equal at first, and parts while the losses agree."""

    owner: str  # the variable that leads to it; empty if it is a variable itself
    key: str
    step: int
    values: str

    def __str__(self) -> str:
        return f"`{self.key}` differs from step {self.step}"


def attributes(restart: Restart) -> list[Attribute]:
    drifts = list(_drifts(restart))
    found = [
        attribute
        for first, second in restart.pieces(*_OBJECTS)
        for attribute in _of_object(restart, first, second, drifts)
    ]
    for first, second in restart.pieces("variables"):
        found += _of_variables(restart, first, second, drifts)
    lost = (each.bearing for each in found if each.row.status != "restored")
    if drifts and Bearing.CERTAIN not in lost:
        found.append(Attribute(_unexplained(restart, drifts[0]), Bearing.CERTAIN))
    return found


def _changes(restart: Restart, piece: Piece, name: str) -> bool:
    """Whether the unbroken run's steps change it. Anything else is a setting."""
    run = restart.unbroken
    others = (run.at_start, *map(run.snapshot, range(1, restart.steps_after)))
    values = (value_in(snapshot, piece, name) for snapshot in others)
    return any(value and differ(value, piece.values[name]) for value in values)


def _drifts(restart: Restart) -> Iterator[_Drift]:
    kinds: tuple[PieceKind, ...] = ("holder", "library", "parameters", "buffers", "variables")
    equal = {
        (a.variable, key)
        for a, b in restart.pieces(*kinds)
        if a.variable or a.kind == "variables"
        for key, value in a.values.items()
        if value.kind in _TENSORS and b.values.get(key) == value
    }
    for later in range(1, restart.steps_after if restart.agrees_throughout else 0):
        for first, second in restart.pieces(*kinds, later=later):
            for key in (k for k in differing(first, second) if (first.variable, k) in equal):
                yield _Drift(first.variable, key, restart.step + later, against(first, second, key))


def _unexplained(restart: Restart, drift: _Drift) -> StateRow:
    return restart.row(
        "attribute",
        f"what updates `{drift.owner or drift.key}`",
        status="lost",
        detail=f"`{drift.key}` is restored, but by step {drift.step} it is {drift.values}",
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
    restart: Restart, first: Piece, second: Piece, drifts: list[_Drift]
) -> Iterator[Attribute]:
    holds_state = {first.kind, second.kind} != {"object"}
    own = (d for d in drifts if first.variable and f"{d.owner}.".startswith(f"{first.variable}."))
    drift = next(own, None)
    for key, value in first.values.items():
        if key not in second.values or not _changes(restart, first, key):
            continue
        name = f"{first.owner}.{key}"
        if not differ(value, second.values[key]):
            if holds_state and value.kind in ("count", *_TENSORS):
                yield Attribute(restart.row("attribute", name, first), Bearing.CERTAIN)
        elif value.kind == "count" or _is_its_own_fault(restart, first, key):
            row = _row(restart, name, key, first, second)
            if drift and value.kind in ("count", "number"):
                yield _attribute(replace(row, detail=f"{row.detail}, and {drift}"), Bearing.CERTAIN)
            else:
                yield _attribute(row, _bearing(restart, first, key, holds_state))


def _is_its_own_fault(restart: Restart, piece: Piece, key: str) -> bool:
    """Rather than following from a first forward pass that differs."""
    return restart.first_losses is None or restart.is_as_at_save(piece, key)


def _bearing(restart: Restart, piece: Piece, key: str, holds_state: bool) -> Bearing:
    value = piece.values[key]
    if value.kind == "shadow":
        return Bearing.CERTAIN
    if piece.kind == "library":  # what its counters decide shows in the batches or the settings
        return Bearing.UNKNOWN
    if value.kind == "array" and holds_state:
        following = value_in(restart.unbroken.snapshot(1), piece, key) or value
        return Bearing.DORMANT if following.length == value.length else Bearing.UNKNOWN  # a log
    if value.kind == "count" and source_facts().decides(restart.unbroken.process, key):
        return Bearing.DORMANT
    is_likely = (value.kind == "count" and holds_state) or _feeds_loss(restart, key)
    return Bearing.LIKELY if is_likely else Bearing.UNKNOWN


def _feeds_loss(restart: Restart, name: str) -> bool:
    run = restart.resumed
    losses = [] if restart.agrees_throughout else run.process.each(run.rows(Kind.LOSS))
    lines = filter(None, (loss.site.user for loss in losses[:1]))
    return any(source_facts().feeds(run.process, name, line) for line in lines)


def _attribute(row: StateRow, bearing: Bearing) -> Attribute:
    evidence = Evidence.OBSERVED if bearing is Bearing.CERTAIN else Evidence.SUSPECTED
    return Attribute(replace(row, evidence=evidence), bearing)


def _of_variables(
    restart: Restart, first: Piece, second: Piece, drifts: list[_Drift]
) -> Iterator[Attribute]:
    shared = [key for key in first.values if key in second.values]
    lost = [key for key in shared if differ(first.values[key], second.values[key])]
    ends = _loop_counters(restart, set(shared), set(lost)) if lost else {}
    for key in (key for key in lost if key in ends or _changes(restart, first, key)):
        row, kind = _row(restart, f"`{key}`", key, first, second), first.values[key].kind
        if key in ends:
            loop, bearing = ends[key]
            detail = f"{row.detail}, so the loop at {loop} ends at another step"
            action = f"start `{key}` at the value that it has in the step after the checkpoint"
            yield _attribute(replace(row, detail=detail, help=action, site=loop), bearing)
        elif kind == "count":
            is_likely = drifts or _feeds_loss(restart, key.split()[-1])
            yield _attribute(row, Bearing.LIKELY if is_likely else Bearing.UNKNOWN)
        elif kind != "shadow" and _is_its_own_fault(restart, first, key):
            yield _attribute(row, Bearing.UNKNOWN)
        elif _is_its_own_fault(restart, first, key) and _is_carried(restart, first, key):
            yield _attribute(row, Bearing.CERTAIN)


def _is_carried(restart: Restart, variables: Piece, key: str) -> bool:
    """Whether both runs' steps update the tensors, and these still differ afterwards."""
    a, b = (
        [
            value_in(run.snapshot(later), variables, key)
            for later in range(min(restart.steps_after, 3))
        ]
        for run in (restart.unbroken, restart.resumed)
    )
    lengths = {value and value.length for value in (*a, *b)}  # a list that grows is a log
    return (
        len(lengths) == 1 and differ(a[0], a[-1]) and differ(b[0], b[-1]) and differ(a[-1], b[-1])
    )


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
