"""Comparing what two runs computed: batches, losses, weights, and values that left torch.

Results fall into groups, such as one parameter at one step. What only one run has is returned as
`lone`: whether it is a difference depends on whether the runs are of one program.
"""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.incomparable import scheme, set_apart
from detlint.runtime.compare.align.keys import match, mix, rest, token, unmatched
from detlint.runtime.compare.align.partial_hashes import part_key, reused_hashes
from detlint.runtime.compare.align.processes import RankPair, loader_identity
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.align.timed_readbacks import is_timed
from detlint.runtime.compare.report import SetAside
from detlint.runtime.store.layout import UNKNOWN, Form, Kind
from detlint.runtime.store.state_facts import ENDED_BEFORE_SAVE
from detlint.runtime.store.trace import Array, Process

NAMED = (Kind.INITIAL, Kind.WEIGHT, Kind.LOADED, Kind.SAVED)
# Losses come before readbacks, whose pairing depends on whether there were any.
KINDS = (Kind.BATCH, Kind.LOSS, *NAMED, Kind.FINAL, Kind.READBACK)

Groups = tuple[Array, Array]  # each row's group, and whether order within that group is evidence


@dataclass
class Results:
    """What one rank's hashed results have to say."""

    differences: list[Pair] = field(default_factory=list)  # the first of each kind, in each process
    compared: Counter[Kind] = field(default_factory=Counter)
    lone: list[Table] = field(default_factory=list)
    excused: list[SetAside] = field(default_factory=list)
    apart: list[Table] = field(default_factory=list)  # each run hashed them in its own way


def compare_results(ranks: RankPair) -> Results:
    results = Results(excused=list(reused_hashes(ranks)))
    pairs = [(a, b) for a, b in ranks.ordered if a and b]
    ordered = {process for pair in ranks.ordered for process in pair if process}
    for kind in KINDS:
        for a, b in pairs:
            if kind != Kind.FINAL or _end_alike(ranks, a, b):
                first, second = (Table([(p, _rows(ranks, p, kind, in_order=True))]) for p in (a, b))
                grouping = _Grouping(ranks, kind, first, second, results)
                if kind == Kind.READBACK:
                    first, second = _without_filled_views(results, ranks, first, second)
                    first, second = _without_moved_reads(results, ranks, first, second)
                _compare(results, first, second, grouping)
        first, second = (
            Table(
                (p, _rows(ranks, p, kind, in_order=False if p in ordered else None)) for p in lane
            )
            for lane in ranks.both
        )
        grouping = _Grouping(ranks, kind, first, second, results, scattered=True)
        _compare(results, first, second, grouping)
    results.differences.sort(key=lambda pair: pair[0]["time"])
    return results


def _end_alike(ranks: RankPair, a: Process, b: Process) -> bool:
    """A run that is ended before a save has done more of its last step than one at its limit."""
    if any(ENDED_BEFORE_SAVE in process.facts for run in ranks.whole_runs or () for process in run):
        return False
    return len(a.step_ends) + ranks.offset(a) == len(b.step_ends) + ranks.offset(b)


def _rows(ranks: RankPair, process: Process, kind: Kind, in_order: bool | None) -> Array:
    rows = process.rows(kind)
    wanted = process.events["value"][rows] != UNKNOWN
    if kind == Kind.READBACK and len(rows):
        wanted &= ~is_timed(ranks, process, rows)
    if kind == Kind.SAVED and len(rows):
        excused = ranks.excused_saves
        wanted &= ~process.by_site(rows, excused.has_site) & ~process.by_form(
            rows, excused.has_form
        )
    if ranks.settings.step_offset and kind in (Kind.READBACK, Kind.SAVED, Kind.LOADED):
        # Only one run evaluates or saves as it resumes, and workers run ahead by chance.
        wanted &= ranks.after_first_shared_step(process, rows) & (process.role != "worker")
    if in_order is not None:
        wanted &= process.on_lead_thread(rows) == in_order
    return rows.compress(wanted)


def _without_filled_views(
    results: Results, ranks: RankPair, first: Table, second: Table
) -> tuple[Table, Table]:
    """A view from `numpy()` that differed when it was made, and was equal when it was dropped."""
    if not len(first) or not len(second) or ranks.settings.strict:
        return first, second
    at_a, at_b = match(*(table.by_site(ranks.site_token) for table in (first, second)))
    is_view = first.by_form(
        lambda form: form.operator == "numpy" and math.prod(form.shape) > 1, bool
    )
    later = first["before"][at_a]
    filled = is_view[at_a] & (later != UNKNOWN) & (later == second["before"][at_b])
    filled &= first["value"][at_a] != second["value"][at_b]
    at_a, at_b = at_a[filled], at_b[filled]
    for place in dict.fromkeys(first.event(at).place for at in at_a):
        reason = "the program then filled it with the same values in both runs"
        results.excused.append(SetAside("memory that numpy() shared", reason, place))
    results.compared[Kind.READBACK] += len(at_a)
    return first.take(rest(len(first), at_a)), second.take(rest(len(second), at_b))


