"""From what a trial shows to the faults behind it, each with the repairs that might mend it."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from detlint.analysis.libraries.random_apis import Library
from detlint.repair.code import library_of
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import (
    checkpoints,
    evaluation,
    global_seeds,
    kernels,
    orders,
    own_generators,
    rule_fixes,
    run_names,
    tasks,
    threads,
    varying_values,
)
from detlint.repair.observed import Stream, is_in_task
from detlint.repair.patch import Repair
from detlint.runtime.compare.report import Divergence, Evidence, StateRow
from detlint.runtime.compare.source_facts import Suspect, Varying, source_facts
from detlint.runtime.store.layout import Place, is_global

_ORDERS = (Varying.SET, Varying.LISTING, Varying.COMPLETION)
_MOST_SUSPECTS = 12


@dataclass(frozen=True)
class Fault:
    key: object  # the same in every trial that has the fault
    repairs: Iterator[Repair]  # the most natural first
    step: int | None  # by which it shows; None if only a whole run shows it
    is_guess: bool = False  # else the traces show it, and will show whether it is gone
    may_be_covered: bool = False  # by the repair of another fault
    agrees_by_chance: bool = False
    is_order: bool = False  # any of its repairs that runs at all fixes the order


def unseeded(case: Case, streams: Iterable[Stream] | None = None) -> Iterator[Fault]:
    """The earliest first."""
    seen, known = case.seen, set()
    random = [s for s in (seen.used_streams if streams is None else streams) if s.origin.is_random]
    names = dict(run_names.repairs(case)) if random else {}
    for line, repair in names.items():
        own = [stream for stream in random if seen.line(stream.first) == line][:1]
        seedings = (each for stream in own for each in _for_stream(stream, case))
        yield Fault(("name", line[:2]), itertools.chain([repair], seedings), 0)
    for stream in sorted(random, key=lambda each: each.first["time"]):
        if (key := seen.identity(stream)) not in known and seen.line(stream.first) not in names:
            known.add(key)
            repairs = _for_stream(stream, case)
            if is_global(stream.label):
                repairs = (replace(r, may_seed=r.may_seed or tuple(Library)) for r in repairs)
            yield Fault(key, repairs, stream.first.step, may_be_covered=is_global(stream.label))


def _for_stream(stream: Stream, case: Case) -> Iterator[Repair]:
    yield from rule_fixes.at_draw(stream, case)
    if not is_global(stream.label):
        yield from own_generators.repairs(stream, case)
    elif stream.origin.how == "entropy" and not stream.is_reseeded_by_fork:
        yield from global_seeds.instead_of_entropy(stream, case)
    elif is_in_task(stream.first) and stream.first.process.parent:
        yield from tasks.repairs(stream.first, case)
    else:
        yield from evaluation.eval_mode(stream, case)
        yield from global_seeds.repairs(stream, case)
        if stream.first.process.role == "rank":
            yield from tasks.numbered(stream.first, [library_of(stream.label)], case)


def lost_state(rows: Iterable[StateRow], case: Case) -> Iterator[Fault]:
    for row in (each for each in rows if each.status != "restored"):
        # The row of a prefetched batch comes from the draws, which are made even once it is saved.
        is_guess = row.evidence is Evidence.SUSPECTED or row.kind == "data"
        key = row.kind, row.name if row.kind in ("generator", "attribute", "data") else row.variable
        yield Fault(key, checkpoints.repairs(row, case), None, is_guess)


def behind(found: Divergence | None, case: Case) -> Iterator[Fault]:
    if found is None:
        return
    known, step = found.known or found, found.step if any(found.sides) else None
    origin = known.origin and case.seen.patch.original(known.origin)
    key: object = known.reason, origin and origin[:2], known.culprit and known.culprit.name
    if known.cause in ("unseeded", "seeded-late"):  # also one whose values seemed to be thrown away
        yield from unseeded(case, case.seen.streams)
    if known.reason in ("other_seed", "varying_seed") and origin:
        yield Fault(key, varying_values.in_seeding(origin, case), step)
    if known.reason == "threads_share_generator" and origin:
        yield Fault(key, threads.repairs(origin, case), step, agrees_by_chance=True)
    if known.reason == "loader_out_of_order" and origin:
        yield Fault(key, orders.loader_in_order(origin, case), step, True, agrees_by_chance=True)
    if draw := case.seen.draw_in_pool() if known.cause in ("race", "other") else None:
        key = "tasks", case.seen.stack(draw)[-1][:2]
        yield Fault(key, tasks.repairs(draw, case), step, True, agrees_by_chance=True)
    if known.cause == "arithmetic" or found.reason == "threaded_kernel":
        yield Fault(
            "kernels", kernels.deterministic(found, case), step, True, agrees_by_chance=True
        )
    if known.cause == "extra-draw" and origin:
        yield Fault(key, evaluation.kept_apart(known, case), step)
    if found.reason == "system_entropy" and found.origin:  # what seemed to be a name is data
        yield Fault(("name", case.seen.patch.original(found.origin)[:2]), iter(()), step)
    for suspect in _suspects(found, case)[:_MOST_SUSPECTS]:
        yield from _for_suspect(suspect, step, case)


def _suspects(found: Divergence, case: Case) -> list[Suspect]:
    """A confirmed one need not be among those that the source suggested."""
    suspects = list(found.suspects)
    if found.reason == "system_entropy" and found.origin:
        return [Suspect(Varying.ENTROPY, found.origin)]
    if not suspects and found.site and found.cause in ("other", "order"):
        process = next((p for p in case.seen.processes if p.name == found.process), None)
        suspects = source_facts().origins(process, found.site) if process else []
    return suspects


def _for_suspect(suspect: Suspect, step: int | None, case: Case) -> Iterator[Fault]:
    if suspect.place is None:
        return
    line: Place = case.seen.patch.original(suspect.place)
    if suspect.kind in _ORDERS:
        yield from _orders(orders.at(line, suspect.kind, case), step)
    elif suspect.kind is Varying.NUMBA:
        yield Fault("numba", kernels.seed_numba(line, case), step, is_guess=True)
    else:
        repairs = varying_values.in_data(line, suspect.kind, case)
        yield Fault((suspect.kind, line[:2]), repairs, step, is_guess=True)


def _orders(found: orders.Found, step: int | None) -> Iterator[Fault]:
    for node, repairs in found:
        yield Fault(node, repairs, step, is_guess=True, agrees_by_chance=True, is_order=True)


def anywhere(found: Divergence | None, case: Case) -> Iterator[Fault]:
    """When nothing points to a line: every edit that can only fix an order, to be weeded out."""
    if found is None or found.cause in ("uninitialised", "arithmetic"):
        return
    step = found.step if any(found.sides) else None
    yield from _orders(orders.everywhere(case), step)
    if line := kernels.numba_draw(case):
        yield Fault("numba", kernels.seed_numba(line, case), step, is_guess=True)
