"""`--dump PATTERN`: the outputs and gradients of modules.

No hook is put on a module or a tensor. torch leaves its fused attention path for a module that has
one, warns about global ones under `torch.compile`, and warns as it saves a tensor that has one.
"""

import functools
import weakref
from fnmatch import fnmatchcase
from typing import Any

from detlint.runtime.record import dumps, frames, modules, patching, tensors, values
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import Flag

_COMPILED = "OptimizedModule"
_WRAPPERS = ("DataParallel", "DistributedDataParallel", _COMPILED)

Call = tuple[Any, str, Any]  # the module inside any wrappers, its name, and the module called

_wrapped_calls: set[int] = set()  # modules whose wrapper is being called, and will dump for them
_awaiting_gradients: dict[int, tuple[str, "weakref.ref[Any]", tuple[int, int]]] = {}


def install(torch: Any) -> None:
    module = torch.nn.Module
    call = patching.observe(module._call_impl, _enter, _leave, always=_finish)
    patching.replace(module, "_call_impl", call)
    backward = patching.observe(torch.autograd._engine_run_backward, _is_outermost, _after_backward)
    patching.replace(torch.autograd, "_engine_run_backward", backward)
    patching.on_undo(_awaiting_gradients.clear)


def _enter(args: Arguments, kwargs: Keywords) -> Call | None:
    called = inner = args[0]
    if id(called) in _wrapped_calls:
        return None
    compiled = False
    while type(inner).__name__ in _WRAPPERS and len(inner._modules) == 1:
        compiled |= type(inner).__name__ == _COMPILED
        (inner,) = inner._modules.values()
    path, kind = modules.path_of(called), type(inner).__name__
    # A compiler's own graphs also return what it keeps for the backward pass: no glob means those.
    globbed = bool(path) or kind != "GraphModule"
    matched = [
        pattern
        for pattern in RECORDER.options.dump
        if kind == pattern or (globbed and fnmatchcase(path or kind, pattern))
    ]
    for pattern in matched:
        RECORDER.say_once("dump-matched", pattern)
    if not matched:
        return None
    if compiled and inner._modules:
        dumps.note_compiled()
    _wrapped_calls.update(_beneath(called, inner))
    return inner, path or kind, called


def _beneath(called: Any, inner: Any) -> list[int]:
    found = []
    while called is not inner:
        (called,) = called._modules.values()
        found.append(id(called))
    return found


def _finish(call: Call) -> None:
    _wrapped_calls.difference_update(_beneath(call[2], call[0]))


def _leave(call: Call, args: Arguments, result: Any) -> None:
    module, name, _ = call
    # The library's line would only ever be the one that calls modules.
    at = RECORDER.site(frames.locate(frames.caller())[0], None, name), RECORDER.here()[1]
    at_gradient = at[0], at[1] & ~Flag.NO_GRAD | Flag.BACKWARD
    for path, output in values.named_tensors(result, f"{name}.output"):
        if not at[1] & Flag.BACKWARD:  # where checkpointing only computes it again
            dumps.save(path, output, at)
        with tensors.torch._C.DisableTorchFunction():
            node, position = output.grad_fn, output.output_nr
        if node is not None:
            hook = functools.partial(_output_gradient, f"{path}.grad", position, at_gradient)
            node.register_prehook(patching.callback(hook))
    if not at[1] & Flag.NO_GRAD:
        _awaiting_gradients[id(module)] = name, weakref.ref(module), at_gradient


def _output_gradient(name: str, position: int, at: tuple[int, int], gradients: Any) -> None:
    if gradients[position] is not None:
        dumps.save(name, gradients[position], at)


def _is_outermost(args: Arguments, kwargs: Keywords) -> bool | None:
    inner = RECORDER.autograd_flags() & Flag.BACKWARD
    return (kwargs.get("accumulate_grad", True) and not inner) or None


def _after_backward(token: bool, args: Arguments, result: Any) -> None:
    """As the optimiser would find them: accumulated, and averaged over the ranks."""
    while _awaiting_gradients:
        _, (name, reference, at) = _awaiting_gradients.popitem()  # the last layer first
        module = reference()
        for attribute, parameter in () if module is None else module._parameters.items():
            with tensors.torch._C.DisableTorchFunction():
                gradient = parameter.grad if parameter is not None and parameter.is_leaf else None
            if gradient is not None:
                dumps.save(f"{name}.{attribute}.grad", gradient, at)
