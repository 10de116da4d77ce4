"""Where a value comes from and where it goes, through variables, attributes and calls.

seed = int(time.time())
torch.manual_seed(seed + rank)   # `time.time()` is among the `ingredients` of the argument
"""

from collections.abc import Callable, Iterable, Iterator

import libcst as cst

from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import (
    NOT_LITERAL,
    argument,
    has_unpacking,
    index_of,
    literal,
    method_name,
    name_set,
    positional,
    receiver,
)
from detlint.analysis.syntax.tree import Tree

Expression = cst.BaseExpression

# A search ends after this many nodes, so that a huge file costs no more per question.
_MOST_NODES = 400
_COLLECTORS = name_set("add append appendleft extend insert put update")
_METADATA = name_set("device dim dtype ndim numel shape size")


class Walk(list[cst.CSTNode]):
    """The nodes that a search found, nearest first. Unless it is `complete`, there are more.

    That something is absent from an incomplete walk shows nothing.
    """

    complete = True


def walk(
    start: cst.CSTNode,
    step: Callable[[cst.CSTNode], Iterable[cst.CSTNode]],
    most: int = _MOST_NODES,
) -> Walk:
    """`start`, and all that `step` leads to from there."""
    found, seen = Walk([start]), {id(start)}
    for node in found:
        for following in step(node):
            if id(following) in seen:
                continue
            if len(found) == most:
                found.complete = False
                return found
            seen.add(id(following))
            found.append(following)
    return found


