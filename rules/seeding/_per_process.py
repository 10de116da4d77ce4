"""Decides whether a loader's workers, or a job's ranks, all start from the same seed."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_epoch, looks_like_rank
from detlint.analysis.libraries.random_apis import (
    DEVICE_SEEDERS,
    GLOBAL_SEEDERS,
    PERMUTATIONS,
    Library,
)
from detlint.analysis.program import loaders
from detlint.analysis.program.execution_order import execution_order
from detlint.analysis.program.reseeding import draws_from, feeds_training
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    is_none,
    last_name,
    method_name,
    name_set,
    receiver,
)

_PROCESS_POOLS = name_set(
    "concurrent.futures.ProcessPoolExecutor multiprocessing.Pool torch.multiprocessing.Pool"
)
_FIXED_CALLS = name_set("builtins.int argparse.ArgumentParser")


def _open_inputs(seed: cst.BaseExpression, context: Context) -> list[cst.CSTNode]:
    """The parts of a seed that are neither constants nor the run's settings."""
    parts = context.flow.ingredients(seed)
    found: list[cst.CSTNode] = [] if parts.complete else [seed]
    for part in parts:
        if isinstance(part, cst.Call):
            settled = context.names.callee(part) in _FIXED_CALLS or context.calls.target(part)
            found += [] if settled or method_name(part) == "parse_args" else [part]
        elif isinstance(part, (cst.Param, cst.For, cst.AugAssign)) or (
            looks_like_epoch(last_name(part)) or looks_like_rank(last_name(part))
        ):
            found.append(part)
    return found


def repeats_in_workers(seeding: Seeding, context: Context) -> str | None:
    """Returns "worker" or "epoch's worker" if a `worker_init_fn` seeds each of those alike."""
    if not seeding.libraries or seeding.seed is None or is_none(seeding.seed):
        return None
    for loader, initialiser in _initialised_loaders(context):
        if not context.tree.contains(initialiser, seeding.call):
            continue
        if not loaders.has_workers(loader, context) or not _workers_draw(loader, seeding, context):
            continue
        inputs = _open_inputs(seeding.seed, context)
        if not inputs:
            return "worker"
        own = context.tree.within(initialiser, cst.Param)[:1]
        restarted = not loaders.is_persistent(loader, context)
        if inputs == own and restarted and _serves_many_epochs(loader, context):
            return "epoch's worker"
    return None


def _serves_many_epochs(loader: cst.Call, context: Context) -> bool:
    """Where the loop is elsewhere, a loader that always shuffles is one for training."""
    if any(loaders.epoch_loops(loader, context)):
        return True
    shuffles = context.flow.constant(argument(loader, "shuffle", 2)) is True
    holders = context.flow.carriers(loader)
    is_returned = any(context.tree.enclosing(each, cst.Return) for each in holders)
    function = context.tree.function_of(loader)
    return shuffles and is_returned and not (function and context.calls.callers(function))


@once_per_file
def _initialised_loaders(context: Context) -> list[tuple[cst.Call, cst.CSTNode]]:
    made = context.loaders.all()
    return [(each, hook) for each in made if (hook := loaders.worker_initialiser(each, context))]


def _workers_draw(loader: cst.Call, seeding: Seeding, context: Context) -> bool:
    """A dataset from elsewhere is taken to draw, since someone thought it worth seeding."""
    fetch = loaders.fetch_method(loader, context)
    if fetch is None:
        return not context.values.of(loader).item().items
    draws = context.draws.among(context.calls.reachable(fetch.body))
    return any(draw.is_global and draw.library in seeding.libraries for draw in draws)


