"""The generators that a line of code can reach, and the fix that hands one to a draw."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import libcst as cst

from detlint.analysis import catalogue
from detlint.analysis.bindings import BY_ORDER, Binding, Origin
from detlint.analysis.catalogue import Library
from detlint.analysis.draws import Draw, Form
from detlint.analysis.memo import once_per_file
from detlint.analysis.syntax import (
    argument,
    decorator_names,
    dotted,
    has_unpacking,
    is_none,
    last_name,
    method_name,
    parameters,
    positional,
    receiver,
    words,
)
from detlint.analysis.value import Kind, Place, Value
from detlint.rule import Edit, Fix

if TYPE_CHECKING:
    from detlint.analysis.context import Context

_LIKE_TAKES_GENERATOR = (2, 10)
_INIT_TAKES_GENERATOR = (2, 2)
_LIKE_FILLERS = {"torch.rand_like": "uniform_", "torch.randn_like": "normal_"}
_MODERN_NAMES = {"randint": "integers", "random_sample": "random"}
_MODERN_WITH_SHAPE = {"rand": "random", "randn": "standard_normal"}
_LEGACY_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}
# The parameter to add where no generator is in scope. Its default keeps today's numbers.
_NEW_PARAMETERS = {Library.TORCH: "generator", Library.NUMPY: "np_rng", Library.STDLIB: "py_rng"}
_HARM = {
    "compiled": "`generator=` breaks the graph in compiled code",
    "scripted": "TorchScript restricts `generator=`",
    "checkpointed": "checkpointing would not replay another generator",
}


@dataclass(frozen=True)
class Held:
    """A generator in a variable or an attribute."""

    text: str
    value: Value
    optional: bool  # it may be None


@once_per_file
def generator_in(binding: Binding, context: Context) -> Value | None:
    """The generator that a binding holds. A GAN's `generator` is called, so it is none."""
    value = context.values.bound(binding)
    if value.kind is Kind.GENERATOR and value.maker:
        return value
    if value.kind not in (Kind.UNKNOWN, Kind.NONE, Kind.MIXED):
        return None
    if not words(binding.name.rpartition(".")[2]) & {"gen", "generator", "rng"}:
        return None
    tree, reads = context.tree, context.names.reads(binding)
    methods = {method_name(tree.call_on(read)) for read in reads} - {""}
    if methods & catalogue.NUMPY_MODERN_METHODS:
        return Value(Kind.GENERATOR, maker="numpy.random.Generator")
    if methods - catalogue.NUMPY_METHODS - catalogue.STDLIB_METHODS - {"manual_seed"}:
        return None
    if methods & {"rand", "randn", "random_sample"}:
        return Value(Kind.GENERATOR, maker="numpy.random.RandomState")
    if methods & catalogue.NUMPY_METHODS - catalogue.STDLIB_METHODS:
        return Value(Kind.GENERATOR, maker="numpy.random.Generator")
    if any(type(tree.parent(read)) is cst.Call for read in reads):
        return None
    handed_on = any(_keyword_of(read, context) == "generator" for read in reads)
    given = [binding.site, *(context.flow.sources(binding.assigned) if binding.assigned else ())]
    optional = any(isinstance(each, cst.Param) and is_none(each.default) for each in given)
    if handed_on or (optional and binding.name.rpartition(".")[2] == "generator"):
        return Value(Kind.GENERATOR, maker="torch.Generator")
    return None


def _library(binding: Binding, context: Context) -> Library | None:
    value = generator_in(binding, context)
    return catalogue.GENERATORS[value.maker or ""] if value else None


def _keyword_of(value: cst.CSTNode, context: Context) -> str:
    arg = context.tree.parent(value)
    return last_name(arg.keyword) if isinstance(arg, cst.Arg) else ""


def generator_parameter(node: cst.CSTNode, library: Library, context: Context) -> Binding | None:
    """The generator that `node`'s function was given, unless `node` runs for want of it."""
    function = context.tree.function_of(node)
    for param in parameters(function) if function else ():
        binding = context.names.binding_at(param)
        if binding and _library(binding, context) is library:
            tests = context.heat.guards.tests_before(node)
            tested = (name.value for test in tests for name in context.tree.within(test, cst.Name))
            return None if any(binding.name in each for each in tested) else binding
    return None


def given_generator(draw: Draw, context: Context) -> Binding | None:
    """The generator that a draw from the global one should have used."""
    if not draw.is_global or draw.form in (Form.HIDDEN, Form.WEIGHTS):
        return None
    return generator_parameter(draw.call, draw.library, context)


def in_scope(node: cst.CSTNode, library: Library, context: Context) -> Held | None:
    """The nearest generator of this library that is sure to exist when `node` runs."""
    for text, binding in _visible(node, library, context):
        if (value := generator_in(binding, context)) and _library(binding, context) is library:
            defaults = [binding.site, binding.assigned]
            if binding.assigned:
                defaults += context.flow.sources(binding.assigned)
            optional = any(is_none(getattr(each, "default", each)) for each in defaults)
            return Held(text, value, optional)
    return None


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


