"""Tensors and arrays that the program saves, through torch, safetensors or NumPy."""

import functools
from typing import Any

from detlint.runtime.record import frames, imports, patching, results, rewrites, tensors, values
from detlint.runtime.record.hooks import writes
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag, Kind, Writing

_CPU_GENERATOR_BYTES = 5056
_TWISTER_WORDS = 624


def install() -> None:
    hooks: dict[str, imports.Hook] = {
        "numpy.lib.format": lambda module, _: patching.wrap(module, "write_array", _array),
        "safetensors.torch": _install_safetensors,
    }
    imports.after_import(hooks, fresh=False)


def install_torch(torch: Any) -> None:
    for name in ("_save", "_legacy_save"):
        patching.wrap(torch.serialization, name, functools.partial(_tensors, "torch.save"))


def _install_safetensors(module: Any, fresh: bool) -> None:
    for name in ("save", "save_file"):
        patching.wrap(module, name, _safetensors)


def _safetensors(args: Arguments, kwargs: Keywords) -> None:
    writes.note(args[1] if len(args) > 1 else kwargs.get("filename"), Writing.REPLACE)
    _tensors("safetensors", args, kwargs)


def is_generator_state(tensor: Any) -> bool:
    """Checkpoints hold the states of generators that nothing seeds because nothing uses them."""
    form = tensors.form("", tensor, "")
    return form.dtype == "uint8" and form.shape in ((_CPU_GENERATOR_BYTES,), (16,))


def _tensors(operator: str, args: Arguments, kwargs: Keywords) -> None:
    at = None
    rewrites.check(training=False)
    for name, tensor in values.named_tensors(args[0] if args else kwargs.get("tensors")):
        if not is_generator_state(tensor):
            at = at or RECORDER.here()
            results.record_tensor(Kind.SAVED, operator, name, tensor, at)


def _array(args: Arguments, kwargs: Keywords) -> None:
    """Only the user's own: libraries and datasets save caches and timings."""
    array: Any = args[1] if len(args) > 1 else None
    if not values.is_array(array) or THREAD.flags & Flag.FETCHING:
        return
    frame = frames.caller()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("numpy."):
        frame = frame.f_back
    if frame is None or frames.OWNERS[frame.f_code.co_filename] != frames.USER:
        return
    if not array.dtype.hasobject and (array.shape, array.dtype.name) != (
        (_TWISTER_WORDS,),
        "uint32",
    ):
        results.record_value(Kind.SAVED, "", array, RECORDER.here(), 0)
