"""Runs that restart from a checkpoint, and what they leave behind."""

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation, Shown
from detlint.runtime.compare.report import Evidence
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Array, Event, Process


def lost_generator(
    draws: Pair, ranks: RankPair, streams_part: bool, agreed_until: int
) -> Explanation | None:
    """Weights that are loaded under a new optimiser are a resume. Either alone may be one, if the
    stream starts over with it. `agreed_until` is the last step in which its draws agreed."""
    found, evidence = _one_sided_restart(draws, ranks, needs_optimizer=True), Evidence.OBSERVED
    if found is None and streams_part:
        found, evidence = (
            _one_sided_restart(draws, ranks, needs_optimizer=False),
            Evidence.SUSPECTED,
        )
    if found is None:
        return None
    draw, restart = found
    if agreed_until >= restart.step + ranks.offset(restart.process):
        return None
    name = catalogue.generator_name(draw.form.name)
    words = {"run": ranks.run_name(draw.process), "generator": name}
    reason = Reason.GENERATOR_NOT_RESUMED
    return Explanation(reason, draws, restart.place, words, evidence, site=draw.place)


def restored_too_soon(extra: Event, shown: Shown, ranks: RankPair) -> Explanation | None:
    """A resumed run restores its generator, and then repeats set-up that draws from it."""
    process = extra.process
    restart = _restart(extra, ranks, needs_optimizer=True)
    rows = process.rows(Kind.RESTORE)
    rows = rows[(rows < extra.row) & (process.events["generator"][rows] == extra["generator"])]
    if restart is None or restart.step != extra.step or not len(rows):
        return None
    restore = Event(process, int(rows[-1]))
    if restore.step != extra.step:
        return None
    words = {
        "run": ranks.run_name(process),
        "generator": catalogue.generator_name(extra.form.name),
        "what": "iterating a DataLoader" if extra.has(Flag.LOADER_SEED) else "set-up",
        "line": extra.place,
    }
    reason = Reason.RESTORED_TOO_SOON
    return Explanation(reason, shown, restore.place, words, site=extra.place, has_sides=False)


def lost_state(results: Pair, ranks: RankPair) -> Explanation | None:
    """The draws agree, and yet results part after a resume."""
    found = _one_sided_restart(results, ranks, needs_optimizer=True)
    if found is None:
        return None
    result, restart = found
    words = {"run": ranks.run_name(result.process)}
    return Explanation(Reason.STATE_NOT_RESUMED, results, restart.place, words)


def _one_sided_restart(events: Pair, ranks: RankPair, needs_optimizer: bool) -> Pair | None:
    """The event of the run that restarted, if just one did, and the restart."""
    first, second = (_restart(event, ranks, needs_optimizer) for event in events)
    if first and not second:
        return events[0], first
    return (events[1], second) if second and not first else None


def _restart(event: Event, ranks: RankPair, needs_optimizer: bool) -> Event | None:
    process = event.process if len(event.process.step_ends) else event.process.leader

    def last(kind: Kind) -> Event | None:
        rows = process.rows(kind)
        steps = process.steps(rows)
        rows = rows[(steps + ranks.offset(process) > 0) & (steps <= event.step)]
        return Event(process, int(rows[-1])) if len(rows) else None

    load, optimizer = last(Kind.LOADED), last(Kind.INITIAL)
    if not needs_optimizer:
        return load or optimizer
    return load if load and optimizer and load.step == optimizer.step else None


def inferred_offset(ranks: RankPair) -> int:
    """The step offset, if one run starts from weights that the other had after some step."""
    a, b = ranks.ordered[0]
    if a is None or b is None:
        return 0
    return _step_with_initial_weights(a, b) or -_step_with_initial_weights(b, a)


def _step_with_initial_weights(whole: Process, resumed: Process) -> int:
    def parameters(process: Process, kind: Kind) -> Array:
        rows = process.rows(kind)
        return rows[process.by_form(rows, lambda form: form.operator == "parameter")]

    initial, loads = parameters(resumed, Kind.INITIAL), resumed.rows(Kind.LOADED)
    if not len(initial) or not len(loads) or resumed.steps(loads)[0] > 0:
        return 0
    start = resumed.events["value"][initial[resumed.steps(initial) <= 1]]
    if np.isin(start, whole.events["value"][parameters(whole, Kind.INITIAL)]).all():
        return 0
    rows = parameters(whole, Kind.WEIGHT)
    steps, found = whole.steps(rows), np.isin(whole.events["value"][rows], start)
    matching = np.setdiff1d(steps, steps[~found])
    if len(matching):
        return int(matching[0]) + 1
    # Large weights are not hashed after every step, and on an accelerator not in the same way.
    saved = whole.rows(Kind.SAVED)
    steps, values = whole.steps(saved), whole.events["value"][saved]
    holding = (step for step in np.unique(steps) if np.isin(start, values[steps == step]).all())
    return int(next(holding, 0))
