from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.program import loaders
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import argument, dotted, first_argument, last_name, parameters
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Fix, Rule
from detlint.rules.seeding._samplers import lone_shuffles

_SAMPLER = "torch.utils.data.DistributedSampler"


class StaleEpoch(Rule):
    """A sampler or a dataset that shuffles by the epoch never learns the epoch.

    Why it matters: `DistributedSampler` seeds its shuffle with the epoch that `set_epoch` last gave
    it, so without that call every epoch has the same order. With `persistent_workers=True`, a
    dataset's `set_epoch` changes only the main process's copy. A sampler that shuffles only in its
    constructor has one order too.

    The fix calls `set_epoch` at the top of the loop. It is unsafe, because the order changes.
    """

    code = "DET507"
    name = "stale-epoch"
    severity = "error"

    flagged = (
        """
        from torch.utils.data import DataLoader, DistributedSampler
        sampler = DistributedSampler(data)  # here
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(9):
            for x in loader:
                model(x).backward()
        """,
        """
        import torch
        class Stream:
            def set_epoch(self, epoch):
                self.epoch = epoch
            def __iter__(self):
                return iter(shuffled(self.epoch))
        data = Stream()
        loader = torch.utils.data.DataLoader(data, num_workers=2, persistent_workers=True)
        for epoch in range(9):
            data.set_epoch(epoch)  # here
            for x in loader:
                model(x).backward()
        """,
        """
        import torch
        class Stream:
            def set_epoch(self, epoch):
                self.epoch = epoch
            def __iter__(self):
                return iter(shuffled(self.epoch))
        def train(loader):
            for x in loader:
                model(x).backward()
        loader = torch.utils.data.DataLoader(Stream())  # here
        for epoch in range(9):
            train(loader)
        """,
    )
    clean = (
        """
        from torch.utils.data import DataLoader, DistributedSampler
        sampler = DistributedSampler(data)
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(9):
            sampler.set_epoch(epoch)
            for x in loader:
                model(x).backward()
        """,
        """
        from torch.utils.data import DataLoader, DistributedSampler
        validation = DataLoader(data, sampler=DistributedSampler(data))
        ordered = DataLoader(data, sampler=DistributedSampler(data, shuffle=False))
        for epoch in range(9):
            for x in ordered:
                model(x).backward()
            for x in validation:
                model(x)
        """,
        """
        from torch.utils.data import DataLoader, DistributedSampler
        def batches(data):
            return DataLoader(data, sampler=DistributedSampler(data))
        """,
    )
    fixed = (
        (
            """
            from torch.utils.data import DataLoader, DistributedSampler
            loader = DataLoader(data, sampler=DistributedSampler(data))
            for epoch in range(9):
                for x in loader:
                    model(x).backward()
            """,
            """
            from torch.utils.data import DataLoader, DistributedSampler
            loader = DataLoader(data, sampler=DistributedSampler(data))
            for epoch in range(9):
                loader.sampler.set_epoch(epoch)
                for x in loader:
                    model(x).backward()
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for shuffler in _shufflers(context):
            for loader in loaders.loaders_taking(shuffler, context):
                for loop in loaders.epoch_loops(loader, context):
                    if not _tells_epoch(loop, context):
                        yield Finding(
                            shuffler,
                            "this never learns the epoch, so every epoch has the same order",
                            help="call `set_epoch(epoch)` on it at the start of each epoch",
                            fix=_fix(shuffler, loader, loop, context),
                        )
        for call in () if context.elsewhere.anywhere(Act.SET_EPOCH) else context.tree.all(cst.Call):
            for effect in context.elsewhere.effects(call, Act.SHUFFLE_BY_EPOCH):
                if any(
                    not _tells_epoch(loop, context) for loop in loaders.epoch_loops(call, context)
                ):
                    yield Finding(
                        call,
                        "its sampler never learns the epoch, so every epoch has the same order",
                        help="call `loader.sampler.set_epoch(epoch)` at the start of each epoch",
                        related=effect.chain,
                    )
        for shuffle in lone_shuffles(context):
            yield Finding(
                shuffle.call,
                "the sampler shuffles only when it is made, so every epoch has the same order",
                help="shuffle in `__iter__`, with a seed that includes the epoch",
            )
        for call in context.calls.of_method("set_epoch"):
            if _misses_workers(call, context):
                yield Finding(
                    call,
                    "persistent workers keep their copies of the dataset, so epochs repeat",
                    help="use a `multiprocessing.Value` for it, or drop `persistent_workers`",
                )


def _shufflers(context: Context) -> Iterator[cst.Call]:
    yield from (
        each for each in context.calls.to(_SAMPLER) if loaders.shuffles_by_epoch(each, context)
    )
    for call in context.tree.all(cst.Call) if context.loaders.all() else ():
        owner = context.calls.constructed(call)
        if owner and context.calls.method(owner, "set_epoch"):
            yield call


def _tells_epoch(loop: cst.For | cst.While, context: Context) -> bool:
    for call in context.calls.reachable(loop.body):
        if context.elsewhere.effects(call, Act.SET_EPOCH):
            return True
        constant = isinstance(context.flow.constant(first_argument(call)), int)
        if last_name(call.func) == "getattr" or (
            last_name(call.func) == "set_epoch" and not constant
        ):
            return True
    stores = (each.target for each in context.tree.within(loop.body, cst.AssignTarget))
    return any(type(each) is cst.Attribute and last_name(each) == "epoch" for each in stores)


def _misses_workers(call: cst.Call, context: Context) -> bool:
    setter = context.calls.target(call)
    if setter is None or not any(context.calls.loops_around(call)):
        return False
    stored = [dotted(each.target) or "" for each in context.tree.within(setter, cst.AssignTarget)]
    if not stored or any(name.count(".") != 1 for name in stored):
        return False  # as in `self.epoch.value = epoch`, which is shared
    return any(
        loaders.is_persistent(loader, context)
        and loaders.dataset_class(loader, context) is context.tree.class_of(setter)
        and any(loaders.epoch_loops(loader, context))
        for loader in context.loaders.all()
    )


def _fix(shuffler: cst.Call, loader: cst.Call, loop: cst.CSTNode, context: Context) -> Fix | None:
    if not isinstance(loop, cst.For) or not isinstance(loop.body, cst.IndentedBlock):
        return None
    epoch = context.names.binding_at(loop.target)
    if epoch is None or context.values.bound(epoch).kind is not ValueKind.NUMBER:
        return None
    owner = context.calls.constructed(shuffler)
    if (setter := owner and context.calls.method(owner, "set_epoch")) and not _takes_epoch(setter):
        return None
    spellings = [(held, "", True) for held in context.flow.stored_in(shuffler)]
    for role, position in (("dataset", 0), ("sampler", 3)):
        given = argument(loader, role, position)
        if given and given in context.flow.carriers(shuffler):
            is_sure = list(context.flow.sources(given)) == [shuffler]
            spellings += [(held, f".{role}", is_sure) for held in context.flow.stored_in(loader)]
    tree, scope = context.tree, context.names.bindings.scope_of(loop)
    for held, suffix, is_sure in spellings:
        block = tree.enclosing(held.site, cst.IndentedBlock, cst.SimpleStatementSuite) or scope
        is_set = tree.contains(block, loop) and held.order < tree.order(loop)
        if is_set and context.names.bindings.in_scope(scope, held.name) == [held]:
            lines = [f"{held.name}{suffix}.set_epoch({epoch.name})"]
            if not is_sure:  # as with `DistributedSampler(data) if distributed else None`
                step = context.editor.indent_step(loop)
                lines = [f'if hasattr({held.name}{suffix}, "set_epoch"):', step + lines[0]]
            edit = context.editor.insert_before(loop.body.body[0], *lines)
            return Fix("Call `set_epoch`", (edit,))
    return None


def _takes_epoch(setter: cst.FunctionDef) -> bool:
    after_self = setter.params.params[1:]
    return bool(after_self) and all(each.default for each in parameters(setter)[2:])
