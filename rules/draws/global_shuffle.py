from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program import loaders
from detlint.analysis.program.seeded_tests import in_seeded_test, outside_seeded_tests
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import argument, has_unpacking, is_none, last_name, literal
from detlint.rule import Finding, Rule
from detlint.rules.draws._new_generator import finding_for

_SHIFTS_ORDER = "uses the global generator, so any other draw changes the order"
_SHIFTS_WORKERS = "the workers are seeded from the global generator, so other draws shift them"
_HELP = "pass `generator=torch.Generator().manual_seed(seed)`"


class GlobalShuffle(Rule):
    """A shuffling loader, a random sampler or `random_split` has no `generator=`.

    Why it matters: the order of the data, or the split itself, then depends on every draw that
    came before. Adding a layer to the model changes which samples are held out. A loader draws its
    workers' seeds from the same generator, so one whose workers draw counts even without `shuffle`.

    The fix passes the generator that is in scope, or makes one from the program's seed and passes
    it along the calls. It is unsafe, because the order changes.
    """

    code = "DET104"
    name = "global-shuffle"

    flagged = (
        """
        from torch.utils.data import DataLoader
        def batches(dataset):
            return DataLoader(dataset, batch_size=32, shuffle=True)  # here
        """,
        "import torch\ndef f(d, train):\n    torch.utils.data.DataLoader(d, 8, train)  # here",
        "from torch.utils.data.dataset import random_split\ndef f(d):\n"
        "    return random_split(d, [0.9, 0.1])  # here",
        "from torch.utils import data\ndef f(d):\n    return data.RandomSampler(d)  # here",
        """
        from torch.utils.data import DataLoader
        class Endless(DataLoader):
            def __init__(self, *args, **options):
                super().__init__(*args, **options)
        class Padded(DataLoader):
            def __init__(self, data, train):
                super().__init__(data, shuffle=train, collate_fn=pad)  # here
        def f(data, weighted):
            make = DataLoader if weighted else Endless
            return make(data, shuffle=True), Padded(data, True)  # here
        """,
        """
        import random, torch
        class Crops(torch.utils.data.Dataset):
            def __getitem__(self, i):
                return self.rows[i][random.randrange(9) :]
        def f(data, sampler, **options):
            torch.utils.data.DataLoader(Crops(), sampler=sampler, num_workers=4)  # here
            torch.utils.data.DataLoader(data, num_workers=4, worker_init_fn=init, **options)  # here
        """,
    )
    clean = (
        """
        import torch
        from torch.utils.data import DataLoader
        def batches(dataset, seed):
            generator = torch.Generator().manual_seed(seed)
            return DataLoader(dataset, batch_size=32, shuffle=True, generator=generator)
        """,
        "from torch.utils.data import DataLoader\ndef f(d):\n    DataLoader(d, shuffle=False)",
        "from torch.utils.data import DataLoader\ndef f(d):\n    DataLoader(d, batch_size=8)",
        "import torch\ndef f(d):\n    torch.utils.data.DataLoader(d, num_workers=4)",
        """
        import torch
        def init(worker):
            torch.manual_seed(SEED + worker)
        torch.utils.data.DataLoader(data, num_workers=4, worker_init_fn=init)
        """,
        "from torch.utils.data import random_split\ndef f(d, g):\n    random_split(d, [1, 1], g)",
        "from torch.utils.data import DataLoader\ndef f(d, **k):\n    DataLoader(d, 8, True, **k)",
    )
    fixed = (
        (
            """
            from torch.utils.data import DataLoader
            def batches(dataset, generator=None):
                return DataLoader(dataset, shuffle=True)
            """,
            """
            from torch.utils.data import DataLoader
            def batches(dataset, generator=None):
                return DataLoader(dataset, shuffle=True, generator=generator)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in outside_seeded_tests(Library.TORCH, Form.SHUFFLE, context=context):
            yield finding_for(
                draw,
                context,
                f"{draw.label} {_SHIFTS_ORDER}",
                _HELP,
            )
        for call, callee in context.elsewhere.callees.items():
            if callee.is_loader and isinstance(call, cst.Call) and _shuffles(call, context):
                label = f"`{last_name(call.func)}()`"
                yield Finding(call, f"{label} {_SHIFTS_ORDER}", _HELP)
        for loader in context.loaders.all():
            if _seeds_workers_globally(loader, context):
                draw = Draw(loader, Library.TORCH, Form.SHUFFLE)
                if has_unpacking(loader):
                    yield Finding(loader, _SHIFTS_WORKERS, _HELP)
                else:
                    yield finding_for(draw, context, _SHIFTS_WORKERS, _HELP)


def _shuffles(loader: cst.Call, context: Context) -> bool:
    """For a subclass from another file, whose arguments may be in another order."""
    flag = argument(loader, "shuffle")
    if flag is None or context.flow.constant(flag) in (False, None):
        return False
    may_have_own = argument(loader, "generator") or has_unpacking(loader)
    return not may_have_own and not in_seeded_test(loader, Library.TORCH, context)


def _seeds_workers_globally(loader: cst.Call, context: Context) -> bool:
    count, initialiser = argument(loader, "num_workers", 5), argument(loader, "worker_init_fn", 10)
    if count is None or not loaders.has_workers(loader, context):
        return False
    if (draw := context.draws.at(loader)) and draw.is_global:
        return False  # reported for its order
    # Whoever sets `worker_init_fn` here looks after the seeds here, and not through `**options`.
    cares = initialiser is not None and not all(map(is_none, context.flow.sources(initialiser)))
    given = context.draws.loader_generator(loader)
    if given and not (given is loader and cares and not _spells_generator(context)):
        return False
    if in_seeded_test(loader, Library.TORCH, context):
        return False
    if cares:
        return not _reseeds_torch(loader, context)
    bodies = loaders.worker_code(loader, context)
    calls = [call for body in bodies for call in context.calls.reachable(body)]
    drawn = any(each.is_global for each in context.draws.among(calls))
    return drawn and not any(map(context.seedings.at, calls))


def _reseeds_torch(loader: cst.Call, context: Context) -> bool:
    """Whether `worker_init_fn` seeds from something other than the seed that torch gave it."""
    initialiser = loaders.worker_initialiser(loader, context)
    calls = context.calls.reachable(initialiser) if initialiser else []
    reads_seed = any(last_name(c.func) in ("get_worker_info", "initial_seed") for c in calls)
    return any(map(context.seedings.at, calls)) and not reads_seed


def _spells_generator(context: Context) -> bool:
    tree = context.tree
    keywords = (last_name(arg.keyword) for arg in tree.all(cst.Arg))
    return "generator" in keywords or "generator" in map(literal, tree.all(cst.SimpleString))
