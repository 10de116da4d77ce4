"""Rewrites that read a per-step value later, and less often."""

from bisect import bisect_right

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import last_name, literal, method_name, name_set, receiver
from detlint.analysis.values.value import ValueKind
from detlint.rule import Fix

# Calls that leave a loss as it is, whatever else they change.
_KEEP_THE_LOSS = name_set("backward clip_grad_norm_ scale step unscale_ update zero_grad")
_FARTHEST_GUARD = 100  # statements


def defer(read: cst.CSTNode, context: Context) -> Fix | None:
    if not (isinstance(read, cst.Call) and method_name(read) == "item"):
        return None
    if context.compiled.how(read) or _is_watched(read, context):
        return None
    return (
        _move_under_guard(read, context) or _sum_on_device(read, context) or _stack(read, context)
    )


def _is_watched(read: cst.Call, context: Context) -> bool:
    """Whether its variables are read without being named, as by a callback given `locals()`."""
    function_of = context.tree.function_of
    lookers = context.calls.to(*name_set("eval exec globals locals vars", "builtins."))
    return any(
        function_of(call) is function_of(read)
        and not (last_name(call.func) == "vars" and call.args)
        for call in lookers
    )


def _own_line(statement: cst.CSTNode, context: Context) -> cst.SimpleStatementLine | None:
    line = context.tree.parent(statement)
    return line if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1 else None


def _move_under_guard(read: cst.Call, context: Context) -> Fix | None:
    """`value = loss.item()` moves into the one later `if step % n == 0:` that uses it."""
    tree, editor = context.tree, context.editor
    stored = context.flow.stored_in(read)
    if len(stored) != 1 or "." in stored[0].name or not isinstance(receiver(read), cst.Name):
        return None
    binding, line = stored[0], _own_line(stored[0].site, context)
    block = line and tree.parent(line)
    uses = context.names.reads(binding)
    if not (
        line and isinstance(block, cst.IndentedBlock) and uses and tree.parent(read) is binding.site
    ):
        return None
    first = bisect_right(block.body, tree.order(line), key=tree.order)
    later = block.body[first : first + _FARTHEST_GUARD]
    guard = next((each for each in later if tree.contains(each, uses[0])), None)
    if not isinstance(guard, cst.If) or not isinstance(guard.body, cst.IndentedBlock):
        return None
    is_local = context.names.bindings.scope_of(read) is binding.scope
    if not is_local or not context.rare_branches.is_rare(guard.test):
        return None
    if not all(
        tree.contains(guard.body, use) and context.names.definitions(use) == [binding]
        for use in uses
    ):
        return None
    passed = [*later[: later.index(guard)], guard.test]
    tensor, lines = receiver(read), editor.lines_of(line)
    text = editor.source[slice(*lines)].strip()
    if "\n" in text or any(_rebinds(each, tensor, context) for each in passed):
        return None
    edits = (Edit(*lines, ""), editor.insert_before(guard.body.body[0], text))
    safe = all(_leaves_alone(each, tensor, context) for each in passed)
    return Fix("Read it under the guard that uses it", edits, safe)


def _rebinds(code: cst.CSTNode, tensor: cst.BaseExpression, context: Context) -> bool:
    tree = context.tree
    return any(
        context.tree.same_code(name, tensor)
        and (context.names.binding_at(name) or tree.enclosing(name, cst.Del))
        for name in tree.within(code, cst.Name)
    )


def _leaves_alone(code: cst.CSTNode, tensor: cst.BaseExpression, context: Context) -> bool:
    """Whether `code` cannot write to the tensor's memory, under this name or another."""
    tree = context.tree
    for update in tree.within(code, cst.AugAssign):
        if context.values.of(update.target).kind is not ValueKind.NUMBER:
            return False
    stores = (each.target for each in tree.within(code, cst.AssignTarget))
    if any(type(target) is not cst.Name for target in stores) or tree.within(code, cst.Yield):
        return False
    calls = [
        call
        for call in tree.within(code, cst.Call)
        if not context.names.callee(call).startswith(("builtins.len", "time."))
    ]
    training = all(method_name(call) in _KEEP_THE_LOSS for call in calls)
    return not calls or (training and _is_loss(tensor, context))


