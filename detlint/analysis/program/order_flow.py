"""Follows a collection whose order is arbitrary to a place where that order changes a result."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_dataset_class, looks_like_rng, looks_like_split
from detlint.analysis.libraries.random_apis import DATA_LOADER
from detlint.analysis.libraries.tensor_ops import ITERATION_WRAPPERS, PROGRESS_BARS
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.scopes import Comprehension
from detlint.analysis.syntax.nodes import (
    dotted,
    index_of,
    last_name,
    literal,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.values.value import ValueKind

_KEEP_ORDER = (
    ITERATION_WRAPPERS
    | name_set("dict dict.fromkeys enumerate filter map zip", "builtins.")
    | name_set("itertools.chain.from_iterable numpy.array numpy.asarray")
)
_MAKE_DATA = (
    name_set(
        "as_tensor cat concat from_numpy hstack stack tensor vstack LongTensor Tensor", "torch."
    )
    | name_set("concatenate hstack stack vstack", "numpy.")
    | name_set("ConcatDataset Subset TensorDataset", "torch.utils.data.")
    | name_set("ModuleDict ModuleList ParameterList Sequential", "torch.nn.")
    | {DATA_LOADER, "pandas.concat"}
)
_NEARBY = 40  # steps of data flow
_SORTS = name_set("builtins.sorted natsort.natsorted numpy.sort numpy.unique")
_ORDERLESS = name_set("max min sort sort_values unique")
_PICKS = name_set("choice choices permutation sample shuffle")
_WRITERS = name_set("json.dump numpy.save numpy.savetxt numpy.savez pickle.dump torch.save")

WRITTEN = "what is saved"
IMPORTS = "the order in which modules are imported"
DRAWS = "which item gets which random numbers"
DATA = "the order of the data"
COLUMNS = "the order of the model's inputs"
IDS = "which id each item gets"
ROUNDING = "how a sum is rounded"
KEPT = "which items are kept"
LAST = "which item is taken for the last"


def consequence_of_order(collection: cst.CSTNode, context: Context) -> str | None:
    """What depends on the order of `collection`, if anything does."""
    return _follow(collection, context).consequence


def returned_in_order(collection: cst.BaseExpression, context: Context) -> list[cst.FunctionDef]:
    """The functions whose result has that order. None if the file itself depends on it."""
    followed = _follow(collection, context)
    returned = (each for each in followed.holders if type(context.tree.parent(each)) is cst.Return)
    functions = filter(None, map(context.tree.function_of, returned))
    return [] if followed.consequence else list(functions)


class _Followed(NamedTuple):
    """Where an order goes, as far as its first consequence."""

    consequence: str | None
    holders: list[cst.CSTNode]


def _follow(collection: cst.CSTNode, context: Context) -> _Followed:
    consequences: list[str] = []
    holders: list[cst.CSTNode] = []

    def in_same_order(value: cst.CSTNode) -> Iterator[cst.CSTNode]:
        if consequences:
            return
        carriers = context.flow.carriers(value)
        # A read that was not reached may be the one that sorts.
        for carrier in _unless_sorted(carriers, context) if carriers.complete else ():
            holders.append(carrier)
            for outcome in _outcomes(carrier, context):
                if isinstance(outcome, str):
                    consequences.append(outcome)
                    return
                yield outcome

    walk(collection, in_same_order)
    return _Followed(consequences[0] if consequences else None, holders)


def _unless_sorted(reads: Iterable[cst.CSTNode], context: Context) -> list[cst.CSTNode]:
    """All the reads of one list, or none if one of them sorts it for the others."""
    reads = list(reads)
    return [] if any(is_sorted_in_place(each, context) for each in reads) else reads


def is_sorted_in_place(value: cst.CSTNode, context: Context) -> bool:
    """`files.sort()`, `files = sorted(files)` or `files[:] = sorted(files)`."""
    if method_name(context.tree.call_on(value)) == "sort":
        return True
    taker = context.tree.call_taking(value)
    if taker is None or context.names.callee(taker) not in _SORTS:
        return False
    match context.tree.parent(taker):
        case cst.Assign(targets=[cst.AssignTarget(target=cst.Subscript(value=whole))]):
            return context.tree.same_code(whole, value)
    return any(each.name == dotted(value) for each in context.flow.stored_in(taker))


def _outcomes(value: cst.CSTNode, context: Context) -> Iterator[str | cst.CSTNode]:
    """Consequences, and further collections that inherit the order."""
    tree = context.tree
    parent = tree.parent(value)
    if call := tree.call_taking(value):
        yield from _as_argument(value, call, context)
    elif call := tree.call_on(value):
        if method_name(call) == "index" and _becomes_data(call, context):
            yield IDS
        elif method_name(call) in ("copy", "items", "keys", "tolist", "values"):
            yield call
    elif isinstance(parent, cst.For) and parent.iter is value:
        yield from _as_loop(parent, context)
    elif isinstance(parent, cst.CompFor) and parent.iter is value:
        yield from _as_comprehension(parent, context)
    elif isinstance(parent, cst.Subscript) and parent.value is value:
        yield from _as_indexed(parent, context)
    elif isinstance(parent, cst.Index) and _selects_inputs(parent, context):
        yield COLUMNS
    elif isinstance(parent, cst.BinaryOperation) and isinstance(parent.operator, cst.Add):
        yield parent
    elif isinstance(parent, cst.AugAssign) and isinstance(parent.operator, cst.AddAssign):
        binding = context.names.binding_at(parent.target)
        yield from _unless_sorted(context.names.reads(binding) if binding else (), context)
    elif isinstance(parent, cst.StarredElement) and type(tree.parent(parent)) is not cst.Set:
        yield tree.parent(parent)
    elif isinstance(parent, cst.DictElement) and parent.value is value:
        writer = tree.call_taking(tree.parent(parent))
        yield from [WRITTEN] if context.names.callee(writer) in _WRITERS else []


def _as_argument(
    value: cst.CSTNode, call: cst.Call, context: Context
) -> Iterator[str | cst.CSTNode]:
    callee, label = context.names.callee(call), last_name(call.func)
    if context.draws.at(call) or _is_pick_by_unseen_generator(call):
        yield DRAWS
    elif callee in _MAKE_DATA:
        # Without torch or a draw in the file, it is as likely an index or a report.
        for_training = "torch" in context.names.imported_packages or context.draws.all()
        then = context.tree.call_on(call)
        if then and method_name(then) in ("mean", "sum") and not then.args:
            yield from [ROUNDING] if _is_differentiated(then, context) else []
        elif for_training and last_name(context.tree.operation_on(call)) not in _ORDERLESS:
            yield DATA
    elif callee in _WRITERS:
        yield WRITTEN
    elif _numbers_items(call, context):
        yield IDS
    elif callee == "builtins.sum" and _is_differentiated(call, context):
        yield ROUNDING
    elif callee in _KEEP_ORDER or label in PROGRESS_BARS:
        yield call
    elif method_name(call) == "extend":
        yield from _unless_sorted(context.flow.other_reads(receiver(call)), context)
    elif callee and looks_like_dataset_class(label) and context.tree.parent(value) in call.args[:1]:
        yield DATA


def _selects_inputs(index: cst.Index, context: Context) -> bool:
    """`torch.tensor(table[columns].values)`, or `model.fit(table[columns], y)`."""
    table = context.tree.enclosing(index, cst.Subscript)
    if table is None or context.values.of(table.value).kind is not ValueKind.FRAME:
        return False
    uses = (each for each in context.flow.influenced(table, _NEARBY) if isinstance(each, cst.Call))
    return any(
        method_name(use) == "fit"
        or (context.names.callee(use) in _MAKE_DATA and context.values.of(use).is_tensor)
        for use in uses
    )


def _is_pick_by_unseen_generator(call: cst.Call) -> bool:
    return method_name(call) in _PICKS and looks_like_rng(last_name(receiver(call)))


def _becomes_data(value: cst.CSTNode, context: Context) -> bool:
    function = context.tree.function_of(value)
    if function and context.roles.is_data_code(function):
        return True
    return any(context.names.callee(each) in _MAKE_DATA for each in context.flow.influenced(value))


def _numbers_items(call: cst.Call, context: Context) -> bool:
    """`dict(zip(items, range(n)))` and `dict(enumerate(items))`."""
    callee = context.names.callee
    if callee(context.tree.call_taking(call)) != "builtins.dict":
        return False
    counters = (callee(arg.value) in ("builtins.range", "itertools.count") for arg in call.args)
    return callee(call) == "builtins.enumerate" or (
        callee(call) == "builtins.zip" and any(counters)
    )


def _is_differentiated(total: cst.CSTNode, context: Context) -> bool:
    uses = (each for each in context.flow.influenced(total) if isinstance(each, cst.Call))
    return any(map(context.loops.is_training_call, uses))


def _as_indexed(subscript: cst.Subscript, context: Context) -> Iterator[str | cst.CSTNode]:
    if type(context.tree.parent(subscript)) is cst.AssignTarget:
        return
    part = subscript.slice[0].slice
    function = context.tree.function_of(subscript)
    if isinstance(part, cst.Slice):
        stored = context.flow.stored_in(subscript)
        if looks_like_split(*(each.name for each in stored)):
            yield KEPT
        yield subscript
    elif literal(index_of(subscript)) == -1 and _is_loaded(subscript, context):
        yield LAST
    elif isinstance(literal(index_of(subscript)), (int, str)):
        return  # the only match, or a key
    elif function and function.name.value == "__getitem__" and _is_positional(subscript, context):
        yield DATA
    elif (index := index_of(subscript)) and any(
        map(context.draws.at, context.flow.ingredients(index))
    ):
        yield DRAWS


def _is_loaded(path: cst.CSTNode, context: Context) -> bool:
    """As the newest checkpoint is."""
    return "torch.load" in map(context.names.callee, context.flow.influenced(path))


def _is_positional(subscript: cst.Subscript, context: Context) -> bool:
    index = index_of(subscript)
    names_used = context.tree.within(index, cst.Name) if index else []
    by_argument = any(
        isinstance(each.site, cst.Param) and each.name != "self"
        for name in names_used
        for each in context.names.definitions(name)
    )
    return by_argument and not isinstance(index, cst.Subscript)


def _draws_in_turn(body: cst.CSTNode, context: Context) -> bool:
    """Whether the rounds of a loop take their numbers one after another from a shared stream."""
    calls = context.calls.reachable(body)
    return bool(context.draws.among(calls)) and not any(map(context.seedings.at, calls))


def _counter(loop: cst.For | cst.CompFor, context: Context) -> str | None:
    """`i` in `for i, x in enumerate(...)`."""
    if context.names.callee(loop.iter) == "builtins.enumerate" and isinstance(
        loop.target, cst.Tuple
    ):
        return last_name(loop.target.elements[0].value)
    return None


def _as_comprehension(clause: cst.CompFor, context: Context) -> Iterator[str | cst.CSTNode]:
    result = next(up for _, up in context.tree.lineage(clause) if isinstance(up, Comprehension))
    counter = _counter(clause, context)
    if _draws_in_turn(result.value if isinstance(result, cst.DictComp) else result.elt, context):
        yield DRAWS
    elif isinstance(result, cst.DictComp) and counter:
        parts = context.tree.within(result.key, cst.Name) + context.tree.within(
            result.value, cst.Name
        )
        yield IDS if any(name.value == counter for name in parts) else result
    elif not isinstance(result, cst.SetComp):
        yield result


def _as_loop(loop: cst.For, context: Context) -> Iterator[str | cst.CSTNode]:
    tree, counter = context.tree, _counter(loop, context)
    if _draws_in_turn(loop.body, context):
        yield DRAWS
    if context.loops.trains(loop.body):
        yield DATA
    for assign in tree.within(loop.body, cst.Assign):
        table = assign.targets[0].target
        if isinstance(table, cst.Subscript) and isinstance(assign.value, (cst.Name, cst.Call)):
            grows = context.names.callee(assign.value) == "builtins.len"
            if (last_name(assign.value) == counter and not _only_indexes(table, loop, context)) or (
                grows and _measures(assign.value, table.value, context)
            ):
                yield IDS
        if isinstance(table, cst.Subscript):
            yield from _iterations_of_dict(table, loop, context)
    for update in tree.within(loop.body, cst.AugAssign):
        summed = (
            context.values.of(update.value).is_tensor or context.values.of(update.target).is_tensor
        )
        if isinstance(update.operator, cst.AddAssign) and (
            summed or _is_differentiated(update.value, context)
        ):
            yield ROUNDING
        elif context.values.of(update.target).kind is ValueKind.STRING:
            binding = context.names.binding_at(update.target)
            reads = context.names.reads(binding) if binding else []
            yield from (read for read in reads if not tree.contains(loop, read))
    for call in tree.within(loop.body, cst.Call):
        if (
            context.names.callee(call) == "importlib.import_module"
            and type(tree.parent(call)) is cst.Expr
        ):
            yield IMPORTS  # for their side effects, as in filling a registry
        if method_name(call) in ("append", "extend"):
            lists = context.names.definitions(receiver(call))
            if not any(tree.contains(loop, each.site) for each in lists):
                yield from _unless_sorted(context.flow.other_reads(receiver(call)), context)
    function = tree.function_of(loop)
    if function and tree.within(loop.body, cst.Yield):
        if context.roles.is_dataset(tree.class_of(function)):
            yield DATA
        yield from context.calls.callers(function)


def _only_indexes(entry: cst.Subscript, loop: cst.For, context: Context) -> bool:
    """Whether the numbers only find items in a list that the same loop fills, in the same order."""
    tree = context.tree
    appends = (call for call in tree.within(loop.body, cst.Call) if method_name(call) == "append")
    lists = {dotted(receiver(call)) for call in appends} - {None}
    indexed = []
    for read in context.flow.other_reads(entry.value):
        user = tree.operation_on(read)
        if method_name(tree.call_on(read)) != "keys" and type(user) is not cst.Comparison:
            outer = tree.operation_on(user) if type(user) is cst.Subscript else None
            indexed.append(dotted(outer.value) if type(outer) is cst.Subscript else None)
    return bool(indexed) and set(indexed) <= lists


def _iterations_of_dict(
    entry: cst.Subscript, loop: cst.For, context: Context
) -> Iterator[cst.CSTNode]:
    """A dict that the loop fills keeps its order, which matters only where it is iterated."""
    tree, made = context.tree, context.names.definitions(entry.value)
    if len(made) != 1 or tree.contains(loop, made[0].site) or not (start := made[0].assigned):
        return
    is_empty = isinstance(start, cst.Dict) and not start.elements
    if is_empty or (
        context.names.callee(start) == "builtins.dict" and not tree.operands(start)[1:]
    ):
        calls = map(tree.call_on, context.flow.carriers(start))
        yield from (c for c in calls if c and method_name(c) in ("items", "keys", "values"))


def _measures(length: cst.CSTNode, table: cst.BaseExpression, context: Context) -> bool:
    return any(context.tree.same_code(each, table) for each in context.tree.operands(length))
