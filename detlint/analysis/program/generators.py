"""The generators that a line of code can reach.

def sample(shape, generator=None):
    return torch.randn(shape)   # `generator` is in scope here
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_generator
from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.semantic.scopes import BY_ORDER, Binding, Origin
from detlint.analysis.syntax.nodes import is_none, last_name, parameters
from detlint.analysis.values.value import Value, ValueKind


@dataclass(frozen=True)
class Held:
    """A generator in a variable or an attribute."""

    text: str
    value: Value
    binding: Binding


@once_per_file
def generator_in(binding: Binding, context: Context) -> Value | None:
    """The generator that a binding holds. A GAN's `generator` is called, so it is none."""
    value = context.values.bound(binding)
    if value.kind is ValueKind.GENERATOR and value.maker:
        return value
    if value.kind not in (ValueKind.UNKNOWN, ValueKind.NONE, ValueKind.MIXED):
        return None
    if not looks_like_generator(binding.name.rpartition(".")[2]):
        return None
    tree, reads = context.tree, context.names.reads(binding)
    methods = context.names.methods_called(binding) - {""}
    if methods & random_apis.NUMPY_MODERN_METHODS:
        return Value(ValueKind.GENERATOR, maker="numpy.random.Generator")
    if methods - random_apis.NUMPY_METHODS - random_apis.STDLIB_METHODS - {"manual_seed"}:
        return None
    if methods & {"rand", "randn", "random_sample"}:
        return Value(ValueKind.GENERATOR, maker="numpy.random.RandomState")
    if methods & random_apis.NUMPY_METHODS - random_apis.STDLIB_METHODS:
        return Value(ValueKind.GENERATOR, maker="numpy.random.Generator")
    if any(type(tree.parent(read)) is cst.Call for read in reads):
        return None
    handed_on = any(_keyword_of(read, context) == "generator" for read in reads)
    given = [binding.site, *(context.flow.sources(binding.assigned) if binding.assigned else ())]
    optional = any(isinstance(each, cst.Param) and is_none(each.default) for each in given)
    if handed_on or (optional and binding.name.rpartition(".")[2] == "generator"):
        return Value(ValueKind.GENERATOR, maker="torch.Generator")
    return None


def _library(binding: Binding, context: Context) -> Library | None:
    value = generator_in(binding, context)
    return random_apis.GENERATORS[value.maker or ""] if value else None


def _keyword_of(value: cst.CSTNode, context: Context) -> str:
    arg = context.tree.parent(value)
    return last_name(arg.keyword) if isinstance(arg, cst.Arg) else ""


def generator_parameter(node: cst.CSTNode, library: Library, context: Context) -> Binding | None:
    """The generator that `node`'s function was given, unless `node` runs for want of it."""
    function = context.tree.function_of(node)
    for param in parameters(function) if function else ():
        binding = context.names.binding_at(param)
        if binding and _library(binding, context) is library:
            tests = context.rare_branches.tests_before(node)
            tested = (name.value for test in tests for name in context.tree.within(test, cst.Name))
            return None if any(binding.name in each for each in tested) else binding
    return None


def given_generator(draw: Draw, context: Context) -> Binding | None:
    """The generator that a draw from the global one should have used."""
    if not draw.is_global or draw.form in (Form.HIDDEN, Form.INTERNAL, Form.WEIGHTS):
        return None
    return generator_parameter(draw.call, draw.library, context)


def in_scope(node: cst.CSTNode, library: Library, context: Context) -> Iterator[Held]:
    """The generators of this library that are sure to exist when `node` runs, nearest first."""
    for text, binding in _visible(node, library, context):
        if (value := generator_in(binding, context)) and _library(binding, context) is library:
            yield Held(text, value, binding)


def _visible(
    node: cst.CSTNode, library: Library, context: Context
) -> Iterator[tuple[str, Binding]]:
    tree, bindings = context.tree, context.names.bindings
    function = tree.function_of(node)
    for scope in (bindings.scope_of(node), function, function and tree.function_of(function)):
        yield from _bound_before(node, scope, library, context) if scope else ()
    method = function and (function if tree.class_of(function) else tree.function_of(function))
    owner = method and tree.class_of(method)
    if method and owner and method.name.value != "__init__" and _takes_self(method):
        yield from _set_by_constructor(owner, context)
    yield from _bound_before(node, tree.module, library, context)


def _takes_self(method: cst.FunctionDef) -> bool:
    return [param.name.value for param in parameters(method)[:1]] == ["self"]


@once_per_file
def _set_by_constructor(owner: cst.ClassDef, context: Context) -> list[tuple[str, Binding]]:
    return [
        (f"self.{name}", binding)
        for each in context.names.ancestry(owner)
        for name, assigned in context.names.instance_attributes.get(id(each), {}).items()
        for binding in assigned
        if last_name(getattr(context.tree.function_of(binding.site), "name", None)) == "__init__"
        and not any(context.tree.conditions_of(binding.site))
        and generator_in(binding, context)
    ]


@once_per_file
def _generator_names(scope: cst.CSTNode, library: Library, context: Context) -> list[str]:
    bindings = context.names.bindings
    return [
        name
        for name in bindings.names_in(scope)
        if any(_library(each, context) is library for each in bindings.in_scope(scope, name))
    ]


def _bound_before(
    node: cst.CSTNode, scope: cst.CSTNode, library: Library, context: Context
) -> Iterator[tuple[str, Binding]]:
    tree, bindings = context.tree, context.names.bindings
    for name in _generator_names(scope, library, context):
        if bindings.owner(name.partition(".")[0], node) is not scope:
            continue
        given = bindings.in_scope(scope, name)
        before = bisect_left(given, tree.order(node), key=BY_ORDER)
        for binding in map(given.__getitem__, reversed(range(before))):
            block = tree.enclosing(binding.site, cst.IndentedBlock) or tree.module
            finished = tree.extent(binding.site)[1] <= tree.order(node)
            assigned = binding.origin is Origin.ASSIGNMENT and binding.value is not None
            if binding.origin is Origin.PARAMETER or (
                assigned and finished and tree.contains(block, node)
            ):
                yield name, binding
                break
