"""What a name refers to: its bindings, its reads, and the import behind it.

import torch.nn.functional as F
drop = F.dropout
drop(x)   # `definitions` gives the line above, and `callee` "torch.nn.functional.dropout"
"""

import builtins
from collections import defaultdict
from functools import cached_property

import libcst as cst

from detlint.analysis.libraries.random_apis import exported_by
from detlint.analysis.semantic.cfg import ControlFlowGraph
from detlint.analysis.semantic.scopes import COMPREHENSIONS, Binding, Bindings, Origin
from detlint.analysis.semantic.use_def import MOST_BINDINGS, Reaching, Variable
from detlint.analysis.syntax.nodes import (
    dotted,
    is_decorated,
    is_none,
    last_name,
    literal,
    method_name,
    parameters,
    positional,
)
from detlint.analysis.syntax.tree import Tree

Reference = cst.Name | cst.Attribute

# Longer spellings of the same thing, by the prefix that the catalogues use.
_SYNONYMS = {
    "numpy.random.mtrand.": "numpy.random.",
    "pytorch_lightning.": "lightning.",
    "lightning.pytorch.": "lightning.",
    "torch.functional.": "torch.",
    "torch.nn.parameter.": "torch.nn.",
    "torch.random.": "torch.",
    "torch.utils.data.dataloader.": "torch.utils.data.",
    "torch.utils.data.dataset.": "torch.utils.data.",
    "torch.utils.data.distributed.": "torch.utils.data.",
    "torch.utils.data.sampler.": "torch.utils.data.",
}
_SYNONYM_PREFIXES = tuple(_SYNONYMS)


def _canonical(name: str) -> str:
    if name.startswith(_SYNONYM_PREFIXES):
        prefix = next(prefix for prefix in _SYNONYMS if name.startswith(prefix))
        return _SYNONYMS[prefix] + name.removeprefix(prefix)
    return name


def _root(value: cst.BaseExpression) -> str | None:
    """The variable at the start of a dotted name, or of a call that imports."""
    if isinstance(value, cst.Call) and last_name(value.func) in ("import_module", "importorskip"):
        value = value.func
    return (dotted(value) or "").partition(".")[0] or None


