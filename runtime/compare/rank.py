"""The comparison of one rank, or one top process, across two runs."""

from collections import Counter
from dataclasses import dataclass, field

from detlint.runtime.compare.align.draws import Alignment, Pair
from detlint.runtime.compare.align.overwritten import possibly_overwritten, seen_overwritten
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.results import Results
from detlint.runtime.compare.all_results import judge_results
from detlint.runtime.compare.causes.explain import explain_draws, explain_results
from detlint.runtime.compare.causes.work import unequal_work
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import Kind


@dataclass
class RankComparison:
    """What differs in one rank and why, and how much of it was compared."""

    divergence: Divergence | None = None
    differences: list[Pair] = field(default_factory=list)
    draws_differ: bool = False
    compared: Counter[Kind] = field(default_factory=Counter)
    results: Results = field(default_factory=Results)


def compare_rank(ranks: RankPair, provenance: Provenance, complete: bool) -> RankComparison:
    """Unless both runs are `complete`, work that one of them lacks proves nothing."""
    scope = ranks.settings.scope
    results = Results() if scope == "draws" else judge_results(ranks)
    # Results that agree show that a rewritten weight kept nothing of its first values.
    vouched = results.compared.total() and not results.differences
    alignment = Alignment(ranks, possibly_overwritten if vouched else seen_overwritten)
    found = RankComparison(None, _shared_differences(results, scope), False, results.compared)
    found.results = results
    if scope != "results":
        found.compared[Kind.DRAW] = alignment.compared
    if found.differences:
        found.divergence = explain_results(alignment, provenance, found.differences)
        if any(len(p.listed_rows("rewritten")) for lane in ranks.both for p in lane):
            lenient = Alignment(ranks, possibly_overwritten)
            other = explain_results(lenient, provenance, found.differences)
            starts_equal = results.compared[Kind.INITIAL] and all(
                x.kind != Kind.INITIAL for x, _ in found.differences
            )
            found.divergence = other if other.settled or starts_equal else found.divergence
    elif scope != "results" and not alignment.agree:
        found.divergence = explain_draws(alignment, provenance, complete)
        found.draws_differ = found.divergence is not None
    if not found.differences and scope == "all" and complete and (work := unequal_work(ranks)):
        # The draws of steps that only one run takes are no finding of their own.
        draws, surplus = found.divergence, work.divergence()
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
