"""Where the values of a draw go: into a loss, or into the slices that share out a dataset."""

from collections.abc import Iterator, Sequence

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.scopes import Origin
from detlint.analysis.syntax.nodes import last_name, literal, method_name, name_set, receiver
from detlint.diagnose.files import SourceFile, file_at
from detlint.runtime.compare.hazards.source_questions import Part, Slice
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Process

# How torch, Accelerate, Lightning and the launchers tell a process which one it is.
_RANK_SOURCES = name_set("get_rank global_rank local_rank process_index LOCAL_RANK RANK")
_MAKE_TEXT = name_set("decode format hex hexdigest join str token_hex token_urlsafe")
_REMOVERS = name_set("delete difference drop setdiff1d")


def leads_to(
    process: Process, stack: Sequence[Place], end: Place | None, as_number: bool = False
) -> bool | None:
    is_followed = True
    for depth, place in enumerate(stack, 1):
        file = file_at(process, place)
        if file is None or not (starts := _results_at(file, place.line)):
            return None
        context, goal = file.context, end if depth == len(stack) else None
        function = context.tree.function_of(starts[0])
        walks = [context.flow.influenced(start) for start in starts]
        reached = [node for each in walks for node in each]
        own = [node for node in reached if context.tree.function_of(node) is function]
        escapes = any(_escapes(node, context) for node in own)
        is_followed &= not escapes and all(each.complete for each in walks)
        texts = (context.flow.influenced(node) for node in own if as_number and _is_text(node))
        if any(_goes_on(file, each, function, goal) for each in texts):
            return False
        is_kept = escapes and not goal and place.function == "__init__"  # in the new object
        if not is_kept and not _goes_on(file, reached, function, goal):
            return False if is_followed else None
    return True


def _goes_on(
    file: SourceFile, nodes: list[cst.CSTNode], function: cst.FunctionDef | None, goal: Place | None
) -> bool:
    """Whether one of `nodes` is at the line `goal`; if there is none, is returned by `function`."""
    tree = file.context.tree
    if goal:
        parts = file.expressions_at(goal.line)
        return any(tree.contains(part, node) for part in parts for node in nodes)
    own = (node for node in nodes if tree.function_of(node) is function)
    return any(tree.enclosing(node, cst.Return, cst.Yield, cst.Lambda) for node in own)


def _is_text(node: cst.CSTNode) -> bool:
    is_conversion = isinstance(node, cst.Call) and last_name(node.func) in _MAKE_TEXT
    return is_conversion or isinstance(node, cst.FormattedString)


def _results_at(file: SourceFile, line: int) -> list[cst.CSTNode]:
    """The expressions of a line, and the later reads of whatever it shuffles in place."""
    tree, found = file.context.tree, list[cst.CSTNode]()
    for expression in file.expressions_at(line):
        calls = tree.within(expression, cst.Call)
        found += calls or [expression]
        for call in calls:
            if last_name(call.func) == "shuffle" and call.args:
                found += [
                    read
                    for read in file.context.flow.other_reads(call.args[0].value)
                    if tree.order(read) > tree.order(call)
                    or tree.function_of(read) is not tree.function_of(call)
                ]
    return found


def _escapes(node: cst.CSTNode, context: Context) -> bool:
    """Whether this value is left in something that outlives its function."""
    match context.tree.parent(node):
        case cst.Assign(targets=targets, value=value) if value is node:
            return not all(_is_local(each.target, context) for each in targets)
        case cst.AugAssign(target=target) | cst.AnnAssign(target=target):
            return not _is_local(target, context)
        case cst.Expr(value=cst.Call() as call):
            if method_name(call) in ("append", "extend"):
                return not _is_local(receiver(call), context)
            return not context.names.callee(call).startswith("builtins.")
    return False


def _is_local(target: cst.CSTNode, context: Context) -> bool:
    if isinstance(target, cst.Tuple):
        return all(_is_local(element.value, context) for element in target.elements)
    if isinstance(target, cst.Subscript):
        return _is_local(target.value, context)
    bound = context.names.binding_at(target)
    bindings = [bound] if bound and bound.origin is not Origin.UPDATE else None
    scope = context.tree.function_of(target) or context.tree.module
    return isinstance(target, cst.Name) and all(
        binding.scope is scope and binding.origin is not Origin.PARAMETER
        for binding in bindings or context.names.definitions(target)
    )