class Names:
    """Resolves the variables and attributes of one file."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.bindings = Bindings(tree)
        self._definitions: dict[int, list[Binding]] = {}
        self._qualified: dict[int, str | None] = {}
        self._graphs: dict[int, ControlFlowGraph] = {}
        self._variables: dict[tuple[int, str], Variable] = {}
        self._unlisted: dict[str, Binding] = {}
        self._reads_by_region: dict[tuple[str, int], dict[Binding, list[Reference]]] = {}
        self._methods_of_unlisted: dict[int, set[str]] = {}

    @cached_property
    def imported_packages(self) -> frozenset[str]:
        imports = [binding.imported for binding in self.bindings.all if binding.imported]
        return frozenset(name.partition(".")[0] for name in imports + self.bindings.star_imports)

    def qualified(self, node: cst.CSTNode | None) -> str | None:
        """The import that `node` stands for, such as "torch.randn" or "builtins.float"."""
        key = id(node)
        if key not in self._qualified:
            self._qualified[key] = None  # `a = a` ends here
            name = self._qualify(node)
            self._qualified[key] = name and _canonical(name)
        return self._qualified[key]

    def callee(self, call: cst.CSTNode | None) -> str:
        """The qualified name of what `call` calls, or an empty string."""
        return self._callees.get(id(call), "")

    @cached_property
    def _callees(self) -> dict[int, str]:
        return {id(call): self.qualified(call.func) or "" for call in self._tree.all(cst.Call)}

    def definitions(self, node: cst.CSTNode | None) -> list[Binding]:
        """The bindings that can have given this name or attribute its value.

        Where they are too many to list, one binding of an unknown value stands for them.
        """
        if type(node) is not cst.Name and type(node) is not cst.Attribute:
            return []
        if (found := self._definitions.get(id(node))) is None:
            found = self._variable(node) if isinstance(node, cst.Name) else self._attribute(node)
            if len(found) > 1:
                found = list(dict.fromkeys(found))
            self._definitions[id(node)] = found
        return found

    def reads(self, binding: Binding) -> list[Reference]:
        """The names and attributes that can see the value which `binding` gave."""
        own, unlisted = self._reads(binding)
        return own + unlisted

    def methods_called(self, binding: Binding) -> set[str]:
        """Those that are called on any of its `reads`."""
        own, unlisted = self._reads(binding)
        if unlisted and id(unlisted) not in self._methods_of_unlisted:
            self._methods_of_unlisted[id(unlisted)] = self._methods_on(unlisted)
        return self._methods_on(own).union(self._methods_of_unlisted.get(id(unlisted), ()))

    def _methods_on(self, reads: list[Reference]) -> set[str]:
        return {method_name(self._tree.call_on(read)) for read in reads}

    def _reads(self, binding: Binding) -> tuple[list[Reference], list[Reference]]:
        """Those known to see it, and those with too many definitions, which all bindings share."""
        base, _, label = binding.name.rpartition(".")
        shared = base or type(binding.scope) is cst.ClassDef
        region = self._tree.module if shared else binding.scope
        if (label, id(region)) not in self._reads_by_region:
            found = self._reads_by_region[label, id(region)] = defaultdict(list)
            for reference in self._tree.slice(self._references_by_label.get(label, []), region):
                for each in self.definitions(reference):
                    found[each].append(reference)
        by_binding = self._reads_by_region[label, id(region)]
        unlisted = by_binding.get(self._unlisted[label], []) if label in self._unlisted else []
        return by_binding.get(binding, []), unlisted

    def graph(self, node: cst.CSTNode) -> ControlFlowGraph:
        """The graph of the module, class, function or lambda that evaluates `node`."""
        scope = self._running_scope(node)
        if id(scope) not in self._graphs:
            self._graphs[id(scope)] = ControlFlowGraph(scope, self._tree)
        return self._graphs[id(scope)]

    def is_always_bound(self, read: Reference) -> bool:
        """Whether every path through the read's own scope gives it a value first."""
        return not self._reaching(read).unbound

    def binding_at(self, target: cst.CSTNode) -> Binding | None:
        return self.bindings.by_target.get(id(target))

    def instance_class(self, node: cst.CSTNode) -> cst.ClassDef | None:
        """The class whose instance `node` is, if it is the first parameter of a method."""
        if type(node) is not cst.Name or node.value not in self._instance_names:
            return None
        method = self.bindings.owner(node.value, node)
        return self._instances.get((id(method), node.value))

    @cached_property
    def _instance_names(self) -> frozenset[str]:
        return frozenset(name for _, name in self._instances)

    @cached_property
    def _instances(self) -> dict[tuple[int, str], cst.ClassDef]:
        """By a method and the name of its first parameter."""
        return {
            (id(method), first.name.value): owner
            for method in self._tree.all(cst.FunctionDef)
            if (owner := self._tree.class_of(method)) and not is_decorated(method, "staticmethod")
            for first in parameters(method)[:1]
        }

    def ancestry(self, definition: cst.ClassDef) -> list[cst.ClassDef]:
        """The class and those of its bases that the file defines, nearest first."""
        found = [definition]
        for each in found:
            for base in each.bases:
                for binding in self.definitions(base.value):
                    if isinstance(binding.site, cst.ClassDef) and binding.site not in found:
                        found.append(binding.site)
        return found

    def base_names(self, definition: cst.ClassDef) -> list[str]:
        """The qualified names of the bases that come from elsewhere."""
        bases = [base.value for each in self.ancestry(definition) for base in each.bases]
        plain = [base.value if isinstance(base, cst.Subscript) else base for base in bases]
        return [name for base in plain if (name := self.qualified(base))]

    def members(self, definition: cst.ClassDef, attribute: str) -> list[Binding]:
        """What the class body and the methods assign to `self.attribute`."""
        found = []
        for each in self.ancestry(definition):
            assigned = self.instance_attributes.get(id(each), {}).get(attribute, [])
            found += self.bindings.in_scope(each, attribute)
            found += assigned if len(assigned) <= MOST_BINDINGS else [self._unknown(attribute)]
        return found

    @cached_property
    def instance_attributes(self) -> dict[int, dict[str, list[Binding]]]:
        found: dict[int, dict[str, list[Binding]]] = defaultdict(lambda: defaultdict(list))
        for binding in self.bindings.all:
            holder = getattr(binding.target, "func", binding.target)
            if type(holder) is cst.Attribute and (owner := self.instance_class(holder.value)):
                found[id(owner)][binding.name.rpartition(".")[2]].append(binding)
        return found

    @cached_property
    def _references_by_label(self) -> dict[str, list[Reference]]:
        found: dict[str, list[Reference]] = defaultdict(list)
        for node in self._tree.all(cst.Name, cst.Attribute):
            binding = self.binding_at(node)
            if binding is None or binding.origin is Origin.UPDATE:
                found[last_name(node)].append(node)  # type: ignore[arg-type]
        return found

    def spelled(self, name: str, region: cst.CSTNode) -> list[cst.Name]:
        """The reads and stores in `region` of any variable with this name."""
        return self._tree.slice(self._by_spelling.get(name, []), region)

    @cached_property
    def _by_spelling(self) -> dict[str, list[cst.Name]]:
        found = defaultdict(list)
        for name in self._tree.all(cst.Name):
            found[name.value].append(name)
        return found

    @cached_property
    def from_outside(self) -> dict[str, list[cst.Attribute]]:
        """By label, the attributes of anything but `self`, whose owner we cannot tell."""
        found = defaultdict(list)
        for attribute in self._tree.all(cst.Attribute):
            if not self.instance_class(attribute.value):
                found[attribute.attr.value].append(attribute)
        return dict(found)

    def is_mentioned(self, label: str) -> bool:
        """Whether the file reads any name or attribute that is spelled so."""
        return label in self._references_by_label

    def _variable(self, name: cst.Name) -> list[Binding]:
        owner = self.bindings.owner(name.value, name)
        if owner is None:
            return []
        candidates = self.bindings.in_scope(owner, name.value)
        if len(candidates) == 1 or owner is not self._running_scope(name) or self._is_lazy(name):
            return candidates  # a closure or a global can be read at any time
        from_elsewhere = self._bound_from_elsewhere.get((id(owner), name.value), [])
        return [*self._listed(self._reaching(name), name), *from_elsewhere] or candidates

    def _is_lazy(self, node: cst.CSTNode) -> bool:
        """Whether it lies in a generator expression that is kept, and so runs later."""
        scope = self.bindings.scope_of(node)
        return type(scope) is cst.GeneratorExp and not self._tree.call_taking(scope)

    def _reaching(self, read: Reference) -> Reaching:
        scope, name = self._running_scope(read), dotted(read) or ""
        if (id(scope), name) not in self._variables:
            elsewhere = set(self._bound_from_elsewhere.get((id(scope), name), ()))
            own = [each for each in self.bindings.in_scope(scope, name) if each not in elsewhere]
            self._variables[id(scope), name] = Variable(own, self.graph(read), self._tree)
        return self._variables[id(scope), name].at(read)

    def _listed(self, reaching: Reaching, read: Reference) -> list[Binding]:
        """The last in the file first."""
        if reaching.bindings is None:
            return [self._unknown(last_name(read))]
        return sorted(reaching.bindings, key=self._position, reverse=True)

    def _position(self, binding: Binding) -> int:
        return self._tree.order(binding.node)

    def _unknown(self, label: str) -> Binding:
        module = self._tree.module
        return self._unlisted.setdefault(
            label, Binding(label, Origin.OTHER, module, module, module)
        )

    @cached_property
    def _bound_from_elsewhere(self) -> dict[tuple[int, str], list[Binding]]:
        """Assignments through `global` and `nonlocal`, which can happen during any call."""
        found = defaultdict(list)
        if self._tree.all(cst.Global, cst.Nonlocal):
            for binding in self.bindings.all:
                local = binding.origin in (Origin.PARAMETER, Origin.LOOP)
                if not local and self._running_scope(binding.site) is not binding.scope:
                    found[id(binding.scope), binding.name].append(binding)
        return found

    def _attribute(self, attribute: cst.Attribute) -> list[Binding]:
        name = dotted(attribute)
        if name not in self._assigned_attributes and not self.instance_class(attribute.value):
            return []
        own: list[Binding] = []
        if self.bindings.in_scope(self._running_scope(attribute), name or ""):
            reaching = self._reaching(attribute)
            own = self._listed(reaching, attribute)
            if not reaching.unbound:
                return own
        owner = self.instance_class(attribute.value)
        return self.members(owner, attribute.attr.value) if owner else own

    @cached_property
    def _assigned_attributes(self) -> frozenset[str]:
        return frozenset(binding.name for binding in self.bindings.all if "." in binding.name)

    def _running_scope(self, node: cst.CSTNode) -> cst.CSTNode:
        scope = self.bindings.scope_of(node)
        while type(scope) in COMPREHENSIONS:
            scope = self.bindings.scope_of(scope)
        return scope

    def _qualify(self, node: cst.CSTNode | None) -> str | None:
        if type(node) is cst.Attribute:
            base = self.qualified(node.value)
            return base and f"{base}.{node.attr.value}"
        if type(node) is cst.Call:
            loads = self.qualified(node.func) in ("importlib.import_module", "pytest.importorskip")
            module = literal(positional(node)[0]) if loads and positional(node) else None
            return module if isinstance(module, str) else None
        if type(node) is not cst.Name:
            return None
        if node.value in self._never_imports and not hasattr(builtins, node.value):
            return None
        definitions = self.definitions(node)
        if not definitions:
            return exported_by(self.bindings.star_imports, node.value)
        meanings = {
            binding.imported or self._alias(binding)
            for binding in definitions
            if not is_none(binding.assigned)  # `except ImportError: np = None`
        }
        return meanings.pop() if len(meanings) == 1 else None

    @cached_property
    def _never_imports(self) -> frozenset[str]:
        """Most variables plainly hold no import, which spares a search at each of their reads."""
        bound = {binding.name for binding in self.bindings.all}
        suspects = {binding.name for binding in self.bindings.all if binding.imported}
        copies = [(each.name, _root(each.assigned)) for each in self.bindings.all if each.assigned]
        while more := {
            name
            for name, root in copies
            if root and name not in suspects and (root in suspects or root not in bound)
        }:
            suspects |= more
        return frozenset() if self.bindings.star_imports else frozenset(bound - suspects)

    def _alias(self, binding: Binding) -> str | None:
        return self.qualified(binding.assigned) if binding.assigned else None
