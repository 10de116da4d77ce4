"""What each statement of the user's read and made. Only two extra runs of `verify` record this.

It finds the line at which data parts outside torch and outside every known generator, as it does
in a library's native code.
"""

import ast
import functools
import linecache
import sys
import time
from collections import Counter
from types import FrameType
from typing import Any, NamedTuple

from detlint.runtime.record import device_hashes, frames, patching, tensors, values
from detlint.runtime.record.hashing import hash_bytes
from detlint.runtime.record.recorder import RECORDER, THREAD

_MOST_RUNS = 100  # of one statement; later ones pass unseen
_MOST_PARTS = 2_000  # of one value
_MOST_ITEMS = 1 << 22  # of an array
_MOST_SECONDS = 20.0
_IS_GENERATOR = 0x20  # inspect.CO_GENERATOR, whose frames are entered many times
_now = time.monotonic  # the real one

Hashes = dict[str, int]


class _Statement(NamedTuple):
    """A simple statement, or the heading of a compound one. Names may have dots."""

    line: int
    reads: frozenset[str]
    writes: frozenset[str]


class _Watch:
    """How much has been recorded."""

    def __init__(self) -> None:
        self.runs: Counter[tuple[str, int, bool]] = Counter()
        self.seconds = 0.0


_WATCH = _Watch()


def install() -> None:
    if sys.gettrace() is None:  # a debugger or coverage keeps its place
        sys.settrace(_enter)
        patching.on_undo(lambda: sys.settrace(None))


def _enter(frame: FrameType, event: str, argument: Any) -> "_Follower | None":
    code = frame.f_code
    if frames.OWNERS[code.co_filename] != frames.USER or THREAD.busy or not RECORDER.on:
        return None
    # A comprehension or a lambda is a part of the statement that holds it.
    if _WATCH.seconds > _MOST_SECONDS or (code.co_name[0] == "<" and code.co_name != "<module>"):
        return None
    caller = frame.f_back
    if caller and isinstance(caller.f_trace, _Follower) and not code.co_flags & _IS_GENERATOR:
        patching.guarded(caller.f_trace.passes, caller, frame)
    return _Follower()


class _Follower:
    """Follows one frame from statement to statement."""

    def __init__(self) -> None:
        self._statement: _Statement | None = None
        self._before: Hashes | None = None  # None if this run of it is not recorded
        self._number = 0

    def __call__(self, frame: FrameType, event: str, argument: Any) -> "_Follower":
        if event in ("line", "return") and _WATCH.seconds <= _MOST_SECONDS:
            patching.guarded(self._advance, frame, event == "return", argument)
        return self

    def passes(self, frame: FrameType, callee: FrameType) -> None:
        """What a statement hands to a function may never have had a name before."""
        if self._statement and self._before is not None:
            number = _count(frame, self._statement, is_call=True)
            if number <= _MOST_RUNS:
                self._record(frame, -number, _hashes(dict(callee.f_locals)))

    def _advance(self, frame: FrameType, returns: bool, result: Any) -> None:
        following = None if returns else _statements(frame.f_code.co_filename).get(frame.f_lineno)
        if following is self._statement:
            return
        if self._statement and self._before is not None:
            names, before = self._statement.reads | self._statement.writes, self._before
            after = _hashes(_variables(frame, names))
            made = {
                name: hashed
                for name, hashed in after.items()
                if name in self._statement.writes or hashed != before.get(name)
            }
            if returns and result is not None:
                made.update(_hashes({f"{frame.f_code.co_name}(...)": result}))
            self._record(frame, self._number, made)
        self._statement, self._before = following, None
        if following:
            self._number = _count(frame, following, is_call=False)
            if self._number <= _MOST_RUNS:
                self._before = _hashes(_variables(frame, following.reads))

    def _record(self, frame: FrameType, number: int, made: Hashes) -> None:
        if (made or self._before) and self._statement:
            code = frame.f_code
            place = RECORDER.place((code.co_filename, self._statement.line, code.co_name))
            RECORDER.log.fact("statement", [place, number, self._before, made])


def _count(frame: FrameType, statement: _Statement, is_call: bool) -> int:
    key = frame.f_code.co_filename, statement.line, is_call
    _WATCH.runs[key] += 1
    return _WATCH.runs[key]


@functools.cache
def _statements(filename: str) -> dict[int, _Statement]:
    """By each of their lines. Those that share a line count as one."""
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return {}
    found: dict[int, _Statement] = {}
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt) or hasattr(node, "decorator_list"):
            continue
        heading = [n for n in ast.iter_child_nodes(node) if isinstance(n, (ast.expr, ast.withitem))]
        parts = [part for each in heading for part in ast.walk(each)]
        named = [(ast.unparse(p), type(getattr(p, "ctx", None))) for p in parts if _is_dotted(p)]
        writes = {name for name, use in named if use is ast.Store}
        reads = {name for name, use in named if use is ast.Load or isinstance(node, ast.AugAssign)}
        other = found.get(node.lineno) or _Statement(node.lineno, frozenset(), frozenset())
        statement = _Statement(other.line, other.reads | reads, other.writes | writes)
        last = max((getattr(part, "end_lineno", 0) for part in parts), default=node.lineno)
        found.update(dict.fromkeys(range(other.line, last + 1), statement))
    return found


def _is_dotted(node: ast.AST) -> bool:
    while isinstance(node, ast.Attribute):
        node = node.value
    return isinstance(node, ast.Name)


def _variables(frame: FrameType, names: frozenset[str]) -> dict[str, Any]:
    """No property is run. Not `frames.variables`: Python copies what that drops back in here."""
    own, found = frame.f_locals, {}
    for name in sorted(names):
        root, *path = name.split(".")
        value = own[root] if root in own else frame.f_globals.get(root)
        for attribute in path:
            value = values.attributes(value).get(attribute)
        found[name] = value
    return found


def _hashes(named: dict[str, Any]) -> Hashes:
    """Of those values that hold plain data."""
    started, found = _now(), {}
    for name, value in named.items():
        hashed, pending = [], [value]
        for part in pending:
            if _is_large(part):
                continue
            if type(part) in (set, frozenset) and len(part) > _MOST_PARTS:
                hashed.append(len(part))
            elif (inner := _inner(part, _MOST_PARTS - len(pending))) is not None:
                pending += inner
            elif part is not None and (digest := _digest(part)):
                hashed.append(digest)
        if hashed:
            found[name] = hash_bytes(repr(hashed).encode())
    _WATCH.seconds += _now() - started
    return found


def _digest(value: Any) -> int:
    is_on_device = tensors.is_tensor(value) and tensors.form("", value, "").is_on_accelerator
    if is_on_device and not tensors.is_capturing():
        return device_hashes.digest(value)
    return values.digest(value, _MOST_PARTS)


def _inner(value: Any, most: int) -> list[Any] | None:
    """The first parts of a container, in its order. None for any other value."""
    found: list[Any] | None = None
    for key, item in values.members(value):
        found = found or []
        if len(found) >= most:
            break
        found += [item] if type(key) is int else [key, item]
    return found


def _is_large(value: Any) -> bool:
    if tensors.is_tensor(value):
        return bool(value.numel() > _MOST_ITEMS)
    return values.is_array(value) and value.size > _MOST_ITEMS