def _without_moved_reads(
    results: Results, ranks: RankPair, first: Table, second: Table
) -> tuple[Table, Table]:
    """A line that moves across the optimiser's step reads the same values, counted a step off."""
    if not len(first) or not len(second):
        return first, second
    a, b = (mix(table.by_site(ranks.site_token), table["value"]) for table in (first, second))
    steps_a, steps_b = (table.column(ranks.steady_steps) for table in (first, second))
    free_a, free_b = unmatched(mix(a, steps_a), mix(b, steps_b))
    kept_a, kept_b = np.ones(len(a), bool), np.ones(len(b), bool)
    for shift in (1, -1):
        at_a, at_b = match(mix(a, steps_a + shift)[free_a], mix(b, steps_b)[free_b])
        kept_a[free_a[at_a]] = kept_b[free_b[at_b]] = False
        free_a, free_b = free_a[rest(len(free_a), at_a)], free_b[rest(len(free_b), at_b)]
        results.compared[Kind.READBACK] += len(at_a)
    return first.where(kept_a), second.where(kept_b)


class _Grouping:
    """With `scattered`, results come from threads and pools, in any order and at any step."""

    def __init__(
        self,
        ranks: RankPair,
        kind: Kind,
        first: Table,
        second: Table,
        so_far: Results,
        scattered: bool = False,
    ) -> None:
        self.kind = kind
        self._ranks = ranks
        self._scattered = scattered
        self._trained = so_far.compared[Kind.LOSS] > 0
        labels = [set(np.unique(self._labels(table)).tolist()) for table in (first, second)]
        self._shared = np.array(sorted(labels[0] & labels[1]), np.uint64)
        if kind in NAMED and not (labels[0] <= labels[1] or labels[1] <= labels[0]):
            self._shared = self._shared[:0]  # "2.weight" may be another layer in other code

    def _labels(self, table: Table) -> Array:
        if self.kind == Kind.BATCH:
            loaders = table.by_site(lambda site: token(loader_identity(site.loader)))
            return mix(loaders, table["generator"], table.by_form(lambda form: token(form.name)))
        if self.kind == Kind.READBACK:
            return table.by_site(self._ranks.site_token)
        if self.kind == Kind.FINAL:
            return table.by_form(lambda form: token(form.operator, form.name, form.shape))
        return table.by_form(lambda form: token(form.name, form.shape) if form.name else 0)

    def values(self, table: Table) -> Array:
        """A batch's second hash covers its paths' folders, which differ between machines."""
        ranks = self._ranks
        same_place = ranks.first[0].launch.root == ranks.second[0].launch.root
        if self.kind == Kind.BATCH and ranks.one_program and same_place:
            return mix(table["value"], table["before"])
        return table["value"]

    def groups(self, table: Table, side: int) -> Groups:
        labels = self._labels(table)
        known = np.isin(labels, self._shared) & (labels != 0)
        steps = table.column(self._ranks.steady_steps)
        if self._scattered or self.kind == Kind.FINAL:
            steps = np.zeros_like(steps)
        elif self.kind == Kind.BATCH:
            steps = np.where(known, steps, 0)  # other code may fetch a step ahead
        if self.kind == Kind.LOSS:
            known = np.ones_like(known)
        elif self.kind == Kind.FINAL or (self.kind == Kind.READBACK and self._trained):
            # Two programs' other scalars are as likely to be two things as to be one.
            labels = np.where(known, labels, np.uint64(1 + side))
        else:
            labels = np.where(known, labels, table.by_form(_shape))
        in_order = known & (not self._scattered and self.kind != Kind.FINAL)
        return mix(labels, steps, table.by_form(scheme), table.by_form(part_key)), in_order


def _shape(form: Form) -> int:
    return token([size for size in form.shape if size != 1])


def _compare(results: Results, first: Table, second: Table, grouping: _Grouping) -> None:
    first, second, apart = set_apart(first, second)
    results.apart += [apart] if len(apart) else []
    if not len(first) or not len(second):
        results.lone += [first, second]
        return
    (groups_a, in_order), (groups_b, _) = grouping.groups(first, 0), grouping.groups(second, 1)
    values_a, values_b = grouping.values(first), grouping.values(second)
    # Values that the other run's group lacks, in a group where it has such values too.
    left_a, left_b = unmatched(mix(groups_a, values_a), mix(groups_b, values_b))
    at_a, at_b = match(groups_a[left_a], groups_b[left_b])
    differ_a, differ_b = left_a[at_a], left_b[at_b]
    lone_a, lone_b = unmatched(groups_a, groups_b)
    even = ~np.isin(groups_a, np.concatenate([groups_a[lone_a], groups_b[lone_b]]))
    if grouping.kind == Kind.LOSS:  # one run accumulates gradients; its weights will tell
        differ_a, differ_b = differ_a[even[differ_a]], differ_b[even[differ_a]]
    results.compared[grouping.kind] += len(first) - len(left_a) + len(differ_a)
    results.lone.append(first.take(np.setdiff1d(left_a, differ_a)))
    results.lone.append(second.take(np.setdiff1d(left_b, differ_b)))
    # Equal values in another order, where both runs have as many.
    at_a, at_b = match(groups_a, groups_b)
    moved = even[at_a] & in_order[at_a] & (values_a[at_a] != values_b[at_b])
    differ_a = np.concatenate([at_a[moved], differ_a])
    differ_b = np.concatenate([at_b[moved], differ_b])
    if len(differ_a):
        at = first["time"][differ_a].argmin()
        results.differences.append((first.event(differ_a[at]), second.event(differ_b[at])))
