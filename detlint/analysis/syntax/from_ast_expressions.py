"""Turns the expressions of Python's `ast` into libcst nodes that have no layout."""

import ast
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import libcst as cst

Node = TypeVar("Node", bound=cst.CSTNode)
Place = tuple[int, int, Any, Any]  # a row and its byte for the start, then the same for the end

_new, _set = object.__new__, object.__setattr__


def _setter(node_type: type, field: str) -> Callable[[object, object], None]:
    """Fills one field of a frozen node, in half the time that `_set` takes."""
    setter: Callable[[object, object], None] = getattr(node_type, field).__set__
    return setter


# Names, attributes, calls and arguments are most nodes.
_name_value = _setter(cst.Name, "value")
_attribute_value, _attribute_attr = (_setter(cst.Attribute, each) for each in ("value", "attr"))
_call_func, _call_args = (_setter(cst.Call, each) for each in ("func", "args"))
_arg_value, _arg_keyword, _arg_star = (_setter(cst.Arg, f) for f in ("value", "keyword", "star"))
_ASYNC = cst.Asynchronous()
ARITHMETIC = {
    ast.Add: "Add",
    ast.BitAnd: "BitAnd",
    ast.BitOr: "BitOr",
    ast.BitXor: "BitXor",
    ast.Div: "Divide",
    ast.FloorDiv: "FloorDivide",
    ast.LShift: "LeftShift",
    ast.MatMult: "MatrixMultiply",
    ast.Mod: "Modulo",
    ast.Mult: "Multiply",
    ast.Pow: "Power",
    ast.RShift: "RightShift",
    ast.Sub: "Subtract",
}
_OPERATORS: dict[type, cst.CSTNode] = {
    **{operator: getattr(cst, name)() for operator, name in ARITHMETIC.items()},
    ast.And: cst.And(),
    ast.Or: cst.Or(),
    ast.Not: cst.Not(),
    ast.Invert: cst.BitInvert(),
    ast.UAdd: cst.Plus(),
    ast.USub: cst.Minus(),
    ast.Eq: cst.Equal(),
    ast.NotEq: cst.NotEqual(),
    ast.Lt: cst.LessThan(),
    ast.LtE: cst.LessThanEqual(),
    ast.Gt: cst.GreaterThan(),
    ast.GtE: cst.GreaterThanEqual(),
    ast.Is: cst.Is(),
    ast.IsNot: cst.IsNot(),
    ast.In: cst.In(),
    ast.NotIn: cst.NotIn(),
}
_NUMBERS: dict[type, type[cst.BaseNumber]] = {
    int: cst.Integer,
    float: cst.Float,
    complex: cst.Imaginary,
}
_DISPLAYS: dict[type, type[cst.BaseExpression]] = {
    ast.List: cst.List,
    ast.Set: cst.Set,
    ast.Tuple: cst.Tuple,
    ast.GeneratorExp: cst.GeneratorExp,
    ast.ListComp: cst.ListComp,
    ast.SetComp: cst.SetComp,
}


class NeedsLibcstError(Exception):
    """The shortcut does not cover this file, so libcst has to parse all of it."""


def bare(node_type: type[Node], /, **fields: object) -> Node:
    """A node with only these fields. Reading another, such as `lpar`, fails rather than lies."""
    node = _new(node_type)
    for name in fields:
        _set(node, name, fields[name])
    return node


def leaf(node_type: type[Node], value: object) -> Node:
    """`bare(node_type, value=value)`, at half the cost."""
    node = _new(node_type)
    _set(node, "value", value)
    return node


@lru_cache(maxsize=2**16)
def label(name: str) -> cst.Name:
    """An attribute's or a keyword's name. It is no part of a `Tree`, so it can be shared."""
    return leaf(cst.Name, name)


def asynchronous(is_async: object) -> cst.Asynchronous | None:
    return _ASYNC if is_async else None


