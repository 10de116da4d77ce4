from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import PERMUTATIONS
from detlint.analysis.program import loaders
from detlint.analysis.semantic.outside import FETCHING_METHODS, Link
from detlint.analysis.syntax.nodes import argument, is_none, last_name
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Rule


class ClonedGenerator(Rule):
    """A dataset's own generator is copied into every worker and not reseeded there.

    Why it matters: each worker starts from the same state, and again in each epoch, so all of them
    apply the same augmentations. torch reseeds the three global generators in a worker, but not a
    generator that the dataset, one of its transforms or `collate_fn` holds.
    """

    code = "DET506"
    name = "cloned-generator"
    severity = "error"

    flagged = (
        """
        import numpy as np
        from torch.utils.data import DataLoader, Dataset
        class Noisy(Dataset):
            def __init__(self):
                self.rng = np.random.default_rng(0)  # here
            def __getitem__(self, i):
                return self.rng.normal()
        loader = DataLoader(Noisy(), num_workers=4)
        """,
        """
        import torch
        class Jitter:
            def __init__(self):
                self.generator = torch.Generator().manual_seed(0)  # here
            def __call__(self, x):
                return x + torch.rand(1, generator=self.generator)
        class Rows:
            def __init__(self, transform):
                self.transform = transform
            def __getitem__(self, i):
                return self.transform(i)
        rows = Rows(Jitter())
        torch.utils.data.DataLoader(rows, num_workers=args.workers)
        """,
    )
    clean = (
        """
        import numpy as np
        from torch.utils.data import DataLoader, Dataset, get_worker_info
        class Noisy(Dataset):
            def __init__(self):
                self.rng = np.random.default_rng(0)
            def __getitem__(self, i):
                return self.rng.normal()
        def reseed(worker):
            info = get_worker_info()
            info.dataset.rng = np.random.default_rng(info.seed)
        loader = DataLoader(Noisy(), num_workers=4, worker_init_fn=reseed)
        """,
        """
        import numpy as np, torch
        class Noisy:
            def __init__(self):
                self.rng = np.random.default_rng(0)
            def __getitem__(self, i):
                return self.rng.normal()
        torch.utils.data.DataLoader(Noisy(), num_workers=0)
        """,
        """
        import numpy as np, torch
        class Noisy:
            def __getitem__(self, i):
                return np.random.default_rng(i).normal()
        torch.utils.data.DataLoader(Noisy(), num_workers=2)
        """,
        """
        import random, torch
        class Shards(torch.utils.data.IterableDataset):
            def __init__(self):
                self.rng = random.Random(0)
            def __iter__(self):
                worker = torch.utils.data.get_worker_info()
                self.rng.shuffle(self.paths)
                yield from self.paths[worker.id :: worker.num_workers]
        torch.utils.data.DataLoader(Shards(), num_workers=2)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for bodies, related in _copied_code(context):
            calls = [call for body in bodies for call in context.calls.reachable(body)]
            if any(seeding.generator for seeding in filter(None, map(context.seedings.at, calls))):
                continue
            for draw in context.draws.among(calls):
                if _is_shared_order(draw.call, calls, context) or _retries(draw.call, context):
                    continue
                for made in _made_once(draw.generator, calls, context):
                    yield Finding(
                        made,
                        "every worker gets a copy of this generator, so all draw the same values",
                        help="reseed it in `worker_init_fn` from `get_worker_info().seed`",
                        related=related,
                    )


def _copied_code(context: Context) -> Iterator[tuple[list[cst.CSTNode], tuple[Link, ...]]]:
    """What runs in workers that nothing reseeds, with the loader if it is in another file."""
    for loader in context.loaders.all():
        if loaders.has_workers(loader, context) and not _may_reseed(loader, context):
            yield loaders.worker_code(loader, context), ()
    for owner, served in context.elsewhere.served.items():
        if isinstance(owner, cst.ClassDef) and served.cloned:
            methods = (context.calls.method(owner, name) for name in FETCHING_METHODS)
            yield [each.body for each in methods if each], (served.cloned,)


def _is_shared_order(draw: cst.Call, calls: list[cst.Call], context: Context) -> bool:
    """Workers that each take their own share of a shuffle need the same shuffle."""
    shuffles = last_name(draw.func) in PERMUTATIONS
    return shuffles and "torch.utils.data.get_worker_info" in map(context.names.callee, calls)


def _retries(draw: cst.Call, context: Context) -> bool:
    """Whether it only picks another sample after one has failed."""
    tree = context.tree
    if tree.enclosing(draw, cst.ExceptHandler):
        return True
    loops = tree.loops_around(draw)
    return bool(loops and tree.between(tree.order(loops[0]), tree.order(draw), cst.Return))


def _may_reseed(loader: cst.Call, context: Context) -> bool:
    given = argument(loader, "worker_init_fn", 10)
    if given is None or is_none(given):
        return False
    initialiser = loaders.worker_initialiser(loader, context)
    if initialiser is None:
        return True
    seedings = map(context.seedings.at, context.calls.reachable(initialiser))
    reaches_in = map(last_name, context.tree.within(initialiser, cst.Attribute))
    return "dataset" in reaches_in or any(each and each.generator for each in seedings)


def _bound_by_partial(
    generator: cst.BaseExpression | None, context: Context
) -> cst.BaseExpression | None:
    """What `partial(collate, rng=...)` gives the parameter that this is."""
    for binding in context.names.definitions(generator):
        for call in context.calls.to("functools.partial"):
            function = context.calls.function(call.args[0].value) if call.args else None
            if isinstance(binding.site, cst.Param) and function is binding.scope:
                return argument(call, binding.name)
    return None


def _made_once(
    generator: cst.BaseExpression | None, in_workers: list[cst.Call], context: Context
) -> list[cst.CSTNode]:
    """Where the generator is made, if that is before the workers start and nothing replaces it."""
    generator = _bound_by_partial(generator, context) or generator
    made = (
        [each for each in context.flow.sources(generator) if not is_none(each)] if generator else []
    )
    if not made or context.values.of(generator).kind is not ValueKind.GENERATOR:
        return []
    methods = (context.tree.function_of(each.site) for each in context.names.definitions(generator))
    replaced = isinstance(generator, cst.Attribute) and any(
        each and each.name.value != "__init__" for each in methods
    )
    if replaced or any(each in in_workers for each in made):
        return []
    calls: list[cst.CSTNode] = [each for each in made if isinstance(each, cst.Call)]
    return sorted(calls, key=context.tree.order)[:1]
