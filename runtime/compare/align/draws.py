"""Aligning the draws of two runs.

A generator's state says where in its stream a draw is, so draws pair by their states. That allows
any insertion or deletion, and does not care which worker or thread made the draw.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from detlint.runtime.compare.align.keys import match, mix, rest, token, unmatched
from detlint.runtime.compare.align.overwritten import seen_overwritten
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.table import Table
from detlint.runtime.store.layout import UNKNOWN, Flag, Kind
from detlint.runtime.store.trace import Array, Event, Process

Tables = tuple[Table, Table]
Pair = tuple[Event, Event]

# A loader's seed matters if its workers draw, and then their draws show it.
NOT_IN_THEMSELVES = Flag.LOADER_SEED | Flag.PRETRAINED
_STEPS_NEAR_CUT = 5


class Alignment:
    """Which draws of one rank pair up across two runs, and which are left."""

    def __init__(
        self, ranks: RankPair, unused: Callable[[Process], Array] = seen_overwritten
    ) -> None:
        self.ranks = ranks
        self._unused = {process: unused(process) for lane in ranks.both for process in lane}
        self.tables: Tables = (self._draws(0), self._draws(1))
        self.other_values: list[Pair] = []  # the earliest with one state and two results
        self._paired: tuple[Array, Array] = (np.empty(0, np.int64), np.empty(0, np.int64))
        self.left = self._without_excuses(self._pair_up())

    @property
    def agree(self) -> bool:
        return not (len(self.left[0]) or len(self.left[1]) or self.other_values or self.reordered)

    @property
    def compared(self) -> int:
        paired = self.tables[0].take(np.sort(self._paired[0]))
        omitted = sum(process.omitted.draws for process in self.ranks.first)
        return int(paired["count"][self.counts(paired)].sum()) + omitted * self.ranks.omitted_agree

    def counts(self, table: Table, excused_flags: int = NOT_IN_THEMSELVES) -> Array:
        """Whether each draw matters in itself, rather than only by moving its generator."""
        unused = table.column(lambda process, rows: np.isin(rows, self._unused[process]))
        counting: Array = ~unused.astype(bool) & ~table.flagged(excused_flags)
        return counting

    def _draws(self, side: int) -> Table:
        others = {_worker_key(p): p for p in self.ranks.both[1 - side] if p.role == "worker"}
        parts = []
        for process in self.ranks.both[side]:
            rows = _without_replays(process, process.rows(Kind.DRAW, Kind.GAP))
            if process.role == "worker" and _worker_key(process) in others:
                rows = rows[rows <= _last_shared_fetch(process, others[_worker_key(process)])]
            if self.ranks.cut_short_at is not None:
                rows = rows[~self.ranks.after_cut(process, rows)]
            parts.append((process, rows))
        return Table(parts)

    def _pair_up(self) -> Tables:
        """Three passes, each on what the last one left: the closest pairs are made first."""
        free = [np.arange(len(table)) for table in self.tables]
        paired: tuple[list[Array], list[Array]] = ([], [])
        for key in (self._placed_key, _value_key, _operator_key):
            tables = [table.take(rows) for table, rows in zip(self.tables, free, strict=True)]
            found = match(key(tables[0]), key(tables[1]))
            if key is _operator_key:
                self._note_other_values(tables, found)
            for side in (0, 1):
                paired[side].append(free[side][found[side]])
                free[side] = free[side][rest(len(free[side]), found[side])]
        self._paired = (np.concatenate(paired[0]), np.concatenate(paired[1]))
        return self.tables[0].take(free[0]), self.tables[1].take(free[1])

    def _placed_key(self, table: Table) -> Array:
        return mix(_value_key(table), table.column(self.ranks.steady_steps))

    def _note_other_values(self, tables: list[Table], found: tuple[Array, Array]) -> None:
        a, b = tables[0]["value"][found[0]], tables[1]["value"][found[1]]
        differ = (a != b) & (a != UNKNOWN) & (b != UNKNOWN) & self.counts(tables[0])[found[0]]
        if differ.any():
            times = tables[0]["time"][found[0][differ]]
            at = np.flatnonzero(differ)[times.argmin()]
            self.other_values.append((tables[0].event(found[0][at]), tables[1].event(found[1][at])))

    def _without_excuses(self, left: Tables) -> Tables:
        left = _without_equal_folds(left)
        limited = all(any("limit" in p.facts for p in run) for run in self.ranks.both)
        kept = []
        for side, table in enumerate(left):
            excused = ~self.counts(table) | _runs_ahead(table, left[1 - side], limited)
            gaps = table["kind"] == Kind.GAP
            if gaps.any():  # both crossed it, and came out in the same state
                other = self.tables[1 - side]
                excused |= gaps & np.isin(table["after"], [other["before"], other["after"]])
            excused |= table.column(self.ranks.before_resume).astype(bool)
            excused |= table.column(self._near_cut).astype(bool)
            kept.append(table.where(~excused))
        return kept[0], kept[1]

    def _near_cut(self, process: Process, rows: Array) -> Array:
        """The other run may have made these draws a little later, had it not been stopped."""
        return self.ranks.after_cut(process, rows, sooner=_STEPS_NEAR_CUT)

    @cached_property
    def reordered(self) -> Pair | None:
        """Equal draws, made from one generator in another order: its seeds came in another."""
        first, second = self.tables
        if len(self._paired[0]) != len(first) or len(first) != len(second):
            return None
        partner = np.empty(len(first), np.int64)
        partner[self._paired[0]] = self._paired[1]
        leading = [table.column(_is_leading).astype(bool) for table in self.tables]
        rows = np.flatnonzero(leading[0] & leading[1][partner])
        rows = rows[np.argsort(first["generator"][rows], kind="stable")]
        generators = mix(first["generator"][rows], second["generator"][partner[rows]])
        backwards = (np.diff(partner[rows]) < 0) & (generators[1:] == generators[:-1])
        if not backwards.any():
            return None
        at = np.flatnonzero(backwards)[rows[:-1][backwards].argmin()]
        return first.event(rows[at]), second.event(partner[rows[at + 1]])

    def role_key(self, table: Table) -> Array:
        """What a draw is for, whatever its state: its line, operator, shape, step and worker."""
        return mix(
            table.by_form(lambda f: token(f.operator, f.shape, f.dtype)),
            table.by_site(self.ranks.site_token),
            np.where(_is_samplers(table), 0, table.column(self.ranks.steady_steps)),
            table.column(lambda process, _: np.uint64(self.ranks.worker_token(process))),
        )

    @cached_property
    def _roles(self) -> tuple[Array, Array]:
        return self.role_key(self.tables[0]), self.role_key(self.tables[1])

    def _role_of(self, draw: Event) -> Array:
        return self.role_key(Table([(draw.process, np.array([draw.row]))]))

    def alike(self, draw: Event, side: int) -> list[Event]:
        """One run's draws that have the role of `draw`."""
        found = np.flatnonzero(self._roles[side] == self._role_of(draw))
        return [self.tables[side].event(at) for at in found]

    def surplus(self, draw: Event) -> int:
        """How many more draws in this role its run makes than the other."""
        side, role = self.ranks.side(draw.process), self._role_of(draw)
        return int((self._roles[side] == role).sum() - (self._roles[1 - side] == role).sum())

    @cached_property
    def displaced(self) -> Tables:
        """The draws that the other run does not make in the same role from the same state."""
        a, b = (
            mix(table["before"], table["after"], roles)
            for table, roles in zip(self.tables, self._roles, strict=True)
        )
        left = (t.take(rows) for t, rows in zip(self.tables, unmatched(a, b), strict=True))
        first, second = (t.where(~t.column(self.ranks.before_resume).astype(bool)) for t in left)
        return first, second


