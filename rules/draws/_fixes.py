"""The help and the fix that hand a generator to a draw."""

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_cpu, looks_like_device
from detlint.analysis.edits import Edit
from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.devices import may_use_accelerator
from detlint.analysis.program.execution_order import execution_order
from detlint.analysis.program.generators import Held, generator_in, in_scope
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.names import Reference
from detlint.analysis.semantic.scopes import Binding
from detlint.analysis.syntax.nodes import (
    argument,
    has_unpacking,
    is_none,
    method_name,
    positional,
)
from detlint.analysis.values.value import Device, ValueKind
from detlint.rule import Fix

_LIKE_TAKES_GENERATOR = (2, 10)
_INIT_TAKES_GENERATOR = (2, 2)
_LIKE_FILLERS = {"torch.rand_like": "uniform_", "torch.randn_like": "normal_"}
_MODERN_MAKERS = ("numpy.random.Generator", "numpy.random.default_rng")
_MODERN_NAMES = {"randint": "integers", "random_sample": "random"}
_MODERN_WITH_SHAPE = {"rand": "random", "randn": "standard_normal"}
_LEGACY_ALIASES = {"ranf": "random_sample", "sample": "random_sample"}
_OF_ONE_NUMPY_CLASS = random_apis.NUMPY_LEGACY_METHODS | random_apis.NUMPY_MODERN_METHODS
_HARM = {
    "compiled": "`generator=` breaks the graph in compiled code",
    "scripted": "TorchScript restricts `generator=`",
    "checkpointed": "checkpointing would not replay another generator",
}


def advice(draw: Draw, context: Context, otherwise: str) -> tuple[str, Fix | None]:
    """The help line and the fix for a draw from a global generator."""
    if how := context.compiled.how(draw.call):
        return f"draw outside the {how} function and pass the values in: {_HARM[how]}", None
    visible = list(in_scope(draw.call, draw.library, context))
    if not visible:
        return otherwise, None
    device = device_of_draw(draw, context)
    held = next((each for each in visible if _may_be_on(device, each)), None)
    if held is None:
        return f"pass a generator on the draw's device; `{visible[0].text}` may be on another", None
    edits = _use(draw, held, context) if can_hand_on(held.binding, draw.call, context) else ()
    fix = Fix(f"Draw from `{held.text}`", edits) if edits else None
    return f"draw from `{held.text}`, which is in scope", fix


def can_hand_on(generator: Binding, call: cst.Call, context: Context) -> bool:
    """Whether `call` would find this generator in place, and be the better for using it."""
    origins = _origins(generator, context)
    if any(is_none(each) or _seeds_itself(each, context) for each in origins):
        return False  # the finding would go, and the draw would be no more repeatable
    reads, tree = context.names.reads(generator), context.tree
    if any(type(tree.parent(read)) in (cst.Del, cst.Subscript) for read in reads):
        return False
    others = context.names.bindings.in_scope(generator.scope, generator.name)
    if not all(generator_in(each, context) for each in others):
        return False
    if "." in generator.name and _may_run_before(call, generator, context):
        return False
    return generator.scope is not tree.module or _is_only_called_by_name(call, context)


def _is_only_called_by_name(call: cst.Call, context: Context) -> bool:
    """Other code may run in a loader's workers, which copy a global, or in TorchScript."""
    tree = context.tree

    def users(node: cst.CSTNode) -> list[Reference]:
        function = tree.function_of(node)
        binding = function and context.names.binding_at(function)
        return context.names.reads(binding) if binding else []

    route = walk(call, users)
    return route.complete and all(
        (node is call or type(tree.parent(node)) is cst.Call)
        and not tree.enclosing(node, cst.ClassDef, cst.Lambda)
        for node in route
    )


def may_be_none(generator: Binding, context: Context) -> bool:
    params = [generator.site, *_origins(generator, context)]
    declared = (context.tree.within(each, cst.Name) for each in params if type(each) is cst.Param)
    return any(name.value in ("None", "Optional") for names in declared for name in names)


def _origins(generator: Binding, context: Context) -> list[cst.CSTNode]:
    default = getattr(generator.site, "default", None)
    given = [generator.assigned, *(each or default for each in context.calls.arguments(generator))]
    return [source for each in given if each for source in context.flow.sources(each)]


def _seeds_itself(made: cst.CSTNode, context: Context) -> bool:
    from_seed = context.names.callee(made) in random_apis.SEEDED_AT_BIRTH
    return from_seed and all(map(is_none, context.tree.operands(made)[1:]))


def _may_run_before(call: cst.Call, attribute: Binding, context: Context) -> bool:
    """Whether a constructor can reach `call` before it has set the attribute."""
    tree, function = context.tree, context.tree.function_of(call)
    earlier = tree.between(tree.order(attribute.scope), attribute.order, cst.Call)
    reached = (each for first in earlier for each in context.calls.reachable(first))
    # By name too, since a base class calls the method that this class overrides.
    return function is not attribute.scope and any(
        each is call or (function and method_name(each) == function.name.value) for each in reached
    )


