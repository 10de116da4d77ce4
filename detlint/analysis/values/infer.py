"""Works out what an expression is, from what was assigned to it and how it is used."""

from dataclasses import replace
from functools import cached_property

import libcst as cst

from detlint.analysis.libraries import tensor_ops
from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.roles import Roles
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import (
    first_argument,
    index_of,
    last_name,
    literal,
    method_name,
    name_set,
    positional,
    words,
)
from detlint.analysis.syntax.tree import Tree
from detlint.analysis.values import value as known
from detlint.analysis.values.annotations import annotated
from detlint.analysis.values.conversions import Conversions
from detlint.analysis.values.returns import CallResults, combined
from detlint.analysis.values.value import Device, Value, ValueKind, container, join

_HOST_WORDS = name_set("cpu np numpy")
_ALWAYS_ON_HOST = ("batch_sizes",)  # as in a `PackedSequence`
_MODEL_OUTPUTS = name_set("last_hidden_state logits loss sample")
_IDENTITY_TESTS = (cst.Is, cst.IsNot, cst.In, cst.NotIn)
_DEVICE_TENSOR = known.TENSOR.but(device=Device.ACCELERATOR)


class Values:
    def __init__(self, tree: Tree, names: Names, calls: Calls, roles: Roles) -> None:
        self.tree, self.names, self.calls, self.roles = tree, names, calls, roles
        self.conversions = Conversions(names, self.of)
        self.results = CallResults(self)
        self._known: dict[int, Value] = {}

    def of(self, node: cst.CSTNode | None) -> Value:
        if node is None:
            return known.UNKNOWN
        if id(node) not in self._known:
            self._known[id(node)] = known.NONE  # a cycle adds no evidence
            self._known[id(node)] = self._infer(node)
        return self._known[id(node)]

    def bound(self, binding: Binding) -> Value:
        if id(binding) not in self._known:
            self._known[id(binding)] = known.NONE
            value = self._given(binding)
            if value.kind is ValueKind.UNKNOWN:
                value = self._judged_by_use(binding, value)
            elif value.kind in (ValueKind.SEQUENCE, ValueKind.SET) and not value.items:
                value = replace(value, items=self._added_items(binding))
            self._known[id(binding)] = value
        return self._known[id(binding)]

    def returned(self, function: cst.FunctionDef) -> Value:
        if self.tree.within(function.body, cst.Yield):
            return container(join(map(self.of, self._yielded(function))))
        declared = annotated(function.returns.annotation, self.names) if function.returns else None
        return _refined(declared, join(map(self.of, self.calls.returned(function))))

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
            case cst.BinaryOperation():
                return combined([self.of(node.left), self.of(node.right)])
            case cst.Comparison():
                return self._compared(node)
            case cst.UnaryOperation():
                negated = isinstance(node.operator, cst.Not)
                return known.NUMBER if negated else self.of(node.expression)
            case cst.BooleanOperation():
                return join([self.of(node.left), self.of(node.right)])
            case cst.IfExp():
                return join([self.of(node.body), self.of(node.orelse)])
            case cst.NamedExpr():
                return self.of(node.value)
        return self._display(node)

    def _display(self, node: cst.CSTNode) -> Value:
        match node:
            case cst.Tuple() | cst.List() | cst.Set():
                items = [self._element(each) for each in node.elements[:16]]
                if items and not isinstance(node, cst.Tuple):
                    items = [join(items)]
                made = container(
                    *items, kind=ValueKind.SET if type(node) is cst.Set else ValueKind.SEQUENCE
                )
                return replace(made, small=bool(items) and all(item.small for item in items))
            case cst.ListComp() | cst.GeneratorExp():
                return container(self.of(node.elt))
            case cst.SetComp():
                return container(self.of(node.elt), kind=ValueKind.SET)
            case cst.Dict() | cst.DictComp():
                return Value(ValueKind.MAPPING, self._device_of_entries(node))
        return known.UNKNOWN

    def _element(self, element: cst.BaseElement) -> Value:
        value = self.of(element.value)
        return value.item() if isinstance(element, cst.StarredElement) else value

    def _device_of_entries(self, node: cst.Dict | cst.DictComp) -> Device:
        return self.of(node.value).device if isinstance(node, cst.DictComp) else Device.UNKNOWN

    def _variable(self, name: cst.Name) -> Value:
        if name.value in ("True", "False", "None"):
            return known.NONE if name.value == "None" else known.NUMBER
        value = self._narrowed(name) or join(map(self.bound, self.names.definitions(name)))
        if value.kind is ValueKind.NONE and self.names.definitions(name):
            return known.UNKNOWN
        named_for_host = words(name.value) & _HOST_WORDS or name.value in _ALWAYS_ON_HOST
        if value.device is Device.UNKNOWN and named_for_host:
            return value.but(device=Device.HOST)
        return value

    @cached_property
    def _type_tested(self) -> frozenset[str]:
        return frozenset(last_name(first_argument(c)) for c in self.calls.to("builtins.isinstance"))

    def _narrowed(self, name: cst.Name) -> Value | None:
        """The type that an enclosing `isinstance` test has established."""
        if name.value not in self._type_tested:
            return None
        definitions = self.names.definitions(name)
        for test, outcome in self.tree.conditions_of(name):
            if self.names.callee(test) != "builtins.isinstance":
                continue
            match positional(test):  # type: ignore[arg-type]
                case [cst.Name() as subject, kinds] if (
                    self.names.definitions(subject) == definitions
                ):
                    listed = self.tree.operands(kinds) if type(kinds) is cst.Tuple else [kinds]
                    declared = join(annotated(each, self.names) for each in listed)
                    if outcome:
                        return _refined(declared, join(map(self.bound, definitions)))
                    if declared.is_tensor:
                        return known.ON_HOST  # whatever else it is
        return None

    def _attribute(self, node: cst.Attribute) -> Value:
        label = node.attr.value
        if label == "shape":
            return container(known.NUMBER)
        if label in tensor_ops.NUMBER_ATTRIBUTES:
            return known.NUMBER
        if label == "device":
            return known.DEVICE
        if definitions := self.names.definitions(node):
            value = join(map(self.bound, self._lasting(definitions, node)))
            return known.UNKNOWN if value.kind is ValueKind.NONE else value
        base = self.of(node.value)
        if base.kind in (ValueKind.TENSOR, ValueKind.ARRAY):
            return base if label in tensor_ops.TENSOR_ATTRIBUTES else known.UNKNOWN
        if label == "timesteps" and "scheduler" in words(last_name(node.value)):
            return _DEVICE_TENSOR  # diffusers keeps them with the model
        if label in _MODEL_OUTPUTS and base.on_device:
            return _DEVICE_TENSOR
        if label in ("bias", "weight") and base.kind is ValueKind.MODULE:
            return _DEVICE_TENSOR
        return known.ON_HOST if base.on_host else known.UNKNOWN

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
            return container(base.item())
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
        given = [self.of(each or param.default) for each in self.calls.arguments(binding)]
        passed = join(given or [self.of(param.default)])
        if passed.kind is ValueKind.NONE:
            passed = known.UNKNOWN
        value = _refined(declared, passed)
        if isinstance(binding.scope, cst.FunctionDef) and self.roles.is_data_code(binding.scope):
            return value if value.on_device else value.but(device=Device.HOST)
        return value

    def _judged_by_use(self, binding: Binding, value: Value) -> Value:
        called = {method_name(self.tree.call_on(read)) for read in self.names.reads(binding)}
        if "backward" in called and words(binding.name) & {"loss", "err", "cost", "objective"}:
            return _DEVICE_TENSOR
        if called & tensor_ops.TENSOR_ONLY_METHODS - {"backward", "expand"}:
            return replace(value, kind=ValueKind.TENSOR)
        if "astype" in called and not value.on_device:
            return known.ARRAY
        return value

    def _added_items(self, binding: Binding) -> tuple[Value, ...]:
        calls = [self.tree.call_on(read) for read in self.names.reads(binding)]
        added = [
            self.of(call.args[0].value).item()
            if method_name(call) in ("extend", "update")
            else self.of(call.args[0].value)
            for call in calls
            if call and call.args and method_name(call) in ("add", "append", "extend", "update")
        ]
        return container(join(added)).items if added else ()


def _refined(declared: Value | None, seen: Value) -> Value:
    """The declared type, with whatever the code adds to it."""
    if declared is None or declared.kind in (ValueKind.UNKNOWN, ValueKind.NONE):
        return seen
    if seen.kind is declared.kind:
        return replace(seen, items=seen.items or declared.items, maker=seen.maker or declared.maker)
    if seen.kind is ValueKind.UNKNOWN and declared.is_tensor:
        return declared.but(device=seen.device)
    return declared
