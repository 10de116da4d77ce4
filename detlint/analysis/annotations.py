"""What a type annotation says about a value."""

import libcst as cst

from detlint.analysis import value as known
from detlint.analysis.catalogue import DATA_LOADER, GENERATORS
from detlint.analysis.conversions import TYPED_CONSTRUCTORS
from detlint.analysis.names import Names
from detlint.analysis.syntax import is_none, literal, names
from detlint.analysis.value import Kind, Value, container, join

_TYPES = {
    **{name: known.TENSOR for name in TYPED_CONSTRUCTORS if name.startswith("torch.")},
    **dict.fromkeys(names("bool float int", "builtins."), known.NUMBER),
    **{name: Value(Kind.GENERATOR, maker=name) for name in GENERATORS},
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
    **dict.fromkeys(names("iterable list sequence tuple"), Kind.SEQUENCE),
    **dict.fromkeys(names("frozenset set"), Kind.SET),
    **dict.fromkeys(names("dict mapping"), Kind.MAPPING),
}


def annotated(node: cst.BaseExpression, names: Names) -> Value:
    if is_none(node):
        return known.NONE
    if isinstance(text := literal(node), str):
        return _TYPES.get(text.removesuffix(" | None").replace("np.", "numpy."), known.UNKNOWN)
    if isinstance(node, cst.BinaryOperation):
        return join([annotated(node.left, names), annotated(node.right, names)])

    inner: list[Value] = []
    if isinstance(node, cst.Subscript):
        indices = [each.slice.value for each in node.slice if isinstance(each.slice, cst.Index)]
        inner = [annotated(each, names) for each in indices if type(each) is not cst.Ellipsis]
        node = node.value
    name = names.qualified(node) or ""
    generic = name.rpartition(".")[2].lower()
    if generic in ("optional", "union"):
        return join(inner)
    if kind := _CONTAINERS.get(generic):
        return container(*(inner[1:] if kind is Kind.MAPPING else inner), kind=kind)
    return _TYPES.get(name, known.UNKNOWN)
