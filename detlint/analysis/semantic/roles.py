"""What a class or a function is for, as far as its bases and its name show.

class Pairs(Dataset):
    def __getitem__(self, i): ...   # data code, where every value is on the host
"""

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.outside import Elsewhere
from detlint.analysis.syntax.nodes import last_name, literal, name_set, parameters
from detlint.analysis.syntax.tree import Tree

_DATA_METHODS = name_set("__getitem__ __getitems__ __iter__")
_CONSTRUCTORS = name_set("__init__ __new__ __post_init__ configure_optimizers")


class Roles:
    """Tells models, datasets, tests and set-up code apart. Each answer is a guess."""

    def __init__(self, tree: Tree, names: Names, elsewhere: Elsewhere) -> None:
        self._tree = tree
        self._names = names
        self._elsewhere = elsewhere
        self._in_test: dict[cst.FunctionDef | None, bool] = {None: False}
        self._data_code: dict[cst.FunctionDef | None, bool] = {None: False}
        self._modules: dict[cst.ClassDef | None, bool] = {None: False}

    def base_names(self, definition: cst.ClassDef) -> list[str]:
        """The qualified names of its bases, and of theirs in the project's other files."""
        return [*self._names.base_names(definition), *self._elsewhere.bases.get(definition, ())]

    def is_module(self, definition: cst.ClassDef | None) -> bool:
        if definition and definition not in self._modules:
            self._modules[definition] = self._is_module(definition)
        return self._modules[definition]

    def _is_module(self, definition: cst.ClassDef) -> bool:
        bases = self.base_names(definition)
        if "torch.nn.Sequential" in bases or any(
            conventions.looks_like_module_class(base)
            and not conventions.looks_like_data_module(base)
            for base in bases
        ):
            return True
        return bool(bases and self._names.members(definition, "forward"))

    def is_dataset(self, definition: cst.ClassDef | None) -> bool:
        if definition is None:
            return False
        titles = [definition.name.value, *self.base_names(definition)]
        return conventions.looks_like_dataset_class(*titles)

    def is_data_code(self, function: cst.FunctionDef | None) -> bool:
        """Whether it runs in a loader, where all values are on the host."""
        if function and function not in self._data_code:
            self._data_code[function] = self._is_data_code(function)
        return self._data_code[function]

    def _is_data_code(self, function: cst.FunctionDef) -> bool:
        owner = self._tree.class_of(function)
        collates = conventions.looks_like_collate(
            function.name.value, owner.name.value if owner else ""
        )
        fetches = function.name.value in _DATA_METHODS
        return self.is_dataset(owner) or fetches or collates

    def is_test(self, function: cst.FunctionDef) -> bool:
        """Whether pytest or unittest would run it. `test(model, loader)` is an evaluation."""
        owner, name = self._tree.class_of(function), function.name.value
        if owner:
            titles = [owner.name.value, *(last_name(base.value) for base in owner.bases)]
            if conventions.looks_like_test_class(*titles):
                return True
            return conventions.looks_like_test(name) and conventions.looks_like_test(*titles)
        if conventions.looks_like_test(name) and not parameters(function):
            return bool(self._tree.within(function, cst.Assert)) or self._is_collected(name)
        return self._is_collected(name)

    def _is_collected(self, name: str) -> bool:
        return name.startswith("test_") and not self._names.is_mentioned(name)

    def in_test(self, node: cst.CSTNode) -> bool:
        function = self._tree.function_of(node)
        if function and function not in self._in_test:
            self._in_test[function] = self.is_test(function) or self.in_test(function)
        return self._in_test[function]

    def is_set_up(self, function: cst.FunctionDef | None) -> bool:
        name = function.name.value if function else ""
        return name in _CONSTRUCTORS or conventions.looks_like_set_up(name)

    def is_incidental(self, value: cst.CSTNode) -> bool:
        """Whether a random value becomes a name, a delay or the like, not a result."""
        holder: cst.CSTNode | None = self._tree.enclosing(
            value, cst.Assign, cst.DictElement, cst.Expr, cst.Return
        )
        match holder:
            case cst.Return() if self._names.callee(value).startswith("random."):
                label = last_name(getattr(self._tree.function_of(value), "name", None))
            case cst.Assign(targets=[first, *_]):
                label = last_name(first.target)
            case cst.DictElement():
                label = str(literal(holder.key))
            case cst.Expr(value=cst.Call(args=[only])) if holder.value is value:  # a shuffle
                label = last_name(only.value)
            case _:
                return self._names.callee(getattr(holder, "value", None)) == "time.sleep"
        return conventions.looks_like_no_result(label)
