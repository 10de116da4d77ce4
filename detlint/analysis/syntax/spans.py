"""Where each node that libcst has parsed lies in the text. It costs as much as the parse."""

from typing import Any, NamedTuple

import libcst as cst
from libcst._nodes.internal import CodegenState


class Span(NamedTuple):
    """A range of offsets in a file's text."""

    start: int
    end: int


class _Extent:
    """Records the part of a node that libcst marks as its own, without spaces and parentheses."""

    __slots__ = ("end_node", "node", "start", "start_node", "state")

    def __init__(self, state: "_Follower", node: Any, start_node: Any, end_node: Any) -> None:
        self.state, self.node, self.start_node, self.end_node = state, node, start_node, end_node

    def __enter__(self) -> None:
        self.start = len(self.state.tokens)

    def __exit__(self, *_: object) -> None:
        ranges = self.state.own
        start = self.start if self.start_node is None else ranges[id(self.start_node)][0]
        end = len(self.state.tokens) if self.end_node is None else ranges[id(self.end_node)][1]
        ranges[id(self.node)] = (start, end)


class _Follower(CodegenState):
    """Notes which of the generated tokens belong to each node."""

    def __init__(self, module: cst.Module) -> None:
        super().__init__(module.default_indent, module.default_newline)
        self.own: dict[int, tuple[int, int]] = {}
        self._starts: list[int] = []

    def before_codegen(self, node: cst.CSTNode) -> None:
        self._starts.append(len(self.tokens))

    def after_codegen(self, node: cst.CSTNode) -> None:
        self.own.setdefault(id(node), (self._starts.pop(), len(self.tokens)))

    def record_syntactic_position(  # type: ignore[override]
        self, node: cst.CSTNode, *, start_node: Any = None, end_node: Any = None
    ) -> _Extent:
        return _Extent(self, node, start_node, end_node)

    def pop_trailing_newline(self) -> None:
        """Keeps the token, so that every recorded range stays valid."""


def _find_tokens(tokens: list[str], text: str) -> list[Span]:
    """Each token's place in the real text, whose spacing libcst does not always reproduce."""
    spans, cursor = [], 0
    for token in tokens:
        if text.startswith(token, cursor):
            start = cursor
        elif (token := token.strip()) and (found := text.find(token, cursor)) >= 0:
            start = found
        else:
            start, token = cursor, ""
        cursor = start + len(token)
        spans.append(Span(start, cursor))
    return spans


class Positions:
    """The spans of the nodes of one parse."""

    def __init__(self, module: cst.Module, text: str, shift: int = 0) -> None:
        """`shift` is where `text` starts in its file."""
        follower = _Follower(module)
        module._codegen(follower)
        self._ranges = follower.own
        self._tokens = [*_find_tokens(follower.tokens, text), Span(len(text), len(text))]
        self._module, self._text, self._shift = module, text, shift  # ids need their nodes alive

    def span(self, node: cst.CSTNode) -> Span:
        first, after = self._ranges[id(node)]
        start = self._tokens[first].start
        end = max(start, self._tokens[after - 1].end)
        while start < end and self._text[start].isspace():
            start += 1
        return Span(start + self._shift, end + self._shift)

    def outer_span(self, node: cst.BaseExpression) -> Span:
        """The span with the parentheses around it."""
        if not node.lpar:
            return self.span(node)
        return Span(self.span(node.lpar[0]).start, self.span(node.rpar[-1]).end)
