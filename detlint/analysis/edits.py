"""Builds edits that touch only the characters concerned.

editor.set_keyword(call, "generator", "g")   # randn(3) becomes randn(3, generator=g)
"""

from dataclasses import dataclass
from functools import cached_property

import libcst as cst

from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.from_ast import Parsed
from detlint.analysis.syntax.layout import Layout
from detlint.analysis.syntax.nodes import argument
from detlint.analysis.syntax.spans import Span
from detlint.analysis.syntax.tree import Tree

_ATOMS = (cst.Name, cst.Attribute, cst.Call, cst.Subscript)


@dataclass(frozen=True, order=True)
class Edit:
    """Replaces the characters from `start` up to `end` of the analysed text."""

    start: int
    end: int
    content: str


class Editor:
    """The text and place of a node, and edits to it."""

    def __init__(self, parsed: Parsed, tree: Tree, names: Names) -> None:
        self.source = parsed.text
        self.layout = Layout(parsed, tree)
        self._tree = tree
        self._names = names

    def span(self, node: cst.CSTNode) -> Span:
        return self.layout.span(node)

    def outer_span(self, node: cst.BaseExpression) -> Span:
        """The span with the parentheses around it."""
        written, positions = self.layout.written(node)
        return positions.outer_span(written)

    def has_parentheses(self, node: cst.BaseExpression) -> bool:
        return self.span(node) != self.outer_span(node)

    def text(self, node: cst.BaseExpression) -> str:
        """The node's source, with its parentheses."""
        return self.source[slice(*self.outer_span(node))]

    def operand(self, node: cst.BaseExpression) -> str:
        """The node's source, in a form that can stand beside any operator."""
        whole = isinstance(node, (*_ATOMS, cst.BaseNumber)) or self.has_parentheses(node)
        return self.text(node) if whole else f"({self.text(node)})"

    def location(self, node: cst.CSTNode) -> tuple[int, int]:
        """The row and column at which it starts, both from 1."""
        return self.layout.location(self.span(node).start)

    def row(self, node: cst.CSTNode) -> int:
        return self.location(node)[0]

    def replace(self, node: cst.CSTNode, content: str) -> Edit:
        return Edit(*self.span(node), content)

    def wrap(self, node: cst.BaseExpression, before: str, after: str) -> tuple[Edit, Edit]:
        start, end = self.span(node)
        return Edit(start, start, before), Edit(end, end, after)

    def append(self, node: cst.CSTNode, content: str) -> Edit:
        end = self.span(node).end
        return Edit(end, end, content)

    def method_span(self, call: cst.Call) -> Span:
        """The `.method(...)` that ends a chain."""
        dot = self.source.rindex(".", 0, self.span(call.func).end)
        return Span(dot, self.span(call).end)

    def remove_method(self, call: cst.Call) -> Edit:
        start, end = self.method_span(call)
        line_start, line_end = self.line_start(start), self.line_end(end)
        if not self.source[line_start:start].strip() and not self.source[end:line_end].strip():
            inside_chain = self._tree.call_on(call) is not None
            return Edit(line_start, line_end, "") if inside_chain else Edit(start, end, "")
        return Edit(start, end, "")

    def set_keyword(self, call: cst.Call, keyword: str, value: str) -> tuple[Edit, ...]:
        """Passes `keyword=value`, in place of what the call gives for it now."""
        if given := argument(call, keyword):
            return (self.replace(given, value),)
        if not call.args:
            end = self.span(call).end - 1
            return (Edit(end, end, f"{keyword}={value}"),)
        last = call.args[-1].value
        if isinstance(last, cst.GeneratorExp) and not self.has_parentheses(last):
            return self.wrap(last, "(", f"), {keyword}={value}")
        return self._add_item(
            Span(self.span(call.args[-1]).start, self.outer_span(last).end), f"{keyword}={value}"
        )

    def add_parameter(self, function: cst.FunctionDef, parameter: str) -> tuple[Edit, ...]:
        """Adds a required parameter that callers pass by keyword. No edits if there is a `/`."""
        written, positions = self.layout.written(function)
        params = written.params
        if params.posonly_params:
            return ()
        starred = isinstance(params.star_arg, (cst.Param, cst.ParamStar))
        if not starred and any(each.default for each in params.params):
            parameter = f"*, {parameter}"
        given = [*params.params, params.star_arg, *params.kwonly_params]
        if last := next((each for each in given[::-1] if isinstance(each, cst.Param)), None):
            final = last.default or (last.annotation.annotation if last.annotation else last.name)
            end = positions.outer_span(final).end
            return self._add_item(Span(positions.span(last).start, end), parameter)
        title = positions.span(written.type_parameters or written.name)
        start = self.source.index("(", title.end) + 1
        return (Edit(start, start, parameter + ", " * bool(params.star_kwarg)),)

    def _add_item(self, last: Span, item: str) -> tuple[Edit, ...]:
        """Adds to a list in brackets: on new lines if it has one item a line."""
        start, end = last
        indent = self.source[self.line_start(start) : start]
        rest = self.source[end : self.line_end(end)].partition("#")[0].strip()
        if not indent.strip() and rest == ",":
            at = self.line_end(end)
            return (Edit(at, at, f"{indent}{item},\n"),)
        return (Edit(end, end, f", {item}"),)

    def line_start(self, offset: int) -> int:
        return self.source.rfind("\n", 0, offset) + 1

    def line_end(self, offset: int) -> int:
        """The offset after the line break."""
        return self.source.find("\n", offset) + 1 or len(self.source)

    def indent_of(self, statement: cst.CSTNode) -> str:
        start = self.span(statement).start
        return self.source[self.line_start(start) : start]

    def indent_step(self, loop: cst.For) -> str:
        """By how much this file indents a block."""
        return self.indent_of(loop.body.body[0]).removeprefix(self.indent_of(loop))

    def lines_of(self, statement: cst.CSTNode) -> Span:
        """The whole lines that a statement takes up, with a comment at their end."""
        start, end = self.span(statement)
        return Span(self.line_start(start), self.line_end(end))

    def insert_before(self, statement: cst.CSTNode, *lines: str) -> Edit:
        at, indent = self.lines_of(statement).start, self.indent_of(statement)
        return Edit(at, at, "".join(f"{indent}{line}\n" for line in lines))

    def insert_after(self, statement: cst.CSTNode, *lines: str) -> Edit:
        at, indent = self.lines_of(statement).end, self.indent_of(statement)
        if not self.source.endswith("\n", 0, at):
            return Edit(at, at, "".join(f"\n{indent}{line}" for line in lines))
        return Edit(at, at, "".join(f"{indent}{line}\n" for line in lines))

    def holds_comment(self, span: Span) -> bool:
        return "#" in self.source[slice(*span)] and any(
            span.start <= comment.start < span.end for comment in self.layout.comments
        )

    def is_free(self, name: str, scope: cst.CSTNode) -> bool:
        """Whether a new variable of this name would clash with nothing in `scope`."""
        return not (self._names.spelled(name, scope) or self._names.bindings.in_scope(scope, name))

    def module_name(
        self, module: str, at: cst.CSTNode, alias: str | None = None
    ) -> tuple[str, tuple[Edit, ...]] | None:
        """How to spell `module` at a node, and the import to add if it needs one."""
        bindings = self._names.bindings
        for binding in self._imports.get(module, ()):
            if bindings.owner(binding.name, at) is binding.scope:
                same = bindings.in_scope(binding.scope, binding.name)
                deferred = self._tree.function_of(at) is not self._tree.function_of(binding.site)
                ready = deferred or self._tree.order(binding.site) < self._tree.order(at)
                guarded = any(self._tree.conditions_of(binding.site))
                if ready and not guarded and all(each.imported == module for each in same):
                    return binding.name, ()
        name = alias or module
        taken = [each for each in bindings.all if each.name == name and each.imported != module]
        starred = bindings.star_imports and self._names.is_mentioned(name)
        if taken or starred or not (place := self._import_place(at)):
            return None
        statement = f"import {module} as {alias}" if alias else f"import {module}"
        return name, (self.insert_after(place, statement),)

    @cached_property
    def _imports(self) -> dict[str | None, list[Binding]]:
        found: dict[str | None, list[Binding]] = {}
        for binding in self._names.bindings.all:
            found.setdefault(binding.imported, []).append(binding)
        return found

    def _import_place(self, at: cst.CSTNode) -> cst.CSTNode | None:
        """The last of the imports that open the file."""
        module, place = self._tree.module, None
        for binding in self._names.bindings.all:
            line = self._tree.parent(binding.site)
            if binding.origin is Origin.IMPORT and self._tree.parent(line) is module:
                place = line
            elif place or self._tree.order(binding.site) > self._tree.order(at):
                break
        return place if place and self._tree.order(place) < self._tree.order(at) else None
