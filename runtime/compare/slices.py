"""How the user's source slices what a line draws: a share for each rank, or a held-out part."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from detlint.runtime.compare.source_index import File, bound_names, file_of, name_of, spans
from detlint.runtime.store.trace import Event

_RANK = re.compile(r"(^|_)rank$|^process_index$", re.IGNORECASE)
_WORKER = re.compile(r"^(id|worker_id|num_workers)$")
_DEEPEST = 4


class Slice(NamedTuple):
    text: str
    by_rank: bool
    by_worker: bool


def later_slices(event: Event) -> list[Slice]:
    """Each later subscript of what the event's line draws or shuffles, and each `[~it]`."""
    place = event.site.user
    file = file_of(event, place)
    if file is None or place is None:
        return []
    nodes = [node for node in ast.walk(file.tree) if getattr(node, "lineno", 0) >= place.line]
    statements = [node for node in ast.walk(file.tree) if isinstance(node, (ast.Assign, ast.Expr))]
    names: set[str] = set()
    for statement in (statement for statement in statements if spans(statement, place.line)):
        bound = getattr(statement, "targets", None) or getattr(statement.value, "args", [])
        names.update(name for target in bound for name in bound_names(target))

    loops = (node for node in nodes if isinstance(node, ast.For) and node.lineno == place.line)
    names.update(name for loop in loops for name in bound_names(loop.target))

    def holds_draw(node: ast.AST) -> bool:
        return any(
            name_of(part) in names or (isinstance(part, ast.Call) and part.lineno == place.line)
            for part in ast.walk(node)
        )

    derived = [node for node in nodes if isinstance(node, ast.Assign) and holds_draw(node.value)]
    names.update(filter(None, (name_of(target) for node in derived for target in node.targets)))
    return [
        _describe(file, node.slice)
        for node in nodes
        if isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Load)
        and (holds_draw(node.value) or (_is_negation(node.slice) and holds_draw(node.slice)))
    ]


def _is_negation(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert)


def _describe(file: File, index: ast.AST) -> Slice:
    words = set(_words(file, index, _DEEPEST))
    by_rank, by_worker = (any(map(pattern.search, words)) for pattern in (_RANK, _WORKER))
    return Slice(ast.unparse(index), by_rank, by_worker)


def _words(file: File, node: ast.AST, depth: int) -> Iterator[str]:
    """The names that an index is computed from by arithmetic. The size of a share is not one."""
    name = name_of(node)
    if name:
        yield name
        for other, source in file.sources(name) if depth else ():
            yield from _words(other, source, depth - 1)
        return
    parts: list[ast.AST] = []
    match node:
        case ast.Constant(value=str(text)):
            yield text
        case ast.Call(func=function) if name_of(function) in ("int", "get", "getenv"):
            parts = [*node.args[:1]]
        case ast.Call(func=function):
            yield name_of(function) or ""
        case ast.Subscript(slice=ast.Constant() as key):
            parts = [key]
        case ast.BinOp() | ast.Slice() | ast.Tuple() | ast.IfExp():
            parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from _words(file, part, depth)
