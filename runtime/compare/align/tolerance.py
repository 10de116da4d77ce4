"""Comparing under a tolerance. Only numbers that were stored can be close; a hash cannot."""

import numpy as np

from detlint.runtime.compare.align.keys import match, mix
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.results import Results
from detlint.runtime.compare.align.timed_readbacks import is_timed
from detlint.runtime.compare.settings import Tolerance
from detlint.runtime.store.layout import UNKNOWN, Kind
from detlint.runtime.store.trace import Array, Event, Process


def compare_numbers(ranks: RankPair, tolerance: Tolerance) -> tuple[Results, int]:
    """The losses and single values read back, and how many of them needed the tolerance."""
    results, close = Results(), 0
    for kind in (Kind.LOSS, Kind.READBACK):
        for a, b in ranks.ordered:
            if a is None or b is None:
                continue
            rows_a, rows_b = _paired_rows(ranks, kind, a, b, results)
            x, y = (p.events["before"][r].view(np.float64) for p, r in ((a, rows_a), (b, rows_b)))
            equal = (x == y) | (np.isnan(x) & np.isnan(y))
            accepted = equal | _within(x, y, tolerance)
            results.compared[kind] += len(x)
            close += int((accepted & ~equal).sum())
            if not accepted.all():
                at = np.flatnonzero(~accepted)[rows_a[~accepted].argmin()]
                results.differences.append((Event(a, int(rows_a[at])), Event(b, int(rows_b[at]))))
    return results, close


def _paired_rows(
    ranks: RankPair, kind: Kind, a: Process, b: Process, so_far: Results
) -> tuple[Array, Array]:
    """By step and line, where both runs have as many: one may accumulate gradients."""
    rows, keys = [], []
    for process in (a, b):
        own = process.rows(kind)
        single = process.by_form(own, lambda form: all(size == 1 for size in form.shape))
        own = own[single & (process.events["value"][own] != UNKNOWN) & process.on_lead_thread(own)]
        lines = np.zeros(len(own), np.uint64)
        if kind == Kind.READBACK:
            own = own[~is_timed(ranks, process, own)]
            lines = process.by_site(own, ranks.site_token, np.uint64)
            if so_far.compared[Kind.LOSS]:  # two programs' other scalars may be two things
                own, lines = own[lines != 0], lines[lines != 0]
        rows.append(own)
        keys.append(mix(ranks.steady_steps(process, own), lines))
    at_a, at_b = match(keys[0], keys[1])
    uneven = np.concatenate([np.delete(keys[0], at_a), np.delete(keys[1], at_b)])
    even = ~np.isin(keys[0][at_a], uneven)
    return rows[0][at_a[even]], rows[1][at_b[even]]


def _within(x: Array, y: Array, tolerance: Tolerance) -> Array:
    with np.errstate(all="ignore"):
        if tolerance.threshold is None:
            within: Array = np.abs(x - y) <= tolerance.atol + tolerance.rtol * np.abs(y)
        else:
            within = np.square((x - y) / np.hypot(x, y)) <= tolerance.threshold
    return within & np.isfinite(x) & np.isfinite(y)
