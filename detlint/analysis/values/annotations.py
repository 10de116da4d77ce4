"""What a type annotation says about a value.

Batches = list[tuple[Tensor, Tensor]]
def train(batches: Batches): ...   # a sequence of pairs of tensors
"""

import libcst as cst

from detlint.analysis.libraries.random_apis import DATA_LOADER, GENERATORS
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.scopes import Binding
from detlint.analysis.syntax.nodes import is_none, literal, name_set
from detlint.analysis.values import value as known
from detlint.analysis.values.conversions import TYPED_CONSTRUCTORS
from detlint.analysis.values.value import Value, ValueKind, container, join

_TYPES = {
    **{name: known.TENSOR for name in TYPED_CONSTRUCTORS if name.startswith("torch.")},
    **dict.fromkeys(name_set("bool float int", "builtins."), known.NUMBER),
    **{name: Value(ValueKind.GENERATOR, maker=name) for name in GENERATORS},
    "PIL.Image.Image": known.IMAGE,
    "builtins.str": known.STRING,
    "numpy.ndarray": known.ARRAY,
    "numpy.typing.NDArray": known.ARRAY,
    "pandas.DataFrame": known.FRAME,
    "pandas.Series": known.FRAME,
    "pathlib.Path": known.STRING,
    "torch.device": known.DEVICE,
    "torch.nn.Module": known.MODULE,
    "torch.nn.Parameter": known.TENSOR,
    DATA_LOADER: container(maker=DATA_LOADER),
}
_CONTAINERS = {
    **dict.fromkeys(name_set("iterable list sequence tuple"), ValueKind.SEQUENCE),
    **dict.fromkeys(name_set("frozenset set"), ValueKind.SET),
    **dict.fromkeys(name_set("dict mapping"), ValueKind.MAPPING),
}


def annotated(node: cst.BaseExpression, names: Names, within: tuple[Binding, ...] = ()) -> Value:
    """`within` are the aliases being read, as one may mention itself."""
    if is_none(node):
        return known.NONE
    if isinstance(text := literal(node), str):
        return _TYPES.get(text.removesuffix(" | None").replace("np.", "numpy."), known.UNKNOWN)
    if isinstance(node, cst.BinaryOperation):
        return join([annotated(node.left, names, within), annotated(node.right, names, within)])

    aliases = names.definitions(node) if type(node) is cst.Name else []
    if len(aliases) == 1 and (meaning := aliases[0].assigned) and aliases[0] not in within:
        return annotated(meaning, names, (*within, aliases[0]))

    inner: list[Value] = []
    if isinstance(node, cst.Subscript):
        indices = [each.slice.value for each in node.slice if isinstance(each.slice, cst.Index)]
        inner = [
            annotated(each, names, within) for each in indices if type(each) is not cst.Ellipsis
        ]
        node = node.value
    name = names.qualified(node) or ""
    generic = name.rpartition(".")[2].lower()
    if generic in ("optional", "union"):
        return join(inner)
    if kind := _CONTAINERS.get(generic):
        return container(*(inner[1:] if kind is ValueKind.MAPPING else inner), kind=kind)
    if name in _TYPES:  # `int["batch"]` gives a tensor's dtype and shape
        return known.UNKNOWN if inner and _TYPES[name] is known.NUMBER else _TYPES[name]
    is_described = generic == "annotated" or name.startswith("jaxtyping.")
    return inner[0] if inner and is_described else known.UNKNOWN
