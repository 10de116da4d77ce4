"""Questions that a node answers by its own shape.

dotted(node)      # "self.rng" for `self.rng`
last_name(node)   # "rng"
"""

import ast
import warnings
from functools import lru_cache

import libcst as cst

NOT_LITERAL = object()

_CONSTANTS = {"None": None, "True": True, "False": False}


def name_set(text: str, prefix: str = "") -> frozenset[str]:
    """The words of `text` as a set; keeps the catalogues of library names readable."""
    return frozenset(prefix + name for name in text.split())


def dotted(node: cst.CSTNode | None) -> str | None:
    """The text of a name or a chain of attributes on one."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute and (base := dotted(node.value)):
        return f"{base}.{node.attr.value}"
    return None


def last_name(node: cst.CSTNode | None) -> str:
    """`c` for `c`, `a.b.c`, `a().c` and `a["c"]`; otherwise empty."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute:
        return node.attr.value
    if type(node) is cst.Subscript:
        key = literal(index_of(node))
        return key if isinstance(key, str) else last_name(node.value)
    return ""


def method_name(call: cst.CSTNode | None) -> str:
    if type(call) is cst.Call and type(call.func) is cst.Attribute:
        return call.func.attr.value
    return ""


def receiver(call: cst.Call) -> cst.BaseExpression:
    """`x` in `x.method()`."""
    assert isinstance(call.func, cst.Attribute)
    return call.func.value


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    """The arguments whose position is known: those before any keyword or star."""
    found = []
    for arg in call.args:
        if arg.keyword or arg.star:
            break
        found.append(arg.value)
    return found


def argument(
    call: cst.Call, keyword: str, position: int | None = None
) -> cst.BaseExpression | None:
    for arg in call.args:
        if arg.keyword and arg.keyword.value == keyword:
            return arg.value
    if position is not None and position < len(given := positional(call)):
        return given[position]
    return None


def first_argument(call: cst.Call) -> cst.BaseExpression | None:
    return call.args[0].value if call.args and not call.args[0].star else None


def has_unpacking(call: cst.Call) -> bool:
    return any(arg.star for arg in call.args)


def index_of(subscript: cst.Subscript) -> cst.BaseExpression | None:
    """`i` in `x[i]`; nothing for slices and for several indices."""
    only = subscript.slice[0].slice
    return only.value if len(subscript.slice) == 1 and isinstance(only, cst.Index) else None


def literal(node: cst.CSTNode | None) -> object:
    """The value of a number, string, boolean or `None`; otherwise `NOT_LITERAL`."""
    if type(node) is cst.Name:
        return _CONSTANTS.get(node.value, NOT_LITERAL)
    if type(node) is cst.UnaryOperation and isinstance(node.operator, cst.Minus):
        value = literal(node.expression)
        return -value if isinstance(value, (int, float)) else NOT_LITERAL
    if type(node) is cst.Integer or type(node) is cst.Float or type(node) is cst.SimpleString:
        return _evaluated(node.value)
    if type(node) is cst.ConcatenatedString:
        left, right = literal(node.left), literal(node.right)
        return NOT_LITERAL if NOT_LITERAL in (left, right) else left + right  # type: ignore[operator]
    return NOT_LITERAL


@lru_cache(maxsize=1024)
def _evaluated(text: str) -> object:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a stray backslash is not our business
            return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return NOT_LITERAL


def is_none(node: cst.CSTNode | None) -> bool:
    return type(node) is cst.Name and node.value == "None"


def parameters(function: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    """The named parameters, without `*args` and `**kwargs`."""
    params = function.params
    return [*params.posonly_params, *params.params, *params.kwonly_params]


def decorator_names(function: cst.FunctionDef | cst.ClassDef) -> list[str]:
    """`no_grad` for both `@torch.no_grad` and `@torch.no_grad()`."""
    given = (each.decorator for each in function.decorators)
    return [last_name(each.func if isinstance(each, cst.Call) else each) for each in given]


def is_decorated(function: cst.FunctionDef, *decorators: str) -> bool:
    return any(name in decorators for name in decorator_names(function))


def final_statement(block: cst.BaseSuite) -> cst.CSTNode:
    last = block.body[-1]
    return last.body[-1] if isinstance(last, cst.SimpleStatementLine) else last


def leaves_block(block: cst.BaseSuite) -> bool:
    return type(final_statement(block)) in (cst.Return, cst.Raise, cst.Continue, cst.Break)


def strip_data(node: cst.BaseExpression) -> cst.BaseExpression:
    """`p` for `p.data` and `p.detach()`, which share its memory."""
    match node:
        case cst.Attribute(value=inner, attr=cst.Name("data")):
            return strip_data(inner)
        case cst.Call(func=cst.Attribute(value=inner, attr=cst.Name("detach"))):
            return strip_data(inner)
    return node
