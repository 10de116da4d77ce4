"""Looking through the user's source for the set, listing or clock that a line depends on.

This picks the line to show for what the runs have already proved, so it goes by names and may see
more than is there.
"""

import ast
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from detlint.runtime.compare.source_index import (
    MUTATORS,
    File,
    file_of,
    name_of,
)
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

_CALLS = {
    "set": "set frozenset",
    "listing": "glob iglob iterdir listdir rglob scandir walk",
    "completion": "as_completed imap_unordered",
    "clock": "getpid monotonic monotonic_ns now perf_counter perf_counter_ns process_time time "
    "time_ns today utcnow uuid1",
    "entropy": "SystemRandom randbelow randbits token_bytes token_hex urandom uuid4",
    "hash": "hash id",
    "empty": "empty empty_like empty_strided ndarray new_empty",
}
_KIND_OF_CALL = {name: kind for kind, names in _CALLS.items() for name in names.split()}
_ORDERS = ("set", "listing", "completion", "thread")
_FORGET_ORDER = frozenset({"all", "any", "len", "max", "min", "sorted"})


@dataclass(frozen=True)
class Suspect:
    kind: str  # a key of _CALLS, or "thread"
    place: Place


def nearest(event: Event, kinds: tuple[str, ...], place: Place | None = None) -> Suspect | None:
    found = suspects(event, place)
    return next((suspect for suspect in found if suspect.kind in kinds), None)


def suspects(event: Event, place: Place | None = None) -> list[Suspect]:
    """What the event's line depends on, nearest first."""
    return [
        Suspect(kind, _place(file, node))
        for file, node, ordered in _dependencies(event, place or event.place)
        if (kind := _kind(file, node)) and (ordered or kind not in _ORDERS)
    ]


def depends_on(event: Event, line: Place) -> bool:
    return any(
        isinstance(node, ast.Call) and (file.name, node.lineno) == line[:2]
        for file, node, _ in _dependencies(event, event.place)
    )


def sampler_of(draw: Event) -> Place | None:
    """Where the sampler of the draw's loader was built."""
    for file, node, _ in _dependencies(draw, draw.loader.place) if draw.loader else ():
        if isinstance(node, ast.Call) and (name_of(node.func) or "").endswith("Sampler"):
            return _place(file, node)
    return None


def clock_that_ends_a_loop(event: Event) -> Place | None:
    """A `while`, or an `if` that breaks, in the event's file, that reads the clock itself."""
    file = file_of(event, event.place)
    if file is None:
        return None
    for node in ast.walk(file.tree):
        match node:
            case ast.While(test=test) | ast.If(test=test, body=[*_, ast.Break()]):
                if any(_kind(file, part) == "clock" for part in ast.walk(test)):
                    return _place(file, node)
    return None


def learning_rate_setters(event: Event) -> list[Place]:
    """The lines of the event's file that assign to `[...]["lr"]`, or build a scheduler."""
    file = file_of(event, event.place)
    if file is None:
        return []
    return [_place(file, node) for node in ast.walk(file.tree) if _sets_learning_rate(node)]


def _sets_learning_rate(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(slice=ast.Constant(value="lr"), ctx=ast.Store()):
            return True
        case ast.Call():
            return (name_of(node.func) or "").endswith("LR")
    return False


def _place(file: File, node: ast.AST) -> Place:
    return file.place(getattr(node, "lineno", 1))


def _dependencies(event: Event, place: Place | None) -> Iterator[tuple[File, ast.AST, bool]]:
    """Each node that the line's value may come from, and whether its order can reach the line."""
    file = file_of(event, place)
    if file is None or place is None:
        return
    queue = deque((file, node, True) for node in file.statement_at(place.line))
    seen: set[tuple[str, str, bool]] = set()
    while queue:
        file, root, keeps_order = queue.popleft()
        for node, ordered in _beneath(root, keeps_order):
            yield file, node, ordered
            name = name_of(node)
            if name and (file.name, name, ordered) not in seen:
                seen.add((file.name, name, ordered))
                queue.extend((*found, ordered) for found in file.sources(name))


def _beneath(root: ast.AST, ordered: bool) -> Iterator[tuple[ast.AST, bool]]:
    stack = [(root, ordered)]
    while stack:
        node, ordered = stack.pop()
        ordered = ordered and not _forgets_order(node)
        yield node, ordered
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)):
            stack += [(node.left, ordered), (node.comparators[0], False)]
        else:
            stack.extend((child, ordered) for child in ast.iter_child_nodes(node))


def _forgets_order(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or name_of(node.func) not in _FORGET_ORDER:
        return False
    return not any(keyword.arg == "key" for keyword in node.keywords)  # ties keep their order


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, (int, float))


def _kind(file: File, node: ast.AST) -> str | None:
    if isinstance(node, ast.Set) and all(map(_is_number, node.elts)):
        return None  # numbers hash alike in every run
    if isinstance(node, (ast.Set, ast.SetComp)):
        return "set"
    if isinstance(node, ast.BinOp) and isinstance(node.left, ast.Call):
        return "set" if name_of(node.left.func) in ("keys", "items") else None
    if isinstance(node, ast.keyword) and node.arg == "key":
        return "hash" if name_of(node.value) in ("hash", "id") else None
    if not isinstance(node, ast.Call):
        return None
    name = name_of(node.func) or ""
    if name in MUTATORS:
        outers = (outer for outer in file.enclosing(node) if isinstance(outer, ast.FunctionDef))
        return "thread" if next((f.name for f in outers), None) in file.concurrent else None
    if name in ("set", "id", "hash") and not isinstance(node.func, ast.Name):
        return None
    kind = _KIND_OF_CALL.get(name)
    # `queue.empty()` allocates nothing, and `empty(n).normal_()` is filled at once.
    if kind == "empty" and (not node.args or (name_of(file.parents[node]) or "").endswith("_")):
        return None
    return kind
