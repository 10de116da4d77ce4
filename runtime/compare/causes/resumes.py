"""Runs that restart from a checkpoint, and what they leave behind."""

from dataclasses import replace

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Array, Event, Process


def lost_generator(draws: Pair, ranks: RankPair, streams_part: bool) -> Divergence | None:
    """Loading weights is a resume if the stream starts over with it, or the optimiser does."""
    found = _one_sided_restart(draws, ranks, needs_optimizer=not streams_part)
    if found is None:
        return None
    draw, restart = found
    name = catalogue.generator_name(draw.form.name)
    message = f"{ranks.run_name(draw.process)} resumes from a checkpoint, but {name} does not."
    action = "save the generator's state with the checkpoint, and restore it after all set-up"
    divergence = Divergence.at(
        draws, "state-not-restored", message, action, restart.place, "DET511"
    )
    return replace(divergence, site=draw.place)


def restored_too_soon(
    extra: Event, shown: tuple[Event | None, Event | None], ranks: RankPair
) -> Divergence | None:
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
    what = "iterating a DataLoader" if extra.has(Flag.LOADER_SEED) else "set-up"
    message = (
        f"{ranks.run_name(process)} resumes and restores "
        f"{catalogue.generator_name(extra.form.name)}, but then {what} at {extra.place} "
        "draws from it again."
    )
    action = "restore the state last: after building the model, and after reaching the next batch"
    found = Divergence.at(shown, "state-not-restored", message, action, restore.place, "DET511")
    return replace(found, site=extra.place, sides=(None, None))


def lost_state(results: Pair, ranks: RankPair) -> Divergence | None:
    """The draws agree, and yet results part after a resume."""
    found = _one_sided_restart(results, ranks, needs_optimizer=True)
    if found is None:
        return None
    run = ranks.run_name(found[0].process)
    message = f"{run} resumes from a checkpoint here. Its draws agree, so other state was lost."
    action = "save and restore the optimiser, the scheduler and the position in the data too"
    return Divergence.at(results, "state-not-restored", message, action, found[1].place)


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
    return int(matching[0]) + 1 if len(matching) else 0
