"""Looking through the user's source for the set, listing or clock that a line depends on.

This only picks the line to show for a difference that the runs have already proved, so it goes by
names and may see more than is there.
"""

import ast
import functools
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

_CALLS = {
    "set": "set frozenset",
    "listing": "glob iglob iterdir listdir rglob scandir walk",
    "completion": "as_completed imap_unordered",
    "clock": "getpid monotonic now perf_counter process_time time time_ns today utcnow uuid1",
    "entropy": "SystemRandom randbelow randbits token_bytes token_hex urandom uuid4",
    "hash": "hash id",
}
_KIND_OF_CALL = {name: kind for kind, names in _CALLS.items() for name in names.split()}
_FORGET_ORDER = frozenset({"all", "any", "len", "max", "min", "sorted"})
_MUTATORS = frozenset({"add", "append", "extend", "insert", "put", "setdefault", "update"})
_STARTERS = frozenset({"Process", "Thread", "add_done_callback", "apply_async", "map", "submit"})
_Function = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Suspect:
    kind: str  # a key of _CALLS, or "thread"
    place: Place


@dataclass
class _File:
    name: str
    path: Path
    lines: list[str]
    tree: ast.Module
    parents: dict[ast.AST, ast.AST] = field(default_factory=dict)
    sources: dict[str, list[ast.AST]] = field(default_factory=dict)  # what gives a name its value
    concurrent: set[str] = field(default_factory=set)  # functions handed to a thread or a pool

    def place(self, line: int) -> Place:
        return Place(self.name, line, "", self.lines[line - 1].strip())

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node


def nearest(event: Event, kinds: tuple[str, ...], place: Place | None = None) -> Suspect | None:
    found = suspects(event, place)
    return next((suspect for suspect in found if suspect.kind in kinds), None)


def suspects(event: Event, place: Place | None = None) -> list[Suspect]:
    """What the event's line depends on, nearest first."""
    place = place or event.place
    file = _file_of(event, place)
    if file is None or place is None:
        return []
    queue = deque((file, node) for node in _statement_at(file, place.line))
    seen: set[tuple[str, str]] = set()
    found = []
    while queue:
        file, root = queue.popleft()
        for node in _order_bearing(root):
            if kind := _kind(file, node):
                found.append(Suspect(kind, file.place(getattr(node, "lineno", 1))))
            name = _name(node)
            if name and (file.name, name) not in seen:
                seen.add((file.name, name))
                queue.extend(_sources(file, name))
    return found


def later_slices(event: Event) -> list[str]:
    """Each later subscript of what the event's line draws or shuffles, and each `[~it]`."""
    place = event.site.user
    file = _file_of(event, place)
    if file is None or place is None:
        return []
    nodes = [node for node in ast.walk(file.tree) if getattr(node, "lineno", 0) >= place.line]
    statements = [node for node in ast.walk(file.tree) if isinstance(node, (ast.Assign, ast.Expr))]
    names: set[str] = set()
    for statement in (statement for statement in statements if _spans(statement, place.line)):
        bound = getattr(statement, "targets", None) or getattr(statement.value, "args", [])
        names.update(name for target in bound for name in _targets(target))

    loops = (node for node in nodes if isinstance(node, ast.For) and node.lineno == place.line)
    names.update(name for loop in loops for name in _targets(loop.target))

    def holds_draw(node: ast.AST) -> bool:
        return any(
            _name(part) in names or (isinstance(part, ast.Call) and part.lineno == place.line)
            for part in ast.walk(node)
        )

    derived = [node for node in nodes if isinstance(node, ast.Assign) and holds_draw(node.value)]
    names.update(filter(None, (_name(target) for node in derived for target in node.targets)))
    return [
        ast.unparse(node.slice)
        for node in nodes
        if isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Load)
        and (holds_draw(node.value) or (_is_negation(node.slice) and holds_draw(node.slice)))
    ]


def _is_negation(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Invert)


def _file_of(event: Event, place: Place | None) -> _File | None:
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


def _parse(path: Path, name: str) -> _File | None:
    try:
        return _parse_text(path, name, path.read_bytes()) if path.is_file() else None
    except (OSError, SyntaxError, ValueError, RecursionError):
        return None


