"""Which explanation a difference gets: that of the first explainer, in order, which has one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from detlint.runtime.compare.align.draws import Alignment, Pair
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.causes import (
    extra_draws,
    loaders,
    optimizers,
    races,
    results,
    resumes,
    suspects,
    work,
)
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.draws import DrawCauses, other_values
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Divergence, Evidence
from detlint.runtime.compare.source_facts import source_facts
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Array, Event

_SIDE_GENERATORS = ("numpy global", "random global")


@dataclass
class _Case:
    """Results that differ, and all that an explainer may look at."""

    alignment: Alignment
    draws: DrawCauses
    differences: list[Pair]

    @property
    def first(self) -> Pair:
        return self.differences[0]

    @property
    def until(self) -> tuple[int, int]:
        return self.first[0]["time"], self.first[1]["time"]

    @cached_property
    def shifted(self) -> Explanation | None:
        found = self.draws.shifted(self.until)
        if found and self.alignment.agree and found.reason.value.cause == "extra-draw":
            return None  # the same draws, made a step sooner
        return found


def _randomly_seeded(case: _Case) -> Explanation | None:
    """An unseeded draw may only name the run, or pick a sample to print."""
    found = case.shifted
    if found is None or found.reason.value.cause not in ("unseeded", "seeded-late"):
        return None
    draw, result = found.shown[0], case.first[0]
    if not draw or not draw.site.user or draw.loader or draw.form.name not in _SIDE_GENERATORS:
        return found
    line = result.site.user
    is_used = line and source_facts().reaches(result.process, draw.site.user, line)
    return found if is_used else replace(found, doubted=draw.form.name)


def _new_head(case: _Case) -> Explanation | None:
    """Beneath `from_pretrained`, draws count only if some of their weights are kept."""
    starts_apart = any(x.kind == Kind.INITIAL for x, _ in case.differences)
    return case.draws.shifted(case.until, Flag.LOADER_SEED) if starts_apart else None


def _earlier_draw_with_other_values(case: _Case) -> Explanation | None:
    """Such a draw may only pass on a difference in its input, or never reach the result."""
    for pair in case.alignment.other_values:
        if pair[0]["time"] < case.until[0]:
            found = other_values(pair)
            if pair[0].form.device:  # hashing the operators will tell more than the source
                found = replace(found, suspects=())
            return replace(found, evidence=Evidence.SUSPECTED, settled=False)
    return None


def _lone_draw_in_the_step(case: _Case) -> Explanation | None:
    """It shifts no draw that came before the result, but the result may be computed from it."""
    ranks = case.alignment.ranks
    for table, event in zip(case.alignment.left, case.first, strict=True):
        steps = table.column(lambda process, rows: process.steps(rows))
        near = (table["time"] <= event["time"]) & (steps == event.step)
        if event.kind != Kind.READBACK:
            near &= ~table.flagged(Flag.NO_GRAD)
        if ranks.settings.scope != "all":  # only a layer that both runs have, or a batch's sampler
            shared = table.by_site(lambda site: site.module and ranks.site_token(site), bool)
            own = _of_loader(table, event)
            near &= shared | (own & ~table.flagged(Flag.FETCHING))
        if near.any():
            found = case.draws.one_sided(table.where(near).earliest()[0])
            if found.reason is Reason.EXTRA_SHUFFLE:  # the batch is what that draw chose
                return found
            return replace(found, evidence=Evidence.SUSPECTED, settled=False)
    return None


def _of_loader(draws: Table, batch: Event) -> Array:
    return draws.by_site(lambda site: batch.loader and site.loader == batch.loader, bool)


_EXPLAINERS: tuple[Callable[[_Case], Explanation | None], ...] = (
    lambda case: case.draws.other_workers(case.first),
    lambda case: case.draws.unreplayed(case.until),
    _randomly_seeded,
    lambda case: work.starts_over(case.first, case.alignment.ranks),
    lambda case: case.shifted,
    _new_head,
    lambda case: resumes.lost_state(case.first, case.alignment.ranks),
    lambda case: races.loader_out_of_order(case.first),
    lambda case: results.swapped_weights(case.differences),
    lambda case: races.shared_generator(case.first),
    lambda case: extra_draws.repeated_before(case.first, case.alignment),
    lambda case: races.training_threads(case.first),
    lambda case: races.training_processes(case.first),
    lambda case: races.saving_thread(case.differences),
    _earlier_draw_with_other_values,
    lambda case: optimizers.at_first_step(case.first),
    _lone_draw_in_the_step,
    lambda case: loaders.other_workers(case.first, case.alignment.ranks),
)


def explain_results(
    alignment: Alignment, provenance: Provenance, differences: list[Pair]
) -> Divergence:
    case = _Case(alignment, DrawCauses(alignment, provenance), differences)
    found = next(filter(None, (explainer(case) for explainer in _EXPLAINERS)), None)
    return (found or results.unexplained(case.first)).divergence()


def explain_draws(
    alignment: Alignment, provenance: Provenance, complete: bool
) -> Divergence | None:
    """For runs whose results agree. Unless both are `complete`, a lone draw proves nothing."""
    found = _explain_draws(alignment, DrawCauses(alignment, provenance), complete)
    return found.divergence() if found else None


def _explain_draws(alignment: Alignment, draws: DrawCauses, complete: bool) -> Explanation | None:
    if pair := alignment.reordered:
        return suspects.behind_order(Explanation(Reason.SWAPPED_SEEDS, pair), pair[0])
    any_left = any(map(len, alignment.left))
    shifted = (draws.unreplayed(None) or draws.shifted(None)) if any_left else None
    for pair in alignment.other_values:
        if not shifted or pair[0].step < next(filter(None, shifted.shown)).step:
            return other_values(pair)
    if shifted or not complete or not any_left:
        return shifted
    firsts = [draw for table in alignment.left for draw in table.earliest()]
    return draws.one_sided(min(firsts, key=lambda draw: draw.step))