def is_same_on_every_rank(seeding: Seeding, context: Context) -> bool:
    """Whether this seeding is alike on all ranks, and the last before they draw their noise."""
    order = execution_order(context)
    if not context.calls.to("torch.distributed.init_process_group") or not order.runs(seeding.call):
        return False
    calls = [event.call for event in order.events if not event.later]
    noise = [
        draw
        for draw in draws_from(seeding, calls, context)
        if draw.form in (Form.FUNCTION, Form.METHOD)
        and context.hot_paths.of(draw.call)
        and _is_per_sample_noise(draw, context)
        and feeds_training(draw, context)
    ]
    if not noise:
        return False
    same_stream = [seeding] if seeding.generator else context.seedings.of(noise[0].library)
    if seeding is not same_stream[-1] or any(
        each.seed is None or _open_inputs(each.seed, context) for each in same_stream
    ):
        return False
    others = context.calls.to(*DEVICE_SEEDERS) + context.calls.of_method("manual_seed")
    by_rank = any(each.args and _open_inputs(each.args[0].value, context) for each in others)
    unseen = (call for call in calls if not context.seedings.at(call))
    by_rank |= any(context.elsewhere.effects(call, Act.SEED, Act.SEED_DEVICE) for call in unseen)
    return not by_rank and not any(map(context.seedings.may_seed, calls))


def seeds_workers_of_every_rank(seeding: Seeding, context: Context) -> bool:
    """Whether it gives one seed to the generator of a sharded loader, whose workers draw."""
    if seeding.generator is None or not isinstance(context.flow.constant(seeding.seed), int):
        return False  # a setting may well hold the rank
    made = set(context.flow.sources(seeding.generator))
    for loader in context.loaders.all():
        given, sampler = argument(loader, "generator"), argument(loader, "sampler", 3)
        if not (given and sampler) or not loaders.has_workers(loader, context):
            continue
        if not {seeding.call, *made} & set(context.flow.sources(given)):
            continue
        samplers = map(context.names.callee, context.flow.sources(sampler))
        if "torch.utils.data.DistributedSampler" not in samplers:
            continue
        if argument(loader, "worker_init_fn", 10) and not _only_spreads_seed(loader, context):
            continue
        bodies = loaders.worker_code(loader, context)
        calls = [call for body in bodies for call in context.calls.reachable(body)]
        if any(each.is_global for each in context.draws.among(calls)):
            return not any(map(context.seedings.at, calls))
    return False


def _only_spreads_seed(loader: cst.Call, context: Context) -> bool:
    """Whether `worker_init_fn` does no more than hand torch's seed to the other libraries."""
    initialiser = loaders.worker_initialiser(loader, context)
    if initialiser is None or looks_like_rank(*context.tree.labels(initialiser)):
        return False
    callees = {context.names.callee(call) for call in context.calls.reachable(initialiser)}
    return callees <= {"torch.initial_seed", "builtins.int", *GLOBAL_SEEDERS}


def forked_draws(context: Context) -> Iterator[Draw]:
    """Draws in a pool's task from NumPy or torch, whose state each forked worker inherits."""
    for call in context.calls.of_method("imap", "imap_unordered", "map", "starmap", "submit"):
        pools = (binding.value for binding in context.names.definitions(receiver(call)))
        if not any(
            context.names.callee(pool) in _PROCESS_POOLS for pool in pools if _is_plain(pool)
        ):
            continue
        task = context.compiled.calls_run_by(first_argument(call))
        if not any(context.seedings.at(each) or context.seedings.may_seed(each) for each in task):
            shared = (each for each in context.draws.among(task) if each.is_global)
            yield from [each for each in shared if each.library is not Library.STDLIB][:1]


def _is_plain(pool: cst.BaseExpression | None) -> bool:
    return isinstance(pool, cst.Call) and not argument(pool, "initializer", 1)


def _is_per_sample_noise(draw: Draw, context: Context) -> bool:
    """A permutation or a batch that each rank then slices is meant to be the same on all."""
    name = draw.effect.label.rpartition(".")[2] if draw.effect else last_name(draw.call.func)
    if name in PERMUTATIONS:
        return False
    for value in context.flow.influenced(draw.call, most=24):
        if isinstance(value, cst.Subscript) and looks_like_rank(*context.tree.labels(value)):
            return False
    return True
