"""Follows data from a cast on the host to the transfers that send it to the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.tensor_ops import FACTORIES, REARRANGING
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.outside import FETCHING_METHODS, Link
from detlint.analysis.semantic.scopes import COMPREHENSIONS
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.values.conversions import CONVERTERS, Cast, Move
from detlint.analysis.values.value import Device, ValueKind

# A cast commutes with these, and they accept any strides.
_COMMUTING = name_set(
    "cat clone contiguous detach from_numpy permute pin_memory squeeze stack t transpose unsqueeze"
)
_SCALING = name_set("add clamp div mul sub")
_SEVERAL_PARTS = (cst.Assert, cst.AugAssign, cst.Raise)  # an assignment's targets run last
_LONGEST = 60


@dataclass
class Journey:
    """Where the result of a cast goes."""

    transfers: list[Move] = field(default_factory=list)
    route: list[cst.CSTNode] = field(default_factory=list)  # the cast, and each later form
    # Nothing but layout changes on the way, and no other code in the file sees the wide data.
    direct: bool = True
    sent: Link | None = None  # where the batches go to the device, if a dataset returns it


def follow(cast: cst.Call, context: Context) -> Journey:
    journey = Journey()
    journey.route = route = walk(cast, lambda node: _step(node, journey, context), _LONGEST)
    journey.direct &= route.complete
    return journey


def is_undisturbed(cast: Cast, journey: Journey, context: Context) -> bool:
    """Whether it is proved that the cast, which made a private copy, can wait for the transfer."""
    tree, effects, transfer = context.tree, context.effects, journey.transfers[0].call
    if len(journey.transfers) > 1 or not effects.is_tensor(cast.source):
        return False  # on the host, two transfers return the same tensor
    repeating = (cst.With, cst.For, cst.While, cst.Lambda, *COMPREHENSIONS)
    if tree.enclosing(cast.call, *repeating) is not tree.enclosing(transfer, *repeating):
        return False
    calls = [each for each in (*journey.route[1:], transfer) if isinstance(each, cst.Call)]
    if any(map(context.names.callee, calls)):
        return False  # `cat` and `stack` would promote the narrow types of several parts
    layout = [name for each in calls[:-1] if (name := method_name(each)) != "detach"]
    is_rearranged = (layout and layout[-1] != "contiguous") or argument(transfer, "memory_format")
    if is_rearranged and not _is_dense(cast.source, context):
        return False  # the result would get other strides, and kernels would round differently
    code: list[cst.CSTNode] = []
    if stored := [each for each in journey.route if context.flow.stored_in(each)]:
        variables = list(map(context.flow.sole_target, stored))
        graph = context.names.graph(transfer)
        if not all(each and effects.is_private(each) for each in variables):
            return False
        if not graph.dominates(cast.call, transfer):
            return False
        code = [*graph.between(cast.call, transfer), *_beside(transfer, context)]
        switches = context.calls.to("torch.set_grad_enabled")
        if any(tree.slice(switches, each) for each in code):
            return False
    return not effects.may_write(
        [*code, *(arg for each in calls for arg in each.args)], cast.source
    )


def _is_dense(tensor: cst.BaseExpression, context: Context) -> bool:
    """Whether its memory has neither gaps nor overlaps, as that of a slice or an `expand` may."""
    return all(
        context.names.callee(each) in FACTORIES or method_name(each) in ("clone", "contiguous")
        for each in context.flow.sources(tensor)
    )


def _beside(node: cst.CSTNode, context: Context) -> Iterator[cst.CSTNode]:
    """The rest of the statement that holds `node`, any of which may run first."""
    tree = context.tree
    while outer := tree.operation_on(node) or tree.enclosing(node, *_SEVERAL_PARTS):
        yield from (each for each in tree.operands(outer) if each is not node)
        node = outer


def _step(node: cst.CSTNode, journey: Journey, context: Context) -> Sequence[cst.CSTNode]:
    tree = context.tree
    parent = tree.parent(node)
    if call := tree.call_on(node) or tree.call_taking(node):
        return _through_call(node, call, journey, context)
    if stored := context.flow.stored_in(node):
        reads = [read for binding in stored for read in context.names.reads(binding)]
        function = tree.function_of(node)
        statement = stored[0].site
        is_shared = type(statement) is cst.NamedExpr or len(getattr(statement, "targets", ())) > 1
        journey.direct &= not (is_shared or "." in stored[0].name) and all(
            context.names.definitions(read) == stored
            and type(read) is cst.Name
            and tree.function_of(read) is function
            for read in reads
        )
        return [read for read in reads if tree.function_of(read) is function]
    if isinstance(parent, cst.ListComp) and parent.elt is node:
        return [parent]
    if isinstance(parent, cst.Attribute) and parent.attr.value in ("ndim", "shape"):
        return []
    journey.direct = False
    if isinstance(parent, cst.BinaryOperation):
        other = parent.right if parent.left is node else parent.left
        return [parent] if context.values.of(other).kind is not ValueKind.TENSOR else []
    if isinstance(parent, cst.Subscript):
        return [parent]
    if isinstance(parent, (cst.Element, cst.DictElement)):
        display = tree.parent(parent)
        is_sample = _batches_sent(display, context) is not None
        return [display] if isinstance(display, cst.List) or is_sample else []
    if isinstance(parent, cst.Assign) and isinstance(
        slot := parent.targets[0].target, cst.Subscript
    ):
        return _later_reads(slot, context)
    if isinstance(parent, (cst.Return, cst.Yield)):
        journey.sent = journey.sent or _batches_sent(node, context)
        return [each for each in context.flow.copied_to(node) if isinstance(each, cst.Call)]
    return []


def _later_reads(slot: cst.Subscript, context: Context) -> list[cst.CSTNode]:
    """Of a dict's entry, by its spelling. A dataset's sample also leaves with the whole dict."""
    tree = context.tree
    scope = tree.function_of(slot) or tree.module
    later = tree.between(
        tree.extent(tree.parent(tree.parent(slot)))[1], tree.extent(scope)[1], cst.Subscript
    )
    reads: list[cst.CSTNode] = [each for each in later[:_LONGEST] if tree.same_code(each, slot)]
    whole = context.flow.other_reads(slot.value) if _batches_sent(slot, context) else ()
    returned = [each for each in whole if type(tree.parent(each)) in (cst.Return, cst.Yield)]
    return [each for each in reads if type(tree.parent(each)) is not cst.AssignTarget] + returned


def _batches_sent(node: cst.CSTNode, context: Context) -> Link | None:
    """If `node` lies where a dataset or a collator makes what a loader will send."""
    function = context.tree.function_of(node)
    owner = context.tree.class_of(function) if function else None
    served = context.elsewhere.served.get(owner) if owner else None
    return served.sent if served and function and function.name.value in FETCHING_METHODS else None


def _through_call(
    node: cst.CSTNode, call: cst.Call, journey: Journey, context: Context
) -> Sequence[cst.CSTNode]:
    conversions, name = context.values.conversions, last_name(call.func)
    callee = context.names.callee(call)
    is_subject = first_argument(call) is node if callee else context.tree.call_on(node) is call
    move = conversions.move(call)
    if move and move.source is node and move.destination is Device.ACCELERATOR:
        journey.transfers.append(move)
        journey.direct &= conversions.cast(call) is None and not callee
        return []
    from_library = callee.startswith(("einops.", "numpy.", "torch.")) or not callee
    if is_subject and from_library and name in _COMMUTING:
        return [call]
    journey.direct = False
    if method_name(call) == "append" and not is_subject:
        return list(context.flow.other_reads(receiver(call)))
    if cast := conversions.cast(call):
        return [call] if cast.dtype == context.values.of(node).dtype else []
    keeps_size = name.removesuffix("_") in REARRANGING | _SCALING or name == "rearrange"
    return [call] if is_subject and from_library and (keeps_size or callee in CONVERTERS) else []
