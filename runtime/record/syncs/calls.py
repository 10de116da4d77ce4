"""Watching the program's calls into torch, through a torch function mode.

The mode shows what the dispatcher cannot: the name that the user wrote, a move that does nothing on
the CPU, and which copies were asked for, as against those of a backend that borrows CPU kernels.
Unlike a dispatch mode, it leaves torch's choice of kernels alone. The two places where it would not
are attention's fast path and the compiler, and it is hidden from both.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from detlint.runtime.record import frames, imports, patching, tensors
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.record.syncs import counting, placement, transfers, widening
from detlint.runtime.record.syncs.counting import CALL, Sync
from detlint.runtime.store.sync_layout import COMPILED_FACT, COUNTING_FACT, SyncKind

# Each waits at least once, in a way that `kernels` cannot see or cannot trace to its argument.
_COPYING_READS = frozenset({"__array__", "__repr__", "numpy", "tolist"})
_TRUTH_READS = frozenset({"__contains__", "allclose"})
_READS = _COPYING_READS | _TRUTH_READS | {"__format__"}
_BACKWARD = frozenset({"backward", "grad"})
_SECOND_OUTPUT_ON_HOST = frozenset({"_pack_padded_sequence", "_pad_packed_sequence"})
_MOST_POSITIONS = 100_000  # a program may compile new code for ever

_positions: dict[tuple[int, int], object] = {}  # the user's calls that have run, with their code


def install(torch: Any) -> None:
    class EveryCall(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        __torch_function__ = wrapper

    mode = EveryCall()
    patching.on_undo(placement.forget)
    patching.on_undo(_positions.clear)
    patching.on_undo(lambda: _take_off(mode))
    patching.wrap(torch.utils, "swap_tensors", _before_swap)
    patching.wrap(torch.UntypedStorage, "copy_", transfers.copying_storage)
    _keep_fast_paths(torch, mode)
    hooks: dict[str, imports.Hook] = {
        "torch._dynamo.eval_frame": lambda module, _: _hide_from_compiler(module, mode),
        "threading": lambda module, _: _enter_in_threads(module, mode),
    }
    imports.after_import(hooks, fresh=False)
    mode.__enter__()
    RECORDER.say_once(COUNTING_FACT, True)


def wrapper(
    mode: Any, function: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
) -> Any:
    kwargs = kwargs or {}
    if patching.is_compiling() or not RECORDER.on:
        return function(*args, **kwargs)
    name = getattr(function, "__name__", "")
    outer = CALL.name, CALL.args
    try:
        CALL.name, CALL.args = name, args
        if name in _READS:
            result = counting.as_one(function, args, kwargs, lambda: _read(name, args))
        else:
            if name in _BACKWARD:
                counting.watching(counting.note_backward)
            result = function(*args, **kwargs)
        counting.watching(_after, function, name, args, kwargs, result)
        return result
    except BaseException as error:
        patching.drop_our_frames(error)
        raise
    finally:
        CALL.name, CALL.args = outer


def _read(name: str, args: Arguments) -> Sync | None:
    tensor = next(filter(placement.device_of, args), None)
    if tensor is None or (name in _COPYING_READS and not tensor.numel()):
        return None
    count = tensor.numel() if name in _COPYING_READS else 1
    size = 1 if name in _TRUTH_READS else count * tensor.dtype.itemsize
    return Sync(SyncKind.READ, name, placement.device_of(tensor) or "", 1, size)


def _after(function: Any, name: str, args: Arguments, kwargs: Keywords, result: Any) -> None:
    _note_line(frames.caller())
    _count(function, name, args, kwargs, result)
    placement.settle(args, result)


def _count(function: Any, name: str, args: Arguments, kwargs: Keywords, result: Any) -> None:
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
        if name == "device" and placement.is_estimating():
            placement.note_device_object(result, args[0])
    is_method = bool(args) and tensors.is_tensor(args[0])
    if name in ("__getitem__", "__setitem__") and is_method:
        transfers.indexed(name, args)
    if not (outputs := list(_tensors_in((result,)))):
        return
    if name in transfers.MOVES and is_method:
        transfers.moved(name, args, kwargs, outputs[0])
    elif name in transfers.CONSTRUCTORS:
        transfers.constructed(name, args, kwargs, outputs[0])
    elif name == "copy_" and is_method:
        transfers.copied(args, kwargs)
    elif not placement.real_device(outputs[0]):
        _follow(name, args, kwargs, outputs)


def _follow(name: str, args: Arguments, kwargs: Keywords, outputs: list[Any]) -> None:
    """Pass what is known of a call's inputs on to its outputs, which are on the CPU."""
    inputs = list(_tensors_in(args[:1] if name == "__getitem__" else (*args, *kwargs.values())))
    if placement.is_estimating():
        if (device := kwargs.get("device")) is not None:
            on_device = placement.stands_for_accelerator(device, name)
            for output in outputs:
                placement.mark(output, on_device)
        else:
            placement.inherit(outputs[:1] if name in _SECOND_OUTPUT_ON_HOST else outputs, inputs)
    if not placement.device_of(outputs[0]):
        widening.follow(name.strip("_"), args, inputs, outputs)


