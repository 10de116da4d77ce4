"""Rewrites that read a per-step value later, and less often."""

from bisect import bisect_right

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import first_argument, literal, method_name, receiver
from detlint.analysis.values.value import ValueKind
from detlint.rule import Fix

_FARTHEST_GUARD = 100  # statements


def defer(read: cst.CSTNode, context: Context) -> Fix | None:
    if not (isinstance(read, cst.Call) and method_name(read) == "item"):
        return None
    if context.compiled.how(read) or context.effects.is_watched(read):
        return None
    if fix := _move_under_guard(read, context):
        return fix
    value = context.values.of(receiver(read))
    # NumPy has `item` too, and TorchScript lets no variable change its type.
    if not (value.is_tensor or value.on_device) or context.compiled.may_be_scripted(read):
        return None
    return _sum_on_device(read, context) or _stack(read, context)


def _own_line(statement: cst.CSTNode, context: Context) -> cst.SimpleStatementLine | None:
    line = context.tree.parent(statement)
    return line if isinstance(line, cst.SimpleStatementLine) and len(line.body) == 1 else None


def _move_under_guard(read: cst.Call, context: Context) -> Fix | None:
    """`value = loss.item()` moves into the one later `if step % n == 0:` that uses it."""
    tree, editor = context.tree, context.editor
    binding, tensor = context.flow.sole_target(read), receiver(read)
    line = binding and _own_line(binding.site, context)
    block = line and tree.parent(line)
    if not (binding and line and isinstance(block, cst.IndentedBlock) and type(tensor) is cst.Name):
        return None
    uses = context.names.reads(binding)
    first = bisect_right(block.body, tree.order(line), key=tree.order)
    later = block.body[first : first + _FARTHEST_GUARD]
    guard = next((each for each in later if uses and tree.contains(each, uses[0])), None)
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
    lines = editor.lines_of(line)
    text = editor.source[slice(*lines)].strip()
    if "\n" in text or any(_rebinds(each, tensor, context) for each in passed):
        return None
    edits = (Edit(*lines, ""), editor.insert_before(guard.body.body[0], text))
    safe = _keeps_its_value(tensor, binding, guard, context)
    return Fix("Read it under the guard that uses it", edits, safe)


def _rebinds(code: cst.CSTNode, tensor: cst.Name, context: Context) -> bool:
    tree, bindings = context.tree, context.names.bindings
    given = bindings.in_scope(bindings.owner(tensor.value, tensor) or tensor, tensor.value)
    deleted = (tree.enclosing(name, cst.Del) for name in context.names.spelled(tensor.value, code))
    return any(deleted) or any(tree.contains(code, each.site) for each in given)


def _keeps_its_value(tensor: cst.Name, number: Binding, guard: cst.If, context: Context) -> bool:
    effects, definitions = context.effects, context.names.definitions(tensor)
    if not effects.is_tensor(tensor) or not all(map(effects.is_private, (number, *definitions))):
        return False
    # `item` raises on a tensor with several values, and the program may count on catching that.
    if any(_catches(parent, context) for _, parent in context.tree.local_lineage(tensor)):
        return False
    passed = context.names.graph(tensor).between(tensor, guard.test)
    return not effects.may_write([*passed, guard.test], tensor)


def _catches(block: cst.CSTNode, context: Context) -> bool:
    if isinstance(block, cst.With):
        return any(context.names.callee(each.item) == "contextlib.suppress" for each in block.items)
    handlers = getattr(block, "handlers", ())
    return any(
        context.names.qualified(each.type) != "builtins.KeyboardInterrupt" for each in handlers
    )


def _accumulating_loop(
    variable: cst.BaseExpression, update: cst.CSTNode, context: Context
) -> tuple[cst.For | cst.While, Binding] | None:
    """The loop that fills a variable set just before it, which nothing reads until it is over."""
    tree = context.tree
    starts = [b for b in context.names.definitions(variable) if b.origin is not Origin.UPDATE]
    if not isinstance(variable, cst.Name) or len(starts) != 1:
        return None
    outside = [
        loop for loop in tree.loops_around(update) if not tree.contains(loop, starts[0].site)
    ]
    if not outside or tree.function_of(starts[0].site) is not tree.function_of(update):
        return None
    if any(name is not variable for name in context.names.spelled(variable.value, outside[-1])):
        return None
    # A closure, or whatever runs after an exception, would find tensors where it expects numbers.
    loop = outside[-1]
    around = (each for _, each in tree.local_lineage(loop))
    catcher = next((b for b in around if type(b) is cst.Try or _catches(b, context)), None)
    for read in context.names.reads(starts[0]):
        if tree.enclosing(read, cst.FunctionDef, cst.Lambda) is not tree.function_of(update):
            return None
        if catcher and not tree.contains(getattr(catcher, "body", catcher), read):
            return None
    return loop, starts[0]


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
    kept, convert = ("", "int") if counts else (".double()", "float")
    if context.names.bindings.owner(convert, update):
        return None
    if isinstance(start, int) and not counts and not _may_be_float(read, found[1], context):
        return None
    total = found[1].name
    edits = (
        Edit(*editor.method_span(read), _detached(read, context) + kept),
        editor.insert_after(found[0], f"{total} = {convert}({total})"),
    )
    return Fix("Add up on the device and read the total after the loop", edits)


def _detached(read: cst.Call, context: Context) -> str:
    """`item` takes one value in any shape, so a tensor with several sources may have several."""
    detach = ".detach()" * (method_name(receiver(read)) != "detach")
    return detach + ".squeeze()" * (len(context.flow.sources(receiver(read))) > 1)


def _may_be_float(read: cst.Call, total: Binding, context: Context) -> bool:
    """Whether a total that starts as an integer can end as a float, which `range` would refuse."""
    tree, tensor = context.tree, receiver(read)
    calls = [*context.flow.sources(tensor), *map(tree.call_on, context.flow.other_reads(tensor))]
    if any(method_name(each) in ("backward", "mean") for each in calls):
        return True
    uses = (tree.parent(each) for each in context.names.reads(total))
    operators = (getattr(each, "operator", None) for each in uses)
    return all(
        isinstance(each, (cst.AddAssign, cst.Divide, cst.DivideAssign)) for each in operators
    )


def _is_count(
    tensor: cst.BaseExpression, update: cst.AugAssign, read: cst.Call, context: Context
) -> bool:
    if update.value is not read or not (
        isinstance(tensor, cst.Call) and method_name(tensor) == "sum"
    ):
        return False
    summed = first_argument(tensor) if context.names.callee(tensor) else receiver(tensor)
    return context.values.of(summed).dtype in ("bool", "int64")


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
    if len(getattr(start.site, "targets", ())) > 1:
        return None  # the other name would keep the tensors
    earlier = (use for use in context.names.reads(start) if use is not receiver(append))
    if any(context.tree.order(use) < context.tree.order(loop) for use in earlier):
        return None
    values = start.name
    finish = f"{values} = {torch[0]}.stack({values}).flatten().tolist() if {values} else []"
    edits = (
        Edit(*editor.method_span(read), _detached(read, context) + ".clone()"),
        editor.insert_after(loop, finish),
    )
    return Fix("Keep the values on the device and read them after the loop", (*torch[1], *edits))
