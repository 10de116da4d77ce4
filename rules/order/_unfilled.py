"""Follows freshly allocated memory, to see whether anything can fill it before it is read."""

from collections.abc import Iterator
from enum import Enum, auto

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.tensor_ops import (
    ARITHMETIC,
    LIKE_FACTORIES,
    NUMBER_ATTRIBUTES,
    NUMBER_METHODS,
)
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
    name_set,
)

_SAME_MEMORY = name_set(
    """Buffer Parameter contiguous cuda detach expand float half permute repeat requires_grad_
    reshape squeeze t to transpose unsqueeze view"""
)
_DESCRIPTIONS = NUMBER_ATTRIBUTES | (NUMBER_METHODS - {"item"}) | name_set("device dtype shape")


class Access(Enum):
    """What one use does with the memory."""

    NEUTRAL = auto()
    READ = auto()
    MAY_FILL = auto()


def is_read_unfilled(allocation: cst.Call, context: Context) -> bool:
    accesses: set[Access] = set()

    def same_memory(holder: cst.CSTNode) -> Iterator[cst.CSTNode]:
        yield from context.flow.copied_to(holder)
        access = _access(holder, context)
        if isinstance(access, Access):
            accesses.add(access)
        else:
            yield access

    followed = walk(allocation, same_memory)
    return followed.complete and Access.READ in accesses and Access.MAY_FILL not in accesses


def _access(tensor: cst.CSTNode, context: Context) -> Access | cst.CSTNode:
    """What happens to `tensor` where it stands, or the view of it that is made there."""
    tree = context.tree
    parent = tree.parent(tensor)
    if call := tree.call_taking(tensor):
        return _as_argument(tensor, call, context)
    match parent:
        case cst.Attribute(attr=cst.Name(value=name)):
            if name in _DESCRIPTIONS or name.startswith("new_"):
                return Access.NEUTRAL
            if name in _SAME_MEMORY or name in ("T", "data"):
                return tree.call_on(tensor) or parent
            return Access.READ if name in (ARITHMETIC | {"item"}) - {"scatter"} else Access.MAY_FILL
        case cst.Subscript() if parent.value is tensor:
            return parent
        case cst.BinaryOperation() | cst.UnaryOperation():
            return Access.READ
        case cst.AugAssign():
            return Access.READ  # `total += x` adds to what was there
        case cst.Comparison() | cst.Return():
            return Access.NEUTRAL
        case cst.Assign() | cst.AnnAssign():
            return Access.NEUTRAL if context.flow.stored_in(tensor) else Access.MAY_FILL
        case cst.Element() if _is_joined(tree.parent(parent), context):
            return Access.READ
    return Access.NEUTRAL if any(context.flow.copied_to(tensor)) else Access.MAY_FILL


def _is_joined(display: cst.CSTNode, context: Context) -> bool:
    return context.names.callee(context.tree.call_taking(display)) in ("torch.cat", "torch.stack")


def _as_argument(tensor: cst.CSTNode, call: cst.Call, context: Context) -> Access | cst.CSTNode:
    callee, name = context.names.callee(call), last_name(call.func)
    arg = context.tree.parent(tensor)
    if last_name(getattr(arg, "keyword", None)) == "out":
        return Access.MAY_FILL
    if callee in ("torch.nn.Buffer", "torch.nn.Parameter"):
        return call
    if callee in LIKE_FACTORIES or callee in ("builtins.isinstance", "builtins.len"):
        return Access.NEUTRAL
    if context.flow.stored_in(tensor) or context.calls.receiving(tensor):  # type: ignore[arg-type]
        return Access.NEUTRAL
    if name in ("addbmm", "addmm", "baddbmm") and literal(argument(call, "beta")) == 0:
        return Access.NEUTRAL if first_argument(call) is tensor and callee else Access.READ
    if name in ("scatter", "where"):
        return Access.MAY_FILL  # the garbage may all be replaced
    functional = callee.startswith("torch.nn.functional.") and "norm" not in name
    if functional or (name in ARITHMETIC and (callee == f"torch.{name}" or method_name(call))):
        return Access.READ
    return Access.MAY_FILL
