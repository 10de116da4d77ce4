"""What a rule and a finding are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.semantic.outside import Link

Severity = Literal["warning", "error"]


@dataclass(frozen=True)
class Fix:
    """Edits that are made together. Safe only if every value stays the same, bit for bit."""

    message: str
    edits: tuple[Edit, ...]
    safe: bool = False


@dataclass(frozen=True)
class Finding:
    node: cst.CSTNode
    message: str  # the consequence
    help: str  # the action
    fix: Fix | None = None
    related: tuple[Link, ...] = ()  # the way to its cause, through other files


class Rule(ABC):
    """One kind of mistake. The docstring of a subclass is its page in `detlint explain`.

    The tests run every example, and the first of each kind is shown to users. In `flagged`, the
    lines to be reported end in `# here`. `fixed` pairs code with what `--unsafe-fixes` makes of it.
    """

    code: ClassVar[str]
    name: ClassVar[str]
    severity: ClassVar[Severity] = "warning"
    opt_in: ClassVar[bool] = False

    flagged: ClassVar[tuple[str, ...]]
    clean: ClassVar[tuple[str, ...]]
    fixed: ClassVar[tuple[tuple[str, str], ...]] = ()

    @abstractmethod
    def check(self, context: Context) -> Iterator[Finding]: ...


class EngineRule(Rule):
    """A rule that the engine reports itself, because it is not about the syntax tree."""

    def check(self, context: Context) -> Iterator[Finding]:
        return iter(())
