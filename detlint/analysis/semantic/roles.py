"""What a class or a function is for, as far as its bases and its name show."""

import libcst as cst

from detlint.analysis.semantic.names import Names
from detlint.analysis.syntax.nodes import last_name, literal, name_set, parameters, words
from detlint.analysis.syntax.tree import Tree

_MODULE_BASES = ("Module", "PreTrainedModel", "ModelMixin", "torch.nn.Sequential")
_DATA_METHODS = name_set("__getitem__ __getitems__ __iter__")
_CONSTRUCTORS = name_set("__init__ __new__ __post_init__ configure_optimizers")
_SET_UP_WORDS = name_set("convert export init initialize load prepare reset save setup")
_INCIDENTAL_WORDS = name_set(
    "backoff colors colours delay dummy example name nonce port sleep suffix tag uid wait"
)
_INCIDENTAL_ENDINGS = tuple(
    name_set("exp_id job_id log_dir out_dir output_dir run run_id save_dir session_id tmp_dir")
)


class Roles:
    def __init__(self, tree: Tree, names: Names) -> None:
        self._tree = tree
        self._names = names

    def is_module(self, definition: cst.ClassDef | None) -> bool:
        if definition is None:
            return False
        bases = self._names.base_names(definition)
        if any(base.endswith(_MODULE_BASES) and "DataModule" not in base for base in bases):
            return True
        return bool(bases and self._names.members(definition, "forward"))

    def is_dataset(self, definition: cst.ClassDef | None) -> bool:
        if definition is None:
            return False
        titles = [definition.name.value, *self._names.base_names(definition)]
        return any(title.endswith(("Dataset", "ImageFolder")) for title in titles)

    def is_data_code(self, function: cst.FunctionDef | None) -> bool:
        """Whether it runs in a loader, where all values are on the host."""
        if function is None:
            return False
        owner = self._tree.class_of(function)
        title = words(function.name.value) | words(owner.name.value if owner else "")
        fetches = function.name.value in _DATA_METHODS
        return self.is_dataset(owner) or fetches or bool(title & {"collate", "collator"})

    def is_test(self, function: cst.FunctionDef) -> bool:
        """Whether pytest or unittest would run it. `test(model, loader)` is an evaluation."""
        owner, name = self._tree.class_of(function), function.name.value
        if owner:
            titles = [owner.name.value, *(last_name(base.value) for base in owner.bases)]
            if any(title.endswith(("TestCase", "Tests", "Test")) for title in titles):
                return True
            return "test" in words(name) and any("test" in words(each) for each in titles)
        if "test" in words(name) and not parameters(function):
            return bool(self._tree.within(function, cst.Assert)) or self._is_collected(name)
        return self._is_collected(name)

    def _is_collected(self, name: str) -> bool:
        return name.startswith("test_") and not self._names.is_mentioned(name)

    def in_test(self, node: cst.CSTNode) -> bool:
        function = self._tree.function_of(node)
        return function is not None and (self.is_test(function) or self.in_test(function))

    def is_set_up(self, function: cst.FunctionDef | None) -> bool:
        name = function.name.value if function else ""
        return name in _CONSTRUCTORS or bool(words(name) & _SET_UP_WORDS)

    def is_incidental(self, value: cst.CSTNode) -> bool:
        """Whether a random value becomes a name, a delay or the like, not a result."""
        holder: cst.CSTNode | None = self._tree.enclosing(
            value, cst.Assign, cst.DictElement, cst.Expr
        )
        match holder:
            case cst.Assign(targets=[first, *_]):
                label = last_name(first.target)
            case cst.DictElement():
                label = str(literal(holder.key))
            case _:
                return self._names.callee(getattr(holder, "value", None)) == "time.sleep"
        return bool(words(label) & _INCIDENTAL_WORDS) or label.endswith(_INCIDENTAL_ENDINGS)
