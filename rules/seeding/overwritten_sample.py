from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_transform
from detlint.analysis.program import loaders
from detlint.analysis.syntax.nodes import argument, last_name, method_name, receiver
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Rule
from detlint.rules.seeding._stored_data import StoredData

_NEARBY = 60  # steps of data flow


class OverwrittenSample(Rule):
    """A dataset's augmentation writes into the sample that it stores.

    Why it matters: `self.rows[i]` is the stored row, not a copy, so each epoch adds its noise or
    its mask to those of the epochs before. Workers that restart throw their changes away, so the
    data also depends on `num_workers`, and a resumed run starts from clean data again.

    The rule needs to see that the data is in memory: an array, a tensor, a list or a dict.
    """

    code = "DET514"
    name = "overwritten-sample"
    severity = "error"

    flagged = (
        """
        import torch
        class Noisy(torch.utils.data.Dataset):
            def __init__(self):
                self.rows = torch.zeros(99, 8)
            def __getitem__(self, i):
                row = self.rows[i]
                row += torch.randn(8)  # here
                return row
        """,
        """
        import numpy as np, torch
        def cut_out(image):
            top = np.random.randint(24)
            image[top : top + 8] = 0  # here
            return image
        class Images(torch.utils.data.Dataset):
            def __init__(self, path):
                self.images, self.labels = np.load(path), []
            def __getitem__(self, i):
                image, label = self.images[i], self.labels[i]
                return cut_out(torch.from_numpy(image)), label
        """,
        """
        import json, random, torch
        class Questions(torch.utils.data.Dataset):
            def __init__(self, file):
                self.rows = json.load(file)
            def __getitem__(self, i):
                row = self.rows[i]
                if random.random() < 0.1:
                    row["caption"] = ""  # here
                row["image"] = self.transform(row["image"])  # here
                return row
        """,
    )
    clean = (
        """
        import torch
        class Noisy(torch.utils.data.Dataset):
            def __init__(self):
                self.rows = torch.zeros(99, 8)
            def __getitem__(self, i):
                return self.rows[i] + torch.randn(8)
        """,
        """
        import numpy as np, torch
        class Noisy(torch.utils.data.Dataset):
            def __init__(self, path, others):
                self.rows, self.sizes, self.others = np.load(path), np.zeros(9), others
            def __getitem__(self, i):
                row, size, other = self.rows[i].copy(), self.sizes[i], self.others[i]
                picked = self.rows[self.sizes > 0]
                row += np.random.rand(8)
                size += np.random.rand()
                other[0] = picked[0] = np.random.rand()
                return row, size, other, picked
        """,
        """
        import random, torch
        class Rows(torch.utils.data.Dataset):
            def __init__(self):
                self.rows = [{"path": "a"}]
            def __getitem__(self, i):
                row = self.rows[i]
                row["index"] = i
                row["noise"] = random.random()
                return row
        """,
        """
        import torch
        class Noisy(torch.utils.data.Dataset):
            def __init__(self):
                self.rows = torch.zeros(99, 8)
            def __getitem__(self, i):
                return self.rows[i].add_(torch.randn(8))
        torch.utils.data.DataLoader(Noisy(), num_workers=2)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for fetch in context.tree.all(cst.FunctionDef):
            owner = context.tree.class_of(fetch) if fetch.name.value == "__getitem__" else None
            if not (owner and context.roles.is_dataset(owner)) or _is_discarded(owner, context):
                continue
            stored = StoredData(fetch, context)
            for function in dict.fromkeys((fetch, *map(context.calls.target, stored.calls))):
                for write in _lasting_writes(function, stored, context) if function else ():
                    yield Finding(
                        write,
                        "this writes into the stored sample, so augmentations pile up over epochs",
                        help="copy the sample before changing it",
                    )


def _is_discarded(owner: cst.ClassDef, context: Context) -> bool:
    """Whether only workers that restart in each epoch ever read the dataset."""
    own = [each for each in context.loaders.all() if loaders.dataset_class(each, context) is owner]
    counts = [context.flow.constant(argument(each, "num_workers", 5)) for each in own]
    always = bool(own) and all(isinstance(count, int) and count > 0 for count in counts)
    return always and not any(loaders.is_persistent(each, context) for each in own)


def _lasting_writes(
    function: cst.FunctionDef, stored: StoredData, context: Context
) -> Iterator[cst.CSTNode]:
    """Writes that the next visit does not simply replace."""
    tree = context.tree
    for update in tree.within(function, cst.AugAssign):
        target = update.target
        is_part = isinstance(target, cst.Subscript) and stored.holds(target.value)
        is_whole = stored.holds(target) and _is_mutable(update, context)
        if (is_part or is_whole) and _is_random(update, context):
            yield update
    for store in tree.within(function, cst.Assign):
        target = store.targets[0].target
        if isinstance(target, cst.Subscript) and stored.holds(target.value):
            reads = tree.within(store.value, cst.Subscript)
            builds_on = any(tree.same_code(each, target) for each in reads)
            if (
                _is_random(store if builds_on else target, context)
                and not _is_reset(store, context)
            ) or (
                builds_on and looks_like_transform(last_name(getattr(store.value, "func", None)))
            ):
                yield store
    for call in tree.within(function, cst.Call):
        name = method_name(call)
        in_place = name.endswith("_") and not name.endswith("__") and not context.draws.at(call)
        if in_place and stored.holds(receiver(call)) and _is_random(call, context):
            yield call


def _is_reset(store: cst.Assign, context: Context) -> bool:
    """Whether another line writes the same entry too, as the two branches of a choice do."""
    tree, target = context.tree, store.targets[0].target
    stores = tree.within(tree.function_of(store) or store, cst.AssignTarget)
    others = (each.target for each in stores if each.target is not target)
    return any(tree.same_code(each, target) for each in others)


def _is_mutable(update: cst.AugAssign, context: Context) -> bool:
    """`x += 1` changes an array or a tensor in place, but only rebinds a number or a string."""
    if context.values.of(update.target).is_tensor:
        return True
    for read in context.flow.other_reads(update.target):
        parent = context.tree.parent(read)
        if isinstance(parent, cst.Attribute) and parent.attr.value == "shape":
            return True
    draws = context.draws.among(context.tree.within(update.value, cst.Call))
    sized = (each for each in draws if argument(each.call, "size", 2) or _takes_shape(each.call))
    return any(sized) and context.values.of(update.target).kind is ValueKind.ARRAY


def _takes_shape(draw: cst.Call) -> bool:
    return last_name(draw.func) in ("rand", "randn") and bool(draw.args)


def _is_random(write: cst.CSTNode, context: Context) -> bool:
    """Whether a draw decides what is written, where, or whether."""
    tree = context.tree
    inputs = [test for test, _ in tree.conditions_of(write)]
    if isinstance(write, cst.Subscript):
        inputs += tree.operands(write)[1:]
    else:
        inputs += [write] if isinstance(write, cst.Call) else tree.operands(write)
    parts = (part for each in inputs for part in context.flow.ingredients(each)[:_NEARBY])
    return any(context.draws.at(part) and not _in_constructor(part, context) for part in parts)


def _in_constructor(node: cst.CSTNode, context: Context) -> bool:
    function = context.tree.function_of(node)
    return function is None or function.name.value == "__init__"
