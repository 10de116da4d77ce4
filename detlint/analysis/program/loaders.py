"""What a `DataLoader(...)` call is given, and the loops that iterate it.

loader = DataLoader(Pairs(), num_workers=4)   # `Pairs.__getitem__` runs in the workers
for epoch in range(9): train(loader)          # an epoch loop of `loader`
"""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_transform
from detlint.analysis.libraries.random_apis import DATASET_WRAPPERS
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import argument, first_argument, has_unpacking, last_name
from detlint.analysis.training.loops import Unit


def has_workers(loader: cst.Call, context: Context) -> bool:
    """Whether it can start workers. A computed count is there to be more than 0."""
    count = argument(loader, "num_workers", 5)
    return context.flow.constant(count) != 0 if count else has_unpacking(loader)


def has_several_workers(loader: cst.Call, context: Context) -> bool:
    count = argument(loader, "num_workers", 5)
    return count is not None and context.flow.default_of(count) not in (0, 1)


def is_persistent(loader: cst.Call, context: Context) -> bool:
    flag = argument(loader, "persistent_workers")
    return flag is not None and context.flow.constant(flag) is not False


def shuffles_by_epoch(sampler: cst.Call, context: Context) -> bool:
    is_distributed = context.names.callee(sampler) == "torch.utils.data.DistributedSampler"
    return is_distributed and context.flow.constant(argument(sampler, "shuffle", 3)) is not False


def dataset_class(loader: cst.Call, context: Context) -> cst.ClassDef | None:
    return _class_beneath(argument(loader, "dataset", 0), context)


def _class_beneath(dataset: cst.BaseExpression | None, context: Context) -> cst.ClassDef | None:
    if found := context.calls.class_of(dataset):
        return found
    made = [dataset, *(binding.value for binding in context.names.definitions(dataset))]
    for call in made:
        if isinstance(call, cst.Call) and last_name(call.func) in ("Subset", "random_split"):
            return context.calls.class_of(first_argument(call))
    sources = context.flow.sources(dataset) if dataset else []
    only = sources[0] if len(sources) == 1 else None
    return context.calls.constructed(only) if isinstance(only, cst.Call) else None


def fetch_method(loader: cst.Call, context: Context) -> cst.FunctionDef | None:
    """The dataset's method that runs in the workers."""
    owner = dataset_class(loader, context)
    return _fetches(owner, context) if owner else None


def _fetches(dataset: cst.ClassDef, context: Context) -> cst.FunctionDef | None:
    method = context.calls.method
    return method(dataset, "__getitem__") or method(dataset, "__iter__")


def _wrapped(dataset: cst.CSTNode, context: Context) -> list[cst.CSTNode]:
    """The datasets, or lists of them, to which this one passes each request."""
    match dataset:
        case cst.Call() if context.names.callee(dataset) in DATASET_WRAPPERS:
            return [arg.value for arg in dataset.args[:1]]
        case cst.List() | cst.Tuple() | cst.BinaryOperation():
            return list(context.tree.operands(dataset))
        case cst.ListComp():
            return [dataset.elt]
        case cst.Assign():  # train, held_out = random_split(...)
            return [dataset.value]
    return context.flow.sources(dataset)


def worker_code(loader: cst.Call, context: Context) -> list[cst.CSTNode]:
    """The bodies that run in the workers: the dataset's, its transforms' and `collate_fn`'s."""
    collate = argument(loader, "collate_fn", 7)
    found: list[cst.FunctionDef | cst.Lambda | None] = [fetch_method(loader, context)]
    for part in walk(argument(loader, "dataset", 0) or loader, lambda d: _wrapped(d, context)):
        if isinstance(part, cst.Call) and (owner := context.calls.constructed(part)):
            found.append(_fetches(owner, context))
    for given in filter(None, (argument(loader, "dataset", 0), collate)):
        for part in context.flow.ingredients(given):
            if type(context.tree.parent(part)) is not cst.Call:  # handed over, and not called
                found.append(_callable_body(part, given is collate, context))
    return list(dict.fromkeys(each.body for each in found if each))


def _callable_body(
    part: cst.CSTNode, collates: bool, context: Context
) -> cst.FunctionDef | cst.Lambda | None:
    if isinstance(part, cst.Call) and (owner := context.calls.constructed(part)):
        method = context.calls.method(owner, "__call__") or context.calls.method(owner, "forward")
        return method if collates or (method and not context.calls.callers(method)) else None
    # Elsewhere a function may be a sort key or the like, which runs while the data is prepared.
    holders = (each for _, each in context.tree.local_lineage(part) if isinstance(each, cst.Arg))
    if not collates and not looks_like_transform(*(last_name(arg.keyword) for arg in holders)):
        return None
    if isinstance(part, cst.Lambda):
        return part
    return context.calls.function(part) if isinstance(part, (cst.Name, cst.Attribute)) else None


def worker_initialiser(loader: cst.Call, context: Context) -> cst.CSTNode | None:
    """The function or lambda behind `worker_init_fn`, if the file holds it."""
    given = argument(loader, "worker_init_fn", 10)
    if isinstance(given, cst.Call) and context.names.callee(given) == "functools.partial":
        given = first_argument(given)
    return (
        given if given is None or isinstance(given, cst.Lambda) else context.calls.function(given)
    )


def loaders_taking(value: cst.BaseExpression, context: Context) -> list[cst.Call]:
    """The loaders that get this dataset or sampler."""
    takers = filter(None, map(context.tree.call_taking, context.flow.carriers(value)))
    found = []
    for call in takers:
        if call in context.loaders:
            found.append(call)
        elif context.names.callee(call) == "torch.utils.data.BatchSampler":
            found += loaders_taking(call, context)
    return found


def training_loops(loader: cst.Call, context: Context) -> list[cst.For]:
    """The loops that train on this loader's batches."""
    iterating = _loops_by_iterated(context)
    loops = {loop for each in context.flow.carriers(loader) for loop in iterating.get(each, ())}
    return sorted(filter(context.loops.trains, loops), key=context.tree.order)


def epoch_loops(loader: cst.Call, context: Context) -> Iterator[cst.For | cst.While]:
    """The loops that train on all of this loader once in each round."""
    tree = context.tree
    takers = filter(None, map(tree.call_taking, context.flow.carriers(loader)))
    handed_on = [call for call in takers if context.elsewhere.effects(call, Act.TRAIN)]
    for batches in (*training_loops(loader, context), *handed_on):
        for loop, _ in context.calls.loops_around(batches):
            if context.loops.unit(loop) is Unit.EPOCH and not tree.contains(loop, loader):
                yield loop


@once_per_file
def _loops_by_iterated(context: Context) -> dict[cst.CSTNode, list[cst.For]]:
    found: dict[cst.CSTNode, list[cst.For]] = {}
    for loop in context.tree.all(cst.For):
        for each in context.loops.iterated(loop.iter):
            found.setdefault(each, []).append(loop)
    return found