class Expressions:
    """The converter for one file."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self.places: dict[int, Place] = {}  # by `id`, for the kinds of node that are asked about
        self._converters: dict[type, Callable[[Any], cst.BaseExpression]] = {
            ast.Attribute: self._attribute,
            ast.BinOp: self._binary,
            ast.BoolOp: self._boolean,
            ast.Call: self._call,
            ast.Compare: self._comparison,
            ast.Constant: self._constant,
            ast.Dict: self._dict,
            ast.JoinedStr: self._formatted,
            ast.Subscript: self._subscript,
            **dict.fromkeys((ast.List, ast.Set, ast.Tuple), self._display),
        }

    def of(self, node: ast.expr) -> cst.BaseExpression:
        if type(node) is ast.Name:
            name = _new(cst.Name)
            _name_value(name, node.id)
            return name
        return self._converters.get(type(node), self._other)(node)

    def optional(self, node: ast.expr | None) -> cst.BaseExpression | None:
        return None if node is None else self.of(node)

    def annotation(self, node: ast.expr | None) -> cst.Annotation | None:
        return None if node is None else bare(cst.Annotation, annotation=self.of(node))

    def argument(self, node: ast.expr | ast.keyword) -> cst.Arg:
        keyword, star, value = None, "", node
        if type(node) is ast.keyword:
            keyword, star = (label(node.arg), "") if node.arg else (None, "**")
            value = node.value
        elif type(node) is ast.Starred:
            star, value = "*", node.value
        argument = _new(cst.Arg)
        _arg_value(argument, self.of(value))  # type: ignore[arg-type]
        _arg_keyword(argument, keyword)
        _arg_star(argument, star)
        return argument

    def parameters(self, node: ast.arguments) -> cst.Parameters:
        ordered = [*node.posonlyargs, *node.args]
        defaults = [None] * (len(ordered) - len(node.defaults)) + node.defaults
        params = list(map(self._parameter, ordered, defaults))
        marker = cst.ParamStar() if node.kwonlyargs else cst.MaybeSentinel.DEFAULT
        return bare(
            cst.Parameters,
            posonly_params=params[: len(node.posonlyargs)],
            params=params[len(node.posonlyargs) :],
            star_arg=self._parameter(node.vararg, None, "*") if node.vararg else marker,
            kwonly_params=list(map(self._parameter, node.kwonlyargs, node.kw_defaults)),
            star_kwarg=self._parameter(node.kwarg, None, "**") if node.kwarg else None,
        )

    def elements(self, items: Sequence[ast.expr]) -> list[cst.BaseElement]:
        return [
            leaf(cst.StarredElement, self.of(item.value))
            if type(item) is ast.Starred
            else leaf(cst.Element, self.of(item))
            for item in items
        ]

    def _parameter(self, node: ast.arg, default: ast.expr | None, star: str = "") -> cst.Param:
        name, annotation = label(node.arg), self.annotation(node.annotation)
        value = self.optional(default)
        return bare(cst.Param, name=name, annotation=annotation, default=value, star=star)

    def _attribute(self, node: ast.Attribute) -> cst.Attribute:
        attribute = _new(cst.Attribute)
        _attribute_value(attribute, self.of(node.value))
        _attribute_attr(attribute, label(node.attr))
        return attribute

    def _call(self, node: ast.Call) -> cst.Call:
        given: list[ast.expr | ast.keyword] = [*node.args, *node.keywords]
        if node.keywords and node.args and type(node.args[-1]) is ast.Starred:
            given.sort(key=lambda each: (each.lineno, each.col_offset))  # as in `f(a=1, *b)`
        call = _new(cst.Call)
        _call_func(call, self.of(node.func))
        _call_args(call, list(map(self.argument, given)))
        self.places[id(call)] = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        return call

    def _constant(self, node: ast.Constant) -> cst.BaseExpression:
        value = node.value
        if isinstance(value, (str, bytes)):
            return leaf(cst.SimpleString, repr(value))
        if type(value) not in _NUMBERS:
            return bare(cst.Ellipsis) if value is ... else leaf(cst.Name, repr(value))
        if type(value) is int and value.bit_length() > 1_000:  # `repr` refuses the longest
            return leaf(cst.Integer, hex(value))
        return leaf(_NUMBERS[type(value)], "1e999" if value == math.inf else repr(value))

    def _binary(self, node: ast.BinOp) -> cst.BinaryOperation:
        left, operator, right = self.of(node.left), _OPERATORS[type(node.op)], self.of(node.right)
        return bare(cst.BinaryOperation, left=left, operator=operator, right=right)

    def _boolean(self, node: ast.BoolOp) -> cst.BaseExpression:
        left, operator = self.of(node.values[0]), _OPERATORS[type(node.op)]
        for right in node.values[1:]:
            left = bare(cst.BooleanOperation, left=left, operator=operator, right=self.of(right))
        return left

    def _comparison(self, node: ast.Compare) -> cst.Comparison:
        targets = [
            bare(cst.ComparisonTarget, operator=_OPERATORS[type(op)], comparator=self.of(right))
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]
        return bare(cst.Comparison, left=self.of(node.left), comparisons=targets)

    def _display(self, node: ast.List | ast.Set | ast.Tuple) -> cst.BaseExpression:
        return bare(_DISPLAYS[type(node)], elements=self.elements(node.elts))

    def _dict(self, node: ast.Dict) -> cst.Dict:
        elements = [
            bare(cst.DictElement, key=self.of(key), value=self.of(value))
            if key
            else leaf(cst.StarredDictElement, self.of(value))
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        return bare(cst.Dict, elements=elements)

    def _formatted(self, node: ast.JoinedStr) -> cst.FormattedString:
        """Before Python 3.12, the places that `ast` gives inside an f-string can be wrong."""
        places, self.places = self.places, {}
        parts, self.places = self._placeholders(node), places
        return bare(cst.FormattedString, parts=parts)

    def _placeholders(self, node: ast.expr | None) -> list[cst.FormattedStringExpression]:
        return [
            bare(
                cst.FormattedStringExpression,
                expression=self.of(part.value),
                format_spec=self._placeholders(part.format_spec),
            )
            for part in (node.values if isinstance(node, ast.JoinedStr) else ())
            if isinstance(part, ast.FormattedValue)
        ]

    def _subscript(self, node: ast.Subscript) -> cst.Subscript:
        index = node.slice
        several = index.elts if type(index) is ast.Tuple and not self._has_brackets(index) else None
        parts = [bare(cst.SubscriptElement, slice=self._index(each)) for each in several or [index]]
        return bare(cst.Subscript, value=self.of(node.value), slice=parts)

    def _index(self, node: ast.expr) -> cst.BaseSlice:
        if type(node) is not ast.Slice:
            return leaf(cst.Index, self.of(node))
        lower, upper, step = map(self.optional, (node.lower, node.upper, node.step))
        return bare(cst.Slice, lower=lower, upper=upper, step=step)

    def _has_brackets(self, node: ast.Tuple) -> bool:
        """libcst sees one index in `x[(i, j)]` and two in `x[i, j]`; `ast` sees no difference."""
        if not node.elts:
            return True
        first, last = node.elts[0], node.elts[-1]
        if (node.lineno, node.col_offset) == (first.lineno, first.col_offset):
            return False
        if (node.end_lineno, node.end_col_offset) == (last.end_lineno, last.end_col_offset):
            return False
        if not first.lineno == node.lineno == node.end_lineno:
            raise NeedsLibcstError
        line = self._lines[node.lineno - 1].encode()
        opening = line[node.col_offset : first.col_offset]
        closing = line[first.end_col_offset :].partition(b",")[0]
        return opening.count(b"(") > closing.count(b")")

    def _clauses(self, clauses: list[ast.comprehension]) -> cst.CompFor | None:
        if not clauses:
            return None
        return bare(
            cst.CompFor,
            target=self.of(clauses[0].target),
            iter=self.of(clauses[0].iter),
            ifs=[bare(cst.CompIf, test=self.of(test)) for test in clauses[0].ifs],
            inner_for_in=self._clauses(clauses[1:]),
            asynchronous=asynchronous(clauses[0].is_async),
        )

    def _other(self, node: ast.expr) -> cst.BaseExpression:
        of = self.of
        match node:
            case ast.UnaryOp(op, operand):
                operator = _OPERATORS[type(op)]
                return bare(cst.UnaryOperation, operator=operator, expression=of(operand))
            case ast.IfExp(test, body, orelse):
                return bare(cst.IfExp, test=of(test), body=of(body), orelse=of(orelse))
            case ast.GeneratorExp(elt, loops) | ast.ListComp(elt, loops) | ast.SetComp(elt, loops):
                return bare(_DISPLAYS[type(node)], elt=of(elt), for_in=self._clauses(loops))
            case ast.DictComp(key, value, loops) if value is not None:
                return bare(cst.DictComp, key=of(key), value=of(value), for_in=self._clauses(loops))
            case ast.Lambda(arguments, body):
                return bare(cst.Lambda, params=self.parameters(arguments), body=of(body))
            case ast.NamedExpr(target, value):
                return bare(cst.NamedExpr, target=of(target), value=of(value))
            case ast.Await(value):
                return bare(cst.Await, expression=of(value))
            case ast.Yield(yielded):
                return leaf(cst.Yield, self.optional(yielded))
            case ast.YieldFrom(value):
                return leaf(cst.Yield, bare(cst.From, item=of(value)))
        raise NeedsLibcstError
