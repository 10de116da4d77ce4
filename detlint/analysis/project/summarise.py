"""Boils a file down to what the other files of its project need to know.

json.dumps(summarise(Context(parsed, options)))
"""

from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program import arbitrary_order, loaders
from detlint.analysis.program.devices import uses_accelerator
from detlint.analysis.program.execution_order import execution_order
from detlint.analysis.project.references import INSTALLED, Referencer
from detlint.analysis.project.sites import Sites, is_off, sketch
from detlint.analysis.project.summary import (
    UNKNOWN,
    ClassSummary,
    FunctionSummary,
    ImportSummary,
    LoaderSummary,
    ModuleSummary,
    References,
)
from detlint.analysis.project.users import is_handed_on, mentions
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    first_argument,
    has_unpacking,
    is_decorated,
    is_none,
    literal,
    method_name,
    parameters,
    receiver,
)
from detlint.analysis.values.value import Device

_NEARBY = 100  # steps of data flow from a batch to its transfer


def summarise(context: Context) -> ModuleSummary:
    """`context` is the file on its own, with nothing from outside."""
    return _Summariser(context).module()


class _Summariser:
    """The parts of one file's summary."""

    def __init__(self, context: Context) -> None:
        self._context, self._tree, self._names = context, context.tree, context.names
        self._references = Referencer(context)
        self._sites = Sites(context, self._references)
        self._unordered = arbitrary_order.handed_on(context)

    def module(self) -> ModuleSummary:
        top_level = FunctionSummary("", None, (), self._sites.of(None))
        stars, seedings = self._names.bindings.star_imports, self._context.seedings
        return ModuleSummary(
            names=self._bound_in(self._tree.module),
            stars=tuple(each for each in stars if each.partition(".")[0] not in INSTALLED),
            imports=tuple(self._imports()),
            functions=(*map(self._function, self._references.functions), top_level),
            classes=tuple(map(self._class, self._references.classes)),
            cloning_loaders=tuple(self._cloning_loaders()),
            sending_loops=tuple(self._sending_loops()),
            is_script=execution_order(self._context).is_script,
            mentions=tuple(sorted(set(mentions(self._context, self._references)))),
            uses_accelerator=uses_accelerator(self._context),
            added_to_path=tuple(self._added_to_path()),
            seeders_handed_on=tuple(each.name for each in Library if seedings.hands_on(each)),
        )

    def _bound_in(self, scope: cst.CSTNode) -> dict[str, References]:
        bindings = self._names.bindings
        plain = (name for name in bindings.names_in(scope) if "." not in name)
        return {name: self._references.bound(bindings.in_scope(scope, name)) for name in plain}

    def _imports(self) -> Iterator[ImportSummary]:
        tree = self._tree
        statements: list[cst.Import | cst.ImportFrom] = tree.all(cst.Import, cst.ImportFrom)
        for number, statement in enumerate(statements):
            # Under a test it may be for a type checker only, or for the file's own demonstration.
            at_top = not tree.function_of(statement) and not any(tree.conditions_of(statement))
            for name in _imported_by(statement):
                if name.partition(".")[0] not in INSTALLED:
                    yield ImportSummary(number, name, at_top)
        for call in self._context.calls.to("importlib.import_module", "builtins.__import__"):
            given = literal(first_argument(call))
            yield ImportSummary(0, given if isinstance(given, str) else UNKNOWN, False)

    def _added_to_path(self) -> Iterator[str]:
        """`lib/py` for `sys.path.append(os.path.join(here, "..", "lib", "py"))`."""
        context = self._context
        for call in context.calls.to("sys.path.append", "sys.path.insert"):
            parts = (part for arg in call.args[-1:] for part in context.flow.ingredients(arg.value))
            texts = map(literal, sorted(parts, key=self._tree.order))
            names = "/".join(each for each in texts if isinstance(each, str)).split("/")
            if folder := "/".join(name for name in names if name.strip(".")):
                yield folder

    def _function(self, function: cst.FunctionDef) -> FunctionSummary:
        context, owner = self._context, self._tree.class_of(function)
        names = [each.name.value for each in parameters(function)]
        hot = context.hot_paths.of_function(function)
        is_plain = not owner and not self._tree.function_of(function)
        readback = self._readback(function) if is_plain else None
        binding = None if owner else self._names.binding_at(function)
        reads = self._names.reads(binding) if binding else []
        kind, made = self._unordered.get(function, (None, function))
        return FunctionSummary(
            name=function.name.value,
            owner=self._references.classes[owner] if owner else None,
            parameters=tuple(names[context.calls.binds_self(function) :]),
            sites=self._sites.of(function),
            returns=self._references.any_of(context.calls.returned(function)),
            sketch=sketch(context.values.returned(function)) if is_plain else None,
            unit=hot.unit.value if hot else "",
            why=hot.why if hot else "",
            never_hot=not context.hot_paths.may_be_hot(function),
            off_by_default=tuple(p.name.value for p in parameters(function) if is_off(p.default)),
            is_property=is_decorated(function, "cached_property", "property"),
            is_handed_on=bool(function.decorators) or any(is_handed_on(r, context) for r in reads),
            autouse=any(
                isinstance(each.decorator, cst.Call)
                and literal(argument(each.decorator, "autouse")) is True
                for each in function.decorators
            ),
            readback=readback and self._sites.place(readback),
            unordered=kind and (kind.value, *self._sites.place(made)),
        )

    def _readback(self, function: cst.FunctionDef) -> cst.Call | None:
        """The `x.item()` of a wrapper that calls nothing else. Its callers are where it hurts."""
        calls = self._tree.within(function.body, cst.Call)
        own = [c for c in calls if not self._names.callee(c).startswith(("builtins.", "torch.is_"))]
        if not own or not all(method_name(c) in ("cpu", "detach", "item", "tolist") for c in own):
            return None
        first = [each.name.value for each in parameters(function)[:1]]
        returned = self._context.calls.returned(function)
        reads = (c for c in own if c in returned and method_name(c) in ("item", "tolist"))
        return next((c for c in reads if self._tree.labels(receiver(c))[-1:] == first), None)

    def _class(self, definition: cst.ClassDef) -> ClassSummary:
        members = self._bound_in(definition)
        for name, bindings in self._names.instance_attributes.get(id(definition), {}).items():
            if assigned := self._references.bound(bindings):
                members[name] = (*members.get(name, ()), *assigned)
        return ClassSummary(
            definition.name.value,
            self._references.any_of(each.value for each in definition.bases),
            tuple(self._names.base_names(definition)),
            members,
            self._context.roles.is_module(definition),
            self._context.loaders.hands_on_options(definition),
        )

    def _cloning_loaders(self) -> Iterator[LoaderSummary]:
        for loader in self._context.loaders.all():
            initialiser = argument(loader, "worker_init_fn", 10)
            held = (argument(loader, "dataset", 0), argument(loader, "collate_fn"))
            objects = self._references.any_of(held)
            may_reseed = (initialiser and not is_none(initialiser)) or has_unpacking(loader)
            if objects and not may_reseed and loaders.has_workers(loader, self._context):
                several = loaders.has_several_workers(loader, self._context)
                yield LoaderSummary(*self._sites.place(loader), objects, several)

    def _sending_loops(self) -> Iterator[LoaderSummary]:
        for loop in self._tree.all(cst.For):
            moves = self._tree.slice(self._moves, loop.body)
            objects = self._references.of(loop.iter) if moves else ()
            if objects and (move := self._sent_from(loop, moves)):
                yield LoaderSummary(*self._sites.place(move), objects)

    @cached_property
    def _moves(self) -> list[cst.Call]:
        return self._context.calls.of_method("cuda", "to")

    def _sent_from(self, loop: cst.For, moves: list[cst.Call]) -> cst.Call | None:
        conversions = self._context.values.conversions
        batch = self._context.flow.influenced(loop.iter, _NEARBY)
        for move in filter(None, map(conversions.move, moves)):
            if move.destination is Device.ACCELERATOR and move.source in batch:
                return move.call
        return None


def _imported_by(statement: cst.Import | cst.ImportFrom) -> list[str]:
    if isinstance(statement, cst.Import):
        return [dotted(each.name) or "" for each in statement.names]
    package = "." * len(statement.relative) + (dotted(statement.module) or "")
    if isinstance(statement.names, cst.ImportStar):
        return [package]
    separator = "." * bool(statement.module)
    return [f"{package}{separator}{dotted(each.name)}" for each in statement.names]
