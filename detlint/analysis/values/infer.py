"""Works out what an expression is, from what was assigned to it and how it is used.

pixels = np.frombuffer(raw, dtype=np.uint8)
torch.from_numpy(pixels).to(device)   # a tensor of uint8, on the accelerator
"""

from collections.abc import Callable, Iterable

import libcst as cst

from detlint.analysis.conventions import (
    looks_like_host_data,
    looks_like_loss,
    looks_like_model_output,
    looks_like_scheduler,
)
from detlint.analysis.libraries import tensor_ops
from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.fixed_point import Question, Solver, Subject
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.outside import Elsewhere
from detlint.analysis.semantic.roles import Roles
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import (
    has_unpacking,
    index_of,
    last_name,
    literal,
    method_name,
    parameters,
)
from detlint.analysis.syntax.tree import Tree
from detlint.analysis.values import value as known
from detlint.analysis.values.annotations import annotated
from detlint.analysis.values.conversions import Conversions
from detlint.analysis.values.returns import CallResults, combined
from detlint.analysis.values.type_tests import TypeTests
from detlint.analysis.values.value import Device, Value, ValueKind, container, join

_IDENTITY_TESTS = (cst.Is, cst.IsNot, cst.In, cst.NotIn)
_DEVICE_TENSOR = known.TENSOR.but(device=Device.ACCELERATOR).guessed()
_LITERALS: dict[type, Value] = {
    type(None): known.UNKNOWN,
    cst.SimpleString: known.STRING,
    **dict.fromkeys((cst.Integer, cst.Float), known.NUMBER),
}
_DESCRIPTIONS = {
    **dict.fromkeys(tensor_ops.NUMBER_ATTRIBUTES, known.NUMBER),
    "device": known.DEVICE,
    "shape": container(known.NUMBER),
}


