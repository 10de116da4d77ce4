"""Runs that agree as far as they go, and do other amounts of work."""

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.causes import suspects
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Event, Process

_FIRST_STEP = 2  # the `count` of an optimiser's first step


def unequal_work(ranks: RankPair) -> Explanation | None:
    for a, b in ranks.ordered:
        if a is None or b is None:
            continue
        if found := _unequal_count(ranks, "steps", a.each(a.step_ends), b.each(b.step_ends)):
            return found
        batches = _batches(a), _batches(b)
        comparable = all(batches) and not ranks.settings.step_offset
        if comparable and (found := _unequal_count(ranks, "batches", *batches)):
            return found
    return None


def _batches(process: Process) -> list[Event]:
    rows = process.rows(Kind.BATCH)
    first_fields = process.events["generator"][rows] == 0
    return process.each(rows[first_fields & process.on_lead_thread(rows)])


def _unequal_count(
    ranks: RankPair, noun: str, a: list[Event], b: list[Event]
) -> Explanation | None:
    surplus = len(a) - len(b) - ranks.settings.step_offset
    longer = a if surplus > 0 else b
    if not surplus or not longer:
        return None
    extra = longer[max(0, len(longer) - abs(surplus))]
    shown = (extra, None) if surplus > 0 else (None, extra)
    words = {"noun": noun, "first": len(a), "second": len(b)}
    found = suspects.behind_choice(extra)
    return Explanation(Reason.UNEQUAL_WORK, shown, None, words, suspects=found, blames_suspect=True)


def starts_over(result: Pair, ranks: RankPair) -> Explanation | None:
    """A sweep or a cross-validation whose trials stop at other steps."""
    starts = [_first_steps(event.process) for event in result]
    for side, event in enumerate(result):
        others = starts[1 - side]
        for start in starts[side]:
            is_lone = all(other.step != start.step for other in others)
            is_repeated = any(
                ranks.site_token(o.site) == ranks.site_token(start.site) for o in others
            )
            if start.step == event.step > 0 and is_lone and is_repeated and _is_new_model(start):
                words = {"run": ranks.run_name(start.process), "step": start.step}
                found = suspects.behind_choice(start)
                return Explanation(
                    Reason.STARTS_OVER, result, None, words, suspects=found, blames_suspect=True
                )
    return None


def _first_steps(process: Process) -> list[Event]:
    rows = process.rows(Kind.OPTIMIZER_STEP)
    return process.each(rows[process.events["count"][rows] == _FIRST_STEP])


def _is_new_model(start: Event) -> bool:
    """A resumed run builds a new optimiser too, but for weights that it has trained before."""
    process = start.process
    initial, trained = process.rows(Kind.INITIAL), process.rows(Kind.WEIGHT)
    initial = initial[process.steps(initial) == start.step]
    trained = trained[process.steps(trained) < start.step]
    initial = initial[process.by_form(initial, lambda form: form.operator == "parameter")]
    values = process.events["value"]
    return not np.isin(values[initial], values[trained]).all()
