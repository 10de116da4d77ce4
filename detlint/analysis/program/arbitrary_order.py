"""Finds the collections whose order is arbitrary, and the functions that hand them on.

def images(folder): return [p for p in os.listdir(folder)]   # its callers get the disk's order
"""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_text
from detlint.analysis.libraries.nondeterminism import LISTING_FUNCTIONS, LISTING_METHODS
from detlint.analysis.program.order_flow import (
    consequence_of_order,
    is_sorted_in_place,
    returned_in_order,
)
from detlint.analysis.semantic.outside import Arbitrary, Link
from detlint.analysis.syntax.nodes import last_name, name_set
from detlint.analysis.values.value import ValueKind

_UNSTABLE = (ValueKind.STRING, ValueKind.TENSOR, ValueKind.MODULE)
_SET_TYPES = name_set("FrozenSet Set frozenset set")
_ITERATORS = name_set("enumerate iter list map tuple zip", "builtins.") | {"tqdm.tqdm"}


def listings(context: Context) -> list[cst.Call]:
    methods = context.calls.of_method(*LISTING_METHODS)
    of_paths = (call for call in methods if not _is_defined_elsewhere(call, context))
    found = (*context.calls.to(*LISTING_FUNCTIONS), *of_paths)
    return [each for each in found if not _walks_in_order(each, context)]


def iterated_sets(context: Context) -> Iterator[tuple[cst.BaseExpression, ValueKind]]:
    """The places where a set of unstable items turns into a sequence, and the kind of the items."""
    if not _near_sets(context):
        return
    tree = context.tree
    values = [loop.iter for loop in tree.all(cst.For)]
    values += (clause.iter for clause in tree.all(cst.CompFor))
    values += (element.value for element in tree.all(cst.StarredElement))
    for call in context.calls.to(*_ITERATORS):
        values += (arg.value for arg in call.args if not arg.keyword and not arg.star)
    yield from ((value, items) for value in values if (items := _unstable_items(value, context)))


@once_per_file
def results_of_other_files(kind: Arbitrary, context: Context) -> dict[cst.CSTNode, Link]:
    """The calls that return such a collection, each with the line that makes it."""
    callees = context.elsewhere.callees.items()
    return {
        call: callee.unordered.made
        for call, callee in callees
        if callee.unordered and callee.unordered.kind is kind
    }


def handed_on(context: Context) -> dict[cst.FunctionDef, tuple[Arbitrary, cst.CSTNode]]:
    """What the file's functions return, unless its order already matters in this file."""
    tree, found = context.tree, {}
    made: list[tuple[Arbitrary, cst.BaseExpression]]
    made = [(Arbitrary.LISTING, each) for each in listings(context)]
    made += [(Arbitrary.FROM_SET, each) for each, _ in iterated_sets(context)]
    for kind, collection in made:
        for function in returned_in_order(collection, context):
            # As in `return sorted(files) if sort else files`.
            if not any("sort" in last_name(call.func) for call in tree.within(function, cst.Call)):
                found[function] = kind, collection
    for function in tree.all(cst.FunctionDef) if _near_sets(context) else ():
        match context.calls.returned(function):
            case [only] if _unstable_items(only, context) is ValueKind.STRING:
                found[function] = Arbitrary.SET, only
    return dict(found)


@once_per_file
def _near_sets(context: Context) -> set[cst.CSTNode]:
    """All that a set can flow into. Inferring every other value would take a sixth of a run."""
    found: set[cst.CSTNode] = set()
    pending = [*_sets(context), *results_of_other_files(Arbitrary.SET, context)]
    for node in pending:
        if node not in found:
            found.add(node)
            if not _uses_up(node, context):
                pending += context.flow.computed_into(node)
    return found


def _sets(context: Context) -> Iterator[cst.CSTNode]:
    """The expressions that make a set, or that an annotation says may hold one."""
    tree, calls = context.tree, context.calls
    yield from tree.all(cst.Set, cst.SetComp)
    yield from calls.to("builtins.set", "builtins.frozenset")
    keys = (tree.parent(call) for call in calls.of_method("keys"))
    yield from (each for each in keys if type(each) is cst.BinaryOperation)
    for name in tree.all(cst.Name):
        if name.value in _SET_TYPES and (annotation := tree.enclosing(name, cst.Annotation)):
            holder = tree.parent(annotation)
            if isinstance(holder, cst.FunctionDef):
                yield from calls.callers(holder)
            elif binding := context.names.binding_at(getattr(holder, "target", holder)):
                yield from context.names.reads(binding)


def _uses_up(value: cst.CSTNode, context: Context) -> bool:
    """Whether what is made of `value` here is no set, and holds none of its own."""
    user = context.tree.operation_on(value)
    is_plain = type(user) in (cst.Comparison, cst.FormattedString)
    return is_plain or context.names.callee(user) in ("builtins.len", "builtins.sorted")


def _unstable_items(value: cst.BaseExpression, context: Context) -> ValueKind | None:
    if value not in _near_sets(context):
        return None
    imported = results_of_other_files(Arbitrary.SET, context)
    if imported and all(each in imported for each in context.flow.sources(value)):
        return ValueKind.STRING
    known = context.values.of(value)
    if known.kind is not ValueKind.SET:
        return None
    item = known.item()
    kinds = [each.kind for each in (item, *item.items) if each.kind in _UNSTABLE]
    if kinds or item.kind is not ValueKind.UNKNOWN:
        return kinds[0] if kinds else None
    parts = (
        each
        for source in (value, *context.flow.sources(value))
        for each in context.tree.within(source, cst.Name, cst.Attribute)
    )
    labels = [last_name(each) for each in parts]
    return ValueKind.STRING if looks_like_text(*labels) or "columns" in labels else None


def _is_defined_elsewhere(call: cst.Call, context: Context) -> bool:
    return bool(context.names.callee(call) or context.calls.target(call))


def _walks_in_order(listing: cst.Call, context: Context) -> bool:
    """`walk` visits the folders as the loop leaves them, so sorting those fixes its order."""
    match context.tree.parent(listing):
        case cst.For(target=cst.Tuple(elements=[_, folders, files])):
            bindings = (context.names.binding_at(each.value) for each in (folders, files))
            of_folders, of_files = (context.names.reads(b) if b else [] for b in bindings)
            return any(is_sorted_in_place(each, context) for each in of_folders) and (
                any(is_sorted_in_place(each, context) for each in of_files)
                or not any(consequence_of_order(each, context) for each in of_files)
            )
    return False
