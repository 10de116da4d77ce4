"""The user's files, parsed, with the expressions that give each name its value."""

import ast
import functools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

MUTATORS = frozenset({"add", "append", "extend", "insert", "put", "setdefault", "update"})
_STARTERS = frozenset({"Process", "Thread", "add_done_callback", "apply_async", "map", "submit"})


@dataclass
class File:
    name: str
    path: Path
    lines: list[str]
    tree: ast.Module
    parents: dict[ast.AST, ast.AST] = field(default_factory=dict)
    bindings: dict[str, list[ast.AST]] = field(default_factory=dict)
    concurrent: set[str] = field(default_factory=set)  # functions handed to a thread or a pool

    def place(self, line: int) -> Place:
        return Place(self.name, line, "", self.lines[line - 1].strip())

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def loops_around(self, node: ast.AST) -> list[ast.AST]:
        return [outer.iter for outer in self.enclosing(node) if isinstance(outer, ast.For)]

    def statement_at(self, line: int) -> list[ast.AST]:
        """Its expressions, without its body, and what the loops around it go over."""
        spanning = [n for n in ast.walk(self.tree) if isinstance(n, ast.stmt) and spans(n, line)]
        if not spanning:
            return []
        parts = ast.iter_child_nodes(spanning[-1])
        head = [part for part in parts if not isinstance(part, ast.stmt)]
        return [*head, *self.loops_around(spanning[-1])]

    def sources(self, name: str) -> Iterator[tuple["File", ast.AST]]:
        for node in self.bindings.get(name, []):
            if isinstance(node, ast.ImportFrom):
                relative = Path(*(node.module or "").split(".")).as_posix() + ".py"
                shown = (Path(self.name).parent / relative).as_posix()
                if other := _parse(self.path.parent / relative, shown):
                    yield from ((other, found) for found in other.bindings.get(name, []))
            else:
                yield self, node
        for function in self.parents:  # an argument's values are at the calls
            if isinstance(function, ast.FunctionDef) and name in _parameters(function):
                yield from ((self, value) for value in self._arguments_of(function, name))

    def _arguments_of(self, function: ast.FunctionDef, name: str) -> Iterator[ast.AST]:
        is_constructor = function.name == "__init__"
        called = getattr(self.parents[function], "name", "") if is_constructor else function.name
        position = _parameters(function).index(name)
        for call in self.parents:
            if isinstance(call, ast.Call) and name_of(call.func) == called:
                starred = any(isinstance(argument, ast.Starred) for argument in call.args)
                yield from call.args if starred else call.args[position : position + 1]
                yield from (given.value for given in call.keywords if given.arg in (name, None))


def file_of(event: Event, place: Place | None) -> File | None:
    """None unless the file is here, and still says what it said when it ran."""
    if place is None or not place.text:
        return None
    for root in (event.process.launch.root, "."):
        file = _parse(Path(root, place.file), place.file)
        if (
            file
            and place.line <= len(file.lines)
            and file.place(place.line).text[:300] == place.text
        ):
            return file
    return None


def spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def name_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) and node.id != "self" else None


def bound_names(target: ast.AST) -> Iterator[str]:
    if isinstance(target, (ast.Tuple, ast.List)):
        for element in target.elts:
            yield from bound_names(element)
    elif isinstance(target, (ast.Subscript, ast.Starred)):
        yield from bound_names(target.value)
    elif name := name_of(target):
        yield name


def _parameters(function: ast.FunctionDef) -> list[str]:
    given = (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)
    return [argument.arg for argument in given if argument.arg not in ("self", "cls")]


def _parse(path: Path, name: str) -> File | None:
    try:
        return _parse_text(path, name, path.read_bytes()) if path.is_file() else None
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


@functools.lru_cache(maxsize=64)
def _parse_text(path: Path, name: str, content: bytes) -> File:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(content)
    lines = [line.decode("utf-8-sig", "replace") for line in content.splitlines()]
    file = File(name, path, lines, tree)
    for node in ast.walk(tree):
        file.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
    for node in ast.walk(tree):
        for bound, value in _bindings(file, node):
            file.bindings.setdefault(bound, []).append(value)
        if isinstance(node, ast.Call) and name_of(node.func) in _STARTERS:
            handed = [*node.args, *(keyword.value for keyword in node.keywords)]
            file.concurrent.update(filter(None, map(name_of, handed)))
    return file


def _bindings(file: File, node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    targets: list[ast.expr] = []
    values: list[ast.AST] = []
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=left)], value=ast.Tuple(elts=right)) if len(
            left
        ) == len(right):
            for target, value in zip(left, right, strict=True):
                for source in (value, *file.loops_around(node)):
                    yield from ((name, source) for name in bound_names(target))
        case ast.Assign():
            keys = [target.slice for target in node.targets if isinstance(target, ast.Subscript)]
            targets, values = node.targets, [node.value, *keys, *file.loops_around(node)]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            targets, values = [node.target], [node.value, *file.loops_around(node)]
        case ast.For() | ast.comprehension():
            targets, values = [node.target], [node.iter]
        case ast.withitem() if node.optional_vars:
            targets, values = [node.optional_vars], [node.context_expr]
        case ast.Call(func=ast.Attribute(attr=method, value=owner)) if method in MUTATORS:
            targets, values = [owner], [node, *file.loops_around(node)]
        case ast.FunctionDef() | ast.ClassDef():
            yield node.name, node
        case ast.ImportFrom():
            yield from ((alias.asname or alias.name, node) for alias in node.names)
    for target in targets:
        yield from ((name, value) for name in bound_names(target) for value in values)