class Flow:
    """Follows values backwards and forwards through one file."""

    def __init__(self, tree: Tree, names: Names, calls: Calls) -> None:
        self._tree = tree
        self._names = names
        self._calls = calls

    def sources(self, value: cst.CSTNode) -> Walk:
        """The expressions whose very value `value` can be, as far back as the file shows.

        Where they are too many to follow, `value` is its own source, as an unknown name is.
        """
        copies = walk(value, self._copied_from)
        ends = (node for node in copies if not self._copied_from(node))
        found = Walk(ends if copies.complete else [value])
        found.complete = copies.complete
        return found

    def constant(self, value: Expression | None) -> object:
        """The one literal that `value` always is; otherwise `NOT_LITERAL`."""
        values = [literal(source) for source in self.sources(value)] if value else []
        agree = values and all(each == values[0] for each in values)
        return values[0] if agree else NOT_LITERAL

    def default_of(self, value: Expression) -> object:
        """`constant`, where a command-line option counts as its default."""
        for source in self.sources(value)[:1]:
            for option in self._calls.of_method("add_argument"):
                flags = (
                    str(literal(flag)).lstrip("-").replace("-", "_") for flag in positional(option)
                )
                if type(source) is cst.Attribute and source.attr.value in flags:
                    default = argument(option, "default")
                    return self.constant(default) if default or _has_value(option) else None
        return self.constant(value)

    def ingredients(self, value: Expression) -> Walk:
        """Every expression that `value` can be computed from, itself included."""
        return walk(value, self._computed_from)

    def carriers(self, value: cst.CSTNode) -> Walk:
        """The expressions that can later hold this very value, itself included."""
        return walk(value, self.copied_to)

    def influenced(self, value: cst.CSTNode, most: int = _MOST_NODES) -> Walk:
        """The expressions that can be computed from `value`: itself, and then the nearest."""
        entered: set[int] = set()

        def step(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
            # What goes into a function as an argument comes out of that call, and of no other.
            if isinstance(node, Expression) and (parameter := self._calls.receiving(node)):
                entered.add(id(parameter.scope))
            returned = self._tree.enclosing(node, cst.Return)
            stays = returned is not None and id(self._tree.function_of(node)) in entered
            for following in self.computed_into(node):
                if not stays or self._tree.contains(returned or node, following):
                    yield following

        return walk(value, step, most)

    def stored_in(self, value: cst.CSTNode) -> list[Binding]:
        """The variables and attributes to which `value` is directly assigned."""
        parent, call = self._tree.parent(value), self._tree.call_taking(value)
        if call and (registered := self._names.binding_at(call)):
            return [registered] if registered.value is value else []
        statement = self._tree.enclosing(value, cst.Assign, cst.AnnAssign, cst.NamedExpr)
        if statement is None or not (statement is parent or type(parent) is cst.Element):
            return []
        return [each for each in self._bound_by(statement) if each.assigned is value]

    def sole_target(self, value: cst.CSTNode) -> Binding | None:
        """The variable `x`, if the statement is `x = value` and gives it to nothing else."""
        match self._tree.parent(value):
            case cst.Assign(targets=[cst.AssignTarget(target=name)]) | cst.AnnAssign(target=name):
                return self._names.binding_at(name) if type(name) is cst.Name else None
        return None

    def copied_to(self, value: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """One step of `carriers`."""
        parent = self._tree.parent(value)
        for binding in self.stored_in(value):
            yield from self._names.reads(binding)
        match parent:
            case cst.IfExp() if value is not parent.test:
                yield parent
            case cst.BooleanOperation() | cst.NamedExpr():
                yield parent
            case cst.Arg() if parameter := self._calls.receiving(parent.value):
                yield from self._names.reads(parameter)
            case cst.Return() if function := self._tree.function_of(parent):
                yield from self._calls.callers(function)
            case cst.Element():
                yield from self._unpacked_from_result(parent)

    def _unpacked_from_result(self, element: cst.Element) -> Iterator[cst.CSTNode]:
        """The reads of `b` after `a, b = f()`, for the second element that `f` returns."""
        result, function = self._tree.parent(element), self._tree.function_of(element)
        if function and type(result) is cst.Tuple and type(self._tree.parent(result)) is cst.Return:
            path = (result.elements.index(element),)
            for call in self._calls.callers(function):
                for binding in self._bound_by(self._tree.parent(call)):
                    if binding.value is call and binding.path == path:
                        yield from self._names.reads(binding)

    def _bound_by(self, site: cst.CSTNode) -> list[Binding]:
        match site:
            case cst.Assign():
                targets: list[cst.CSTNode] = list(site.targets)
            case cst.AnnAssign() | cst.AugAssign() | cst.NamedExpr() | cst.For() | cst.CompFor():
                targets = [site.target]
            case _:
                return []
        nodes = [n for each in targets for n in self._tree.within(each, cst.Name, cst.Attribute)]
        return [binding for node in nodes if (binding := self._names.binding_at(node))]

    def _copied_from(self, value: cst.CSTNode) -> list[cst.CSTNode]:
        match value:
            case cst.Name() | cst.Attribute():
                return [each for b in self._names.definitions(value) for each in self._given(b)]
            case cst.IfExp():
                return [value.body, value.orelse]
            case cst.BooleanOperation():
                return [value.left, value.right]
            case cst.NamedExpr():
                return [value.value]
            case cst.Call() if not self._calls.constructed(value):
                function = self._calls.target(value)
                return list(self._calls.returned(function)) if function else []
            case cst.Subscript() if (key := literal(index_of(value))) is not NOT_LITERAL:
                return self._entries(value.value, key)
        return []

    def _entries(self, mapping: Expression, key: object) -> list[cst.CSTNode]:
        displays = [binding.assigned for binding in self._names.definitions(mapping)]
        return [
            element.value
            for display in displays
            if isinstance(display, cst.Dict)
            for element in display.elements
            if isinstance(element, cst.DictElement) and literal(element.key) == key
        ]

    def _given(self, binding: Binding) -> list[cst.CSTNode]:
        """What a binding holds. Where the file does not show that, the binding's own node."""
        if binding.assigned:
            return [binding.assigned]
        if isinstance(binding.site, cst.Param) and type(binding.scope) is cst.FunctionDef:
            param = binding.site
            given = [
                self._calls.passed(call, param) or (not has_unpacking(call) and param.default)
                for call in self._calls.callers(binding.scope)
            ]
            return [each or param for each in given] or [param]
        return self._unpacked(binding) or [binding.site]

    def _unpacked(self, binding: Binding) -> list[cst.CSTNode]:
        call = binding.value
        if binding.origin is not Origin.ASSIGNMENT or not isinstance(call, cst.Call):
            return []
        function, position = self._calls.target(call), binding.path[0]
        if function is None or position is None or len(binding.path) > 1:
            return []
        return [
            result.elements[position].value
            for result in self._calls.returned(function)
            if isinstance(result, cst.Tuple) and position < len(result.elements)
        ]

    def _computed_from(self, value: cst.CSTNode) -> list[cst.CSTNode]:
        match value:
            case cst.For() | cst.CompFor():
                return [value.iter]
            case cst.AugAssign():
                return [value.target, value.value]
            case cst.Assign():
                return [value.value]
            case cst.Name():
                return self._copied_from(value)
            case cst.BaseExpression():
                return [*self._copied_from(value), *self._tree.operands(value)]
        return []

    def computed_into(self, value: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """One step of `influenced`."""
        parent = self._tree.parent(value)
        if type(parent) is cst.Attribute and parent.attr.value in _METADATA:
            return
        yield from self.copied_to(value)
        if isinstance(parent, (cst.Assign, cst.AugAssign, cst.For, cst.CompFor)):
            for binding in self._bound_by(parent):
                if binding.value is value or binding.target is value:
                    yield from self._names.reads(binding)
            yield from self._containers_filled(parent, value)
        elif user := self._tree.operation_on(value):
            yield user
            if type(parent) is cst.Arg and isinstance(user, cst.Call):
                name = method_name(user)
                if name in _COLLECTORS or name.endswith("_"):
                    yield from self.other_reads(receiver(user))

    def _containers_filled(self, site: cst.CSTNode, value: cst.CSTNode) -> Iterator[cst.CSTNode]:
        if isinstance(site, cst.Assign) and site.value is value:
            for each in site.targets:
                if isinstance(each.target, cst.Subscript):
                    yield from self.other_reads(each.target.value)

    def other_reads(self, variable: Expression) -> Iterator[cst.CSTNode]:
        """The other places that read the object which this name or attribute holds."""
        for binding in self._names.definitions(variable):
            yield from (read for read in self._names.reads(binding) if read is not variable)


def _has_value(option: cst.Call) -> bool:
    """Whether an option with no default is anything but `None` when the user leaves it out."""
    is_optional = str(literal(argument(option, "", 0))).startswith("-")
    return not is_optional or bool(argument(option, "required") or argument(option, "action"))
