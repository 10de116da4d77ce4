"""One rank at the step where one run starts from a checkpoint and the other goes on."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.report import StateKind, StateRow
from detlint.runtime.compare.resume.offsets import snapshots, trainer_of
from detlint.runtime.store.layout import UNKNOWN, Kind, Place
from detlint.runtime.store.state_facts import (
    LEFT_BY_EARLIER_RUN,
    Action,
    ActionKind,
    Piece,
    PieceKind,
    Snapshot,
    Value,
)
from detlint.runtime.store.trace import Array, Event, Launch, Process

PiecePair = tuple[Piece, Piece]


@dataclass(frozen=True)
class Course:
    """One run's process, and the first step that both runs take, as that process counts it."""

    process: Process
    step: int
    lane: list[Process]  # the rank, and all that works for it

    @cached_property
    def _snapshots(self) -> dict[int, Snapshot]:
        return dict(snapshots(self.process))

    def snapshot(self, later: int = 0) -> Snapshot | None:
        """The state as that step begins, or as a later one does."""
        found = self._snapshots.get(self.step + later)
        return found if later or (found and found.moment != "later") else None  # that has less

    @property
    def at_start(self) -> Snapshot | None:
        return self._snapshots.get(0)

    @property
    def end(self) -> int:
        """The row that ends the step."""
        return int(self.process.step_ends[self.step])

    def rows(self, kind: Kind, later: int = 0) -> Array:
        """Those of the step, or of a later one."""
        rows = self.process.rows(kind)
        found: Array = rows[self.process.steps(rows) == self.step + later]
        return found

    @property
    def losses(self) -> Array:
        """The hashes of those from the step on."""
        rows = self.process.rows(Kind.LOSS)
        hashes: Array = self.process.events["value"][rows[self.process.steps(rows) >= self.step]]
        return hashes

    def actions(self, kind: ActionKind) -> list[Action]:
        snapshot = self.snapshot()
        return [action for action in snapshot.actions if action.kind == kind] if snapshot else []


@dataclass(frozen=True)
class Restart:
    unbroken: Course
    resumed: Course
    rank: str  # empty unless there are several
    writer: Course  # the rank that wrote the checkpoint

    @property
    def step(self) -> int:
        return self.unbroken.step

    @property
    def steps_after(self) -> int:
        """How many steps both runs take from here."""
        return min(len(run.process.step_ends) - run.step for run in (self.unbroken, self.resumed))

    @cached_property
    def saves(self) -> list[Action]:
        return self.writer.actions("save")

    @property
    def saved_at(self) -> Place | None:
        """Of several saves, the one that holds the most kinds of state."""
        fullest = max(self.saves, key=lambda save: len(_kinds(save)), default=None)
        return fullest.place if fullest else None

    @cached_property
    def read(self) -> Action | None:
        """The first read of a file that the unbroken run wrote, or else the last read."""
        reads = self.resumed.actions("read")
        own = (read for read in reads if reads_from(read, self.writer.process.launch))
        return next(own, reads[-1] if reads else None)

    @property
    def loaded_at(self) -> Place | None:
        if self.read:
            return self.read.place
        loads = self.resumed.rows(Kind.LOADED)
        return Event(self.resumed.process, int(loads[-1])).place if len(loads) else None

    @property
    def trainer(self) -> str:
        """The library that saves or loads for the program, if one does."""
        actions = (*self.saves, *self.resumed.actions("read"))
        return next((action.trainer for action in actions if action.trainer), "")

    def saved(self, what: str) -> int:
        """How many of a kind of state, or of `key NAME`, the checkpoint is seen to hold."""
        return sum(save.details.count(what) for save in self.saves)

    @cached_property
    def first_losses(self) -> tuple[Event, Event] | None:
        """The first two of the step that differ."""
        a, b = (run.process.each(run.rows(Kind.LOSS)) for run in (self.unbroken, self.resumed))
        return next(((x, y) for x, y in zip(a, b, strict=False) if x["value"] != y["value"]), None)

    @cached_property
    def agrees_throughout(self) -> bool:
        """Whether all the losses that both runs have from here are equal."""
        a, b = (run.losses for run in (self.unbroken, self.resumed))
        return bool((a[: len(b)] == b[: len(a)]).all())

    def pieces(self, *kinds: PieceKind, later: int = 0) -> list[PiecePair]:
        """What the unbroken run has, each with its counterpart in the resumed one."""
        first, second = self.unbroken.snapshot(later), self.resumed.snapshot(later)
        if first is None or second is None:
            return []
        return paired(*([p for p in run.pieces if p.kind in kinds] for run in (first, second)))

    def is_as_at_save(self, piece: Piece, name: str) -> bool:
        """Whether the value is one that such an object had as the checkpoint was written."""
        snapshot = self.writer.snapshot()
        alike = (p for p in (snapshot.at_save if snapshot else ()) if p.owner == piece.owner)
        return name in piece.values and any(p.values.get(name) == piece.values[name] for p in alike)

    def row(self, kind: StateKind, name: str, piece: Piece | None = None, **more: Any) -> StateRow:
        """By default, a lost piece is blamed on the save, or on the load if the save held it."""
        if more.get("status", "restored") != "restored" and not more.get("origin"):
            lines = (self.saved_at, self.loaded_at)
            more["origin"] = next(
                filter(None, lines[:: -1 if more.get("in_checkpoint") else 1]), None
            )
        if piece:
            more = {"variable": piece.variable, "built_at": piece.built, **more}
        more |= {"saved_at": self.saved_at, "loaded_at": self.loaded_at}
        return StateRow(kind, name, process=self.rank, **more)