def _is_samplers(table: Table) -> Array:
    """Workers fetch ahead, so their number decides in which step a loader's sampler draws."""
    of_loader = table.by_site(lambda site: site.loader is not None, bool)
    sampling: Array = of_loader & ~table.flagged(Flag.FETCHING | Flag.LOADER_SEED)
    return sampling


def _value_key(table: Table) -> Array:
    # Two spellings of one draw are the same draw, where the values are there to show it.
    operator = np.where(table["value"] == UNKNOWN, table.by_form(lambda f: token(f.operator)), 0)
    shape = table.by_form(lambda form: token(form.shape, form.dtype))
    return mix(table["before"], table["after"], table["value"], shape, operator)


def _operator_key(table: Table) -> Array:
    form = table.by_form(lambda form: token(form.operator, form.shape, form.dtype))
    return mix(table["before"], table["after"], form)


def _is_leading(process: Process, rows: Array) -> Array:
    leading: Array = process.on_lead_thread(rows) & (process is process.leader)
    return leading


def _without_replays(process: Process, rows: Array) -> Array:
    """Activation checkpointing makes a draw again in the backward pass."""
    backward = process.flagged(rows, Flag.BACKWARD)
    if not backward.any():
        return rows
    keys = mix(process.events["before"][rows], process.events["after"][rows])
    kept: Array = rows[~(backward & np.isin(keys, keys[~backward]))]
    return kept


