"""Which other files name a function or a class, so that a fix can change all its callers.

train.py:  from noise import jitter; jitter(x)   # a user of noise.py's `jitter`
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.project.objects import Object, Resolver, Sort
from detlint.analysis.project.references import INSTALLED, Referencer
from detlint.analysis.project.summary import ANY_NAME, UNKNOWN, Mention
from detlint.analysis.semantic.outside import User
from detlint.analysis.syntax.nodes import dotted, first_argument, last_name, literal


def mentions(context: Context, references: Referencer) -> Iterator[Mention]:
    tree, names = context.tree, context.names
    starts: list[cst.CSTNode] = []
    for binding in names.bindings.all:
        if binding.imported and binding.imported.partition(".")[0] not in INSTALLED:
            starts += names.reads(binding)
            if (name := binding.imported.rpartition(".")[2]) != binding.name:
                yield from (Mention(name, each, "") for each in references.bound([binding]))
    if names.bindings.star_imports:
        starts += (each for each in tree.all(cst.Name) if not names.definitions(each))
    for node in starts:
        while text := dotted(node):
            parent = tree.parent(node)
            escapes = last_name(parent) == "__dict__" or is_handed_on(node, context)
            for reference in references.of(node):
                yield Mention(last_name(node), reference, text)
                if escapes:
                    yield Mention(ANY_NAME, reference, "")
            node = parent
    for call in context.calls.to("importlib.import_module", "builtins.__import__"):
        given = literal(first_argument(call))
        module = f"import:{given}" if isinstance(given, str) else UNKNOWN
        for holder in context.flow.carriers(call):
            parent = tree.parent(holder)
            if isinstance(parent, cst.Attribute) and parent.attr.value != "__dict__":
                yield _fetched(module, parent.attr.value)
            elif isinstance(parent, cst.Attribute) or _looks_up(holder, context):
                taker = tree.call_taking(holder)
                wanted = literal(taker.args[1].value) if taker and taker.args[1:] else None
                yield _fetched(module, wanted if isinstance(wanted, str) else ANY_NAME)


def is_handed_on(name: cst.CSTNode, context: Context) -> bool:
    """Whether it is used as a value, so that what is done with it cannot be told by spelling."""
    parent = context.tree.parent(name)
    if isinstance(parent, cst.Arg):  # a loader's workers run this one, and the program does not
        return last_name(parent.keyword) != "worker_init_fn"
    return type(parent) not in (cst.Attribute, cst.Call, cst.Annotation)


def _looks_up(module: cst.CSTNode, context: Context) -> bool:
    taker = context.tree.call_taking(module)
    return context.names.callee(taker) in ("builtins.getattr", "builtins.vars")


def _fetched(module: str, name: str) -> Mention:
    """A member of a module that is imported as the program runs."""
    is_whole = module == UNKNOWN or name == ANY_NAME
    return Mention(name, module if is_whole else f"{module} .{name}", "")


class Users:
    """Looks mentions up by name, and resolves only those that could be of a given file."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._by_name: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        self._unplaced: dict[str, list[User]] = defaultdict(list)
        for path, summary in resolver.summaries.items():
            for name, reference, text in summary.mentions:
                self._by_name[name].append((path, reference, text))
                if reference == UNKNOWN and not text:
                    self._unplaced[name].append(User(path, ""))
        self._found: dict[str, dict[str, set[User]]] = {}

    def of(self, path: str) -> dict[str, tuple[User, ...]]:
        summary = self._resolver.summaries[path]
        defined = {each.name for each in summary.functions if each.owner is None}
        defined |= {each.name for each in summary.classes}
        users = (
            (name, self._named(name).get(path, set()) | self._of_any_module(name))
            for name in sorted(defined & {*summary.names})
        )
        return {name: tuple(sorted(found)) for name, found in users if found}

    def _of_any_module(self, name: str) -> set[User]:
        """`import_module(plugin).build` may be any file's `build`."""
        return {*self._unplaced.get(name, ()), *self._unplaced.get(ANY_NAME, ())}

    def _named(self, name: str) -> dict[str, set[User]]:
        """By the file that defines it."""
        if name not in self._found:
            found = self._found[name] = defaultdict(set)
            for path, reference, text in self._by_name.get(name, ()):
                for each in _defining_files(self._resolver.resolve(path, [reference])):
                    found[each].add(User(path, text))
            for module in self._offering.get(name, ()):
                for each in _defining_files(self._resolver.attribute(module, name)):
                    found[each] |= self._looked_into[module]
        return self._found[name]

    @cached_property
    def _looked_into(self) -> dict[Object, set[User]]:
        """The modules whose members are fetched by a computed name, and by whom."""
        found = defaultdict(set)
        for path, reference, _ in self._by_name.get(ANY_NAME, ()):
            for each in self._resolver.resolve(path, [reference]):
                if each.sort is Sort.MODULE:
                    found[each].add(User(path, ""))
        return found

    @cached_property
    def _offering(self) -> dict[str, list[Object]]:
        """By name, those of `_looked_into` that have it."""
        found = defaultdict(list)
        for module in self._looked_into:
            for name in self._resolver.names_in(module):
                found[name].append(module)
        return found


def _defining_files(objects: list[Object]) -> list[str]:
    return [each.symbol.path for each in objects if each.sort in (Sort.CLASS, Sort.FUNCTION)]