def device_of_draw(draw: Draw, context: Context) -> Device:
    if draw.library is not Library.TORCH or draw.form is Form.SHUFFLE:
        return Device.HOST
    if execution_order(context).is_script and not may_use_accelerator(context):
        return Device.HOST
    return context.values.of(draw.call).device


def device_of_generator(held: Held) -> Device:
    if held.value.maker != "torch.Generator":
        return Device.HOST
    if held.value.device is Device.UNKNOWN and looks_like_cpu(held.text):
        return Device.HOST
    if held.value.device is Device.UNKNOWN and looks_like_device(held.text):
        return Device.ACCELERATOR
    return held.value.device


def _may_be_on(device: Device, held: Held) -> bool:
    """Data whose device is unknown is seldom on the host."""
    own = device_of_generator(held)
    return own in (device, Device.UNKNOWN) or (own, device) == (Device.ACCELERATOR, Device.UNKNOWN)


def _class_is_known(held: Held, context: Context) -> bool:
    """Whether more than its name says what it is: a GAN has a `generator` too."""
    kind, reads = context.values.bound(held.binding).kind, context.names.reads(held.binding)
    if held.value.maker == "torch.Generator" and kind is not ValueKind.MIXED:
        drawn_from = any(context.draws.at(context.tree.call_taking(read)) for read in reads)
        return kind is ValueKind.GENERATOR or drawn_from or may_be_none(held.binding, context)
    methods = context.names.methods_called(held.binding)
    return kind is ValueKind.GENERATOR or bool(methods & _OF_ONE_NUMPY_CLASS)


def draw_from(generator: str, draw: Draw, context: Context) -> tuple[Edit, ...]:
    """For a `torch.Generator`, a `RandomState` or a `random.Random`."""
    call, editor = draw.call, context.editor
    if draw.library is Library.TORCH:
        return _pass_to_torch(call, generator, context)
    if draw.form is Form.RANDOM_STATE:
        return () if argument(call, "rng") else editor.set_keyword(call, "random_state", generator)
    return (editor.replace(call.func, f"{generator}.{_method_for(draw, context)}"),)


def _method_for(draw: Draw, context: Context) -> str:
    name = context.names.callee(draw.call).rpartition(".")[2]
    if draw.form is Form.RANDOM_STATE:
        return ""
    return _LEGACY_ALIASES.get(name, name) if draw.library is Library.NUMPY else name


def _use(draw: Draw, held: Held, context: Context) -> tuple[Edit, ...]:
    call, editor, known = draw.call, context.editor, _class_is_known(held, context)
    if draw.library is Library.TORCH:
        return draw_from(held.text, draw, context) if known else ()
    if draw.form is not Form.RANDOM_STATE and may_be_none(held.binding, context):
        return ()
    name = _method_for(draw, context)
    if held.value.maker not in _MODERN_MAKERS or name in random_apis.NUMPY_SHARED_METHODS:
        return draw_from(held.text, draw, context)
    if draw.form is Form.RANDOM_STATE:
        is_refused = context.names.callee(call).startswith("sklearn")
        return () if is_refused else draw_from(held.text, draw, context)
    if known and name in _MODERN_WITH_SHAPE:
        return _with_shape(call, f"{held.text}.{_MODERN_WITH_SHAPE[name]}", context)
    if not known or name not in _MODERN_NAMES:
        return ()
    callee = f"{held.text}.{_MODERN_NAMES[name]}"
    if name != "randint" or argument(call, "size", 2):
        return (editor.replace(call.func, callee),)
    # `randint` gives Python's int. `integers` gives NumPy's, which JSON and seeding refuse.
    kinds = {context.values.of(arg.value).kind for arg in call.args}
    is_scalar = kinds <= {ValueKind.NUMBER, ValueKind.UNKNOWN} and not has_unpacking(call)
    if not is_scalar or context.names.bindings.owner("int", call):
        return ()
    return Edit(
        editor.span(call).start, editor.outer_span(call.func).end, f"int({callee}"
    ), editor.append(call, ")")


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
    if given := argument(call, "generator"):
        return (editor.replace(given, generator),)
    if len(positional(call)) > random_apis.SHUFFLERS.get(callee, len(call.args)):
        return ()
    if callee in random_apis.TORCH_INIT_DRAWS and version < _INIT_TAKES_GENERATOR:
        return ()
    if callee not in random_apis.TORCH_LIKE_DRAWS or version >= _LIKE_TAKES_GENERATOR:
        return editor.set_keyword(call, "generator", generator)
    if callee not in _LIKE_FILLERS or argument(call, "requires_grad"):
        return ()
    torch = editor.module_name("torch", call)
    if torch is None:
        return ()
    name, imports = torch
    filled = editor.append(call, f".{_LIKE_FILLERS[callee]}(generator={generator})")
    return *imports, editor.replace(call.func, f"{name}.empty_like"), filled
