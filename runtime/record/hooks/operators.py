"""Hashing every operator, and linking each input to the operator that wrote it.

Only the extra passes of `verify` do this. A dispatch mode slows the program and turns compilation
off, so those passes are compared with each other alone.
"""

import contextlib
import re
import weakref
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import (
    device_hashes,
    devices,
    patching,
    settings,
    sketches,
    tensors,
    values,
)
from detlint.runtime.record.hashing import hash_bytes
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS
from detlint.runtime.store.layout import MASK, OUTSIDE, UNKNOWN, Flag, Form, Kind

_IGNORED = 1  # in place of the hash of an input whose values the operator does not read
_REDUCTIONS = {"0": "none", "1": "mean", "2": "sum"}
_WRITE_NOTHING = frozenset(
    {"_local_scalar_dense", "_unsafe_view", "record_stream", "resize_", "set_"}
)
_ATTENTION, _BACKWARD = re.compile("attention|attn"), re.compile("backward|bwd")
_OVERWRITE = frozenset({"copy_", "fill_", "zero_"})

_writers: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()
_spare: "weakref.WeakSet[Any]" = weakref.WeakSet()  # storages of outputs that may hold anything
_allocated: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()  # with the dtype
_said_arguments: set[int] = set()
_forward_sites: dict[int, int] = {}  # by the sequence number of an autograd node


def install(torch: Any, first_step: int) -> None:
    from torch.optim.optimizer import register_optimizer_step_pre_hook
    from torch.utils._python_dispatch import TorchDispatchMode

    run = patching.observe(_run, _before, _after)

    class EveryOperator(TorchDispatchMode):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # it would import Dynamo in the middle of importing torch

        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
        ) -> Any:
            return run(operator, args, kwargs or {})

    def open_window(step: int) -> None:
        if step >= first_step and RECORDER.writer_of is None:
            RECORDER.writer_of = _writer_of
            register_optimizer_step_pre_hook(patching.callback(settings.record_optimizer))
            EveryOperator().__enter__()

    STEPS.on_step = open_window
    open_window(0)


def after_fork() -> None:
    _writers.clear()
    _forward_sites.clear()
    _said_arguments.clear()
    sketches.forget()