def advice(draw: Draw, context: Context, otherwise: str) -> tuple[str, Fix | None]:
    """The help line and the fix for a draw from a global generator."""
    if how := context.captured.how(draw.call):
        return f"draw outside the {how} function and pass the values in: {_HARM[how]}", None
    held = in_scope(draw.call, draw.library, context)
    if held is None:
        return otherwise, _new_parameter(draw, context)
    if draw.library is Library.TORCH and not _same_device(draw, held, context):
        return f"pass a generator on the draw's device; `{held.text}` may be on another", None
    edits = _use(draw, held, context)
    fix = Fix(f"Draw from `{held.text}`", edits) if edits else None
    return f"draw from `{held.text}`, which is in scope", fix


def _same_device(draw: Draw, held: Held, context: Context) -> bool:
    drawn = Place.HOST if draw.form is Form.SHUFFLE else context.values.of(draw.call).place
    return Place.UNKNOWN in (drawn, held.value.place) or drawn is held.value.place


def _use(draw: Draw, held: Held, context: Context) -> tuple[Edit, ...]:
    call, editor = draw.call, context.editor
    if draw.library is Library.TORCH:
        return _pass_to_torch(call, held.text, context)
    modern = held.value.maker in ("numpy.random.Generator", "numpy.random.default_rng")
    if draw.form is Form.RANDOM_STATE:
        unsupported = modern and context.names.callee(call).startswith("sklearn")
        return () if unsupported else editor.set_keyword(call, "random_state", held.text)
    if held.optional:
        return ()
    name = context.names.callee(call).rpartition(".")[2]
    if draw.library is Library.NUMPY:
        name = _LEGACY_ALIASES.get(name, name)
    if modern and name in _MODERN_WITH_SHAPE:
        return _with_shape(call, f"{held.text}.{_MODERN_WITH_SHAPE[name]}", context)
    name = _MODERN_NAMES.get(name, name) if modern else name
    if modern and name not in catalogue.NUMPY_SHARED_METHODS | catalogue.NUMPY_MODERN_METHODS:
        return ()
    return (editor.replace(call.func, f"{held.text}.{name}"),)


def _with_shape(call: cst.Call, callee: str, context: Context) -> tuple[Edit, ...]:
    """`Generator` takes one shape where `rand` and `randn` take its dimensions."""
    editor = context.editor
    renamed = editor.replace(call.func, callee)
    if len(call.args) <= 1 and not has_unpacking(call):
        return (renamed,)
    start, end = editor.span(call.args[0]).start, editor.outer_span(call.args[-1].value).end
    if len(call.args) == 1:
        return renamed, Edit(start, editor.outer_span(call.args[0].value).start, "")
    return renamed, Edit(start, start, "("), Edit(end, end, ")")


def _pass_to_torch(call: cst.Call, generator: str, context: Context) -> tuple[Edit, ...]:
    editor, callee = context.editor, context.names.callee(call)
    version = context.options.torch_version
    if (given := argument(call, "generator")) and not is_none(given):
        return (editor.replace(given, generator),)
    if len(positional(call)) > catalogue.SHUFFLERS.get(callee, len(call.args)):
        return ()
    if callee in catalogue.TORCH_INIT_DRAWS and version < _INIT_TAKES_GENERATOR:
        return ()
    if callee not in catalogue.TORCH_LIKE_DRAWS or version >= _LIKE_TAKES_GENERATOR:
        return editor.set_keyword(call, "generator", generator)
    if callee not in _LIKE_FILLERS or argument(call, "requires_grad") or given:
        return ()
    torch = editor.module_name("torch", call)
    if torch is None:
        return ()
    name, imports = torch
    filled = editor.append(call, f".{_LIKE_FILLERS[callee]}(generator={generator})")
    return *imports, editor.replace(call.func, f"{name}.empty_like"), filled


def _new_parameter(draw: Draw, context: Context) -> Fix | None:
    call, editor, name = draw.call, context.editor, _NEW_PARAMETERS[draw.library]
    function = context.tree.function_of(call)
    if function is None or not _can_take(function, name, context):
        return None
    default, maker = "None", "torch.Generator"
    if draw.library is not Library.TORCH:
        module = (
            dotted(receiver(call)) if method_name(call) and draw.form is Form.FUNCTION else None
        )
        root = (module or "").partition(".")[0]
        if draw.form is Form.RANDOM_STATE:
            name = "random_state"
        elif module is None or context.names.bindings.owner(root, call) is not context.tree.module:
            return None
        default, maker = module or "None", "numpy.random.RandomState"
    edits = _use(draw, Held(name, Value(maker=maker), optional=False), context)
    if not edits or not editor.is_free(name, function):
        return None
    parameter = editor.add_keyword_parameter(function, f"{name}={default}")
    return Fix(f"Add a `{name}` parameter to `{function.name.value}`", (*parameter, *edits))


def _can_take(function: cst.FunctionDef, name: str, context: Context) -> bool:
    """Whether a caller could pass a new argument, and none already passes it by way of kwargs."""
    title, owner = function.name.value, context.tree.class_of(function)
    if function.params.star_kwarg or context.roles.is_test(function):
        return False
    if title.startswith("__") and title.endswith("__") and title not in ("__call__", "__init__"):
        return False
    if owner and "torch.autograd.Function" in context.names.base_names(owner):
        return False
    plain = ("classmethod", "enable_grad", "inference_mode", "no_grad", "staticmethod")
    return all(name in plain for name in decorator_names(function))
