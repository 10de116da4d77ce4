"""A shortcut to a file's libcst tree: Python's own parser, and nodes that have no layout.

It takes a third of libcst's time, and most files never need their spaces, commas or comments.
`Layout` has libcst parse the few statements that hold a finding.
"""

import ast
import warnings
from dataclasses import dataclass, field

import libcst as cst

from detlint.analysis.syntax.from_ast_expressions import (
    ARITHMETIC,
    Expressions,
    NeedsLibcstError,
    Place,
    asynchronous,
    bare,
    label,
    leaf,
)

_UPDATES = {operator: getattr(cst, f"{name}Assign")() for operator, name in ARITHMETIC.items()}
_KEYWORDS: dict[type, type[cst.BaseSmallStatement]] = {
    ast.Break: cst.Break,
    ast.Continue: cst.Continue,
    ast.Global: cst.Global,
    ast.Nonlocal: cst.Nonlocal,
    ast.Pass: cst.Pass,
}


@dataclass(frozen=True)
class Parsed:
    """A tree, bare or whole, and its text."""

    module: cst.Module
    text: str
    # For a bare tree, by `id`: the first and last row of each statement that has lines to itself.
    rows: dict[int, tuple[int, int]] = field(default_factory=dict)
    places: dict[int, Place] = field(default_factory=dict)  # where `ast` says that a call lies