def _run(operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    return operator(*args, **kwargs)


def _storage(tensor: Any) -> Any:
    with tensors.torch._C.DisableTorchFunction():
        dense = tensors.plain(tensor)
        if dense is None or dense.device.type in ("lazy", "xla", "meta"):
            return None
        return dense.untyped_storage()


def _writer_of(tensor: Any) -> int:
    """One more than the number of the record of the last operator to write `tensor`, or 0."""
    storage = _storage(tensor)
    return 0 if storage is None else _writers.get(storage, 0)


def _digest(value: Any) -> int:
    if not tensors.is_tensor(value):
        return values.digest(value)
    storage = _storage(value)
    if storage is None or (storage.device.type == "cpu" and not device_hashes.is_large(value)):
        hashed = tensors.digest(value)
    elif storage in _spare:
        return _IGNORED
    else:
        hashed = UNKNOWN if tensors.is_capturing() else device_hashes.digest(value)
    if hashed != UNKNOWN:
        sketches.record(value, hashed)
    return hashed


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _flatten(item)
    elif value is not None:
        yield value


def _name(operator: Any) -> str:
    return str(operator.name()).removeprefix("aten::").partition(".")[0]


def _before(call: Arguments, _: Keywords) -> Any:
    operator, args, kwargs = call
    if not hasattr(operator, "_schema") or operator.namespace == "profiler":
        return None
    if "c10d" in operator.namespace:  # another rank writes these, some time after the call
        for tensor in filter(tensors.is_tensor, _flatten(args)):
            if (storage := _storage(tensor)) is not None and "allreduce" not in operator.name():
                _writers.pop(storage, None)
        return None
    name = _name(operator)
    if (operator.is_view and name != OUTSIDE) or name in _WRITE_NOTHING:
        return None
    schema = operator._schema.arguments
    given = {**{a.name: value for a, value in zip(schema, args, strict=False)}, **kwargs}
    seeded = tensors.torch.Tag.nondeterministic_seeded in operator.tags
    shape_only = name.endswith("_like") or name.startswith("new_")
    written, read, plain = [], [], {}
    for argument in schema:
        writes = argument.alias_info is not None and argument.alias_info.is_write
        ignored = argument.kwarg_only if writes else False
        if argument.name == "self" and (shape_only or (writes and (seeded or name in _OVERWRITE))):
            ignored = True
        passed = given.get(argument.name, argument.default_value)
        inputs = list(filter(tensors.is_tensor, _flatten(passed)))
        if not inputs and (text := settings.text_of(passed)) is not None:
            plain[argument.name] = (
                _REDUCTIONS.get(text, text) if argument.name == "reduction" else text
            )
        for value in inputs:
            if writes or (argument.name.startswith("running_") and given.get("training", True)):
                written.append(value)
            hashed = _IGNORED if ignored else _digest(value)
            is_filled = not ignored and _has_been_filled(value)
            read.append((hashed, _writer_of(value), writes, _input_form(value), is_filled))
    return name, seeded, written, read, _note_arguments(plain)


def _input_form(tensor: Any) -> int:
    """Its name says how it lies in memory, since kernels add in that order."""
    with tensors.torch._C.DisableTorchFunction():
        dense = tensors.plain(tensor)
        layout = "" if dense is None or dense.is_contiguous() else "strided"
    return RECORDER.form(tensors.form("input", tensor, layout))


def _note_arguments(texts: dict[str, str]) -> int:
    hashed = hash_bytes(repr(texts).encode())
    if hashed not in _said_arguments:
        _said_arguments.add(hashed)
        RECORDER.log.fact("arguments", [hashed, texts])
    return hashed


def _after(token: Any, call: Arguments, result: Any) -> None:
    name, seeded, written, read, arguments = token
    outputs = [*_flatten(result), *written]
    if _ATTENTION.search(name) and not _BACKWARD.search(name):
        # After the output and its logsumexp come seeds and masks, left unfilled without dropout.
        storages = map(_storage, filter(tensors.is_tensor, [*_flatten(result)][2:]))
        _spare.update(each for each in storages if each is not None and each.device.type != "cpu")
    if "empty" in name and tensors.is_tensor(result):
        _fill(result)
    site, flags = RECORDER.here()
    first = next(filter(tensors.is_tensor, outputs), None)
    role = "draw" if seeded else ""
    form = RECORDER.form(Form(name) if first is None else tensors.form(name, first, role))
    value = values.digest([_digest(output) for output in outputs]) & MASK
    log = RECORDER.log
    with log.lock:  # the operands follow their operator directly
        slot = log.append(
            Kind.OPERATOR,
            site,
            form,
            arguments,
            _forward_site(site, flags),
            value,
            len(read),
            flags,
        )
        for hashed, writer, writes, input_form, is_filled in read:
            log.append(Kind.OPERAND, site, input_form, int(writes), writer, hashed, int(is_filled))
    THREAD.run = None
    for output in filter(tensors.is_tensor, outputs):
        if (storage := _storage(output)) is not None:
            _writers[storage] = slot[2] + 1


def _forward_site(site: int, flags: int) -> int:
    """In a backward pass, one more than the site of the forward operator; otherwise 0."""
    torch = tensors.torch
    if flags & Flag.BACKWARD:
        node = torch._C._current_autograd_node()
        return 0 if node is None else _forward_sites.get(node._sequence_nr(), -1) + 1
    _forward_sites.setdefault(torch.autograd._get_sequence_nr() - 1, site)
    return 0


def _fill(tensor: Any) -> None:
    """Each pass fills fresh memory with its own value, so a read of it shows whatever the heap."""
    if (storage := _storage(tensor)) is not None and not tensors.is_capturing():
        with tensors.Unobserved():
            dense = tensors.plain(tensor).detach()
            dense.fill_(_filler(dense))
            _allocated[storage] = dense.dtype


def _filler(tensor: Any) -> float:
    filler = RECORDER.options.filler
    return filler / 64 if tensor.is_floating_point() else filler


def _has_been_filled(tensor: Any) -> bool:
    """Whether it lies in memory that `_fill` filled, and none of that is left in it."""
    storage = _storage(tensor)
    if storage is None or storage not in _allocated or tensors.is_capturing():
        return False
    with tensors.Unobserved(), devices.waiting_unnoticed(storage.device.type):
        dense = tensors.plain(tensor).detach()
        if dense.dtype != _allocated[storage] or not storage.nbytes():
            return False
        with contextlib.suppress(RuntimeError):  # a dtype that cannot be compared
            return not dense.eq(_filler(dense)).any()
    return False
