"""All that is known about one file. Each part does its work when a rule first asks.

for call in context.calls.to("torch.randn"):
    if context.hot_paths.of(call): ...
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

from detlint.analysis.edits import Editor
from detlint.analysis.randomness.draws import Draws
from detlint.analysis.randomness.seedings import Seedings
from detlint.analysis.semantic.calls import Calls
from detlint.analysis.semantic.dataflow import Flow
from detlint.analysis.semantic.loader_calls import LoaderCalls
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.outside import Elsewhere, Outside
from detlint.analysis.semantic.roles import Roles
from detlint.analysis.syntax.from_ast import Parsed
from detlint.analysis.syntax.tree import Tree
from detlint.analysis.training.compiled import CompiledCode
from detlint.analysis.training.hot_paths import HotPaths
from detlint.analysis.training.loops import Loops
from detlint.analysis.training.rare_branches import RareBranches
from detlint.analysis.values.effects import Effects
from detlint.analysis.values.infer import Values

Question = TypeVar("Question", bound=Callable[..., Any])
_ALONE = Outside()


@dataclass(frozen=True)
class RuleOptions:
    """The settings that rules can see."""

    torch_version: tuple[int, int] = (2, 4)
    hot_functions: tuple[str, ...] = ()
    seed_functions: tuple[str, ...] = ()
    flag_weight_init: bool = False


class Context:
    """What a rule can ask about a file."""

    def __init__(self, parsed: Parsed, options: RuleOptions, outside: Outside = _ALONE) -> None:
        self.options = options
        self.tree = Tree(parsed.module)
        self.names = Names(self.tree)
        self.calls = Calls(self.tree, self.names)
        self.flow = Flow(self.tree, self.names, self.calls)
        self.loaders = LoaderCalls(self.tree, self.names, self.calls)
        self.compiled = CompiledCode(self.tree, self.names, self.calls)
        self.editor = Editor(parsed, self.tree, self.names)
        self.rare_branches = RareBranches(self.tree, self.names)
        self._connect(outside)

    def with_outside(self, outside: Outside) -> "Context":
        """The same file among others. All that cannot depend on them is shared."""
        if outside == self._outside:
            return self
        connected = copy(self)
        connected._connect(outside)
        return connected

    def _connect(self, outside: Outside) -> None:
        options, self._outside = self.options, outside
        self.answers: dict[tuple[object, ...], object] = {}  # see `once_per_file`
        self.elsewhere = Elsewhere(outside, self.tree)
        self.roles = Roles(self.tree, self.names, self.elsewhere)
        self.values = Values(self.tree, self.names, self.calls, self.roles, self.elsewhere)
        self.effects = Effects(self.values, self.flow)
        self.draws = Draws(self.values, self.flow, self.loaders)
        self.loops = Loops(self.values)
        self.hot_paths = HotPaths(
            self.values, self.loops, self.rare_branches, options.hot_functions
        )
        self.seedings = Seedings(self.values, options.seed_functions)


def once_per_file(question: Question) -> Question:
    """Remembers the answers of a function whose positional arguments end in the `Context`."""

    @wraps(question)
    def remembered(*arguments: Any) -> Any:
        answers, key = arguments[-1].answers, (question, *arguments[:-1])
        if key not in answers:
            answers[key] = question(*arguments)
        return answers[key]

    return cast(Question, remembered)
