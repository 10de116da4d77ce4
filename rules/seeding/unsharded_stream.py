import sys
from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.program import loaders
from detlint.analysis.syntax.nodes import argument, is_none, name_set
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Rule

_ITERABLE = "torch.utils.data.IterableDataset"
# None of these divides work among a loader's workers, as `datasets` and `webdataset` do.
_PLAIN_PACKAGES = (sys.stdlib_module_names - {"multiprocessing", "queue", "socket"}) | name_set(
    "PIL cv2 h5py numpy pandas pyarrow torch torchaudio torchvision"
)
_TELLS_WORKERS_APART = name_set("os.getpid torch.utils.data.get_worker_info")
_IN_MEMORY = (ValueKind.ARRAY, ValueKind.FRAME, ValueKind.STRING, ValueKind.TENSOR)
_DISPLAYS = (cst.List, cst.ListComp, cst.Tuple)
_READERS = name_set(
    "builtins.open gzip.open numpy.load numpy.memmap pandas.read_csv pandas.read_parquet torch.load"
)
_SOURCES = _READERS | name_set(
    """builtins.list builtins.range builtins.sorted glob.glob json.load os.listdir pickle.load"""
)


class UnshardedStream(Rule):
    """An `IterableDataset` with several workers never asks which worker it is in.

    Why it matters: each worker gets a copy of the dataset and iterates all of it, so an epoch holds
    every sample once for each worker, and what is learnt depends on `num_workers`.

    A stream that draws its samples at random is left alone, and so is one that reads from an
    object that may divide the work itself.
    """

    code = "DET513"
    name = "unsharded-stream"
    severity = "error"

    flagged = (
        """
        from torch.utils.data import DataLoader, IterableDataset
        class Lines(IterableDataset):
            def __iter__(self):
                yield from open("corpus.txt")
        loader = DataLoader(Lines(), num_workers=4)  # here
        """,
        """
        import json, torch
        class Records(torch.utils.data.IterableDataset):
            def __init__(self, paths):
                self.paths = paths
            def __iter__(self):
                for path in self.paths:
                    with open(path) as lines:
                        for line in lines:
                            yield self.encode(json.loads(line))
        def batches(args):
            return torch.utils.data.DataLoader(Records(args.paths), num_workers=args.jobs)  # here
        """,
    )
    clean = (
        """
        from itertools import islice
        from torch.utils.data import DataLoader, IterableDataset, get_worker_info
        class Lines(IterableDataset):
            def __iter__(self):
                worker = get_worker_info()
                yield from islice(open("corpus.txt"), worker.id, None, worker.num_workers)
        loader = DataLoader(Lines(), num_workers=4)
        """,
        """
        import torch
        class Count(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(9))
        torch.utils.data.DataLoader(Count(), num_workers=1)
        torch.utils.data.DataLoader(Count(), num_workers=2, worker_init_fn=divide)
        """,
        """
        import torch
        class Noise(torch.utils.data.IterableDataset):
            def __iter__(self):
                for _ in range(99):
                    yield torch.randn(3)
        torch.utils.data.DataLoader(Noise(), num_workers=2)
        """,
        """
        import torch
        from .workers import is_mine
        class Count(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from (i for i in range(9) if is_mine(i))
        torch.utils.data.DataLoader(Count(), num_workers=2)
        """,
        """
        import datasets, torch
        class Packed(torch.utils.data.IterableDataset):
            def __init__(self, rows):
                self.rows = rows
            def __iter__(self):
                for row in self.rows:
                    yield row["text"]
        rows = datasets.load_dataset("c4", streaming=True)
        torch.utils.data.DataLoader(Packed(rows), num_workers=2)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        served: dict[cst.ClassDef, list[cst.Call]] = {}
        for loader in context.loaders.all():
            owner = loaders.dataset_class(loader, context)
            initialiser = argument(loader, "worker_init_fn", 10)
            may_divide = initialiser and not is_none(initialiser)
            if owner and not may_divide and loaders.has_several_workers(loader, context):
                served.setdefault(owner, []).append(loader)
        for owner in context.tree.all(cst.ClassDef):
            elsewhere = context.elsewhere.served.get(owner)
            link = elsewhere.shared if elsewhere else None
            if not (link or owner in served) or context.names.base_names(owner) != [_ITERABLE]:
                continue
            iterate = context.calls.method(owner, "__iter__")
            if iterate is None or not _yields_everything(iterate, context):
                continue
            message = f"each worker iterates all of `{owner.name.value}`, so every sample repeats"
            action = "give each worker its share in `__iter__`, by `get_worker_info()`"
            yield from (Finding(loader, message, action) for loader in served.get(owner, ()))
            if link and owner not in served:
                source = next(_iterated(iterate, context), iterate)
                yield Finding(source, message, action, related=(link,))


def _yields_everything(iterate: cst.FunctionDef, context: Context) -> bool:
    calls = context.calls.reachable(iterate.body)
    if context.names.is_mentioned("get_worker_info") or context.draws.among(calls):
        return False
    callees = set(filter(None, map(context.names.callee, calls)))
    if callees & _TELLS_WORKERS_APART or any(
        each.partition(".")[0] not in _PLAIN_PACKAGES for each in callees
    ):
        return False
    functions = {iterate, *filter(None, map(context.calls.target, calls))}
    read = [each for function in functions for each in _iterated(function, context)]
    return bool(read) and all(_is_plain(each, context) for each in read)


def _iterated(function: cst.FunctionDef, context: Context) -> Iterator[cst.BaseExpression]:
    tree = context.tree
    yield from (loop.iter for loop in tree.within(function, cst.For))
    yield from (clause.iter for clause in tree.within(function, cst.CompFor))
    yield from (each.item for each in tree.within(function, cst.From))
    for call in tree.within(function, cst.Call):
        if context.names.callee(call) in ("builtins.iter", "builtins.map", "builtins.next"):
            yield from (arg.value for arg in call.args[-1:])


def _is_plain(iterable: cst.BaseExpression, context: Context) -> bool:
    """Whether it gives the same items in any process: a file, a range, or data in memory."""
    if context.values.of(iterable).kind in _IN_MEMORY or _lists_files(iterable, context):
        return True
    if isinstance(iterable, cst.Call) and context.calls.target(iterable):
        return True  # its own loops are judged with the rest
    for part in context.flow.ingredients(iterable):
        if isinstance(part, cst.WithItem):
            return _is_plain(part.item, context)
        if isinstance(part, cst.Call) and context.names.callee(part) in _READERS:
            return True
    return any(
        all(
            isinstance(source, _DISPLAYS) or context.names.callee(source) in _SOURCES
            for source in context.flow.sources(each)
        )
        for each in context.loops.iterated(iterable)
    )


def _lists_files(iterable: cst.BaseExpression, context: Context) -> bool:
    loop = context.tree.parent(iterable)
    item = context.names.binding_at(loop.target) if isinstance(loop, cst.For) else None
    takers = map(context.tree.call_taking, context.names.reads(item) if item else ())
    return any(context.names.callee(each) in _READERS for each in takers)
