"""Which of a variable's bindings can be the one that a given read sees."""

from bisect import bisect_left

import libcst as cst

from detlint.analysis.semantic.scopes import BY_ORDER, Binding, Origin
from detlint.analysis.syntax.nodes import final_statement
from detlint.analysis.syntax.tree import Tree

_BLOCKS = (cst.Module, cst.IndentedBlock, cst.SimpleStatementLine, cst.SimpleStatementSuite)
_ALWAYS_BIND = (
    *(cst.Assign, cst.AnnAssign, cst.AugAssign),
    *(cst.Import, cst.ImportFrom, cst.FunctionDef, cst.ClassDef),
)
# Keeps a variable that is assigned under thousands of tests from costing their square.
MOST_BINDINGS = 32


class Reach:
    """Searches backwards from one read, through the statements that bind its variable."""

    def __init__(self, tree: Tree, bindings: list[Binding]) -> None:
        self._tree = tree
        self._bindings = bindings
        self.found: list[Binding] = []

    def search(self, read: cst.CSTNode, scope: cst.CSTNode) -> bool:
        """Fills `found`, and returns whether every path from the start of `scope` binds."""
        for child, parent in self._tree.lineage(read):
            if parent is scope and type(scope) is not cst.Module:
                break
            if self._before(child, parent):
                return True
        parameters = [each for each in self._bindings[:1] if each.origin is Origin.PARAMETER]
        self.found += parameters
        return bool(parameters)

    def _between(self, start: int, end: int) -> range:
        return range(
            bisect_left(self._bindings, start, key=BY_ORDER),
            bisect_left(self._bindings, end, key=BY_ORDER),
        )

    def _add_all(self, start: int, end: int) -> bool:
        chosen = self._between(start, end)[-MOST_BINDINGS:]
        self.found += [self._bindings[index] for index in chosen]
        return bool(chosen)

    def _before(self, child: cst.CSTNode, parent: cst.CSTNode) -> bool:
        start, here = self._tree.order(parent), self._tree.order(child)
        if type(parent) in _BLOCKS:
            return self._through_block(parent, here)
        if type(parent) is cst.For or type(parent) is cst.While:
            if child is parent.body and self._add_all(start, here):
                return True
            if not isinstance(parent, cst.For) or child is not parent.iter:
                self._through(parent.body)  # what the previous iteration left
            return False
        if type(parent) is cst.If:
            return child is not parent.test and self._add_all(*self._tree.extent(parent.test))
        if type(parent) is cst.With:
            items = self._tree.extent(parent.body)[1], self._tree.extent(parent)[1]
            return self._add_all(start, here) or (child is parent.body and self._add_all(*items))
        if type(parent) in (cst.Try, cst.TryStar, cst.BooleanOperation, cst.Call, cst.Tuple):
            self._add_all(start, here)
        elif type(parent) is cst.IfExp:
            return child is not parent.test and self._add_all(*self._tree.extent(parent.test))
        elif type(parent) in (cst.ExceptHandler, cst.MatchCase):
            return self._add_all(start, here)
        return False

    def _through_block(self, block: cst.CSTNode, end: int) -> bool:
        start = self._tree.order(block) + 1
        while earlier := self._between(start, end):
            if len(self.found) >= MOST_BINDINGS:
                return True
            site = self._bindings[earlier[-1]].site
            statement = next(c for c, parent in self._tree.lineage(site) if parent is block)
            if self._through(statement):
                return True
            end = self._tree.order(statement)
        return False

    def _through(self, node: cst.CSTNode) -> bool:
        """Adds the bindings that outlive `node`, and returns whether it always binds."""
        start, end = self._tree.extent(node)
        if type(node) in _BLOCKS:
            return self._through_block(node, end)
        if type(node) is cst.If:
            branches = [self._through_branch(node.body), self._through_branch(node.orelse)]
            return all(branches) or self._add_all(*self._tree.extent(node.test))
        if type(node) is cst.With:
            return self._through(node.body) or self._add_all(start, end)
        return self._add_all(start, end) and type(node) in _ALWAYS_BIND

    def _through_branch(self, branch: cst.CSTNode | None) -> bool:
        if isinstance(branch, cst.Else):
            branch = branch.body
        if isinstance(branch, cst.BaseSuite) and isinstance(
            final_statement(branch), (cst.Return, cst.Raise)
        ):
            return True  # nothing flows on from here
        return branch is not None and self._through(branch)