def parse_bare(text: str) -> Parsed:
    """Raises `NeedsLibcstError` for whatever it does not know, syntax errors included."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise NeedsLibcstError from error
    statements = _Statements(text.split("\n"))
    tree = bare(cst.Module, body=statements.lines_of(module.body))
    statements.rows[id(tree)] = 1, text.count("\n") + 1
    return Parsed(tree, text, statements.rows, statements.expressions.places)


class _Statements:
    """The converter for one file's statements."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self.expressions = Expressions(lines)
        self.rows: dict[int, tuple[int, int]] = {}

    def lines_of(self, body: list[ast.stmt]) -> list[cst.BaseStatement]:
        found: list[cst.BaseStatement] = []
        small: list[cst.BaseSmallStatement] = []
        for node in body:
            if hasattr(node, "body") or type(node) is ast.Match:
                found.append(self._compound(node))
                first = (getattr(node, "decorator_list", None) or [node])[0].lineno
            elif self._starts_line(node):
                small, first = [self._small(node)], node.lineno
                found.append(bare(cst.SimpleStatementLine, body=small))
            else:  # after a semicolon
                small.append(self._small(node))
            self.rows[id(found[-1])] = first, node.end_lineno or first
        return found

    def _starts_line(self, node: ast.stmt) -> bool:
        if node.lineno > 1 and self._lines[node.lineno - 2].endswith("\\"):
            raise NeedsLibcstError
        return not self._lines[node.lineno - 1][: node.col_offset].strip()

    def _block(self, body: list[ast.stmt]) -> cst.BaseSuite:
        if self._starts_line(body[0]):
            return bare(cst.IndentedBlock, body=self.lines_of(body))
        return bare(cst.SimpleStatementSuite, body=list(map(self._small, body)))

    def _else(self, body: list[ast.stmt]) -> cst.Else | None:
        return bare(cst.Else, body=self._block(body)) if body else None

    def _small(self, node: ast.stmt) -> cst.BaseSmallStatement:
        of, optional = self.expressions.of, self.expressions.optional
        match node:
            case ast.Assign():
                targets = [bare(cst.AssignTarget, target=of(each)) for each in node.targets]
                return bare(cst.Assign, targets=targets, value=of(node.value))
            case ast.Expr():
                return leaf(cst.Expr, of(node.value))
            case ast.Return():
                return leaf(cst.Return, optional(node.value))
            case ast.AugAssign(target, op, value):
                operator = _UPDATES[type(op)]
                return bare(cst.AugAssign, target=of(target), operator=operator, value=of(value))
            case ast.AnnAssign(target, declared, given):
                hint = self.expressions.annotation(declared)
                return bare(
                    cst.AnnAssign, target=of(target), annotation=hint, value=optional(given)
                )
            case ast.Raise(exc, cause):
                source = bare(cst.From, item=of(cause)) if cause else None
                return bare(cst.Raise, exc=optional(exc), cause=source)
            case ast.Assert(test, msg):
                return bare(cst.Assert, test=of(test), msg=optional(msg))
            case ast.Import() | ast.ImportFrom() if not getattr(node, "is_lazy", False):
                return _import(node)
            case ast.Delete([only]):
                return bare(cst.Del, target=of(only))
            case ast.Delete(several):
                elements = self.expressions.elements(several)
                return bare(cst.Del, target=bare(cst.Tuple, elements=elements))
            case ast.Global(names) | ast.Nonlocal(names):
                items = [bare(cst.NameItem, name=label(name)) for name in names]
                return bare(_KEYWORDS[type(node)], names=items)
            case ast.Break() | ast.Continue() | ast.Pass():
                return bare(_KEYWORDS[type(node)])
        raise NeedsLibcstError

    def _compound(self, node: ast.stmt) -> cst.BaseCompoundStatement:
        of = self.expressions.of
        match node:
            case ast.If(test, body, orelse):
                chained = orelse and self._is_elif(orelse[0])
                rest = self._compound(orelse[0]) if chained else self._else(orelse)
                return bare(cst.If, test=of(test), body=self._block(body), orelse=rest)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                return self._definition(node)
            case ast.For() | ast.AsyncFor():
                return bare(
                    cst.For,
                    target=of(node.target),
                    iter=of(node.iter),
                    body=self._block(node.body),
                    orelse=self._else(node.orelse),
                    asynchronous=asynchronous(type(node) is ast.AsyncFor),
                )
            case ast.While(test, body, orelse):
                block = self._block(body)
                return bare(cst.While, test=of(test), body=block, orelse=self._else(orelse))
            case ast.With() | ast.AsyncWith():
                return bare(
                    cst.With,
                    items=list(map(self._with_item, node.items)),
                    body=self._block(node.body),
                    asynchronous=asynchronous(type(node) is ast.AsyncWith),
                )
            case ast.Try(body, handlers, orelse, final):
                return bare(
                    cst.Try,
                    body=self._block(body),
                    handlers=list(map(self._handler, handlers)),
                    orelse=self._else(orelse),
                    finalbody=bare(cst.Finally, body=self._block(final)) if final else None,
                )
            case ast.Match(subject, cases):
                return bare(cst.Match, subject=of(subject), cases=list(map(self._case, cases)))
        raise NeedsLibcstError

    def _case(self, node: ast.match_case) -> cst.MatchCase:
        guard, pattern = self.expressions.optional(node.guard), self._pattern(node.pattern)
        return bare(cst.MatchCase, pattern=pattern, guard=guard, body=self._block(node.body))

    def _pattern(self, node: ast.pattern) -> cst.MatchPattern:
        """The patterns of a plain switch. Brackets decide libcst's node for the others."""
        match node:
            case ast.MatchValue(value):
                return leaf(cst.MatchValue, self.expressions.of(value))
            case ast.MatchSingleton(value):
                return leaf(cst.MatchSingleton, leaf(cst.Name, repr(value)))
            case ast.MatchAs(inner, name):
                pattern = inner and self._pattern(inner)
                return bare(cst.MatchAs, pattern=pattern, name=name and leaf(cst.Name, name))
            case ast.MatchOr(patterns):
                options = [bare(cst.MatchOrElement, pattern=self._pattern(p)) for p in patterns]
                return bare(cst.MatchOr, patterns=options)
            case ast.MatchClass(cls, [], []):
                return bare(cst.MatchClass, cls=self.expressions.of(cls), patterns=[], kwds=[])
        raise NeedsLibcstError

    def _is_elif(self, node: ast.stmt) -> bool:
        return type(node) is ast.If and self._lines[node.lineno - 1].lstrip().startswith("elif")

    def _definition(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
    ) -> cst.FunctionDef | cst.ClassDef:
        expressions = self.expressions
        decorators = [bare(cst.Decorator, decorator=expressions.of(d)) for d in node.decorator_list]
        shared = {"name": label(node.name), "decorators": decorators}
        if not isinstance(node, ast.ClassDef):
            return bare(
                cst.FunctionDef,
                params=expressions.parameters(node.args),
                returns=expressions.annotation(node.returns),
                asynchronous=asynchronous(type(node) is ast.AsyncFunctionDef),
                body=self._block(node.body),
                **shared,
            )
        return bare(
            cst.ClassDef,
            bases=list(map(expressions.argument, node.bases)),
            keywords=list(map(expressions.argument, node.keywords)),
            body=self._block(node.body),
            **shared,
        )

    def _with_item(self, node: ast.withitem) -> cst.WithItem:
        target = self.expressions.optional(node.optional_vars)
        asname = target and bare(cst.AsName, name=target)
        return bare(cst.WithItem, item=self.expressions.of(node.context_expr), asname=asname)

    def _handler(self, node: ast.ExceptHandler) -> cst.ExceptHandler:
        caught, block = self.expressions.optional(node.type), self._block(node.body)
        return bare(cst.ExceptHandler, type=caught, name=_as_name(node.name), body=block)


def _as_name(name: str | None) -> cst.AsName | None:
    return bare(cst.AsName, name=leaf(cst.Name, name)) if name else None


def _dotted(path: str) -> cst.Name | cst.Attribute:
    package, _, name = path.rpartition(".")
    return bare(cst.Attribute, value=_dotted(package), attr=label(name)) if package else label(name)


def _import(node: ast.Import | ast.ImportFrom) -> cst.Import | cst.ImportFrom:
    aliases = [
        bare(cst.ImportAlias, name=_dotted(alias.name), asname=_as_name(alias.asname))
        for alias in node.names
    ]
    if isinstance(node, ast.Import):
        return bare(cst.Import, names=aliases)
    return bare(
        cst.ImportFrom,
        module=_dotted(node.module) if node.module else None,
        names=cst.ImportStar() if node.names[0].name == "*" else aliases,
        relative=[bare(cst.Dot)] * node.level,
    )
