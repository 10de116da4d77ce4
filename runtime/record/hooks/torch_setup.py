"""Installing the torch hooks, each on its own, and saying so if this torch lacks what one needs."""

import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from detlint.runtime.record import backward_thread, native, patching, tensors
from detlint.runtime.record.hooks import (
    checkpoints,
    graphs,
    loaders,
    operators,
    readbacks,
    saves,
    torch_random,
    training,
)
from detlint.runtime.record.options import ONE_THREAD
from detlint.runtime.record.recorder import RECORDER, warn
from detlint.runtime.store.layout import Flag

# Private names that are first used in the middle of a run. The rest fail as a hook is installed.
_NEEDED_LATER = (
    "DisableTorchFunction",
    "TensorBase",
    "_DisableFuncTorch",
    "_DisableTorchDispatch",
    "_current_graph_task_id",
    "_is_torch_function_mode_enabled",
)


def install(torch: Any, fresh: bool) -> None:
    # The extra runs of `verify` have no use for the counts.
    counts_syncs = RECORDER.options.syncs and RECORDER.options.operators_from is None
    if counts_syncs:
        from detlint.runtime.record import syncs  # now, so that its code is hidden from Dynamo
    if not _attempt(torch, "anything in torch", lambda: _attach(torch)):
        return
    options = RECORDER.options
    _attempt(torch, "torch's draws", lambda: torch_random.install(torch, fresh))
    _attempt(torch, "losses and steps", lambda: training.install(torch))
    _attempt(torch, "captured graphs", lambda: graphs.install(torch))
    _attempt(torch, "batches", lambda: loaders.install(torch))
    if options.results:
        _attempt(torch, "values that are read back", lambda: readbacks.install(torch))
        _attempt(torch, "saved tensors", lambda: saves.install_torch(torch))
        _attempt(torch, "checkpoints", lambda: checkpoints.install(torch))
    if (first_step := options.operators_from) is not None:
        _attempt(torch, "operators", lambda: operators.install(torch, first_step))
    if ONE_THREAD in options.pins:
        from detlint.runtime.record.hooks import pins

        _attempt(torch, "a probe on one thread", lambda: pins.install_torch(torch))
    if counts_syncs:
        _attempt(torch, "syncs", lambda: syncs.install(torch))


def _attempt(torch: Any, what: str, action: Callable[[], None]) -> bool:
    try:
        action()
    except (AttributeError, ImportError, KeyError, RuntimeError, TypeError) as error:
        version = getattr(torch, "__version__", "of an unknown version")
        message = f"cannot record {what} on torch {version}, whose private hooks differ ({error})"
        warn(message)
        RECORDER.say_once("unobserved", f"detlint {message}")
        return False
    return True


def _attach(torch: Any) -> None:
    for name in _NEEDED_LATER:
        getattr(torch._C, name)
    _hide_from_dynamo(torch._C._dynamo.eval_frame)
    patching.is_compiling = torch.compiler.is_dynamo_compiling
    grad_enabled, graph_task = torch.is_grad_enabled, torch._C._current_graph_task_id

    native.share(grad_enabled=grad_enabled, graph_task=graph_task)

    @native.shortcut
    def autograd_flags() -> int:
        return Flag.BACKWARD if graph_task() != -1 else 0 if grad_enabled() else Flag.NO_GRAD

    RECORDER.autograd_flags = autograd_flags
    backward_thread.install(lambda: graph_task() != -1)
    tensors.attach(torch)


def keep_graph_break(user_defined: Any, fresh: bool) -> None:
    """Before 2.14, Dynamo breaks its graph at the built-in `random.random`. So must it at ours."""
    if tensors.torch is not None and tensors.torch.__version__ < (2, 14):
        folded = user_defined.UserDefinedObjectVariable._supported_random_functions
        folded().discard(sys.modules["random"].random)
        patching.on_undo(folded.cache_clear)


def _hide_from_dynamo(eval_frame: Any) -> None:
    """Otherwise Dynamo compiles our frames when they run beneath a compiled call."""
    skip, default = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
    # What a wrapper calls is the program's, and is compiled or not as it would have been.
    alone, with_callees = (eval_frame._FrameExecStrategy(skip, inner) for inner in (default, skip))
    for code in _our_code():
        is_wrapper = code.co_name in ("wrapper", "checked")
        eval_frame.set_code_exec_strategy(code, alone if is_wrapper else with_callees)


def _our_code() -> Iterator[types.CodeType]:
    package = patching.__name__.rpartition(".")[0]
    for twin in native.TWINS:
        yield from _nested(twin.__code__)
    for name, module in list(sys.modules.items()):
        if not name.startswith(package):
            continue
        for value in vars(module).values():
            is_our_class = isinstance(value, type) and value.__module__ == name
            for member in vars(value).values() if is_our_class else [value]:
                function = member.fget if type(member) is property else member
                if type(function) is types.FunctionType and function.__module__ == name:
                    yield from _nested(function.__code__)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)
