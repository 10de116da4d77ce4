"""The one walk over a file. Everything else looks nodes up in the index that it leaves.

libcst's visitors and metadata providers cost 3 to 20 times the parse; this costs a fraction of it.
"""

import dataclasses
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar

import libcst as cst

from detlint.analysis.syntax.nodes import last_name, literal, name_set

Node = TypeVar("Node", bound=cst.CSTNode)

_CHILD_FIELDS = name_set(
    """annotation args bases body cases cause cls comparator comparisons decorator decorators
    default elements elt exc expression finalbody for_in format_spec func guard handlers ifs
    inner_for_in item items iter key keywords kwds kwonly_params left lower msg orelse params parts
    pattern patterns posonly_params returns right slice star_arg star_kwarg step subject target
    targets test type upper value"""
)
_TEMPLATES = frozenset((cst.ConcatenatedString, cst.FormattedString, cst.FormattedStringExpression))
_NO_PLAIN_CHILDREN = (cst.Name, cst.BaseNumber, cst.SimpleString, *_TEMPLATES)
_SEQUENCES = frozenset((tuple, list))
_ABSENT = frozenset((type(None), cst.MaybeSentinel, str))
_EXTRA_FIELDS = {cst.WithItem: ("asname",), cst.AsName: ("name",)}


class _Fields(dict[Any, tuple[str, ...]]):
    """The fields that hold children, by node type."""

    def __missing__(self, node_type: Any) -> tuple[str, ...]:
        declared = (
            () if issubclass(node_type, _NO_PLAIN_CHILDREN) else dataclasses.fields(node_type)
        )
        children = tuple(field.name for field in declared if field.name in _CHILD_FIELDS)
        return self.setdefault(node_type, children + _EXTRA_FIELDS.get(node_type, ()))


_FIELDS = _Fields()


def _placeholders(template: cst.CSTNode) -> list[cst.CSTNode]:
    """What is evaluated in a string. How its text is split up is a matter of layout."""
    match template:
        case cst.ConcatenatedString():
            return _placeholders(template.left) + _placeholders(template.right)
        case cst.FormattedString():
            return [part for part in template.parts if type(part) is not cst.FormattedStringText]
        case cst.FormattedStringExpression():
            nested = template.format_spec or ()
            inner = (part for part in nested if type(part) is not cst.FormattedStringText)
            return [template.expression, *inner]
    return []


