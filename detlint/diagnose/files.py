"""The user's files as a traced process ran them, each with its static analysis."""

import functools
from collections.abc import Iterator
from pathlib import PurePosixPath

import libcst as cst

from detlint.analysis.context import Context, RuleOptions
from detlint.analysis.syntax.from_ast import Parsed
from detlint.analysis.syntax.lexing import logical_lines
from detlint.analysis.syntax.spans import Positions
from detlint.lint import limits
from detlint.lint.parsing import on_deep_stack, parse
from detlint.lint.source import Lines, UnreadableError
from detlint.runtime.store.layout import Place
from detlint.runtime.store.sources import source_around, source_text
from detlint.runtime.store.trace import Process

_STATEMENTS = (cst.BaseSmallStatement, cst.BaseCompoundStatement)


class SourceFile:
    """One parsed file, with the way from a line to its nodes and back."""

    def __init__(self, name: str, text: str) -> None:
        module = parse(text)
        self.name = name
        self.context = Context(Parsed(module, text), RuleOptions())
        self._positions = Positions(module, text)
        self._lines = Lines(text)
        self._texts = text.split("\n")

    def place(self, node: cst.CSTNode) -> Place:
        """The line on which `node` begins."""
        line = self._lines.location(self._positions.span(node).start).row
        return Place(self.name, line, "", self._texts[line - 1].strip())

    def spans(self, node: cst.CSTNode, line: int) -> bool:
        first, last = (self._lines.location(at).row for at in self._positions.span(node))
        return first <= line <= last

    def statements_at(self, line: int) -> list[cst.CSTNode]:
        """Those that begin on the line, or else the innermost one that holds it."""
        found = [each for each in self._statements if self.spans(each, line)]
        return [each for each in found if self.place(each).line == line] or found[-1:]

    def expressions_at(self, line: int) -> list[cst.BaseExpression]:
        """The outermost expressions of those statements, without the bodies of compound ones."""
        return [
            part
            for statement in self.statements_at(line)
            for part in self.context.tree.operands(statement)
            if not self._in_body(part, statement)
        ]

    def _in_body(self, node: cst.CSTNode, statement: cst.CSTNode) -> bool:
        lineage = self.context.tree.lineage(node)
        return next(up for _, up in lineage if isinstance(up, _STATEMENTS)) is not statement

    @functools.cached_property
    def _statements(self) -> list[cst.CSTNode]:
        tree = self.context.tree
        return [node for node in tree.subtree(tree.module) if isinstance(node, _STATEMENTS)]


def file_at(process: Process, place: Place | None) -> SourceFile | None:
    """None unless the file's text is at hand, and says at `place` what it said when it ran."""
    return place and parsed_file(place.file, source_around(process, place))


def files_of(process: Process) -> list[SourceFile]:
    """Those in which this process, or one that started it, has a site."""
    places: dict[str, Place] = {}
    for owner in _lineage(process):
        for site in owner.sites:
            lines = (site.user, site.loader and site.loader.place, *site.callers)
            places.update({line.file: line for line in lines if line and line.text})
    return [file for _, place in sorted(places.items()) if (file := file_at(process, place))]


def imported_file(process: Process, importer: SourceFile, module: str) -> SourceFile | None:
    """The user's file behind a dotted name, which has leading dots if the import is relative."""
    folder = PurePosixPath(importer.name).parent
    roots = [folder, *folder.parents, PurePosixPath("src")]
    if dots := len(module) - len(module.lstrip(".")):
        roots = roots[dots - 1 : dots]
    for root in roots:
        stem = root.joinpath(*module.split("."))
        for name in (f"{stem}.py", str(stem / "__init__.py")):
            if file := parsed_file(name, source_text(process, name)):
                return file
    return None


def _lineage(process: Process | None) -> Iterator[Process]:
    while process is not None:
        yield process
        process = process.parent


@functools.lru_cache(maxsize=64)
def parsed_file(name: str, text: str | None) -> SourceFile | None:
    if text is None:
        return None
    try:
        limits.enforce_size(text)
        limits.enforce_nesting(text, logical_lines(text))
        return on_deep_stack(lambda: SourceFile(name, text))
    except UnreadableError:
        return None
