"""Where a dataset changes itself as it hands out an item.

def __getitem__(self, index):
    image = self.images[index]
    image -= self.mean          # found: `image` is a view of what the dataset keeps
"""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.syntax.nodes import method_name, name_set, receiver
from detlint.diagnose.dependencies import COLLECTORS
from detlint.diagnose.files import SourceFile

_FETCHES = name_set("__getitem__ __getitems__ __iter__ __next__")
_CHANGE_A_LIST = COLLECTORS | name_set("pop popleft remove reverse sort")


def changes_while_fetching(file: SourceFile, dataset: cst.ClassDef) -> Iterator[cst.CSTNode]:
    tree = file.context.tree
    for method in tree.within(dataset, cst.FunctionDef):
        if method.name.value in _FETCHES:
            nodes = tree.subtree(method.body)
            yield from (n for n in nodes if any(_is_kept(file, each) for each in _changed(n)))


def _changed(node: cst.CSTNode) -> list[cst.CSTNode]:
    match node:
        case cst.AugAssign(target):
            return [target]
        case cst.Assign(targets):
            return [each.target for each in targets if not isinstance(each.target, cst.Name)]
        case cst.Call() if method_name(node) in _CHANGE_A_LIST or method_name(node).endswith("_"):
            return [each for each in [receiver(node)] if each]
    return []


def _is_kept(file: SourceFile, value: cst.CSTNode) -> bool:
    """Whether it is a part of `self`, through names, items and attributes alone."""
    names = file.context.names

    def owners(node: cst.CSTNode) -> list[cst.CSTNode]:
        if isinstance(node, (cst.Attribute, cst.Subscript)):
            return [node.value]
        bindings = names.definitions(node) if isinstance(node, cst.Name) else []
        return [binding.value for binding in bindings if binding.value]

    return any(isinstance(n, cst.Name) and names.instance_class(n) for n in walk(value, owners))
