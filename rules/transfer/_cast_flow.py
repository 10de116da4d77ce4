"""Follows data from a cast on the host to the transfers that send it to the device."""

from dataclasses import dataclass, field

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.tensor_ops import REARRANGING
from detlint.analysis.syntax.nodes import first_argument, last_name, method_name, name_set, receiver
from detlint.analysis.values.conversions import CONVERTERS, Move
from detlint.analysis.values.value import Device, ValueKind

# A cast commutes with these, and they accept any strides.
_COMMUTING = name_set(
    "cat clone contiguous detach from_numpy permute pin_memory squeeze stack t transpose unsqueeze"
)
_PURE = name_set("int len max min range", "builtins.")
_SCALING = name_set("add clamp div mul sub")
_LONGEST = 60
_FARTHEST = 2_000  # nodes between a cast and its transfer


@dataclass
class Journey:
    transfers: list[Move] = field(default_factory=list)
    # Nothing but layout changes on the way, and nothing else sees the wide data.
    direct: bool = True
    # Nothing on the way can write to the source, of which the cast made a private copy.
    undisturbed: bool = True


def follow(data: cst.BaseExpression, context: Context) -> Journey:
    journey, pending = Journey(), [data]
    for node in pending:
        if len(pending) > _LONGEST:
            journey.direct = False
            break
        pending += [each for each in _step(node, journey, context) if each not in pending]
    journey.undisturbed = all(_is_undisturbed(pending, each, context) for each in journey.transfers)
    return journey


def _is_undisturbed(route: list[cst.BaseExpression], transfer: Move, context: Context) -> bool:
    tree, cast = context.tree, route[0]
    if tree.loops_around(cast) != tree.loops_around(transfer.call):
        return False
    if tree.enclosing(cast, cst.Lambda) is not tree.enclosing(transfer.call, cst.Lambda):
        return False
    repeated = tree.enclosing(cast, cst.ListComp)
    start = tree.order(repeated) if repeated else tree.extent(cast)[1]
    end = tree.extent(transfer.source)[1]
    if end - start > _FARTHEST or tree.function_of(cast) is not tree.function_of(transfer.call):
        return False
    passed = tree.between(start, end, cst.Call, cst.AugAssign, cst.AssignTarget, cst.Yield)
    return not any(
        tree.extent(node)[1] <= end and node not in route and _may_write(node, context)
        for node in passed
    )


def _may_write(node: cst.CSTNode, context: Context) -> bool:
    if isinstance(node, cst.AssignTarget):
        return isinstance(node.target, cst.Subscript)
    if not isinstance(node, cst.Call):
        return True
    pure = context.names.callee(node) in _PURE or last_name(node.func) in _COMMUTING
    return not pure and context.values.conversions.move(node) is None


def _step(node: cst.BaseExpression, journey: Journey, context: Context) -> list[cst.BaseExpression]:
    tree = context.tree
    parent = tree.parent(node)
    if call := tree.call_on(node) or tree.call_taking(node):
        return _through_call(node, call, journey, context)
    if stored := context.flow.stored_in(node):
        reads = [read for binding in stored for read in context.names.reads(binding)]
        function = tree.function_of(node)
        journey.direct &= all(
            len(context.names.definitions(read)) == 1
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
    if isinstance(parent, cst.Element) and isinstance(display := tree.parent(parent), cst.List):
        return [display]
    if isinstance(parent, cst.Return):
        return [each for each in context.flow.copied_to(node) if isinstance(each, cst.Call)]
    return []


def _through_call(
    node: cst.BaseExpression, call: cst.Call, journey: Journey, context: Context
) -> list[cst.BaseExpression]:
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
        lists = context.flow.other_reads(receiver(call))
        return [each for each in lists if isinstance(each, cst.BaseExpression)]
    if cast := conversions.cast(call):
        return [call] if cast.dtype == context.values.of(node).dtype else []
    keeps_size = name.removesuffix("_") in REARRANGING | _SCALING or name == "rearrange"
    return [call] if is_subject and from_library and (keeps_size or callee in CONVERTERS) else []
