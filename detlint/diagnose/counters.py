"""What the source does with a counter: whether it ends a loop, or decides what a step does."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.conventions import looks_like_logging
from detlint.analysis.syntax.nodes import dotted, last_name, literal, positional
from detlint.diagnose.files import SourceFile
from detlint.runtime.compare.source_facts import LoopEnd

_RANGES = ("range", "trange")
_ORDERINGS = (cst.LessThan, cst.LessThanEqual, cst.GreaterThan, cst.GreaterThanEqual, cst.Equal)


def loop_ends(file: SourceFile, line: int) -> Iterator[LoopEnd]:
    tree = file.context.tree
    for statement in file.statements_at(line)[:1]:
        for loop in tree.loops_around(statement):
            tests = [loop.test] if isinstance(loop, cst.While) else []
            for leaving in tree.within(loop.body, cst.Break, cst.Return):
                tests += (t for t, _ in tree.conditions_of(leaving) if tree.contains(loop, t))
            for test in (part for each in tests for part in tree.within(each, cst.Comparison)):
                if isinstance(test.comparisons[0].operator, _ORDERINGS) and _is_plain(file, test):
                    yield LoopEnd(file.place(test), _names(file, test), is_test=True)
            if isinstance(loop, cst.For) and (target := dotted(loop.target)):
                ranges = (
                    c for c in tree.within(loop.iter, cst.Call) if last_name(c.func) in _RANGES
                )
                for bounds in filter(None, map(positional, ranges)):
                    stop = bounds[min(1, len(bounds) - 1)]
                    if _is_plain(file, stop):
                        yield LoopEnd(
                            file.place(loop), (target, *_names(file, stop)), is_test=False
                        )


def _is_plain(file: SourceFile, node: cst.CSTNode) -> bool:
    """In `range(total - done)` and `step % n == 0`, another count may still mean the same."""
    operations = file.context.tree.within(node, cst.BinaryOperation)
    return not any(
        isinstance(each.operator, cst.Modulo)
        or (isinstance(each.operator, (cst.Add, cst.Subtract)) and literal(each.right) != 1)
        for each in operations
    )


def _names(file: SourceFile, node: cst.CSTNode) -> tuple[str, ...]:
    found = map(dotted, file.context.tree.within(node, cst.Name, cst.Attribute))
    return tuple(filter(None, found))


def decides(file: SourceFile, attribute: str) -> bool:
    """Whether a test that reads the attribute guards anything but the printing of text."""
    tree = file.context.tree
    return any(
        attribute in (each.attr.value for each in tree.within(branch.test, cst.Attribute))
        and not _only_reports(file, branch)
        for branch in tree.all(cst.If)
    )


def _only_reports(file: SourceFile, branch: cst.If) -> bool:
    statements = file.context.tree.within(branch.body, cst.Expr)
    calls = [each.value for each in statements if isinstance(each.value, cst.Call)]
    return bool(calls) and all(looks_like_logging(dotted(call.func) or "") for call in calls)
