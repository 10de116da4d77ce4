"""Who can see a variable, and whether a piece of code can write to a tensor.

    loss = (w**2).sum()   # new memory that only `loss` holds: `optimizer.step()` cannot write to it
    loss = w.squeeze()    # a view of `w`, which other code can reach: any unknown call may

The answers back safe fixes, so "no" is proved and "yes" includes "unknown". They take for granted
that reading an attribute, or applying an operator, changes nothing unless this file defines it.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import libcst as cst

from detlint.analysis.libraries import tensor_ops as ops
from detlint.analysis.semantic.dataflow import Flow, walk
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import argument, method_name, name_set, receiver
from detlint.analysis.values.conversions import CAST_METHODS
from detlint.analysis.values.infer import Values
from detlint.analysis.values.value import ValueKind

# Neither kind of operation writes to its operands. The first returns new memory.
_COMPUTING = ops.ARITHMETIC - {"einsum"} | ops.NUMBER_METHODS | name_set("cat clone stack tolist")
_SHARING = ops.SAME_DTYPE - {"requires_grad_"} | name_set("cpu cuda to") | set(CAST_METHODS)
_COMPUTING_FUNCTIONS = (
    {f"torch.{name}" for name in _COMPUTING}
    | ops.FACTORIES
    | ops.LIKE_FACTORIES
    | name_set("bool float int isinstance len print range", "builtins.")
    | name_set("time.monotonic time.perf_counter time.time torch.device torch.tensor")
)
_LOSS_ENDINGS = ("Loss", "_loss", "cross_entropy", "cross_entropy_with_logits", "kl_div")
_SCALERS = name_set("torch.GradScaler torch.amp.GradScaler torch.cuda.amp.GradScaler")
_DESCRIBING = ops.NUMBER_ATTRIBUTES | name_set("device dtype shape")
_SEE_VARIABLES = name_set("dir eval exec globals locals vars")
_SEE_FRAMES = name_set("f_locals getargvalues")
_EXTENDED = (ValueKind.SEQUENCE, ValueKind.UNKNOWN)  # `+=` may fill them with a tensor's rows
_OPERATORS = (cst.BinaryOperation, cst.Comparison, cst.ComparisonTarget)
_ONLY_READ = (cst.AugAssign, cst.Expr, cst.FormattedStringExpression, cst.If, cst.Return)
_INERT = (
    *_OPERATORS,
    *(cst.BaseNumber, cst.BaseString, cst.FormattedStringExpression, cst.Tuple, cst.Element),
    *(cst.BooleanOperation, cst.UnaryOperation, cst.IfExp, cst.SubscriptElement, cst.BaseSlice),
    *(cst.Assign, cst.Expr, cst.Pass, cst.Break, cst.Continue, cst.Return),
)


class Effects:
    """Follows a tensor's memory through the variables and views of one function."""

    def __init__(self, values: Values, flow: Flow) -> None:
        self._values, self._flow = values, flow
        self._tree, self._names, self._calls = values.tree, values.names, values.calls

    def is_tensor(self, node: cst.CSTNode) -> bool:
        """Whether that is proved."""
        return self._is(node, ValueKind.TENSOR) and not self._alters_torch

    def is_watched(self, node: cst.CSTNode) -> bool:
        """Whether the variables at `node` are read without being named, as through `locals()`."""
        return not self._watched.isdisjoint((self._tree.function_of(node), self._tree))

    def is_private(self, variable: Binding) -> bool:
        """Whether only its own function's statements can read or rebind it."""
        function, bindings = variable.scope, self._names.bindings
        if type(function) is not cst.FunctionDef or "." in variable.name:
            return False
        return not self.is_watched(function.body) and all(
            self._tree.enclosing(name, cst.FunctionDef, cst.ClassDef, cst.Lambda, cst.GeneratorExp)
            is function
            for name in self._names.spelled(variable.name, function.body)
            if bindings.owner(name.value, name) is function
        )

    def may_write(self, code: Sequence[cst.CSTNode], tensor: cst.BaseExpression) -> bool:
        """Whether `code`, all that runs for a while after `tensor` is read, can change it."""
        nodes = [node for part in code for node in self._tree.subtree(part)]
        if all(map(self._is_inert, nodes)):
            return False
        inside, graph = set(nodes), self._names.graph(tensor)

        def sharers(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
            is_local = self._tree.function_of(node) is self._tree.function_of(tensor)
            is_later = is_local and node not in inside and graph.dominates(code[-1], node)
            if not is_later and node is not self._tree.module:
                yield from self._taken_from(node)
                yield from self._handed_to(node)

        # The module stands for any holder that cannot be followed.
        found = walk(tensor, sharers)
        updated = (node.target for node in nodes if isinstance(node, cst.AugAssign))
        return not found.complete or not set(found).isdisjoint((self._tree.module, *updated))

    def _is(self, node: cst.CSTNode, *kinds: ValueKind) -> bool:
        value = self._values.of(node)
        return value.kind in kinds and value.is_proved

    @cached_property
    def _watched(self) -> set[object]:
        """The functions that look at their own variables, and the tree if a frame is read."""
        tree, found = self._tree, set[object]()
        for builtin in _SEE_VARIABLES:
            for name in self._names.spelled(builtin, tree.module):
                if self._names.qualified(name) == f"builtins.{builtin}":
                    call = tree.parent(name)
                    if not isinstance(call, cst.Call):
                        found.add(tree)  # it can now be called from anywhere
                    elif builtin in ("eval", "exec") or not call.args:
                        found.add(tree.function_of(name))
        return found | {tree} if any(map(self._names.is_mentioned, _SEE_FRAMES)) else found

    @cached_property
    def _alters_torch(self) -> bool:
        """Whether the file patches or subclasses what the tables describe."""
        targets = (each.target for each in self._names.bindings.all if "." in each.name)
        bases = (base.value for each in self._tree.all(cst.ClassDef) for base in each.bases)
        changed = filter(None, map(self._names.qualified, (*targets, *bases)))
        return any(name.startswith(("torch.Tensor", "torch.nn.functional.")) for name in changed)

    @cached_property
    def _defined(self) -> frozenset[str]:
        return frozenset(function.name.value for function in self._tree.all(cst.FunctionDef))

    def _is_inert(self, node: cst.CSTNode) -> bool:
        """Whether the node itself, apart from its children, writes to no tensor at all."""
        parent = self._tree.parent(node)
        match node:
            case _ if type(parent) is cst.For:
                return False  # it may advance a generator
            case cst.AugAssign():
                return type(node.target) is cst.Name and self._is(node.target, ValueKind.NUMBER)
            case cst.Call():
                return self._computes(node) or self._shares(node)
            case cst.Attribute() if not self._defined.isdisjoint((node.attr.value, "__getattr__")):
                return False
            case cst.Name() | cst.Attribute():
                return type(parent) is cst.Attribute or not self._calls.class_of(node)
            case cst.Subscript():
                return self._is(node.value, ValueKind.TENSOR, ValueKind.ARRAY, ValueKind.SEQUENCE)
            case cst.AssignTarget():
                return type(node.target) is cst.Name
            case cst.Arg():
                return not node.star
            case cst.ComparisonTarget(operator=cst.In() | cst.NotIn()):
                return False
        return isinstance(node, _INERT)

    def _computes(self, call: cst.Call) -> bool:
        """Whether the call only reads its operands, and keeps none of them."""
        if argument(call, "out") or any(arg.star == "**" for arg in call.args):
            return False
        if method_name(call) in _COMPUTING and self.is_tensor(receiver(call)):
            return True
        callee = self._names.callee(call)
        if self._is(call.func, ValueKind.MODULE) and not self._calls.of_method(
            "register_forward_hook"
        ):
            callee = self._values.of(call.func).maker or ""
        is_loss = callee.startswith("torch.nn.") and callee.endswith(_LOSS_ENDINGS)
        return is_loss or callee in _COMPUTING_FUNCTIONS

    def _shares(self, call: cst.Call) -> bool:
        """Whether it only reads, and may return its receiver or a view of that."""
        return method_name(call) in _SHARING and self.is_tensor(receiver(call))

    def _scales(self, call: cst.Call) -> bool:
        """A gradient scaler that is switched off returns the loss itself."""
        makers = self._flow.sources(receiver(call)) if method_name(call) == "scale" else [call]
        return _SCALERS.issuperset(map(self._names.callee, makers))

    def _taken_from(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The expressions whose memory `node` may use. It must be made anew in each round."""
        tree = self._tree
        match node:
            case cst.Name() if self._names.is_always_bound(node):
                for binding in self._names.definitions(node):
                    given = binding.target if binding.origin is Origin.UPDATE else binding.assigned
                    anew = set(tree.loops_around(node)) <= set(tree.loops_around(binding.site))
                    yield given if given and anew and self.is_private(binding) else tree.module
            case cst.BinaryOperation() | cst.UnaryOperation(operator=cst.Minus()):
                is_new = self.is_tensor(node) and not any(
                    map(self._calls.class_of, tree.operands(node))
                )
                yield from () if is_new else [tree.module]
            case cst.Call() if self._shares(node):
                yield receiver(node)
            case cst.Call() if self._computes(node) or self._scales(node):
                pass
            case cst.Call() if results := self._results(node):
                yield from results
            case _:
                yield tree.module

    def _results(self, call: cst.Call) -> list[cst.BaseExpression]:
        """What it returns, if it is sure to run one plain function of this file."""
        match [binding.site for binding in self._names.definitions(call.func)]:
            case [cst.FunctionDef(decorators=[]) as function] if type(call.func) is cst.Name:
                return self._calls.returned(function)
        return []

    def _handed_to(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The expressions that may use `node`'s memory next. Writing to it counts as losing it."""
        tree = self._tree
        parent, method, taker = tree.parent(node), tree.call_on(node), tree.call_taking(node)
        if isinstance(parent, cst.Assign):
            for each in parent.targets:
                yield from self._readers(each.target)
        elif isinstance(parent, cst.AugAssign) and parent.target is node:
            yield from self._readers(node)
        elif isinstance(parent, cst.AugAssign) and self._values.of(parent.target).kind in _EXTENDED:
            yield tree.module
        elif (method and self._shares(method)) or (taker and self._scales(taker)):
            yield method or taker or node
        elif call := method or taker:
            is_read = self._computes(call) or (method and method_name(method) == "backward")
            yield from () if is_read else [tree.module]
        elif isinstance(parent, cst.Attribute):
            yield from () if parent.attr.value in _DESCRIBING else [tree.module]
        elif isinstance(parent, (*_OPERATORS, *_ONLY_READ)):
            others = [] if isinstance(parent, cst.If) else tree.operands(parent)
            yield from [tree.module] if any(map(self._calls.class_of, others)) else ()
        elif not (isinstance(parent, cst.UnaryOperation) and type(parent.operator) is not cst.Plus):
            yield tree.module

    def _readers(self, target: cst.CSTNode) -> Sequence[cst.CSTNode]:
        binding = self._names.binding_at(target)
        is_followed = binding and self.is_private(binding)
        return self._names.reads(binding) if binding and is_followed else [self._tree.module]
