"""Lines that read back a time. Loggers pass times through tensors, to average or gather them."""

import ast
import weakref

import numpy as np

from detlint.runtime.compare import source
from detlint.runtime.compare.source_index import File, bound_names, file_of, name_of
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.trace import Array, Process

_READS = ("item", "numpy", "tolist")
_CONSTRUCTORS = ("DoubleTensor", "FloatTensor", "Tensor", "as_tensor", "tensor")
_DEEPEST = 4

_found: "weakref.WeakKeyDictionary[Process, frozenset[Place]]" = weakref.WeakKeyDictionary()


def is_timing(process: Process, rows: Array) -> Array:
    lines = timing_lines(process)
    return process.by_site(rows, lambda site: site.user in lines)


def timing_lines(process: Process) -> frozenset[Place]:
    if process not in _found:
        _found[process] = _find(process)
    return _found[process]


def _find(process: Process) -> frozenset[Place]:
    """They read a tensor that was just built from Python's numbers, a clock's among them.

    Whatever else went into it has left torch before, and was compared then.
    """
    rows = process.rows(Kind.READBACK)
    _, firsts = np.unique(process.events["site"][rows], return_index=True)
    found = set()
    for read in process.each(rows[firsts]):
        place = read.site.user
        file = file_of(read, place)
        if place and file and _reads_python_data(file, place.line):
            found.update([place] if source.nearest(read, ("clock",)) else [])
    return frozenset(found)


def _reads_python_data(file: File, line: int) -> bool:
    for node in (node for part in file.statement_at(line) for node in ast.walk(part)):
        match node:
            case (
                ast.Call(func=ast.Name(id="float"), args=[read]) | ast.FormattedValue(value=read)
            ) if _is_built_here(file, read, _DEEPEST):
                return True
            case ast.Attribute(value=read) if node.attr in _READS:
                if _is_built_here(file, read, _DEEPEST):
                    return True
    return False


def _is_built_here(file: File, node: ast.AST, depth: int) -> bool:
    match node:
        case ast.Call(func=function) if name_of(function) in _CONSTRUCTORS:
            return True
        case (
            ast.Call(func=ast.Attribute(value=inner))
            | ast.Subscript(value=inner)
            | ast.BinOp(left=inner, op=ast.Div())
        ):
            return _is_built_here(file, inner, depth)
        case ast.Name(id=name) if depth:
            scope = _scope(file, node)
            earlier = [
                assignment
                for assignment in ast.walk(scope)
                if isinstance(assignment, ast.Assign)
                and assignment.lineno < node.lineno
                and _scope(file, assignment) is scope
                and any(name in bound_names(target) for target in assignment.targets)
            ]
            last = max(earlier, key=lambda assignment: assignment.lineno, default=None)
            return last is not None and _is_built_here(file, last.value, depth - 1)
    return False


def _scope(file: File, node: ast.AST) -> ast.AST:
    return next((n for n in file.enclosing(node) if isinstance(n, ast.FunctionDef)), file.tree)