class Tree:
    """Nodes in pre-order, without punctuation. Every `Name` in it is a variable, not a label."""

    def __init__(self, module: cst.Module) -> None:
        self.module = module
        nodes: list[Any] = []
        parents: list[int] = []
        ends: list[int] = []
        by_type: defaultdict[type, list[int]] = defaultdict(list)
        name, names = cst.Name, by_type[cst.Name]

        def enter(node: Any, parent: int) -> None:
            index, node_type = len(nodes), node.__class__
            nodes.append(node)
            parents.append(parent)
            ends.append(index + 1)
            by_type[node_type].append(index)
            if fields := _FIELDS[node_type]:
                for field in fields:
                    child = getattr(node, field)
                    if child.__class__ is name:  # half of all nodes, so spared a call
                        names.append(len(nodes))
                        nodes.append(child)
                        parents.append(index)
                        ends.append(len(nodes))
                    elif child.__class__ in _SEQUENCES:
                        for each in child:
                            enter(each, index)
                    elif child.__class__ not in _ABSENT:
                        enter(child, index)
                ends[index] = len(nodes)
            elif node_type in _TEMPLATES:
                for each in _placeholders(node):
                    enter(each, index)
                ends[index] = len(nodes)

        enter(module, -1)
        self._nodes, self._parents, self._ends, self._by_type = nodes, parents, ends, by_type
        self._index = dict(zip(map(id, nodes), range(len(nodes)), strict=True))
        self._all: dict[tuple[type, ...], list[Any]] = {}
        self._functions: list[cst.FunctionDef | None] = [None] * len(nodes)
        for function in self.all(cst.FunctionDef):
            self.paint(self._functions, function.body, function)

    def __len__(self) -> int:
        return len(self._nodes)

    def paint(self, table: list[Any], root: cst.CSTNode, value: object) -> None:
        """Sets a table's entry, by `order`, for `root` and all below it."""
        start, end = self.extent(root)
        table[start:end] = [value] * (end - start)

    def all(self, *types: type[Node]) -> list[Node]:
        if types not in self._all:
            self._all[types] = self.within(self.module, *types)
        return self._all[types].copy()

    def within(self, root: cst.CSTNode, *types: type[Node]) -> list[Node]:
        """The nodes of exactly these types at or below `root`, in order."""
        start = self._index[id(root)]
        return self.between(start, self._ends[start], *types)

    def between(self, start: int, end: int, *types: type[Node]) -> list[Node]:
        """The nodes of exactly these types that begin in a range of `order`."""
        found: list[int] = []
        for node_type in types:
            if indices := self._by_type.get(node_type):
                found += indices[bisect_left(indices, start) : bisect_left(indices, end)]
        if len(types) > 1:
            found.sort()
        return list(map(self._nodes.__getitem__, found))

    def subtree(self, root: cst.CSTNode) -> list[cst.CSTNode]:
        return self._nodes[slice(*self.extent(root))]

    def labels(self, root: cst.CSTNode) -> list[str]:
        """The names of the variables, attributes and string keys that `root` mentions."""
        return list(map(last_name, self.within(root, cst.Name, cst.Attribute, cst.Subscript)))

    def same_code(self, first: cst.CSTNode, second: cst.CSTNode) -> bool:
        """Whether two expressions differ in nothing but their layout."""
        return list(map(self._essence, self.subtree(first))) == list(
            map(self._essence, self.subtree(second))
        )

    def _essence(self, node: cst.CSTNode) -> tuple[object, ...]:
        start, end = self.extent(node)
        label = (node.keyword, node.star) if isinstance(node, cst.Arg) else (node, "")
        kind = type(getattr(node, "operator", node)), end - start
        return *kind, last_name(label[0]), label[1], literal(node)

    def slice(self, ordered: list[Node], root: cst.CSTNode) -> list[Node]:
        """Those of the nodes, which are in order, that lie at or below `root`."""
        start, end = (bisect_left(ordered, at, key=self.order) for at in self.extent(root))
        return ordered[start:end]

    def order(self, node: cst.CSTNode) -> int:
        return self._index[id(node)]

    def extent(self, node: cst.CSTNode) -> tuple[int, int]:
        """The range of `order` that `node` and its descendants take up."""
        index = self._index[id(node)]
        return index, self._ends[index]

    def end(self, node: cst.CSTNode) -> int:
        return self._ends[self._index[id(node)]]

    def holds(self, node: cst.CSTNode) -> bool:
        return id(node) in self._index

    def contains(self, outer: cst.CSTNode, inner: cst.CSTNode) -> bool:
        start, end = self.extent(outer)
        return start <= self._index[id(inner)] < end

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        """The parent of `node`; the module is its own."""
        parent: cst.CSTNode = self._nodes[max(self._parents[self._index[id(node)]], 0)]
        return parent

    def operands(self, node: cst.CSTNode) -> list[cst.BaseExpression]:
        """The outermost expressions inside `node`."""
        start, end = self.extent(node)
        found, index = [], start + 1
        while index < end:
            if isinstance(self._nodes[index], cst.BaseExpression):
                found.append(self._nodes[index])
                index = self._ends[index]
            else:
                index += 1
        return found

    def operation_on(self, node: cst.CSTNode) -> cst.BaseExpression | None:
        """The innermost expression of which `node` is an operand."""
        for _, parent in self.lineage(node):
            if isinstance(parent, cst.BaseExpression):
                return parent
            if isinstance(parent, (cst.BaseSmallStatement, cst.BaseStatement)):
                break
        return None

    def lineage(self, node: cst.CSTNode) -> Iterator[tuple[cst.CSTNode, cst.CSTNode]]:
        """Each (child, parent) pair from `node` up to the module."""
        index = self._parents[self._index[id(node)]]
        while index >= 0:
            parent = self._nodes[index]
            yield node, parent
            node, index = parent, self._parents[index]

    def enclosing(self, node: cst.CSTNode, *types: type[Node]) -> Node | None:
        index = self._parents[self._index[id(node)]]
        while index >= 0 and type(self._nodes[index]) not in types:
            index = self._parents[index]
        return self._nodes[index] if index >= 0 else None

    def function_of(self, node: cst.CSTNode) -> cst.FunctionDef | None:
        """The function whose body runs `node`. Its decorators and defaults run outside it."""
        return self._functions[self._index[id(node)]]

    def class_of(self, function: cst.FunctionDef) -> cst.ClassDef | None:
        """The class of which `function` is a method."""
        owner: cst.CSTNode | None = self.enclosing(function, cst.ClassDef, cst.FunctionDef)
        return owner if isinstance(owner, cst.ClassDef) else None

    def local_lineage(self, node: cst.CSTNode) -> Iterator[tuple[cst.CSTNode, cst.CSTNode]]:
        """`lineage`, ending below the function that holds `node`."""
        nodes, parents = self._nodes, self._parents
        index = parents[self._index[id(node)]]
        while index >= 0:
            parent = nodes[index]
            if type(parent) is cst.FunctionDef and node is parent.body:
                return
            yield node, parent
            node, index = parent, parents[index]

    def loops_around(self, node: cst.CSTNode) -> list[cst.For | cst.While]:
        """The loops of its own function that repeat `node`, innermost first."""
        return [
            parent
            for child, parent in self.local_lineage(node)
            if (type(parent) is cst.For and child is parent.body)
            or (type(parent) is cst.While and child is not parent.orelse)
        ]

    def conditions_of(self, node: cst.CSTNode) -> Iterator[tuple[cst.BaseExpression, bool]]:
        """The tests in its own function that decide whether `node` runs, and the outcome needed."""
        for child, parent in self.local_lineage(node):
            if type(parent) is cst.If or type(parent) is cst.IfExp:
                if child is not parent.test:
                    yield parent.test, child is parent.body
            elif type(parent) is cst.BooleanOperation and child is parent.right:
                yield parent.left, isinstance(parent.operator, cst.And)

    def exclusive(self, first: cst.CSTNode, second: cst.CSTNode) -> bool:
        """Whether the two lie in opposite branches of one test."""
        outcomes = {id(test): outcome for test, outcome in self.conditions_of(first)}
        return any(
            outcomes.get(id(test), outcome) != outcome
            for test, outcome in self.conditions_of(second)
        )

    def call_taking(self, value: cst.CSTNode) -> cst.Call | None:
        """The call of which `value` is an argument."""
        argument = self.parent(value)
        call = self.parent(argument)
        return call if type(argument) is cst.Arg and type(call) is cst.Call else None

    def call_on(self, value: cst.CSTNode) -> cst.Call | None:
        """The call `value.method(...)`."""
        method = self.parent(value)
        call = self.parent(method)
        if type(method) is cst.Attribute and type(call) is cst.Call and call.func is method:
            return call
        return None
