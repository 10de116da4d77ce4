"""The comparison of one rank, or one top process, across two runs."""

from collections import Counter
from dataclasses import dataclass, field, replace

from detlint.runtime.compare import source
from detlint.runtime.compare.align.draws import Alignment, Pair
from detlint.runtime.compare.align.overwritten import possibly_overwritten, seen_overwritten
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.results import Results
from detlint.runtime.compare.all_results import judge_results
from detlint.runtime.compare.causes import results as result_causes
from detlint.runtime.compare.causes import resumes
from detlint.runtime.compare.causes import seeds as seed_causes
from detlint.runtime.compare.causes.draws import DrawCauses
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Event, Process


@dataclass
class RankComparison:
    divergence: Divergence | None = None
    differences: list[Pair] = field(default_factory=list)
    draws_differ: bool = False
    compared: Counter[Kind] = field(default_factory=Counter)
    unpaired: int = 0
    results: Results = field(default_factory=Results)


def compare_rank(ranks: RankPair, provenance: Provenance, complete: bool) -> RankComparison:
    """Unless both runs are `complete`, work that one of them lacks proves nothing."""
    scope = ranks.settings.scope
    results = Results() if scope == "draws" else judge_results(ranks)
    # Results that agree show that a rewritten weight kept nothing of its first values.
    vouched = results.compared.total() and not results.differences
    alignment = Alignment(ranks, possibly_overwritten if vouched else seen_overwritten)
    causes = DrawCauses(alignment, provenance)
    found = RankComparison(None, _shared_differences(results, scope), False, results.compared)
    found.unpaired, found.results = results.unpaired, results
    if scope != "results":
        found.compared[Kind.DRAW] = alignment.compared
    if found.differences:
        found.divergence = _explain_results(alignment, causes, found.differences)
        if any(len(p.listed_rows("rewritten")) for lane in ranks.both for p in lane):
            lenient = Alignment(ranks, possibly_overwritten)
            other = _explain_results(lenient, DrawCauses(lenient, provenance), found.differences)
            starts_equal = results.compared[Kind.INITIAL] and all(
                x.kind != Kind.INITIAL for x, _ in found.differences
            )
            found.divergence = other if other.settled or starts_equal else found.divergence
    elif scope != "results" and not alignment.agree:
        found.divergence = _explain_draws(alignment, causes, complete)
        found.draws_differ = found.divergence is not None
    if not found.differences and scope == "all" and complete and (surplus := _unequal_work(ranks)):
        # The draws of steps that only one run takes are no finding of their own.
        draws = found.divergence
        if draws is None or (
            draws.cause == "extra-draw" and (draws.step or 0) >= (surplus.step or 0)
        ):
            found.divergence, found.draws_differ = surplus, False
    return found


def _shared_differences(results: Results, scope: str) -> list[Pair]:
    """Between variants, a batch that differs matters only if something comes of it."""
    only_batches = all(x.kind == Kind.BATCH for x, _ in results.differences)
    others_compared = any(count for kind, count in results.compared.items() if kind != Kind.BATCH)
    return [] if scope == "results" and only_batches and others_compared else results.differences


def _explain_results(
    alignment: Alignment, causes: DrawCauses, differences: list[Pair]
) -> Divergence:
    first = differences[0]
    until = first[0]["time"], first[1]["time"]
    found = causes.other_workers(first) or causes.unreplayed(until) or causes.shifted(until)
    if found and alignment.agree and found.cause == "extra-draw":
        found = None  # the same draws, made a step sooner
    if found is None and any(x.kind == Kind.INITIAL for x, _ in differences):
        found = causes.shifted(until, Flag.LOADER_SEED)  # a new head on pretrained weights
    found = (
        found or resumes.lost_state(first, alignment.ranks) or result_causes.evident(differences)
    )
    if found:
        return found
    for pair in alignment.other_values:
        if pair[0]["time"] < until[0] and (found := result_causes.from_outside(pair)):
            return found
    if draw := _suspect_extra_draw(alignment, first):
        return causes.one_sided(draw)
    return _unsettled(first)


def _unsettled(pair: Pair) -> Divergence:
    """The source's best guess stands until a pass over the operators has had its say."""
    guess = result_causes.from_outside(pair)
    if guess and pair[0].kind in (Kind.BATCH, Kind.DRAW):
        return guess
    race = guess if guess and guess.cause == "race" else None
    return replace(result_causes.unexplained(pair), if_timing=race)


def _suspect_extra_draw(alignment: Alignment, result: Pair) -> Event | None:
    """A draw that only one run makes, within the step whose result differs."""
    for table, event in zip(alignment.left, result, strict=True):
        steps = table.column(lambda process, rows: process.steps(rows))
        near = (table["time"] <= event["time"]) & (steps == event.step)
        if event.kind != Kind.READBACK:
            near &= ~table.flagged(Flag.NO_GRAD)
        if alignment.ranks.settings.scope != "all":  # only a layer that both runs have
            near &= table.by_site(lambda s: s.module and alignment.ranks.site_token(s), bool)
        if near.any():
            return table.where(near).earliest()[0]
    return None


def _explain_draws(alignment: Alignment, causes: DrawCauses, complete: bool) -> Divergence | None:
    if alignment.reordered:
        message = "both runs make the same draws, but seed their generator in another order."
        found = Divergence.at(alignment.reordered, "order", message, "make them in the same order")
        return seed_causes.with_unordered_source(found, alignment.reordered[0])
    any_left = any(map(len, alignment.left))
    shifted = any_left and (causes.unreplayed(None) or causes.shifted(None))
    for pair in alignment.other_values:
        if not shifted or pair[0].step < (shifted.step or 0):
            message = "from the same state, this call gives other values, so its arguments differ."
            action = "compare what each run passes to it"
            other = Divergence.at(pair, "different-draw", message, action, pair[0].place)
            return result_causes.from_outside(pair) or other
    if shifted or not complete or not any_left:
        return shifted or None
    firsts = [draw for table in alignment.left for draw in table.earliest()]
    return causes.one_sided(min(firsts, key=lambda draw: draw.step))


def _unequal_work(ranks: RankPair) -> Divergence | None:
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


def _unequal_count(ranks: RankPair, noun: str, a: list[Event], b: list[Event]) -> Divergence | None:
    surplus = len(a) - len(b) - ranks.settings.step_offset
    longer = a if surplus > 0 else b
    if not surplus or not longer:
        return None
    first_extra = longer[max(0, len(longer) - abs(surplus))]
    message = f"one run takes {len(a):,} {noun}, and the other {len(b):,}."
    action = "if that is meant, compare with `--compare results`"
    clock = source.clock_that_ends_a_loop(first_extra)
    if clock:
        message, action = f"{message} The clock decides when a loop ends.", "count steps instead"
    shown = (first_extra, None) if surplus > 0 else (None, first_extra)
    return Divergence.at(shown, "other", message, action, clock)
