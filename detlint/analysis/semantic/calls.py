"""Which of the file's own functions a call runs, and who calls each of them.

net = Net().to(device)
net(x)   # `target` is `Net.forward`, and this call is among its `callers`
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from detlint.analysis.semantic.fixed_point import Question, Solver
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.scopes import Binding
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    first_argument,
    has_unpacking,
    is_decorated,
    last_name,
    method_name,
    name_set,
    parameters,
    receiver,
)
from detlint.analysis.syntax.tree import Tree

_DEEPEST_ROUTE = 4
RETURNS_SAME_MODULE = name_set("bfloat16 cpu cuda double eval float half requires_grad_ to train")
MODULE_WRAPPERS = name_set(
    """torch.compile torch.jit.script torch.jit.trace torch.nn.DataParallel copy.deepcopy
    torch.nn.parallel.DataParallel torch.nn.parallel.DistributedDataParallel"""
)


class Calls:
    """The call graph of one file."""

    def __init__(self, tree: Tree, names: Names) -> None:
        self._tree = tree
        self._names = names
        solver = Solver(tree.order)
        self._targets = Question(solver, self._find_target, None, None)
        self._classes = Question(solver, self._find_class, None, None)
        nobody: list[cst.Call] = []
        self._callers = Question(solver, self._find_callers, nobody, nobody)
        self._has_classes = bool(tree.all(cst.ClassDef))
        self._reachable: dict[int, list[cst.Call]] = {}

    @cached_property
    def _by_callee(self) -> dict[str, list[cst.Call]]:
        found = defaultdict(list)
        for call in self._tree.all(cst.Call):
            found[self._names.callee(call)].append(call)
        return found

    @cached_property
    def _by_label(self) -> dict[str, list[cst.Call]]:
        found = defaultdict(list)
        for call in self._tree.all(cst.Call):
            found[last_name(call.func)].append(call)
        return found

    def to(self, *callees: str) -> list[cst.Call]:
        """The calls of these imports, by qualified name, in order."""
        found = [call for name in callees for call in self._by_callee.get(name, ())]
        return sorted(found, key=self._tree.order)

    def of_method(self, *methods: str) -> list[cst.Call]:
        """The calls `anything.method()`, in order."""
        found = [call for name in methods for call in self._by_label.get(name, ())]
        return sorted(filter(method_name, found), key=self._tree.order)

    def target(self, call: cst.Call) -> cst.FunctionDef | None:
        return None if self._names.callee(call) else self._targets(call)

    def function(self, callable_: cst.BaseExpression) -> cst.FunctionDef | None:
        """The function that runs when this expression is called."""
        definitions = self._names.definitions(callable_) if type(callable_) is cst.Name else []
        for binding in definitions[:1]:
            if isinstance(binding.site, cst.FunctionDef):
                return binding.site
            if isinstance(binding.site, cst.ClassDef):
                return self.method(binding.site, "__init__")
        if isinstance(callable_, cst.Attribute):
            if method := self._bound_method(callable_):
                return method
            if not self._names.definitions(callable_):
                return None
        if owner := self.class_of(callable_):
            return self.method(owner, "__call__") or self.method(owner, "forward")
        return None

    def method(self, owner: cst.ClassDef, name: str) -> cst.FunctionDef | None:
        for binding in self._names.members(owner, name):
            if isinstance(binding.site, cst.FunctionDef):
                return (
                    None
                    if is_decorated(binding.site, "cached_property", "property")
                    else binding.site
                )
        return None

    def constructed(self, call: cst.Call) -> cst.ClassDef | None:
        """The class of this file of which `call` makes an instance."""
        sites = [binding.site for binding in self._names.definitions(call.func)]
        return sites[0] if len(sites) == 1 and isinstance(sites[0], cst.ClassDef) else None

    def class_of(self, value: cst.BaseExpression | None) -> cst.ClassDef | None:
        """The class of this file of which `value` is an instance."""
        may_be = self._has_classes and type(value) in (cst.Attribute, cst.Call, cst.Name)
        return self._classes(value) if may_be else None  # type: ignore[arg-type]

    def callers(self, function: cst.FunctionDef) -> list[cst.Call]:
        return self._callers(function)

    def takers(self, function: cst.FunctionDef) -> list[cst.Call]:
        """The calls that are handed the function itself."""
        handed = self._handed.get(function.name.value, ())
        takers = (self._tree.call_taking(v) for v in handed if self.function(v) is function)
        return list(filter(None, takers))

    @cached_property
    def _handed(self) -> dict[str, list[cst.BaseExpression]]:
        found = defaultdict(list)
        for arg in self._tree.all(cst.Arg):
            if (name := last_name(arg.value)) in self._method_names:
                found[name].append(arg.value)
        return found

    def on(self, holder: str) -> list[cst.Call]:
        """The calls `holder.anything()`, where `holder` is a dotted name."""
        return self._by_receiver.get(holder, [])

    @cached_property
    def _by_receiver(self) -> dict[str | None, list[cst.Call]]:
        found = defaultdict(list)
        for call in filter(method_name, self._tree.all(cst.Call)):
            found[dotted(receiver(call))].append(call)
        return found

    def sees_every_caller(self, function: cst.FunctionDef) -> bool:
        """Whether it is a script's or a private function, and is only ever called by its name."""
        binding = self._names.binding_at(function)
        if binding is None or function.decorators or self._tree.class_of(function):
            return False
        private = self._tree.function_of(function) or function.name.value.startswith("_")
        direct = [call.func for call in self.callers(function) if not has_unpacking(call)]
        return bool(private or self._is_script) and set(self._names.reads(binding)) == set(direct)

    @cached_property
    def _is_script(self) -> bool:
        statements = (each for each in self._tree.all(cst.Expr) if not self._tree.function_of(each))
        return any(type(each.value) is cst.Call and self.target(each.value) for each in statements)

    def passed(self, call: cst.Call, param: cst.Param) -> cst.BaseExpression | None:
        """What `call` passes for a parameter of the function that it runs."""
        function = self._tree.parent(self._tree.parent(param))
        if not isinstance(function, cst.FunctionDef) or param.star in ("*", "**"):
            return None
        ordered = [*function.params.posonly_params, *function.params.params]
        position = ordered.index(param) - self.binds_self(function) if param in ordered else -1
        return argument(call, param.name.value, position if position >= 0 else None)

    def arguments(self, binding: Binding) -> list[cst.BaseExpression | None]:
        """What each caller passes for a parameter; `None` where it is left out."""
        if not isinstance(binding.site, cst.Param) or type(binding.scope) is not cst.FunctionDef:
            return []
        return [self.passed(call, binding.site) for call in self.callers(binding.scope)]

    def receiving(self, value: cst.BaseExpression) -> Binding | None:
        """The parameter that takes `value`, if it is an argument of one of the file's functions."""
        call = self._tree.call_taking(value)
        if call is None or (function := self.target(call)) is None:
            return None
        taking = (param for param in parameters(function) if self.passed(call, param) is value)
        return next((self._names.binding_at(param) for param in taking), None)

    def returned(self, function: cst.FunctionDef) -> list[cst.BaseExpression]:
        return [
            statement.value
            for statement in self._tree.within(function.body, cst.Return)
            if statement.value and self._tree.function_of(statement) is function
        ]

    def reachable(self, root: cst.CSTNode) -> list[cst.Call]:
        """The calls in `root` and in all the file's functions that those lead to."""
        if id(root) in self._reachable:
            return self._reachable[id(root)]
        found = self._tree.within(root, cst.Call)
        entered = {id(root)}
        for call in found:
            if (function := self.target(call)) and id(function) not in entered:
                entered.add(id(function))
                found += self._tree.within(function.body, cst.Call)
        return self._reachable.setdefault(id(root), found)

    def loops_around(
        self, node: cst.CSTNode, route: tuple[cst.CSTNode, ...] = ()
    ) -> Iterator[tuple[cst.For | cst.While, tuple[cst.CSTNode, ...]]]:
        """The loops that repeat `node`, here and in callers, each with the calls on the way."""
        route = (*route, node)
        for loop in self._tree.loops_around(node):
            yield loop, route
        function = self._tree.function_of(node)
        for call in self.callers(function) if function and len(route) < _DEEPEST_ROUTE else ():
            if call not in route:
                yield from self.loops_around(call, route)

    def _find_target(self, call: cst.Call) -> cst.FunctionDef | None:
        return self.function(call.func)

    def _find_callers(self, function: cst.FunctionDef) -> list[cst.Call]:
        return [call for call in self._candidates(function) if self.target(call) is function]

    def _candidates(self, function: cst.FunctionDef) -> list[cst.Call]:
        name, owner = function.name.value, self._tree.class_of(function)
        if owner and name in ("__call__", "forward"):
            return self._by_callee.get("", [])
        labels = [name, owner.name.value] if owner and name == "__init__" else [name]
        return [call for label in labels for call in self._by_label.get(label, ())]

    def binds_self(self, function: cst.FunctionDef) -> bool:
        is_method = self._tree.class_of(function) is not None
        return is_method and not is_decorated(function, "staticmethod")

    def _bound_method(self, attribute: cst.Attribute) -> cst.FunctionDef | None:
        name = attribute.attr.value
        if self._names.callee(attribute.value) == "builtins.super":
            owner = self._tree.enclosing(attribute, cst.ClassDef)
            bases = self._names.ancestry(owner)[1:] if owner else []
            return self.method(bases[0], name) if bases else None
        if name not in self._method_names:
            return None
        if owner := self.class_of(attribute.value):
            return self.method(owner, name)
        for binding in self._names.definitions(attribute.value)[:1]:
            found = isinstance(binding.site, cst.ClassDef) and self.method(binding.site, name)
            if found and is_decorated(found, "classmethod", "staticmethod"):
                return found
        return None

    @cached_property
    def _method_names(self) -> frozenset[str]:
        return frozenset(function.name.value for function in self._tree.all(cst.FunctionDef))

    def _find_class(self, value: cst.BaseExpression) -> cst.ClassDef | None:
        if isinstance(value, cst.Call):
            if self._names.callee(value) in MODULE_WRAPPERS:
                return self.class_of(first_argument(value))
            if method_name(value) in RETURNS_SAME_MODULE:
                return self.class_of(receiver(value))
            return self.constructed(value)
        if owner := self._names.instance_class(value):
            return owner
        for binding in self._names.definitions(value):
            for given in (binding.assigned, *self.arguments(binding)):
                if owner := self.class_of(given):
                    return owner
        return None
