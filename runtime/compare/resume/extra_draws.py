"""The draws that only one of the runs makes between the checkpoint and the end of the next step."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from detlint.runtime.compare.align.processes import site_identity
from detlint.runtime.compare.resume.generator_pairs import History
from detlint.runtime.compare.resume.restarts import Course, Restart
from detlint.runtime.store.layout import Flag, Kind, Place
from detlint.runtime.store.trace import Event

Purpose = Literal[
    "loader",  # a DataLoader begins a pass, or fetches
    "workers",  # it starts workers, which in the unbroken run persist from the last epoch
    "repeat",  # the unbroken run did this between its last step and the save
    "prefetch",  # it does this in every step, and had done it for this step before the save
    "set-up",
]


@dataclass(frozen=True)
class ExtraDraws:
    """Those of one line."""

    count: int
    place: Place | None  # in the function that has the training loop, if that is known
    maker: str  # what that line calls
    purpose: Purpose

    def __str__(self) -> str:
        return f"{self.maker} ({self.place})" if self.maker else str(self.place)


def extra_draws(
    restart: Restart, unbroken: History, first: list[Event], second: list[Event]
) -> tuple[list[ExtraDraws], list[ExtraDraws]]:
    """What only `first` has, and what only `second` has. They are events of one generator."""
    a, b = (
        [event for event in run if event.kind in (Kind.DRAW, Kind.GAP)] for run in (first, second)
    )
    saved = save_row(restart)
    run = restart.unbroken
    steps = run.process.steps(unbroken.draws)
    previous = unbroken.draws[steps == run.step - 1]
    before_save = unbroken.draws[(steps == run.step) & (unbroken.draws < saved)]
    repeated = {_role(draw) for draw in run.process.each(before_save)}
    each_step = {_inner(draw) for draw in run.process.each(previous)} & set(map(_inner, a))

    def purpose(draw: Event) -> Purpose:
        if draw.loader:
            own = [other for other in a if other.loader == draw.loader]
            shuffles = any(not other.has(Flag.FETCHING | Flag.LOADER_SEED) for other in own)
            persists = shuffles and not any(other.has(Flag.LOADER_SEED) for other in own)
            return "workers" if persists and draw.has(Flag.LOADER_SEED) else "loader"
        is_batch = not draw.site.module and not draw.has(Flag.NO_GRAD | Flag.INIT)
        is_steps = is_batch and _inner(draw) in each_step
        # Without its callers, a draw in an evaluation cannot be told from one for the next step.
        if _role(draw) in repeated and (draw.site.callers or not is_steps):
            return "repeat"
        return "prefetch" if is_steps else "set-up"

    def grouped(draws: list[Event], course: Course) -> list[ExtraDraws]:
        found = [(_in_loop(draw, course), purpose(draw), draw) for draw in draws]
        # A draw inside a model is recorded without its callers, so a neighbour's line stands in.
        known = {why: line for line, why, _ in reversed(found) if line}
        counts: Counter[tuple[Place | None, str, Purpose]] = Counter()
        for line, why, draw in found:
            stand_in = known.get(why) if draw.site.module else None
            counts[(*(line or stand_in or _elsewhere(draw)), why)] += draw["count"]
        return [ExtraDraws(count, *line) for line, count in counts.items()]

    return grouped(_without(a, b), run), grouped(_without(b, a), restart.resumed)


def save_row(restart: Restart) -> int:
    """Where the unbroken run saved. A rank that does not save has only the end of its last step."""
    saves = restart.unbroken.actions("save")
    return saves[0].row if saves else int(restart.unbroken.process.step_ends[restart.step - 1])


def _inner(draw: Event) -> Hashable:
    return site_identity(draw.site), draw.form, draw.has(Flag.NO_GRAD)


def _role(draw: Event) -> Hashable:
    # A resumed run may come to the loop by other calls, so only the nearest caller counts.
    return _inner(draw), tuple(caller.text for caller in draw.site.callers[:1])


def _without(draws: list[Event], others: list[Event]) -> list[Event]:
    """The step's own draws are the last, so equal ones are taken from the end."""
    left, kept = Counter(map(_role, others)), []
    for draw in reversed(draws):
        left[role := _role(draw)] -= 1
        if left[role] < 0:
            kept.append(draw)
    return kept[::-1]


def _in_loop(draw: Event, run: Course) -> tuple[Place | None, str] | None:
    """The line that leads to the draw in a function that takes the step, and what it calls."""
    snapshot = run.snapshot()
    loop = {(place.file, place.function) for place in snapshot.stack} if snapshot else set()
    chain = [place for place in (draw.site.user, *draw.site.callers) if place]
    at = next((n for n, place in enumerate(chain) if (place.file, place.function) in loop), None)
    if draw.loader:
        return draw.place if at is None else chain[at], "iterating a DataLoader"
    return None if at is None else (chain[at], _called(chain[at - 1]) if at else "")


def _elsewhere(draw: Event) -> tuple[Place | None, str]:
    return draw.place, _called(draw.site.user) if draw.site.user else ""


def _called(place: Place) -> str:
    return "" if place.function.startswith("<") else f"`{place.function}`"
