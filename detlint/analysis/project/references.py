"""Describes what an expression may hold in terms that other files can resolve.

from .engine import Trainer
trainer = Trainer(model)
trainer.fit()   # calls "import:.engine.Trainer () .fit"
"""

import builtins
import sys
from collections.abc import Iterable, Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries import tensor_ops
from detlint.analysis.libraries.tensor_ops import ITERATION_WRAPPERS, PROGRESS_BARS
from detlint.analysis.project.summary import UNKNOWN, References
from detlint.analysis.semantic.calls import MODULE_WRAPPERS, RETURNS_SAME_MODULE
from detlint.analysis.semantic.fixed_point import Question, Solver
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    is_decorated,
    last_name,
    method_name,
    name_set,
    positional,
    receiver,
)

# A project may well have a `datasets` or a `utils` of its own, but hardly one of these.
INSTALLED = sys.stdlib_module_names | name_set("PIL cv2 matplotlib numpy pandas scipy torch tqdm")
# These return their first argument, or something that stands in for it.
_STAND_INS = (
    MODULE_WRAPPERS
    | ITERATION_WRAPPERS
    | name_set("builtins.enumerate functools.partial")
    | name_set("ModuleDict ModuleList", "torch.nn.")
    | name_set("ConcatDataset Subset random_split", "torch.utils.data.")
)
_MOST_REFERENCES = 8
_MOST_STEPS = 6