def _tensors_in(values: Arguments) -> Iterator[Any]:
    for value in values:
        if tensors.is_tensor(value):
            yield value
        elif isinstance(value, (list, tuple)) and value and type(value[0]) not in (int, float):
            yield from filter(tensors.is_tensor, value)


def _note_line(frame: FrameType | None) -> None:
    """Give each of the user's lines that reaches torch a site, so `check` knows that it ran."""
    user = frames.find(frame)[0]
    key = (id(user.f_code), user.f_lasti) if user else None
    if user and key and key not in _positions and len(_positions) < _MOST_POSITIONS:
        _positions[key] = user.f_code  # held, so that its id stays its own
        for place in frames.user_stack(user):
            RECORDER.site(place, None)


def _before_swap(args: Arguments, kwargs: Keywords) -> None:
    """`swap_tensors` refuses a tensor that has a weak reference."""
    for tensor in (*args, *kwargs.values()):
        placement.MARKS.discard(id(tensor))
        widening.MARKS.discard(id(tensor))


def _take_off(mode: Any) -> Callable[[], None]:
    """Take `mode` off this thread's stack, and return what puts it back."""
    stack = tensors.torch.overrides._get_current_function_mode_stack()
    if mode not in stack:
        return lambda: None
    depth = stack.index(mode)
    _set_stack([other for other in stack if other is not mode])

    def put_back() -> None:
        now = tensors.torch.overrides._get_current_function_mode_stack()
        _set_stack([*now[:depth], mode, *now[depth:]])

    return put_back


def _set_stack(modes: list[Any]) -> None:
    native = tensors.torch._C
    for _ in range(native._len_torch_function_stack()):
        native._pop_torch_function_stack()
    for mode in modes:
        native._push_on_torch_function_stack(mode)


def _keep_fast_paths(torch: Any, mode: Any) -> None:
    """In eval mode attention uses a fused kernel, but not under a mode. It rounds otherwise.

    So torch's modules, and people's copies of them, get a check that overlooks the mode. The rest
    of torch gets the real one, which TorchScript and Dynamo know by its identity.
    """
    overrides, name = torch.overrides, "has_torch_function"

    def without_mode(arguments: Any) -> Any:
        put_back = _take_off(mode)
        try:
            return vars(overrides)[name](arguments)
        finally:
            put_back()

    def get(module: Any) -> Any:
        code = sys._getframe(1).f_code
        is_torch = frames.OWNERS[code.co_filename] == frames.TORCH
        is_model = code.co_name == "forward" if is_torch else code.co_name != "<module>"
        return without_mode if is_model and name in code.co_names else vars(module)[name]

    chosen = property(get, lambda module, new: vars(module).update({name: new}))
    plain = type(overrides)
    overrides.__class__ = type(plain.__name__, (plain,), {name: chosen})
    patching.on_undo(lambda: setattr(overrides, "__class__", plain))


def _hide_from_compiler(eval_frame: Any, mode: Any) -> None:
    """Dynamo would trace the mode, and might then build other graphs."""

    def enter() -> Callable[[], None]:
        patching.guarded(RECORDER.say_once, COMPILED_FACT, True)
        return _take_off(mode)

    def leave(token: object, args: Arguments, result: None) -> None:
        args[0].enter_exit_hooks.append(enter)

    patching.wrap(eval_frame.OptimizeContext, "__init__", leave=leave)


def _enter_in_threads(threading: Any, mode: Any) -> None:
    """A mode belongs to one thread, and batches are often sent from another."""
    run = threading.Thread._bootstrap_inner

    @functools.wraps(run)
    def wrapper(thread: Any) -> None:
        mode.__enter__()
        try:
            run(thread)
        finally:
            if not sys.is_finalizing():
                with contextlib.suppress(RuntimeError):
                    _take_off(mode)

    patching.replace(threading.Thread, "_bootstrap_inner", wrapper)
