"""Every place where a file gives a name a value, sorted into scopes.

for i, x in enumerate(rows):   # two bindings
    self.last = x              # and one of "self.last"
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter

import libcst as cst

from detlint.analysis.syntax.nodes import dotted, literal, method_name, positional, receiver
from detlint.analysis.syntax.tree import Tree

Comprehension = cst.ListComp | cst.SetComp | cst.DictComp | cst.GeneratorExp
COMPREHENSIONS = (cst.ListComp, cst.SetComp, cst.DictComp, cst.GeneratorExp)
BY_ORDER = attrgetter("order")
_LABELLING = frozenset(
    (
        cst.Import,
        cst.ImportFrom,
        cst.ExceptHandler,
        cst.ExceptStarHandler,
        cst.MatchAs,
        cst.MatchMapping,
        cst.MatchStar,
    )
)
_REGISTERING = ("register_buffer", "register_parameter")


class Origin(Enum):
    """The kind of statement that binds a name."""

    IMPORT = auto()
    PARAMETER = auto()
    ASSIGNMENT = auto()
    UPDATE = auto()  # x += ...
    LOOP = auto()
    CONTEXT = auto()  # with ... as x
    DEFINITION = auto()
    OTHER = auto()


@dataclass(eq=False)
class Binding:
    """One place where a name gets a value."""

    name: str  # dotted for an attribute, as in "self.rng"
    origin: Origin
    site: cst.CSTNode  # the statement, parameter or clause that binds
    target: cst.CSTNode
    scope: cst.CSTNode
    value: cst.BaseExpression | None = None  # what is assigned, iterated or entered
    path: tuple[int | None, ...] = ()  # positions in an unpacking; None once a star has passed
    imported: str | None = None
    order: int = 0  # the site's, in the tree

    @property
    def node(self) -> cst.CSTNode:
        """Its place in the tree, which has no node for the name in an import, handler or case."""
        return self.site if type(self.site) in _LABELLING else self.target

    @property
    def assigned(self) -> cst.BaseExpression | None:
        """The expression that this name is simply given, if there is one."""
        return self.value if self.origin is Origin.ASSIGNMENT and not self.path else None


@dataclass
class Scope:
    """The variables of a module, class, function, lambda or comprehension."""

    bindings: defaultdict[str, list[Binding]] = field(default_factory=lambda: defaultdict(list))
    borrowed: set[str] = field(default_factory=set)  # declared global or nonlocal


class Bindings:
    """All the bindings of one file."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._scopes: defaultdict[int, Scope] = defaultdict(Scope)
        self._scope_by_order = self._map_scopes()
        self.all: list[Binding] = []
        self.by_target: dict[int, Binding] = {}
        self.star_imports: list[str] = []
        self._bind_imports()
        self._bind_definitions()
        self._bind_assignments()
        self._bind_clauses()
        self._bind_registered()
        self.all.sort(key=BY_ORDER)
        for binding in self.all:
            self._scopes[id(binding.scope)].bindings[binding.name].append(binding)

    def in_scope(self, scope: cst.CSTNode, name: str) -> list[Binding]:
        return self._scopes[id(scope)].bindings.get(name, [])

    def names_in(self, scope: cst.CSTNode) -> list[str]:
        return list(self._scopes[id(scope)].bindings)

    def scope_of(self, node: cst.CSTNode) -> cst.CSTNode:
        """The module, class, function, lambda or comprehension in which `node` is evaluated."""
        return self._scope_by_order[self._tree.order(node)]

    def _map_scopes(self) -> list[cst.CSTNode]:
        tree = self._tree
        table: list[cst.CSTNode] = [tree.module] * len(tree)
        for scope in tree.all(cst.FunctionDef, cst.ClassDef, cst.Lambda, *COMPREHENSIONS):
            if isinstance(scope, Comprehension):
                outer = table[tree.order(scope)]
                tree.paint(table, scope, scope)
                tree.paint(table, scope.for_in.iter, outer)
                table[tree.order(scope)] = outer
            else:
                tree.paint(table, scope.body, scope)  # type: ignore[attr-defined]
        return table

    def owner(self, name: str, at: cst.CSTNode) -> cst.CSTNode | None:
        """The scope that holds the variable `name` as seen from `at`; nothing for a builtin."""
        scope = innermost = self.scope_of(at)
        while True:
            hidden = type(scope) is cst.ClassDef and scope is not innermost
            if not hidden and self._scopes[id(scope)].bindings.get(name):
                return scope
            if scope is self._tree.module:
                return None
            scope = self.scope_of(scope)

    def _add(self, binding: Binding) -> None:
        scope = binding.scope
        while binding.name in self._scopes[id(scope)].borrowed and scope is not self._tree.module:
            scope = self.scope_of(scope)
            while type(scope) is cst.ClassDef:
                scope = self.scope_of(scope)
        binding.scope, binding.order = scope, self._tree.order(binding.site)
        self.all.append(binding)
        self.by_target[id(binding.target)] = binding

    def _bind(
        self,
        target: cst.CSTNode,
        origin: Origin,
        site: cst.CSTNode,
        value: cst.BaseExpression | None = None,
        path: tuple[int | None, ...] = (),
    ) -> None:
        if isinstance(target, (cst.Tuple, cst.List)):
            self._unpack(target, origin, site, value, path)
        elif name := dotted(target):
            scope = self.scope_of(target if type(site) is cst.CompFor else site)
            while type(site) is cst.NamedExpr and type(scope) in COMPREHENSIONS:
                scope = self.scope_of(scope)
            self._add(Binding(name, origin, site, target, scope, value, path))

    def _unpack(
        self,
        target: cst.Tuple | cst.List,
        origin: Origin,
        site: cst.CSTNode,
        value: cst.BaseExpression | None,
        path: tuple[int | None, ...],
    ) -> None:
        if (
            origin is Origin.ASSIGNMENT
            and not path
            and isinstance(value, (cst.Tuple, cst.List))
            and len(value.elements) == len(target.elements)
            and all(type(each) is cst.Element for each in (*value.elements, *target.elements))
        ):
            for name, given in zip(target.elements, value.elements, strict=True):
                self._bind(name.value, origin, site, given.value)
            return
        starred = False
        for position, element in enumerate(target.elements):
            if isinstance(element, cst.StarredElement):
                starred = True
                self._bind(element.value, Origin.OTHER, site)
            else:
                place = None if starred else position
                self._bind(element.value, origin, site, value, (*path, place))

    def _bind_imports(self) -> None:
        declarations: list[cst.Global | cst.Nonlocal] = [
            *self._tree.all(cst.Global),
            *self._tree.all(cst.Nonlocal),
        ]
        for declaration in declarations:
            scope = self._scopes[id(self.scope_of(declaration))]
            scope.borrowed.update(item.name.value for item in declaration.names)
        for plain in self._tree.all(cst.Import):
            for alias in plain.names:
                full = dotted(alias.name) or ""
                self._bind_import(plain, alias, full if alias.asname else full.partition(".")[0])
        for source in self._tree.all(cst.ImportFrom):
            package = "." * len(source.relative) + (dotted(source.module) or "")
            if isinstance(source.names, cst.ImportStar):
                self.star_imports.append(package)
                continue
            for alias in source.names:
                separator = "." if source.module else ""
                self._bind_import(source, alias, f"{package}{separator}{dotted(alias.name)}")

    def _bind_import(self, site: cst.CSTNode, alias: cst.ImportAlias, imported: str) -> None:
        name = (dotted(alias.asname.name if alias.asname else alias.name) or "").partition(".")[0]
        self._add(Binding(name, Origin.IMPORT, site, alias, self.scope_of(site), imported=imported))

    def _bind_definitions(self) -> None:
        definitions: list[cst.FunctionDef | cst.ClassDef] = [
            *self._tree.all(cst.FunctionDef),
            *self._tree.all(cst.ClassDef),
        ]
        for node in definitions:
            self._add(Binding(node.name.value, Origin.DEFINITION, node, node, self.scope_of(node)))
        for param in self._tree.all(cst.Param):
            function = self._tree.parent(self._tree.parent(param))
            self._add(Binding(param.name.value, Origin.PARAMETER, param, param, function))

    def _bind_assignments(self) -> None:
        for assign in self._tree.all(cst.Assign):
            for each in assign.targets:
                self._bind(each.target, Origin.ASSIGNMENT, assign, assign.value)
        for annotated in self._tree.all(cst.AnnAssign):
            self._bind(annotated.target, Origin.ASSIGNMENT, annotated, annotated.value)
        for walrus in self._tree.all(cst.NamedExpr):
            self._bind(walrus.target, Origin.ASSIGNMENT, walrus, walrus.value)
        for update in self._tree.all(cst.AugAssign):
            self._bind(update.target, Origin.UPDATE, update, update.value)

    def _bind_registered(self) -> None:
        """`self.register_buffer("mask", value)` assigns `self.mask`."""
        for call in self._tree.all(cst.Call):
            if method_name(call) in _REGISTERING and len(given := positional(call)) > 1:
                owner, name = dotted(receiver(call)), literal(given[0])
                if owner and isinstance(name, str):
                    scope = self.scope_of(call)
                    self._add(
                        Binding(f"{owner}.{name}", Origin.ASSIGNMENT, call, call, scope, given[1])
                    )

    def _bind_clauses(self) -> None:
        for loop in self._tree.all(cst.For):
            self._bind(loop.target, Origin.LOOP, loop, loop.iter)
        for clause in self._tree.all(cst.CompFor):
            self._bind(clause.target, Origin.LOOP, clause, clause.iter)
        for item in self._tree.all(cst.WithItem):
            if item.asname:
                self._bind(item.asname.name, Origin.CONTEXT, item, item.item)
        handlers: list[cst.ExceptHandler | cst.ExceptStarHandler] = [
            *self._tree.all(cst.ExceptHandler),
            *self._tree.all(cst.ExceptStarHandler),
        ]
        for handler in handlers:
            if handler.name:
                self._bind(handler.name.name, Origin.OTHER, handler)
        captures: list[cst.MatchAs | cst.MatchStar] = [
            *self._tree.all(cst.MatchAs),
            *self._tree.all(cst.MatchStar),
        ]
        for capture in captures:
            if capture.name:
                self._bind(capture.name, Origin.OTHER, capture)
        for mapping in self._tree.all(cst.MatchMapping):
            if mapping.rest:
                self._bind(mapping.rest, Origin.OTHER, mapping)