class Referencer:
    """The references of one file's expressions. One that holds no object of a project has none."""

    def __init__(self, context: Context) -> None:
        self._context, self._names, tree = context, context.names, context.tree
        self.functions = {each: n for n, each in enumerate(tree.all(cst.FunctionDef))}
        self.classes = {each: n for n, each in enumerate(tree.all(cst.ClassDef))}
        nothing: References = ()
        solver = Solver(lambda binding: tree.order(binding.node))
        self._held_by = Question(solver, self._bound, nothing, (UNKNOWN,))

    def of(self, node: cst.CSTNode | None) -> References:
        if type(node) is cst.Name:
            return self._variable(node)
        if type(node) is cst.Attribute:
            return _then(self.of(node.value), f".{node.attr.value}")
        return self._find(node) if type(node) in _HOLDERS else ()  # type: ignore[arg-type]

    def any_of(self, nodes: Iterable[cst.CSTNode | None]) -> References:
        return _limited(each for node in nodes for each in self.of(node))

    def bound(self, bindings: list[Binding]) -> References:
        if len(bindings) == 1:
            return self._held_by(bindings[0])
        return _limited([each for binding in bindings for each in self._held_by(binding)])

    def _find(self, node: cst.CSTNode) -> References:
        match node:
            case cst.Call():
                return self._result(node)
            case cst.IfExp():
                return self.any_of((node.body, node.orelse))
            case cst.BooleanOperation():
                return self.any_of((node.left, node.right))
            case cst.ListComp():
                return self.of(node.elt)
            case cst.List() | cst.Tuple() | cst.Dict():
                return self.any_of(each.value for each in node.elements)
        return self.of(node.value)  # type: ignore[attr-defined]

    def _variable(self, name: cst.Name) -> References:
        if owner := self._names.instance_class(name):
            method = self._names.bindings.owner(name.value, name)
            of_class = isinstance(method, cst.FunctionDef) and is_decorated(method, "classmethod")
            return (f"{'class' if of_class else 'self'}:{self.classes[owner]}",)
        if definitions := self._names.definitions(name):
            return self.bound(definitions)
        is_builtin = hasattr(builtins, name.value)
        return (
            (f"global:{name.value}",)
            if self._names.bindings.star_imports and not is_builtin
            else ()
        )

    def _bound(self, binding: Binding) -> References:
        site = binding.site
        if binding.imported:
            is_installed = binding.imported.partition(".")[0] in INSTALLED
            return () if is_installed else (f"import:{binding.imported}",)
        if isinstance(site, cst.FunctionDef):
            return (f"function:{self.functions[site]}",)
        if isinstance(site, cst.ClassDef):
            return (f"class:{self.classes[site]}",)
        if isinstance(site, cst.Param) and isinstance(binding.scope, cst.FunctionDef):
            passed = f"parameter:{self.functions[binding.scope]}:{binding.name}"
            return _limited((passed, *self.of(site.default)))
        if binding.origin is Origin.UPDATE:
            return ()
        given = binding.value
        if binding.path and method_name(given) == "prepare":  # accelerate returns what it is given
            wrapped = dict(enumerate(positional(given)))  # type: ignore[arg-type]
            return self.of(wrapped.get(binding.path[0] or 0))
        return self.any_of((given, *self._added_to(binding)))

    def _added_to(self, binding: Binding) -> Iterator[cst.CSTNode | None]:
        """What is later put into a list or a dict that starts empty."""
        given, tree = binding.assigned, self._context.tree
        is_module = self._names.callee(given) in ("torch.nn.ModuleDict", "torch.nn.ModuleList")
        if not (is_module or (isinstance(given, (cst.Dict, cst.List)) and not given.elements)):
            return
        for read in self._names.reads(binding):
            call, entry = tree.call_on(read), tree.parent(read)
            if call and method_name(call) in ("append", "extend"):
                yield first_argument(call)
            elif type(entry) is cst.Subscript and entry.value is read:
                is_store = type(tree.parent(entry)) is cst.AssignTarget
                store = tree.enclosing(entry, cst.Assign)
                yield store.value if store and is_store else None

    def _result(self, call: cst.Call) -> References:
        callee = self._names.callee(call)
        if call in self._context.loaders:
            return _then(self.of(argument(call, "dataset", 0)), "loader")
        if callee in _STAND_INS or last_name(call.func) in PROGRESS_BARS:
            return self.of(first_argument(call))
        if callee in ("builtins.zip", "torch.nn.Sequential"):
            return self.any_of(arg.value for arg in call.args)
        if callee == "builtins.super":
            owner = self._context.tree.enclosing(call, cst.ClassDef)
            return (f"super:{self.classes[owner]}",) if owner else ()
        if method_name(call) in RETURNS_SAME_MODULE:
            return self.of(receiver(call))
        return _then(self.callee(call), "()")

    def callee(self, call: cst.Call) -> References:
        """`x.view()` and `rows.append()` are most calls, and are not worth following."""
        if imported := self._names.callee(call):
            return () if imported.partition(".")[0] in INSTALLED else self.of(call.func)
        is_data = method_name(call) in _DATA_METHODS
        return (
            () if is_data and not self._names.instance_class(receiver(call)) else self.of(call.func)
        )


_HOLDERS = frozenset(
    (
        cst.Call,
        cst.IfExp,
        cst.BooleanOperation,
        cst.NamedExpr,
        cst.Subscript,
        cst.List,
        cst.Tuple,
        cst.Dict,
        cst.ListComp,
    )
)
_DATA_METHODS = (
    tensor_ops.ARITHMETIC
    | tensor_ops.SAME_DTYPE
    | tensor_ops.NUMBER_METHODS
    | tensor_ops.TENSOR_ONLY_METHODS
    | tensor_ops.SPLITTING
    | RETURNS_SAME_MODULE
    | name_set("astype numpy tolist type")
    | {*dir(list), *dir(dict), *dir(str)}
) - name_set("__init__ encode eval get train update")


def _then(references: References, step: str) -> References:
    longer = [
        f"{each} {step}" if each != UNKNOWN and each.count(" ") < _MOST_STEPS else UNKNOWN
        for each in references
    ]
    return _limited(longer) if len(longer) > 1 else tuple(longer)


def _limited(references: Iterable[str]) -> References:
    found = sorted(set(references))
    return tuple(found) if len(found) <= _MOST_REFERENCES else (UNKNOWN,)
