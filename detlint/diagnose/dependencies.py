"""Everything that an expression may be computed from, across the user's files.

words = set(text.split())                      # found, and its order matters
ids = {w: i for i, w in enumerate(words)}
batch = [ids[w] for w in row if w in known]    # the start; the order of `known` is lost
"""

from collections.abc import Iterable, Iterator

import libcst as cst

from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import (
    argument,
    last_name,
    method_name,
    name_set,
    parameters,
    receiver,
)
from detlint.diagnose.files import SourceFile, files_of, imported_file
from detlint.runtime.store.trace import Process

COLLECTORS = name_set("add append appendleft extend insert put setdefault update")
_FORGET_ORDER = name_set("all any len max min sorted", "builtins.") | name_set(
    "natsort.natsorted numpy.sort numpy.unique"
)
_MOST_NODES = 20_000

Located = tuple[SourceFile, cst.CSTNode]


def dependencies(process: Process, starts: list[Located], in_order: bool) -> list[Located]:
    """Nearest first. With `in_order`, only those whose order can reach a start."""
    search, root = _Search(process, in_order), cst.Pass()
    files: dict[int, SourceFile] = {}

    def step(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        for file, found in starts if node is root else search.step(files[id(node)], node):
            files[id(found)] = file
            yield found

    return [(files[id(node)], node) for node in walk(root, step, _MOST_NODES)[1:]]


def iterated_around(file: SourceFile, node: cst.CSTNode) -> list[cst.CSTNode]:
    """What the loops that repeat `node` go over, here and in its callers."""
    loops = file.context.calls.loops_around(node)
    return [loop.iter for loop, _ in loops if isinstance(loop, cst.For)]


def within(file: SourceFile, nodes: Iterable[cst.CSTNode | None]) -> list[Located]:
    return [(file, node) for node in nodes if node is not None]


class _Search:
    """One step backwards from a node."""

    def __init__(self, process: Process, in_order: bool) -> None:
        self._process = process
        self._in_order = in_order

    def step(self, file: SourceFile, node: cst.CSTNode) -> list[Located]:
        context = file.context
        match node:
            case cst.FunctionDef():
                return within(file, _results(file, node))
            case cst.ClassDef():  # an instance gives whatever its methods give
                classes = context.names.ancestry(node)
                methods = [m for c in classes for m in context.tree.within(c, cst.FunctionDef)]
                held = [context.names.instance_attributes.get(id(each), {}) for each in classes]
                given = [b.value for own in held for bindings in own.values() for b in bindings]
                return within(file, [*methods, *given])
            case cst.Name() | cst.Attribute():
                return self._reference(file, node)
            case cst.Call() if self._in_order and _forgets_order(file, node):
                return []
            case cst.Call() if (function := context.calls.target(node)) and method_name(node):
                return within(file, [function, *(arg.value for arg in node.args)])
            case cst.Comparison() if self._in_order and _tests_membership(node):
                return [(file, node.left)]
        return within(file, context.tree.operands(node))

    def _reference(self, file: SourceFile, node: cst.Name | cst.Attribute) -> list[Located]:
        context = file.context
        if context.names.instance_class(node):
            return []  # `self` stands for no more than the attributes that are read from it
        if (imported := context.names.qualified(node)) and (found := self._export(file, imported)):
            return found
        bindings = context.names.definitions(node)
        if isinstance(node, cst.Attribute) and not bindings:
            owner = context.calls.class_of(node.value)
            bindings = context.names.members(owner, node.attr.value) if owner else []
            if not bindings:
                return [(file, node.value)]
        return [found for binding in bindings for found in self._bound(file, binding)]

    def _export(self, importer: SourceFile, qualified: str) -> list[Located]:
        """The definition of an imported name, if one of the user's files holds it."""
        module, _, name = qualified.rpartition(".")
        file = imported_file(self._process, importer, module) if module else None
        if file is None:
            return []
        found = []
        for binding in file.context.names.bindings.in_scope(file.context.tree.module, name):
            if binding.imported is None:
                found += self._bound(file, binding)
            elif file is not importer and file.name.endswith("__init__.py"):
                found += self._export(file, binding.imported)
        return found

    def _bound(self, file: SourceFile, binding: Binding) -> list[Located]:
        if binding.origin is Origin.DEFINITION:
            return [(file, binding.site)]
        if binding.origin is Origin.IMPORT:
            return []
        reads = file.context.names.reads(binding)
        if self._in_order and any(_is_sorted_in_place(file, read) for read in reads):
            return []
        found = within(file, [binding.value])
        if binding.origin is Origin.UPDATE:
            found += within(file, [binding.target, *iterated_around(file, binding.site)])
        if isinstance(binding.site, cst.Param):
            found += self._passed(file, binding, binding.site)
        for read in reads:
            for holder in file.context.flow.carriers(read):
                found += within(file, _put_into(file, holder))
        return found

    def _passed(self, file: SourceFile, binding: Binding, param: cst.Param) -> list[Located]:
        found = within(file, [*file.context.calls.arguments(binding), param.default])
        function = binding.scope
        if not isinstance(function, cst.FunctionDef):
            return found
        owner = file.context.tree.class_of(function)
        definition = owner if owner and function.name.value == "__init__" else function
        ordered = parameters(function)[owner is not None :]
        position = ordered.index(param) if param in ordered else None
        for other in files_of(self._process):
            for call in other.context.tree.all(cst.Call) if other is not file else ():
                callee = other.context.names.callee(call)
                is_named = callee.endswith(f".{definition.name.value}")
                if is_named and (file, definition) in self._export(other, callee):
                    found += within(other, [argument(call, binding.name, position)])
        return found


def _results(file: SourceFile, function: cst.FunctionDef) -> Iterator[cst.CSTNode]:
    yield from file.context.calls.returned(function)
    for given in file.context.tree.within(function.body, cst.Yield):
        yield given
        yield from iterated_around(file, given)


def stored_at(file: SourceFile, item: cst.Subscript) -> cst.BaseExpression | None:
    """`value`, for the target of `container[key] = value` or `container[key] += value`."""
    tree = file.context.tree
    statement = tree.enclosing(item, cst.Assign) or tree.enclosing(item, cst.AugAssign)
    return statement.value if statement and not tree.contains(statement.value, item) else None


def _put_into(file: SourceFile, container: cst.CSTNode) -> list[cst.CSTNode]:
    """What `container.append(...)`, `container[key] = ...` and the like add, and in which order."""
    tree = file.context.tree
    while isinstance(item := tree.parent(container), cst.Subscript) and item.value is container:
        if value := stored_at(file, item):
            return [value, *tree.operands(item)[1:], *iterated_around(file, item)]
        container = item
    call = tree.call_on(container)
    if call and (method_name(call) in COLLECTORS or method_name(call).endswith("_")):
        return [call, *iterated_around(file, call)]
    return []


def _forgets_order(file: SourceFile, call: cst.Call) -> bool:
    has_key = any(last_name(arg.keyword) == "key" for arg in call.args)  # ties keep their order
    return file.context.names.callee(call) in _FORGET_ORDER and not has_key


def _is_sorted_in_place(file: SourceFile, read: cst.CSTNode) -> bool:
    tree = file.context.tree
    call = tree.call_on(read)
    if call is None or method_name(call) != "sort" or call.args or receiver(call) is not read:
        return False
    return not any(tree.conditions_of(call))


def _tests_membership(comparison: cst.Comparison) -> bool:
    return isinstance(comparison.comparisons[0].operator, (cst.In, cst.NotIn))
