"""Code that torch compiles, scripts or runs a second time, where `generator=` does harm.

@torch.compile
def step(x): return x + torch.randn_like(x)   # a draw in compiled code
"""

from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import first_argument, method_name, name_set, receiver
from detlint.analysis.syntax.tree import Tree

CHECKPOINTS = name_set("checkpoint checkpoint_sequential", "torch.utils.checkpoint.")
_CAPTURES = {
    **dict.fromkeys(name_set("torch.compile torch.export.export"), "compiled"),
    **dict.fromkeys(name_set("export script script_method trace", "torch.jit."), "scripted"),
    **dict.fromkeys(CHECKPOINTS, "checkpointed"),
}


class CompiledCode:
    """Knows which calls of a file run in such code."""

    def __init__(self, tree: Tree, names: Names, calls: Calls) -> None:
        self._tree = tree
        self._names = names
        self._calls = calls

    def how(self, call: cst.Call) -> str | None:
        """Returns "compiled", "scripted" or "checkpointed" for a call in such code."""
        return self._captured_calls.get(id(call))

    def captures_anything(self) -> bool:
        return bool(self._captured_calls or self._calls.to(*_CAPTURES))

    def may_be_scripted(self, call: cst.Call) -> bool:
        """Whether a `forward` runs it. Any file may hand that module to `torch.jit.script`."""
        return id(call) in self._run_by_forward

    @cached_property
    def _run_by_forward(self) -> frozenset[int]:
        methods = (each for each in self._tree.all(cst.FunctionDef) if each.name.value == "forward")
        return frozenset(id(call) for each in methods for call in self._calls.reachable(each.body))

    def calls_run_by(self, callable_: cst.BaseExpression | None) -> list[cst.Call]:
        """The calls that run when this function, lambda or module is called."""
        return [call for body in self._bodies(callable_) for call in self._calls.reachable(body)]

    @cached_property
    def _captured_calls(self) -> dict[int, str]:
        found = {}
        for call in self._calls.to(*_CAPTURES):
            how = _CAPTURES[self._names.callee(call)]
            found.update({id(each): how for each in self.calls_run_by(first_argument(call))})
        for call in self._calls.of_method("compile"):
            if not self._names.callee(call):
                found.update({id(each): "compiled" for each in self.calls_run_by(receiver(call))})
        for decorator in self._tree.all(cst.Decorator):
            mentioned = self._tree.within(decorator, cst.Name, cst.Attribute)
            for how in filter(
                None, (_CAPTURES.get(self._names.qualified(n) or "") for n in mentioned)
            ):
                decorated = self._tree.parent(decorator)
                found.update({id(each): how for each in self._calls.reachable(decorated)})
        return found

    def _bodies(
        self, callable_: cst.BaseExpression | None, depth: int = 0
    ) -> Iterator[cst.CSTNode]:
        if callable_ is None or depth > 4:
            return
        if function := self._calls.function(callable_):
            yield function.body
        elif isinstance(callable_, cst.Lambda):
            yield callable_.body
        elif isinstance(callable_, (cst.Call, cst.List, cst.ListComp, cst.Subscript)):
            # partial(f, x), Sequential(Block(), ...), [Block() for ...], blocks[i]
            inner = self._tree.operands(callable_)
            if isinstance(callable_, cst.Call) and method_name(callable_) != "to":
                inner = [arg.value for arg in callable_.args]
            for each in inner:
                yield from self._bodies(each, depth + 1)
        elif isinstance(callable_, cst.Attribute) and callable_.attr.value == "to":
            yield from self._bodies(callable_.value, depth)
        else:
            for binding in self._names.definitions(callable_):
                yield from self._bodies(binding.value, depth + 1)
