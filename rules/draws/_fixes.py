"""The help and the fix that hand a generator to a draw."""

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.edits import Edit
from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.generators import Held, in_scope
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import (
    argument,
    decorator_names,
    dotted,
    has_unpacking,
    is_none,
    method_name,
    positional,
    receiver,
)
from detlint.analysis.values.value import Device, Value
from detlint.rule import Fix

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


def advice(draw: Draw, context: Context, otherwise: str) -> tuple[str, Fix | None]:
    """The help line and the fix for a draw from a global generator."""
    if how := context.compiled.how(draw.call):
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
    drawn = Device.HOST if draw.form is Form.SHUFFLE else context.values.of(draw.call).device
    return Device.UNKNOWN in (drawn, held.value.device) or drawn is held.value.device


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
    if modern and name not in random_apis.NUMPY_SHARED_METHODS | random_apis.NUMPY_MODERN_METHODS:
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
    if len(positional(call)) > random_apis.SHUFFLERS.get(callee, len(call.args)):
        return ()
    if callee in random_apis.TORCH_INIT_DRAWS and version < _INIT_TAKES_GENERATOR:
        return ()
    if callee not in random_apis.TORCH_LIKE_DRAWS or version >= _LIKE_TAKES_GENERATOR:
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
