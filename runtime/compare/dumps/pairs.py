"""Which dump of one run stands for which of the other: by name, step, rank and occurrence."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.dumps.measure import measure, unmeasured_row
from detlint.runtime.compare.report import TensorRow
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.dumps import Dump
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.sharded_dumps import as_comparable, is_repeat, recorded_dump
from detlint.runtime.store.trace import Process


@dataclass(frozen=True, eq=False)
class Placed:
    """A dump, and where it stands in its run."""

    dump: Dump
    name: str
    step: int
    process: str
    group: Hashable  # with the name, what a partner must share
    content: int | None = None  # its hash, if scheduling decides the order within the group
    phase: int = 0  # its NO_GRAD and BACKWARD flags


_Pair = tuple[Placed | None, Placed | None]


def recorded_dumps(ranks: RankPair) -> tuple[list[Placed], list[Placed]]:
    """Each run's, in execution order."""
    owners = {p: number for number, pair in enumerate(ranks.ordered) for p in pair if p}
    first, second = (
        [timed for p in lane for timed in _place(p, ranks, owners.get(p))] for lane in ranks.both
    )
    return _by_time(first), _by_time(second)


def _by_time(timed: list[tuple[int, Placed]]) -> list[Placed]:
    return [placed for _, placed in sorted(timed, key=lambda entry: entry[0])]


def _place(process: Process, ranks: RankPair, owner: int | None) -> Iterator[tuple[int, Placed]]:
    rows = process.rows(Kind.DUMP)
    if not len(rows):
        return
    ordered = owner is not None or process.role == "worker"
    who = process.key.removeprefix(process.leader.key) if owner is None else owner
    steps = (process.steps(rows) + ranks.offset(process)).tolist()
    steady = ranks.steady_steps(process, rows).tolist()
    leading = process.on_lead_thread(rows).tolist()
    run = (ranks.whole_runs or ranks.both)[ranks.side(process)]
    for event, step, group, leads in zip(process.each(rows), steps, steady, leading, strict=True):
        in_order = ordered and leads
        placed = Placed(
            dump=recorded_dump(event, run),
            name=event.form.name,
            step=step,
            process=process.name,
            group=(who, group) if in_order else None,
            content=None if in_order else event["value"],
            phase=event["flags"] & (Flag.NO_GRAD | Flag.BACKWARD),
        )
        yield event["time"], placed


def compare_dumps(
    first: Sequence[Placed], second: Sequence[Placed], settings: Settings
) -> list[TensorRow]:
    """A row for each pair that was asked for, in execution order."""
    groups: dict[Hashable, tuple[list[Placed], list[Placed]]] = {}
    for side, run in enumerate((first, second)):
        for placed in run:
            groups.setdefault((placed.name, placed.group), ([], []))[side].append(placed)
    numbered = {
        pair: occurrence
        for a, b in groups.values()
        for occurrence, pair in enumerate(_pair_up(a, b, settings))
    }
    rows = []
    for a, b in _in_order(list(numbered), first, second):
        shown = a or b
        if shown and settings.selection.includes(shown.name, shown.step):
            dumps = as_comparable(a.dump if a else None, b.dump if b else None)
            if all(map(is_repeat, filter(None, dumps))):
                continue
            row = unmeasured_row(shown.name, shown.step, shown.process, numbered[a, b], dumps)
            rows.append(measure(row, settings))
    return rows


def _pair_up(a: list[Placed], b: list[Placed], settings: Settings) -> list[_Pair]:
    if (a or b)[0].content is not None:
        return _equal_ones_first(a, b)
    # A checkpoint's recomputation, or a variant's extra evaluation, passes the same lines again,
    # and must not stand for the other run's next forward pass.
    telling = Flag.BACKWARD | (Flag.NO_GRAD if settings.scope == "results" else 0)
    phases = [{placed.phase & telling for placed in side} for side in (a, b)]
    if len(a) == len(b) or not phases[0] & phases[1]:
        return list(zip_longest(a, b))
    return [
        (x, y)
        for phase in sorted(phases[0] | phases[1])
        for x, y in zip_longest(
            *([p for p in side if p.phase & telling == phase] for side in (a, b))
        )
    ]


def _equal_ones_first(a: list[Placed], b: list[Placed]) -> list[_Pair]:
    waiting: dict[int | None, list[Placed]] = {}
    for placed in reversed(b):
        waiting.setdefault(placed.content, []).append(placed)
    equal = {x: waiting[x.content].pop() for x in a if waiting.get(x.content)}
    taken = set(equal.values())
    others = zip_longest([x for x in a if x not in equal], [y for y in b if y not in taken])
    return [*equal.items(), *others]


def _in_order(pairs: list[_Pair], first: Sequence[Placed], second: Sequence[Placed]) -> list[_Pair]:
    """That of the first run. What only the second has follows what it follows there."""
    positions = {placed: (at, 0) for at, placed in enumerate(first)}
    partners = {b: a for a, b in pairs if a and b}
    latest = -1
    for at, placed in enumerate(second, 1):
        latest = positions[partners[placed]][0] if placed in partners else latest
        positions[placed] = (latest, at)
    return sorted(pairs, key=lambda pair: positions[next(filter(None, pair))])