class Values:
    """Infers the values of one file, each when it is first needed."""

    def __init__(
        self, tree: Tree, names: Names, calls: Calls, roles: Roles, elsewhere: Elsewhere
    ) -> None:
        self.elsewhere = elsewhere
        self.tree, self.names, self.calls, self.roles = tree, names, calls, roles
        self.conversions = Conversions(names, self.of)
        self.results = CallResults(self)
        self._type_tests = TypeTests(tree, names, calls)
        solver = Solver(lambda each: tree.order(each.node if type(each) is Binding else each))
        self._nodes = Question(solver, self._of_node, known.PENDING, known.UNKNOWN)
        self._bindings = Question(solver, self._of_binding, known.PENDING, known.UNKNOWN)
        self._functions = Question(solver, self._of_function, known.PENDING, known.UNKNOWN)
        self._needed_pending = False
        self._results_by_function: dict[int, list[cst.CSTNode]] = {}

    def of(self, node: cst.CSTNode | None) -> Value:
        value = _LITERALS.get(type(node)) or self._nodes(node)  # type: ignore[arg-type]
        return self._needed(value) if value is known.PENDING else value

    def bound(self, binding: Binding) -> Value:
        return self._needed(self._bindings(binding))

    def returned(self, function: cst.FunctionDef, call: cst.Call | None = None) -> Value:
        """A parameter that is handed straight back is what `call` passes, not what others do."""
        results = self._results(function) if call else []
        if not call or not any(type(each) is cst.Param for each in results):
            return self._needed(self._functions(function))
        given = (
            self.calls.passed(call, each) or each.default if type(each) is cst.Param else each
            for each in results
        )
        value = self._needed(_refined(self._declared_result(function), self._any_of(given)))
        return value.guessed() if has_unpacking(call) else value

    def _results(self, function: cst.FunctionDef) -> list[cst.CSTNode]:
        """What the function may return, with a parameter in place of a name that is just that."""
        if id(function) not in self._results_by_function:
            found: list[cst.CSTNode] = []
            pending = self.calls.returned(function)
            for each in pending:
                if isinstance(each, cst.IfExp):
                    pending += [each.body, each.orelse]
                    continue
                sites = [binding.site for binding in self.names.definitions(each)]
                plain = [param for param in parameters(function) if not param.annotation]
                is_own = len(sites) == 1 and sites[0] in plain
                found.append(sites[0] if is_own and not self.names.instance_class(each) else each)
            self._results_by_function[id(function)] = found
        return self._results_by_function[id(function)]

    def _declared_result(self, function: cst.FunctionDef) -> Value | None:
        return annotated(function.returns.annotation, self.names) if function.returns else None

    def _needed(self, value: Value) -> Value:
        """What needs a pending value is pending too. Only `join` can do without one."""
        if value is known.PENDING:
            self._needed_pending = True
            return known.UNKNOWN
        return value

    def _unless_pending(self, infer: Callable[[Subject], Value], subject: Subject) -> Value:
        outer, self._needed_pending = self._needed_pending, False
        value = infer(subject)
        pending, self._needed_pending = self._needed_pending, outer
        return known.PENDING if pending else value

    def _of_node(self, node: cst.CSTNode) -> Value:
        return self._unless_pending(self._infer, node)

    def _of_binding(self, binding: Binding) -> Value:
        value = self._unless_pending(self._given, binding)
        if value.kind is ValueKind.UNKNOWN:
            return self._judged_by_use(binding, value).guessed()
        if value.kind in (ValueKind.SEQUENCE, ValueKind.SET) and not value.items:
            return value._replace(items=self._added_items(binding))
        return value

    def _of_function(self, function: cst.FunctionDef) -> Value:
        if self.tree.within(function.body, cst.Yield):
            return container(_open_ended(self._any_of(self._yielded(function))))
        return _refined(
            self._declared_result(function), self._any_of(self.calls.returned(function))
        )

    def _any_of(self, nodes: Iterable[cst.CSTNode | None]) -> Value:
        return join(self._nodes(each) if each else known.UNKNOWN for each in nodes)

    def _yielded(self, function: cst.FunctionDef) -> list[cst.CSTNode | None]:
        return [each.value for each in self.tree.within(function.body, cst.Yield)]

    def _infer(self, node: cst.CSTNode) -> Value:
        match node:
            case cst.Name():
                return self._variable(node)
            case cst.Attribute():
                return self._attribute(node)
            case cst.Call():
                return self.results.of(node)
            case cst.Subscript():
                return self._indexed(node)
            case cst.BaseNumber():
                return known.NUMBER
            case cst.BaseString() | cst.BinaryOperation(left=cst.BaseString()):
                return known.STRING
            case cst.BinaryOperation() if _is_set_arithmetic_on_keys(node):
                return container(known.STRING.guessed(), kind=ValueKind.SET).guessed()
            case cst.BinaryOperation():
                return combined([self.of(node.left), self.of(node.right)])
            case cst.Comparison():
                return self._compared(node)
            case cst.UnaryOperation():
                negated = isinstance(node.operator, cst.Not)
                return known.NUMBER if negated else self.of(node.expression)
            case cst.BooleanOperation():
                return join(map(self._nodes, (node.left, node.right)))
            case cst.IfExp():
                return join(map(self._nodes, (node.body, node.orelse)))
            case cst.NamedExpr():
                return self.of(node.value)
        return self._display(node)

    def _display(self, node: cst.CSTNode) -> Value:
        match node:
            case cst.Tuple() | cst.List() | cst.Set():
                items = [self._element(each) for each in node.elements[:16]]
                if items and not isinstance(node, cst.Tuple):
                    items = [join(items).guessed()]  # others can be added
                made = container(
                    *items, kind=ValueKind.SET if type(node) is cst.Set else ValueKind.SEQUENCE
                )
                return made._replace(small=bool(items) and all(item.small for item in items))
            case cst.ListComp() | cst.GeneratorExp():
                return container(self.of(node.elt).guessed())
            case cst.SetComp():
                return container(self.of(node.elt).guessed(), kind=ValueKind.SET)
            case cst.Dict() | cst.DictComp():
                return Value(ValueKind.MAPPING, self._device_of_entries(node))
        return known.UNKNOWN

    def _element(self, element: cst.BaseElement) -> Value:
        value = self.of(element.value)
        return value.item() if isinstance(element, cst.StarredElement) else value

    def _device_of_entries(self, node: cst.Dict | cst.DictComp) -> Device:
        return self.of(node.value).device if isinstance(node, cst.DictComp) else Device.UNKNOWN

    def _held_by(self, bindings: list[Binding]) -> Value:
        """A number that an assignment turns into a tensor, as a running total is, is one."""
        values = list(map(self._bindings, bindings))
        value = join(values)
        if value.kind is ValueKind.MIXED:
            rest = join(each for each in values if each.kind is not ValueKind.NUMBER)
            return rest.guessed() if rest.is_tensor else value
        return value

    def _variable(self, name: cst.Name) -> Value:
        if name.value in ("True", "False", "None"):
            return known.NONE if name.value == "None" else known.NUMBER
        value = self._narrowed(name) or self._held_by(self.names.definitions(name))
        if value is known.PENDING:
            return value
        if value.kind is ValueKind.NONE and self.names.definitions(name):
            return known.UNKNOWN
        if value.device is Device.UNKNOWN and looks_like_host_data(name.value):
            return value.but(device=Device.HOST)
        return value

    def _narrowed(self, name: cst.Name) -> Value | None:
        if self._type_tests.rule_out_tensor(name):
            return known.ON_HOST  # whatever else it is
        declared = self._type_tests.established(name)
        return declared and _refined(declared, join(map(self.bound, self.names.definitions(name))))

    def _attribute(self, node: cst.Attribute) -> Value:
        label = node.attr.value
        if described := _DESCRIPTIONS.get(label):
            if label == "device" and self._is_proved_tensor(node.value):
                return described
            return described.guessed()
        if self._type_tests.rule_out_tensor(node):
            return known.ON_HOST
        if definitions := self.names.definitions(node):  # any code can assign another value
            value = _open_ended(self._held_by(self._lasting(definitions, node)))
            return known.UNKNOWN if value.kind is ValueKind.NONE else value
        base = self.of(node.value)
        if base.kind in (ValueKind.TENSOR, ValueKind.ARRAY):
            if label not in tensor_ops.TENSOR_ATTRIBUTES:
                return known.UNKNOWN
            return base.guessed() if label in ("indices", "values") else base  # or a method
        if label == "timesteps" and looks_like_scheduler(last_name(node.value)):
            return _DEVICE_TENSOR  # diffusers keeps them with the model
        if base.on_device and looks_like_model_output(label):
            return _DEVICE_TENSOR
        if label in ("bias", "weight") and base.kind is ValueKind.MODULE:
            return _DEVICE_TENSOR
        return known.ON_HOST if base.on_host else known.UNKNOWN

    def _is_proved_tensor(self, node: cst.CSTNode) -> bool:
        value = self.of(node)
        return value.is_tensor and value.is_proved

    def _lasting(self, definitions: list[Binding], read: cst.Attribute) -> list[Binding]:
        """Another method sees an attribute as its setter left it, not as it was halfway."""
        final: dict[int, Binding] = {}
        for binding in definitions:
            block = self.tree.parent(self.tree.parent(binding.site))
            unconditional = block is getattr(binding.scope, "body", None)
            if unconditional and not self.tree.contains(binding.scope, read):
                final[id(binding.scope)] = binding
        return [
            each
            for each in definitions
            if self.tree.order(each.site) >= self.tree.order(final.get(id(each.scope), each).site)
        ]

    def _indexed(self, node: cst.Subscript) -> Value:
        base = self.of(node.value)
        if base.kind is ValueKind.FRAME:
            return base
        if base.kind is ValueKind.SEQUENCE and isinstance(node.slice[0].slice, cst.Slice):
            return container(base.item()).resting_on(base)
        if base.kind is ValueKind.UNKNOWN and base.on_device and len(node.slice) > 1:
            return _DEVICE_TENSOR
        position = literal(index_of(node))
        if position == "step" and last_name(node.value) == "state":
            return known.ON_HOST  # where optimisers keep their count
        return base.item(position if isinstance(position, int) else None)

    def _compared(self, node: cst.Comparison) -> Value:
        if type(node.comparisons[0].operator) in _IDENTITY_TESTS:
            return known.NUMBER
        others = [each.comparator for each in node.comparisons]
        if any(type(each) is cst.SimpleString for each in others):
            return known.NUMBER
        operands = [self.of(each) for each in (node.left, *others)]
        if any(
            each.kind in (ValueKind.STRING, ValueKind.SEQUENCE, ValueKind.DEVICE)
            for each in operands
        ):
            return known.NUMBER
        return combined(operands).but(dtype="bool")

    def _given(self, binding: Binding) -> Value:
        if isinstance(binding.site, cst.Param):
            return self._parameter(binding, binding.site)
        if isinstance(binding.site, cst.Call):  # a registered buffer moves with its module
            return _DEVICE_TENSOR.but(dtype=self.of(binding.value).dtype)
        if binding.origin is Origin.UPDATE:
            return combined([self.of(binding.target), self.of(binding.value)])
        value = self.of(binding.value)
        if binding.origin is Origin.LOOP:
            value = value.item()
        for position in binding.path:
            value = value.item(position)
        if isinstance(binding.site, cst.AnnAssign):
            return _refined(annotated(binding.site.annotation.annotation, self.names), value)
        return value

    def _parameter(self, binding: Binding, param: cst.Param) -> Value:
        if param.star in ("*", "**"):
            return Value(ValueKind.SEQUENCE if param.star == "*" else ValueKind.MAPPING)
        declared = annotated(param.annotation.annotation, self.names) if param.annotation else None
        if declared and declared.kind in (ValueKind.NUMBER, ValueKind.STRING):
            return declared  # the callers would add nothing
        given = [each or param.default for each in self.calls.arguments(binding)]
        passed = self._any_of(given or [param.default])
        function = binding.scope if isinstance(binding.scope, cst.FunctionDef) else None
        caller = self.elsewhere.hot.get(binding.scope)
        if caller and (sketch := dict(caller.arguments).get(binding.name)):
            passed = known.sketched(sketch)  # the call that makes it matter
        elif passed.kind in (ValueKind.NONE, ValueKind.PENDING):
            passed = known.UNKNOWN
        elif passed.is_proved and not (function and self._sees_every_caller(function)):
            passed = passed.guessed()
        value = _refined(declared, passed)
        if self.roles.is_data_code(function):
            return value if value.on_device else value.but(device=Device.HOST)
        return value

    def _sees_every_caller(self, function: cst.FunctionDef) -> bool:
        is_imported = function.name.value in self.elsewhere.users
        return not is_imported and self.calls.sees_every_caller(function)

    def _judged_by_use(self, binding: Binding, value: Value) -> Value:
        called = self.names.methods_called(binding)
        if "backward" in called and looks_like_loss(binding.name):
            return _DEVICE_TENSOR
        if called & tensor_ops.TENSOR_ONLY_METHODS - {"backward", "expand"}:
            return value._replace(kind=ValueKind.TENSOR)
        if "astype" in called and not value.on_device:
            return known.ARRAY
        return value

    def _added_items(self, binding: Binding) -> tuple[Value, ...]:
        calls = [self.tree.call_on(read) for read in self.names.reads(binding)]
        added = []
        for call in calls:
            if call and call.args and method_name(call) in ("add", "append", "extend", "update"):
                value = self._nodes(call.args[0].value)
                several = method_name(call) in ("extend", "update") and value is not known.PENDING
                added.append(value.item() if several else value)
        return container(_open_ended(join(added))).items if added else ()


def _is_set_arithmetic_on_keys(node: cst.BinaryOperation) -> bool:
    is_set_operator = type(node.operator) in (cst.BitAnd, cst.BitOr, cst.BitXor, cst.Subtract)
    return is_set_operator and "keys" in (method_name(node.left), method_name(node.right))


def _open_ended(value: Value) -> Value:
    return known.UNKNOWN if value is known.PENDING else value.guessed()


def _refined(declared: Value | None, seen: Value) -> Value:
    """The declared type, with whatever the code adds to it."""
    if declared is None or declared.kind in (ValueKind.UNKNOWN, ValueKind.NONE):
        return seen
    if seen.kind is declared.kind:
        items, maker = seen.items or declared.items, seen.maker or declared.maker
        return seen._replace(items=items, maker=maker, evidence=declared.evidence)
    if seen.kind is ValueKind.UNKNOWN and declared.is_tensor:
        return declared.but(device=seen.device)
    return declared
