"""Decides whether a loader's workers, or a job's ranks, all start from the same seed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import libcst as cst

from detlint.analysis import loaders
from detlint.analysis.catalogue import DATA_LOADER, Library
from detlint.analysis.repetition import feeds_training
from detlint.analysis.seedings import Seeding
from detlint.analysis.syntax import is_none, last_name, method_name, names, words

if TYPE_CHECKING:
    from detlint.analysis.context import Context

_FIXED_CALLS = names("builtins.int argparse.ArgumentParser")


def _open_inputs(seed: cst.BaseExpression, context: Context) -> list[cst.CSTNode]:
    """The parts of a seed that are neither constants nor the run's settings."""
    found: list[cst.CSTNode] = []
    for part in context.flow.ingredients(seed):
        if isinstance(part, cst.Call):
            settled = context.names.callee(part) in _FIXED_CALLS or context.calls.target(part)
            found += [] if settled or method_name(part) == "parse_args" else [part]
        elif isinstance(part, (cst.Param, cst.For, cst.AugAssign)) or (
            words(last_name(part)) & {"epoch", "rank"}
        ):
            found.append(part)
    return found


def repeats_in_workers(seeding: Seeding, context: Context) -> str | None:
    """Returns "worker" or "epoch's worker" if a `worker_init_fn` seeds each of those alike."""
    if not seeding.libraries or seeding.seed is None or is_none(seeding.seed):
        return None
    for loader in context.calls.to(DATA_LOADER):
        initialiser = loaders.worker_initialiser(loader, context)
        if not (initialiser and context.tree.contains(initialiser, seeding.call)):
            continue
        if not loaders.has_workers(loader, context) or not _workers_draw(loader, seeding, context):
            continue
        inputs = _open_inputs(seeding.seed, context)
        if not inputs:
            return "worker"
        own = context.tree.within(initialiser, cst.Param)[:1]
        restarted = not loaders.is_persistent(loader, context)
        if inputs == own and restarted and any(loaders.epoch_loops(loader, context)):
            return "epoch's worker"
    return None


def _workers_draw(loader: cst.Call, seeding: Seeding, context: Context) -> bool:
    """A dataset from elsewhere is taken to draw, since someone thought it worth seeding."""
    fetch = loaders.fetch_method(loader, context)
    if fetch is None:
        return not context.values.of(loader).item().items
    draws = context.draws.among(context.calls.reachable(fetch.body))
    return any(draw.is_global and draw.library in seeding.libraries for draw in draws)


def is_same_on_every_rank(seeding: Seeding, context: Context) -> bool:
    """Whether this is the last seeding of torch, alike on all ranks, before they draw noise."""
    if not context.calls.to("torch.distributed.init_process_group"):
        return False
    seedings = context.seedings.of(Library.TORCH)
    if seeding not in seedings[-1:] or not context.timeline.runs(seeding.call):
        return False
    if any(each.seed is None or _open_inputs(each.seed, context) for each in seedings):
        return False
    others = (event.call for event in context.timeline.events)
    if any(map(context.seedings.may_seed, others)) or context.calls.to("torch.cuda.manual_seed"):
        return False
    return any(
        not use.is_weights
        and _is_per_sample_noise(use.draw.call, context)
        and context.heat.of(use.draw.call)
        and feeds_training(use.draw, context)
        for use in context.timeline.uses(Library.TORCH)
        if use.is_immediate
    )


def _is_per_sample_noise(draw: cst.Call, context: Context) -> bool:
    """A permutation or a batch that each rank then slices is meant to be the same on all."""
    if last_name(draw.func) == "randperm":
        return False
    for value in context.flow.influenced(draw)[:24]:
        if isinstance(value, cst.Subscript):
            labels = map(last_name, context.tree.within(value, cst.Name, cst.Attribute))
            if any("rank" in words(label) for label in labels):
                return False
    return True