def reads_from(read: Action, launch: Launch) -> bool:
    """Whether it is of a file that the launch wrote, or of such a file's folder."""
    written = [file.path for file in launch.outputs.files] if launch.outputs else []
    known = {*written, *map(os.path.dirname, written)} - {""}
    return read.subject in known or LEFT_BY_EARLIER_RUN in read.details


def _kinds(save: Action) -> set[str]:
    return {detail for detail in save.details if not detail.startswith("key ")}


def paired(first: list[Piece], second: list[Piece]) -> list[PiecePair]:
    """By the variable that holds each, and else by its class, in order."""
    found: dict[int, Piece] = {}
    free = dict(enumerate(second))
    for by_variable in (True, False):
        for number, piece in enumerate(first):
            alike = (n for n, other in free.items() if _are_alike(piece, other, by_variable))
            if number not in found and (partner := next(alike, None)) is not None:
                found[number] = free.pop(partner)
    return [(first[number], found[number]) for number in sorted(found)]


def _are_alike(a: Piece, b: Piece, by_variable: bool) -> bool:
    # An object holds a tensor in one run, and in the other has lost it.
    same_kind = a.kind == b.kind or {a.kind, b.kind} == {"holder", "object"}
    if not same_kind or a.owner != b.owner:
        return False
    if by_variable:
        return (a.variable, a.built) == (b.variable, b.built)
    return a.kind != "generator" and (a.kind != "loader" or a.built == b.built)


def value_in(snapshot: Snapshot | None, like: Piece, name: str) -> Value | None:
    """What the same object holds at another moment of its run."""
    pieces = snapshot.pieces if snapshot else ()
    same = (p for p in pieces if (p.owner, p.variable) == (like.owner, like.variable))
    found = [piece.values[name] for piece in same if name in piece.values]
    own = like.values.get(name)  # objects that no variable leads to cannot be told apart
    return own if own in found else next(iter(found), None)


def differ(a: Value | None, b: Value | None) -> bool:
    if a is None or b is None:
        return a is not b
    return UNKNOWN not in (a.hash, b.hash) and a.hash != b.hash


def differing(first: Piece, second: Piece) -> list[str]:
    names = {**first.values, **second.values}
    return [name for name in names if differ(first.values.get(name), second.values.get(name))]


def against(first: Piece, second: Piece, name: str) -> str:
    """The unbroken run's value, and the resumed run's."""
    a, b = (
        piece.values[name].text if name in piece.values else "none" for piece in (first, second)
    )
    return f"{a} against {b}" if a != b else f"{a} in both, with other values further on"


def find_restarts(pairs: list[RankPair], before: int | None) -> list[Restart]:
    """With no step offset, one process may still restart itself, `before` the runs part."""
    courses = [found for ranks in pairs if (found := _courses(ranks, before))]
    savers = [run for pair in courses for run in pair if run.actions("save") and run.step]
    restarts = []
    for unbroken, resumed in courses:
        own = (run for run in (unbroken, resumed) if any(run is saver for saver in savers))
        writer = max([*own, *savers[:1]] or [unbroken], key=_holds_weights)
        rank = unbroken.process.leader.name if len(courses) > 1 else ""
        restarts.append(Restart(unbroken, resumed, rank, writer))
    return restarts


def _holds_weights(run: Course) -> bool:
    return any("weights" in save.details for save in run.actions("save"))


def _courses(ranks: RankPair, before: int | None) -> tuple[Course, Course] | None:
    offset = ranks.settings.step_offset
    if offset:
        lanes, steps = ranks.both[:: 1 if offset > 0 else -1], (abs(offset), 0)
    elif found := max(_restarts_within(ranks, before), default=None):
        lanes, steps = ranks.both[:: 1 if found[1] else -1], (found[0], found[0])
    else:
        return None
    a, b = (Course(trainer_of(lane), n, lane) for lane, n in zip(lanes, steps, strict=True))
    return (a, b) if all(run.step < len(run.process.step_ends) for run in (a, b)) else None


def _restarts_within(ranks: RankPair, before: int | None) -> Iterator[tuple[int, int]]:
    """The steps at which only one run reads its checkpoint back, each with that run."""
    steps = [
        {step for step, each in snapshots(trainer_of(lane)) if each.moment == "restarted"}
        for lane in ranks.both
    ]
    for side in (0, 1) if before is not None else ():
        yield from ((step, side) for step in steps[side] - steps[1 - side] if step <= (before or 0))
