"""An order that no seed fixes: a set's, a directory's, or that in which tasks finish."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.program.arbitrary_order import listings
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.values.value import ValueKind
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Repair, changes
from detlint.rules.order.listing_order import sorting_fix
from detlint.runtime.compare.source_facts import Varying
from detlint.runtime.store.layout import Kind, Place

Found = Iterator[tuple[cst.CSTNode, Iterator[Repair]]]  # a node, and the ways to fix its order

_SET_MAKERS = ("builtins.set", "builtins.frozenset")
_SET_METHODS = name_set("copy difference intersection symmetric_difference union")
_IGNORE_ORDER = _SET_METHODS | name_set(
    "all any bool frozenset isdisjoint isinstance issubset issuperset len max min print set sorted"
)
_GATHERERS = ("asyncio.as_completed", "concurrent.futures.as_completed")
_MOST_GUESSES = 32


def at(line: Place, kind: Varying, case: Case) -> Found:
    file = case.program.file(line.file)
    if not file:
        return
    if kind is Varying.SET:
        for made in _sets(file):
            if file.place(made).line == line.line:
                yield from _uses_of_set(made, file, case)
    else:
        finder = _listings if kind is Varying.LISTING else _gatherings
        yield from (found for found in finder(file) if file.spans(found[0], line.line))


def everywhere(case: Case) -> Found:
    found: list[tuple[cst.CSTNode, Iterator[Repair]]] = []
    for line in case.seen.lines(Kind.LISTING):
        found += at(line, Varying.LISTING, case)
    for file in case.program.files("as_completed", "imap_unordered"):
        found += _gatherings(file)
    for file in case.program.files():
        found += (use for made in _sets(file) for use in _uses_of_set(made, file, case))
    yield from found[:_MOST_GUESSES]


def loader_in_order(line: Place, case: Case) -> Iterator[Repair]:
    for file, call in case.program.calls_at(line):
        if value := argument(call, "in_order"):
            problem = "the loader yields batches as they finish"
            if literal(value) is False:
                edits, action = write.remove_argument(call, value, file), "removed `in_order=False`"
            else:
                edits, action = write.replace(value, file, Code("True")), "passed `in_order=True`"
            yield Repair("race", file.place(value), problem, action, edits)


def _sets(file: SourceFile) -> list[cst.BaseExpression]:
    context = file.context
    views = (context.tree.parent(call) for call in context.calls.of_method("keys", "items"))
    combined = [each for each in views if isinstance(each, cst.BinaryOperation)]
    return [*context.tree.all(cst.Set, cst.SetComp), *context.calls.to(*_SET_MAKERS), *combined]


def _uses_of_set(made: cst.BaseExpression, file: SourceFile, case: Case, depth: int = 2) -> Found:
    """Where it turns into a sequence, in this file or in those that it is returned to."""
    tree = file.context.tree
    for value in walk(made, lambda each: _same_set(each, file)):
        function = tree.function_of(value)
        if isinstance(value, cst.BaseExpression) and _is_iterated(value, file, case):
            yield value, _ordered(value, made, file)
        elif isinstance(tree.parent(value), cst.Return) and function and depth:
            for caller in case.program.callers(file, function):
                if caller.file is not file:
                    yield from _uses_of_set(caller.node, caller.file, case, depth - 1)
        elif depth and isinstance(value, cst.BaseExpression):
            for other, param in case.program.receivers(value, file):
                binding = other.context.names.binding_at(param)
                for read in other.context.names.reads(binding) if binding else ():
                    yield from _uses_of_set(read, other, case, depth - 1)


def _same_set(value: cst.CSTNode, file: SourceFile) -> Iterator[cst.CSTNode]:
    tree = file.context.tree
    yield from file.context.flow.copied_to(value)
    if isinstance(parent := tree.parent(value), cst.BinaryOperation):
        yield parent
    if (call := tree.call_on(value)) and method_name(call) in _SET_METHODS:
        yield call


def _is_iterated(value: cst.BaseExpression, file: SourceFile, case: Case) -> bool:
    tree = file.context.tree
    parent, taker = tree.parent(value), tree.call_taking(value)
    if isinstance(parent, (cst.For, cst.CompFor)):
        is_unordered = isinstance(tree.parent(parent), cst.SetComp)
        return (
            parent.iter is value and not is_unordered and not _is_sorted(tree.parent(parent), file)
        )
    if isinstance(parent, cst.Arg) and taker and not parent.star:
        is_followed = file.context.calls.target(taker) or case.program.is_own(taker, file)
        ignores_order = last_name(taker.func) in _IGNORE_ORDER and not argument(taker, "key")
        return not (is_followed or ignores_order or _is_sorted(taker, file))
    return isinstance(parent, (cst.Arg, cst.StarredElement))


def _is_sorted(value: cst.CSTNode, file: SourceFile) -> bool:
    taker = file.context.tree.call_taking(value)
    is_plain = taker is not None and not argument(taker, "key")
    return is_plain and file.context.names.callee(taker) in ("builtins.sorted", "builtins.len")


def _ordered(
    value: cst.BaseExpression, made: cst.BaseExpression, file: SourceFile
) -> Iterator[Repair]:
    context, origin = file.context, file.place(value)
    problem = "a set's order reaches the results"
    kind = context.values.of(value).item().kind
    if kind not in (ValueKind.TENSOR, ValueKind.MODULE):
        taker = context.tree.call_taking(value)
        if taker and context.names.callee(taker) == "builtins.list":
            edits = write.replace(taker.func, file, Code("sorted"))
        else:
            edits = write.wrap(value, file, Code("sorted("), ")")
        yield Repair("order", origin, problem, "sorted it", edits)
    if context.tree.holds(made) and (edits := _as_dict(made, file)):
        yield Repair(
            "order", file.place(made), problem, "kept the order with `dict.fromkeys`", edits
        )
    if kind not in (ValueKind.TENSOR, ValueKind.MODULE):
        edits = write.wrap(value, file, Code("sorted("), ", key=str)")
        yield Repair("order", origin, problem, "sorted it", edits)


def _as_dict(made: cst.BaseExpression, file: SourceFile) -> write.Changes:
    if isinstance(made, cst.Call) and made.args and file.context.names.callee(made) in _SET_MAKERS:
        return write.replace(made.func, file, Code("dict.fromkeys"))
    if not isinstance(made, (cst.Set, cst.SetComp)):
        return ()
    inner = file.context.editor.source[slice(*file.context.editor.span(made))][1:-1]
    return write.replace(
        made,
        file,
        Code(f"dict.fromkeys({inner if isinstance(made, cst.SetComp) else f'[{inner}]'})"),
    )


def _listings(file: SourceFile) -> Found:
    for listing in listings(file.context):
        if not _is_sorted(listing, file):
            yield listing, _sorted_listing(listing, file)


def _sorted_listing(listing: cst.Call, file: SourceFile) -> Iterator[Repair]:
    origin, problem = file.place(listing), "files come in the disk's own order"
    if fix := sorting_fix(listing, file.context):
        yield Repair("order", origin, problem, "sorted them", changes(file, *fix.edits))
    match file.context.tree.parent(listing):
        case cst.For(cst.Tuple([_, folders, files]), body=cst.IndentedBlock([first, *_])):
            names = [last_name(each.value) for each in (folders, files)]
            sorts = [Code(f"{name}.sort()") for name in names if name.strip("_")]
            edits = write.before(first, file, *sorts)
            if not names[0].strip("_"):
                edits += write.wrap(listing, file, Code("sorted("), ")")
            yield Repair("order", origin, problem, "sorted them", edits)


def _gatherings(file: SourceFile) -> Found:
    context = file.context
    problem, action = "results are gathered as they finish", "kept the order of submission"
    for call in (*context.calls.to(*_GATHERERS), *context.calls.of_method("imap_unordered")):
        given = first_argument(call)
        if method_name(call) == "imap_unordered":
            edits = write.replace(
                call.func, file, Code(f"{context.editor.text(receiver(call))}.imap")
            )
        elif given is None:
            continue
        else:
            tasks = context.editor.text(given)
            if isinstance(
                given, cst.GeneratorExp
            ):  # or each would be submitted after the last ends
                tasks = (
                    f"[{tasks.removeprefix('(').removesuffix(')') if tasks[0] == '(' else tasks}]"
                )
            edits = write.replace(call, file, Code(tasks)) + write.without_imports(call.func, file)
        yield call, iter([Repair("race", file.place(call), problem, action, edits)])