def _is_loss(tensor: cst.BaseExpression, context: Context) -> bool:
    """A computed result and no view of a parameter, which an optimiser's step would change."""
    given = [binding.assigned for binding in context.names.definitions(tensor)]
    computed = all(isinstance(each, (cst.BinaryOperation, cst.Call)) for each in given)
    users = (context.tree.operation_on(each) for each in context.flow.other_reads(tensor))
    methods = {
        each.attr.value if isinstance(each, cst.Attribute) else method_name(each) for each in users
    }
    return computed and bool(methods & {"backward", "scale"})


def _accumulating_loop(
    variable: cst.BaseExpression, update: cst.CSTNode, context: Context
) -> tuple[cst.For | cst.While, Binding] | None:
    """The loop that fills a variable set just before it, which nothing reads until it is over."""
    tree = context.tree
    starts = [b for b in context.names.definitions(variable) if b.origin is not Origin.UPDATE]
    if not isinstance(variable, cst.Name) or len(starts) != 1 or not starts[0].assigned:
        return None
    outside = [
        loop for loop in tree.loops_around(update) if not tree.contains(loop, starts[0].site)
    ]
    if not outside or tree.function_of(starts[0].site) is not tree.function_of(update):
        return None
    if any(name is not variable for name in context.names.spelled(variable.value, outside[-1])):
        return None
    function = tree.function_of(update)
    if any(tree.function_of(read) is not function for read in context.names.reads(starts[0])):
        return None
    return outside[-1], starts[0]


def _sum_on_device(read: cst.Call, context: Context) -> Fix | None:
    """`total += loss.item() * n` adds in float64 on the device, as Python would on the host."""
    tree, editor = context.tree, context.editor
    update = tree.parent(read)
    if isinstance(update, cst.BinaryOperation) and isinstance(update.operator, cst.Multiply):
        factor = update.right if update.left is read else update.left
        if context.values.of(factor).kind is not ValueKind.NUMBER:
            return None
        update = tree.parent(update)
    if not isinstance(update, cst.AugAssign) or not isinstance(update.operator, cst.AddAssign):
        return None
    found = _accumulating_loop(update.target, update, context)
    start = literal(found[1].assigned) if found else None
    if found is None or not isinstance(start, (int, float)):
        return None
    counts = isinstance(start, int) and _is_count(receiver(read), update, read, context)
    kept, convert = (".detach()", "int") if counts else (".detach().double()", "float")
    if context.names.bindings.owner(convert, update):
        return None
    total = found[1].name
    edits = (
        Edit(*editor.method_span(read), kept),
        editor.insert_after(found[0], f"{total} = {convert}({total})"),
    )
    return Fix("Add up on the device and read the total after the loop", edits)


def _is_count(
    tensor: cst.BaseExpression, update: cst.AugAssign, read: cst.Call, context: Context
) -> bool:
    if update.value is not read or not (
        isinstance(tensor, cst.Call) and method_name(tensor) == "sum"
    ):
        return False
    return context.values.of(receiver(tensor)).dtype in ("bool", "int64")


def _stack(read: cst.Call, context: Context) -> Fix | None:
    """`losses.append(loss.item())` keeps tensors, and the list is read in one transfer."""
    editor, append = context.editor, context.tree.call_taking(read)
    if append is None or method_name(append) != "append":
        return None
    found = _accumulating_loop(receiver(append), append, context)
    torch = editor.module_name("torch", append)
    if found is None or torch is None:
        return None
    loop, start = found
    if not isinstance(start.assigned, cst.List) or start.assigned.elements:
        return None
    earlier = (use for use in context.names.reads(start) if use is not receiver(append))
    if any(context.tree.order(use) < context.tree.order(loop) for use in earlier):
        return None
    values = start.name
    finish = f"{values} = {torch[0]}.stack({values}).flatten().tolist() if {values} else []"
    edits = (
        Edit(*editor.method_span(read), ".detach().clone()"),
        editor.insert_after(loop, finish),
    )
    return Fix("Keep the values on the device and read them after the loop", (*torch[1], *edits))
