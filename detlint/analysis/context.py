"""All that is known about one file. Each part does its work when a rule first asks."""

from detlint.analysis.bare_tree import Parsed
from detlint.analysis.calls import Calls
from detlint.analysis.captured import Captured
from detlint.analysis.draws import Draws
from detlint.analysis.editing import Editor
from detlint.analysis.flow import Flow
from detlint.analysis.heat import Heat
from detlint.analysis.inference import Values
from detlint.analysis.loops import Loops
from detlint.analysis.names import Names
from detlint.analysis.roles import Roles
from detlint.analysis.seedings import Seedings
from detlint.analysis.timeline import Timeline
from detlint.analysis.tree import Tree
from detlint.rule import RuleOptions


class Context:
    def __init__(self, parsed: Parsed, options: RuleOptions) -> None:
        self.options = options
        self.answers: dict[tuple[object, ...], object] = {}  # see `once_per_file`
        self.tree = Tree(parsed.module)
        self.names = Names(self.tree)
        self.calls = Calls(self.tree, self.names)
        self.roles = Roles(self.tree, self.names)
        self.flow = Flow(self.tree, self.names, self.calls)
        self.values = Values(self.tree, self.names, self.calls, self.roles)
        self.draws = Draws(self.values, self.flow)
        self.loops = Loops(self.values)
        self.heat = Heat(self.values, self.loops, options.hot_functions)
        self.seedings = Seedings(self.values, options.seed_functions)
        self.timeline = Timeline(self)
        self.captured = Captured(self.tree, self.names, self.calls)
        self.editor = Editor(parsed, self.tree, self.names)