@functools.lru_cache(maxsize=64)
def _parse_text(path: Path, name: str, content: bytes) -> _File:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(content)
    lines = [line.decode("utf-8-sig", "replace") for line in content.splitlines()]
    file = _File(name, path, lines, tree)
    for node in ast.walk(tree):
        file.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
    for node in ast.walk(tree):
        for bound, value in _bindings(file, node):
            file.sources.setdefault(bound, []).append(value)
        if isinstance(node, ast.Call) and _name(node.func) in _STARTERS:
            handed = [*node.args, *(keyword.value for keyword in node.keywords)]
            file.concurrent.update(filter(None, map(_name, handed)))
    return file


def _name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) and node.id != "self" else None


def _targets(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (ast.Tuple, ast.List)):
        for element in node.elts:
            yield from _targets(element)
    elif isinstance(node, (ast.Subscript, ast.Starred)):
        yield from _targets(node.value)
    elif name := _name(node):
        yield name


def _bindings(file: _File, node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    targets: list[ast.expr] = []
    values: list[ast.AST] = []
    match node:
        case ast.Assign():
            targets, values = node.targets, [node.value, *_loops_around(file, node)]
        case ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            targets, values = [node.target], [node.value, *_loops_around(file, node)]
        case ast.For() | ast.comprehension():
            targets, values = [node.target], [node.iter]
        case ast.Call(func=ast.Attribute(attr=method, value=owner)) if method in _MUTATORS:
            targets, values = [owner], [node, *_loops_around(file, node)]
        case ast.FunctionDef() | ast.ClassDef():
            yield node.name, node
        case ast.ImportFrom():
            yield from ((alias.asname or alias.name, node) for alias in node.names)
    for target in targets:
        yield from ((name, value) for name in _targets(target) for value in values)


def _loops_around(file: _File, node: ast.AST) -> list[ast.AST]:
    return [outer.iter for outer in file.enclosing(node) if isinstance(outer, ast.For)]


def _sources(file: _File, name: str) -> Iterator[tuple[_File, ast.AST]]:
    for node in file.sources.get(name, []):
        if isinstance(node, ast.ImportFrom):
            relative = Path(*(node.module or "").split(".")).as_posix() + ".py"
            shown = (Path(file.name).parent / relative).as_posix()
            if other := _parse(file.path.parent / relative, shown):
                yield from ((other, found) for found in other.sources.get(name, []))
        else:
            yield file, node
    for function in file.parents:  # an argument's values are at the calls
        if isinstance(function, _Function) and name in [a.arg for a in function.args.args]:
            owner = file.parents[function]
            called = getattr(owner, "name", "") if function.name == "__init__" else function.name
            calls = (node for node in file.parents if isinstance(node, ast.Call))
            for call in (call for call in calls if _name(call.func) == called):
                yield from ((file, value) for value in (*call.args, *call.keywords))


def _spans(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def _statement_at(file: _File, line: int) -> list[ast.AST]:
    spanning = [n for n in ast.walk(file.tree) if isinstance(n, ast.stmt) and _spans(n, line)]
    if not spanning:
        return []
    statement = spanning[-1]
    head = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
    return [*head, *_loops_around(file, statement)]


def _order_bearing(root: ast.AST) -> Iterator[ast.AST]:
    """The nodes beneath `root`, but for those whose order is thrown away."""
    stack = [root]
    while stack:
        node = stack.pop()
        if _forgets_order(node):
            continue
        yield node
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)):
            stack.append(node.left)
        else:
            stack.extend(ast.iter_child_nodes(node))


def _forgets_order(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or _name(node.func) not in _FORGET_ORDER:
        return False
    return not any(keyword.arg == "key" for keyword in node.keywords)  # ties keep their order


def _kind(file: _File, node: ast.AST) -> str | None:
    if isinstance(node, (ast.Set, ast.SetComp)):
        return "set"
    if isinstance(node, ast.BinOp) and isinstance(node.left, ast.Call):
        return "set" if _name(node.left.func) in ("keys", "items") else None
    if isinstance(node, ast.keyword) and node.arg == "key":
        return "hash" if _name(node.value) in ("hash", "id") else None
    if not isinstance(node, ast.Call):
        return None
    name = _name(node.func) or ""
    if name in _MUTATORS:
        functions = (outer.name for outer in file.enclosing(node) if isinstance(outer, _Function))
        return "thread" if next(functions, None) in file.concurrent else None
    if name in ("set", "id", "hash") and not isinstance(node.func, ast.Name):
        return None
    return _KIND_OF_CALL.get(name)
