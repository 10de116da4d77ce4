"""One script or notebook, parsed once for both its summary and its findings."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from detlint.analysis.context import Context, RuleOptions
from detlint.analysis.project.summarise import summarise
from detlint.analysis.semantic.outside import Outside
from detlint.analysis.syntax.from_ast import Parsed, parse_bare
from detlint.analysis.syntax.from_ast_expressions import NeedsLibcstError
from detlint.analysis.syntax.lexing import logical_lines
from detlint.lint import limits
from detlint.lint.documents import Notebook, document_for
from detlint.lint.parsing import parse
from detlint.lint.source import UnreadableError

Result = TypeVar("Result")


class ParsedFile:
    """Raises `UnreadableError` if there is no Python text in it. Use it on a deep stack."""

    def __init__(self, text: str, filename: str, options: RuleOptions) -> None:
        self.document = document_for(text, filename)
        self.problems: list[UnreadableError] = []  # where the Python text cannot be parsed
        self.statements: list[tuple[int, int]] = []
        self._options = options
        self._context: Context | None = None
        try:
            self._parse_what_can_be()
        except UnreadableError as error:
            self.problems = [error]

    @property
    def has_tree(self) -> bool:
        return self._context is not None

    def encoded_summary(self) -> bytes:
        """JSON, on one line: `null` if nothing could be parsed."""
        summary = self._analyse(summarise) if self._context else None
        return json.dumps(summary, separators=(",", ":")).encode()

    def analyse(self, outside: Outside, work: Callable[[Context], Result]) -> Result:
        return self._analyse(lambda alone: work(alone.with_outside(outside)))

    def _analyse(self, work: Callable[[Context], Result]) -> Result:
        assert self._context
        with suppress(NeedsLibcstError):
            return work(self._context)
        text = self.document.python
        self._context = Context(Parsed(parse(text), text), self._options)
        return work(self._context)

    def _parse_what_can_be(self) -> None:
        self._enforce_limits()
        try:
            self._parse()
        except UnreadableError:
            if not isinstance(self.document, Notebook):
                raise
            self.problems = self.document.mask_syntax_errors()
            self.statements = logical_lines(self.document.python)
            self._parse()

    def _enforce_limits(self) -> None:
        text = self.document.python
        limits.enforce_size(text)
        self.statements = logical_lines(text)
        limits.enforce_nesting(text, self.statements)

    def _parse(self) -> None:
        text = self.document.python
        try:
            parsed = parse_bare(text)
        except NeedsLibcstError:
            parsed = Parsed(parse(text), text)
        self._context = Context(parsed, self._options)
