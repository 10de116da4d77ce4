"""Where the nodes of a tree lie in the text, and how they are punctuated."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import cast

import libcst as cst

from detlint.analysis.syntax.from_ast import Parsed
from detlint.analysis.syntax.from_ast_expressions import NeedsLibcstError
from detlint.analysis.syntax.lexing import landmarks
from detlint.analysis.syntax.spans import Positions, Span
from detlint.analysis.syntax.tree import Node, Tree

REJECTIONS = (
    cst.ParserSyntaxError,
    cst.CSTValidationError,
    cst.CSTLogicError,
    SyntaxError,
    ValueError,
)
_HEADER = "if 1:\n"  # lets an indented statement be parsed alone


class Layout:
    """Does nothing until it is asked, and then only for the statement in question."""

    def __init__(self, parsed: Parsed, tree: Tree) -> None:
        self._text, self._rows, self._tree = parsed.text, parsed.rows, tree
        self._places, self._is_ascii = parsed.places, parsed.text.isascii()
        self._written: dict[int, tuple[cst.CSTNode, Positions]] = {}

    def span(self, node: cst.CSTNode) -> Span:
        """Without the parentheses around it."""
        if place := self._places.get(id(node)):
            first_row, first_byte, last_row, last_byte = place
            return Span(self._offset(first_row, first_byte), self._offset(last_row, last_byte))
        written, positions = self.written(node)
        return positions.span(written)

    def written(self, node: Node) -> tuple[Node, Positions]:
        """The node with all its punctuation and labels, and the positions of those."""
        if not self._rows:
            return node, self._whole
        if id(node) not in self._written:
            around: list[cst.CSTNode] = [node, *(parent for _, parent in self._tree.lineage(node))]
            self._parse(next(each for each in around if id(each) in self._rows))
        return cast(tuple[Node, Positions], self._written[id(node)])

    def location(self, offset: int) -> tuple[int, int]:
        row = bisect_right(self._row_starts, offset)
        return row, offset - self._row_starts[row - 1] + 1

    @cached_property
    def comments(self) -> list[Span]:
        return [Span(*each.span()) for each in landmarks(self._text) if each.group()[0] == "#"]

    @cached_property
    def _whole(self) -> Positions:
        return Positions(self._tree.module, self._text)

    @cached_property
    def _row_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self._text.split("\n"))]

    def _offset(self, row: int, byte: int) -> int:
        start = self._row_starts[row - 1]
        if self._is_ascii or (before := self._text[start : start + byte]).isascii():
            return start + byte
        return start + len(before.encode()[:byte].decode())

    def _parse(self, statement: cst.CSTNode) -> None:
        tree, (first, last) = self._tree, self._rows[id(statement)]
        start, end = self._row_starts[first - 1], self._row_starts[last]
        header = "" if tree.parent(statement) is tree.module else _HEADER
        text = header + self._text[start:end]
        try:
            module = cst.parse_module(text)
        except REJECTIONS as error:
            raise NeedsLibcstError from error
        ours, theirs = tree.subtree(statement), Tree(module).subtree(module)
        # The module, then `If`, its test and its block, come before the statement.
        theirs = theirs[(statement is not tree.module) + 3 * bool(header) :]
        if list(map(_kind, ours)) != list(map(_kind, theirs)):
            raise NeedsLibcstError
        positions = Positions(module, text, shift=start - len(header))
        for node, written in zip(ours, theirs, strict=True):
            self._written[id(node)] = written, positions


def _kind(node: cst.CSTNode) -> type:
    """Python's parser joins adjacent strings."""
    return cst.BaseString if isinstance(node, cst.BaseString) else type(node)
