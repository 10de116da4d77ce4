"""Tensors and arrays that the program saves, through torch, safetensors or NumPy."""

import functools
import sys
from typing import Any

from detlint.runtime.record import (
    copy_on_write,
    device_hashes,
    devices,
    frames,
    imports,
    patching,
    results,
    rewrites,
    tensors,
    values,
)
from detlint.runtime.record.hashing import hash_bytes
from detlint.runtime.record.hooks import checkpoints, writes
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.contents.generator_states import (
    TORCH_STATE_BYTES,
    TWISTER_WORDS,
    is_torch_state,
)
from detlint.runtime.store.layout import Flag, Kind, Writing

_DEVICE_STATE_BYTES = 16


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
    path = args[1] if len(args) > 1 else kwargs.get("filename")
    copy_on_write.before_write(path)
    writes.note(path, Writing.REPLACE)
    _tensors("safetensors", args, kwargs)


def is_generator_state(tensor: Any) -> bool:
    """Checkpoints hold the states of generators that nothing seeds because nothing uses them."""
    form = tensors.form("", tensor, "")
    if form.dtype != "uint8" or form.shape not in ((TORCH_STATE_BYTES,), (_DEVICE_STATE_BYTES,)):
        return False
    state = bytes(map(int, tensors.first_numbers(tensor, TORCH_STATE_BYTES)))
    if not _is_device_state(state):
        return is_torch_state(state)
    RECORDER.say_once("generator-state", _digest(state))
    return True


def _is_device_state(state: bytes) -> bool:
    """A seed and an offset. Any 16 bytes look like that, so the seed must be a generator's."""
    generators = devices.default_generators(devices.accelerator())
    seed = int.from_bytes(state[:8], "little")
    return len(state) == _DEVICE_STATE_BYTES and any(g.initial_seed() == seed for g in generators)


def _is_numpy_state(array: Any) -> bool:
    """The words of NumPy's global generator, saved without the tuple that would show it."""
    random: Any = sys.modules.get("numpy.random")
    if random is None or (array.shape, array.dtype.name) != ((TWISTER_WORDS,), "uint32"):
        return False
    state = random.get_state(legacy=False)["state"]
    if "key" not in state or state["key"].tobytes() != array.tobytes():
        return False
    RECORDER.say_once("generator-state", _digest(array.tobytes()))
    return True


def _digest(state: bytes) -> str:
    return f"{hash_bytes(state):016x}"


def _tensors(operator: str, args: Arguments, kwargs: Keywords) -> None:
    at = None
    rewrites.check(training=False)
    content = args[0] if args else kwargs.get("tensors")
    checkpoints.note_save(content)
    for name, tensor in values.named_tensors(content):
        if not is_generator_state(tensor):
            at = at or RECORDER.here()
            if not results.record_if_expanded(Kind.SAVED, operator, name, tensor, at):
                results.record_tensor(Kind.SAVED, operator, name, tensor, at)
    device_hashes.flush()  # the program is about to wait anyway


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
    if not array.dtype.hasobject and not _is_numpy_state(array):
        results.record_value(Kind.SAVED, "", array, RECORDER.here(), 0)
