"""Finds where a program seeds a global generator, and with what."""

from typing import NamedTuple

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.resuming import resumes
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import (
    NOT_LITERAL,
    dotted,
    has_unpacking,
    is_none,
    last_name,
    literal,
)
from detlint.analysis.values.value import ValueKind
from detlint.rules.seeding._per_process import is_same_on_every_rank

_BLOCKS = (cst.IndentedBlock, cst.Module)
_PURE_CALLS = ("get_rank", "int")


class Seeded(NamedTuple):
    """A statement that seeds."""

    statement: cst.CSTNode
    seed: str = ""  # as it can be written after the statement, if it can
    is_integer: bool = False


def before(node: cst.CSTNode, library: Library, context: Context) -> Seeded | None:
    """The last one that has run whenever its function gets to `node`."""
    tree = context.tree
    for child, block in tree.local_lineage(node):
        earlier = (
            tree.slice(_seeding_calls(library, context), block) if type(block) in _BLOCKS else []
        )
        for call in reversed(earlier):
            if tree.order(call) < tree.order(child) and tree.function_of(call) is tree.function_of(
                node
            ):
                statement = next(each for each, parent in tree.lineage(call) if parent is block)
                is_alone = tree.parent(tree.parent(call)) is statement
                return (
                    _with_seed(statement, call, library, context) if is_alone else Seeded(statement)
                )
    return None


def is_steered(library: Library, context: Context) -> bool:
    """Whether the file seeds again or restores a state, which a new generator would not follow."""
    tree, calls = context.tree, _seeding_calls(library, context)
    # A helper's seeding happens once for each call of the helper.
    outermost = [
        call
        for call in calls
        if not ((function := tree.function_of(call)) and context.calls.callers(function))
    ]
    by_function = {tree.function_of(call) for call in calls}
    if len(outermost) > 1 or len(by_function) < len(calls) or context.seedings.restores(library):
        return True
    blocks = (tree.parent(call) for call in context.calls.to("torch.device"))
    setters = context.calls.to("torch.set_default_device", "torch.set_default_tensor_type")
    return bool(setters) or cst.WithItem in map(type, blocks)  # factories draw on another device


def has_fault(library: Library, context: Context) -> bool:
    """Whether a new generator would inherit, and hide, one seed on all ranks or a lost state."""
    return (
        any(is_same_on_every_rank(each, context) for each in context.seedings.of(library))
        or any(resumes(load, context) for load in context.calls.to("torch.load"))
        or bool(context.elsewhere.anywhere(Act.RESUME))
    )


@once_per_file
def _seeding_calls(library: Library, context: Context) -> list[cst.Call]:
    """Those that seed, themselves or in what they call."""
    found = [each.call for each in context.seedings.of(library)]
    found += (
        call
        for call in context.elsewhere.callees
        if isinstance(call, cst.Call)
        and any(each.library == library.name for each in context.elsewhere.effects(call, Act.SEED))
    )
    for call in found:
        function = context.tree.function_of(call)
        found += (
            each
            for each in (context.calls.callers(function) if function else ())
            if each not in found
        )
    return sorted(set(found), key=context.tree.order)


def _with_seed(
    statement: cst.CSTNode, call: cst.Call, library: Library, context: Context
) -> Seeded:
    seeding, helper = context.seedings.at(call), context.calls.target(call)
    seed, suffix = seeding.seed if seeding and seeding.seed is not call else None, ""
    if helper and not seeding:
        seed, suffix = _passed_seed(call, helper, library, context)
    if seed is None or any(map(is_none, context.flow.sources(seed))):
        return Seeded(statement)
    if any(last_name(each.func) not in _PURE_CALLS for each in context.tree.within(seed, cst.Call)):
        return Seeded(statement)
    is_integer = isinstance(context.flow.default_of(seed), int) or (
        context.values.of(seed).kind is ValueKind.NUMBER and context.values.of(seed).is_proved
    )
    return Seeded(statement, context.editor.text(seed) + suffix, is_integer and not suffix)


def _passed_seed(
    call: cst.Call, helper: cst.FunctionDef, library: Library, context: Context
) -> tuple[cst.BaseExpression | None, str]:
    """What the caller gives as the helper's `seed`, or as its `args` with `.seed` to follow."""
    inner = context.seedings.of(library, context.tree.within(helper, cst.Call))
    if len(inner) != 1 or not (seed := inner[0].seed) or any(context.tree.conditions_of(seed)):
        return None, ""
    if literal(seed) is not NOT_LITERAL:
        return seed, ""
    root, dot, rest = (dotted(seed) or "").partition(".")
    match [each.site for each in context.names.bindings.in_scope(helper, root)]:
        case [cst.Param() as param]:
            given = context.calls.passed(call, param)
            if given is None and literal(param.default) is not NOT_LITERAL:
                return (None, "") if has_unpacking(call) else (param.default, dot + rest)
            return (given if dotted(given) or not dot else None), dot + rest
    return None, ""