def slices(process: Process, place: Place | None) -> list[Slice]:
    file = file_at(process, place)
    if file is None or place is None:
        return []
    context, found = file.context, []
    for start in _results_at(file, place.line):
        for holder in walk(start, lambda node: _rearranged_into(node, context)):
            subscript = context.tree.parent(holder)
            if _is_removed(holder, context):
                found.append(Slice("complement", frozenset(), frozenset()))
            elif isinstance(subscript, cst.Subscript) and subscript.value is holder:
                found.append(_describe(subscript, context))
    return found


def _rearranged_into(node: cst.CSTNode, context: Context) -> Iterator[cst.CSTNode]:
    """Copies and selections of a value. What a model or another function makes of it is new."""
    yield from context.flow.copied_to(node)
    parent, operation = context.tree.parent(node), context.tree.operation_on(node)
    if isinstance(parent, cst.AugAssign) and (bound := context.names.binding_at(parent.target)):
        yield from context.names.reads(bound)
    elif call := context.tree.call_taking(node):
        if context.names.callee(call) not in ("", "builtins.len"):
            yield call
    elif operation and not (isinstance(parent, cst.Attribute) and parent.attr.value == "shape"):
        yield operation


def _is_removed(node: cst.CSTNode, context: Context) -> bool:
    """`data[~it]`, `i not in it`, `everything - set(it)`, `keep[it] = False`, and the like."""
    tree = context.tree
    if call := tree.call_taking(node):
        return last_name(call.func) in _REMOVERS
    match tree.parent(node):
        case cst.UnaryOperation(operator=cst.BitInvert()) as inverted:
            subscript = tree.operation_on(inverted)
            is_written = subscript and isinstance(tree.parent(subscript), cst.AssignTarget)
            return isinstance(subscript, cst.Subscript) and not is_written
        case cst.ComparisonTarget(operator=cst.NotIn()):
            return True
        case cst.BinaryOperation(operator=cst.Subtract(), right=right) if right is node:
            return context.names.callee(node) == "builtins.set"
        case cst.Index() if statement := tree.enclosing(node, cst.Assign):
            return literal(statement.value) is False
    return False


def _describe(subscript: cst.Subscript, context: Context) -> Slice:
    part: Part = "other"
    match subscript.slice[0].slice:
        case cst.Slice(lower=None, upper=cst.BaseExpression(), step=None):
            part = "head"
        case cst.Slice(lower=cst.BaseExpression(), upper=None, step=None):
            part = "tail"
    bounds = [bound for element in subscript.slice for bound in context.tree.operands(element)]
    terms = [term for bound in bounds for term in walk(bound, lambda n: _terms_of(n, context))]
    names = {last_name(term.name if isinstance(term, cst.Param) else term) for term in terms}
    names |= {key for term in terms if isinstance(key := literal(term), str)}
    asked = {last_name(term.func) for term in terms if isinstance(term, cst.Call)}
    asked |= {name for name in names if name.isupper()}
    asked |= {term.attr.value for term in terms if isinstance(term, cst.Attribute)}
    roles = {"rank": asked & _RANK_SOURCES, "worker": "get_worker_info" in asked and "id" in names}
    return Slice(part, frozenset(names - {""}), frozenset(filter(roles.get, roles)))


def _terms_of(node: cst.CSTNode, context: Context) -> list[cst.CSTNode]:
    """What a number is computed from by arithmetic. The size of a share is not among them."""
    match node:
        case cst.Name() | cst.Attribute():
            owner = [node.value] if isinstance(node, cst.Attribute) else []
            given = [(b.value, b.path) for b in context.names.definitions(node)]
            unpacked = [
                element.value
                for value, path in given
                if isinstance(value, cst.Tuple)
                for position, element in enumerate(value.elements)
                if path == (position,)
            ]
            return [*context.flow.sources(node), *unpacked, *owner]
        case cst.Call(args=[first, *_]) if last_name(node.func) in ("int", "get", "getenv"):
            return [first.value]
        case cst.Call():
            return context.flow.sources(node)
        case cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index(value=key))]):
            return [key] if isinstance(literal(key), str) else []
        case cst.BinaryOperation() | cst.IfExp():
            return list(context.tree.operands(node))
    return []
