"""What a rule and a finding are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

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
class ProjectFix:
    """Edits in several files, which are made together or not at all. It is never safe."""

    message: str
    edits: Mapping[str, tuple[Edit, ...]]  # by path; offsets are into that file's `editor.source`


class ProjectFiles(Protocol):
    """The files that a fix may edit, with unsaved edits and earlier fixes in them."""

    path: str  # of the finding's own file, from the project's root

    def context(self, path: str) -> Context | None:
        """It may cost a parse. Nothing for a notebook, or a file that cannot be read or edited."""


@dataclass(frozen=True)
class Finding:
    node: cst.CSTNode
    message: str  # the consequence
    help: str  # the action
    fix: Fix | None = None
    related: tuple[Link, ...] = ()  # the way to its cause, through other files
    # Called only for a finding that is reported and has no `fix`.
    project_fix: Callable[[ProjectFiles], ProjectFix | None] | None = None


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