def _worker_key(process: Process) -> tuple[str, int]:
    return process.key.removeprefix(process.leader.key), process.launch_step


def _last_shared_fetch(worker: Process, other: Process) -> int:
    """Workers fetch ahead, and how far they got when the loader was dropped is down to timing."""
    own, others = worker.rows(Kind.FETCH), other.rows(Kind.FETCH)
    shared = min(len(own), len(others))
    return int(own[shared - 1]) if shared else -1


def _is_cut_off(table: Table, limited: bool) -> Array:
    """Daemon threads end anywhere. Under --max-steps, so does all that does not count the steps."""

    def counts_steps(process: Process, rows: Array) -> Array:
        counting: Array = process.on_lead_thread(rows) & ("limit" in process.facts)
        return counting

    cut_off = table.flagged(Flag.DAEMON)
    return cut_off | ~table.column(counts_steps).astype(bool) if limited else cut_off


def _runs_ahead(table: Table, other: Table, limited: bool) -> Array:
    """A thread's last draws, where the other run's was merely cut off sooner."""
    ahead = _is_cut_off(table, limited)
    if not ahead.any():
        return ahead
    threads = [t.by_site(lambda site: token(site.thread)) for t in (table, other)]
    ahead &= ~np.isin(threads[0], threads[1][_is_cut_off(other, limited)])
    tail: Array = ahead & table.column(_is_tail_of_thread).astype(bool)
    return tail


def _is_tail_of_thread(process: Process, rows: Array) -> Array:
    """Whether each of `rows` is followed, on its thread, by no draw that is not among them."""
    others = np.setdiff1d(process.rows(Kind.DRAW), rows)
    threads = [process.by_site(r, lambda s: token(s.thread), np.uint64) for r in (rows, others)]
    tail = np.ones(len(rows), bool)
    for thread in np.unique(threads[0]):
        tail[threads[0] == thread] = rows[threads[0] == thread] > others[threads[1] == thread].max(
            initial=-1
        )
    return tail


def _without_equal_folds(left: Tables) -> Tables:
    """Scalar draws in a row share records, and two programs may cut them at other points."""
    if not any((table["count"] > 1).any() for table in left):
        return left
    stretches = [_stretches(table) for table in left]
    lone = unmatched(stretches[0][0], stretches[1][0])
    a, b = (t.where(np.isin(s[1], keep)) for t, s, keep in zip(left, stretches, lone, strict=True))
    return a, b


def _stretches(table: Table) -> tuple[Array, Array]:
    """A key for each unbroken stretch of one stream, and the stretch that each row is in."""
    if not len(table):
        return np.empty(0, np.uint64), np.empty(0, np.int64)
    streams = mix(table["generator"], table.column(lambda process, _: process.started))
    order = np.argsort(streams, kind="stable")
    before, after = table["before"][order], table["after"][order]
    begins = np.concatenate([[True], before[1:] != after[:-1]])
    starts = np.flatnonzero(begins)
    ends = np.append(starts[1:], len(order)) - 1
    sums = [np.add.reduceat(table[c][order].astype(np.uint64), starts) for c in ("value", "count")]
    stretch = np.empty(len(order), np.int64)
    stretch[order] = np.cumsum(begins) - 1
    return mix(before[starts], after[ends], *sums), stretch
