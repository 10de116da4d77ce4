"""Values that leave torch: read back to Python, or printed."""

import functools
from typing import Any

from detlint.runtime.record import (
    device_hashes,
    devices,
    frames,
    numpy_views,
    patching,
    repeated_reads,
    results,
    rewrites,
    tensors,
)
from detlint.runtime.record.hooks import clocks
from detlint.runtime.record.hooks.saves import is_generator_state
from detlint.runtime.record.log import Slot
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag, Kind

_METHODS = (
    "item",
    "tolist",
    "numpy",
    "__float__",
    "__int__",
    "__format__",
    "__repr__",
    "__array__",
)
_SHALLOW = ("numpy", "array", "repr", "format")
_LONGEST_TIMES = 1024  # elements of a tensor whose values are kept, in case they are times
_MOST_KEPT = 200_000  # such values in all
_kept = [0]


def install(torch: Any) -> None:
    _kept[0] = 0
    for name in _METHODS:
        enter = functools.partial(_is_wanted, name in ("tolist", "numpy", "__array__"))
        leave = functools.partial(_read_back, name.strip("_"))
        method = patching.observe(getattr(torch.Tensor, name), enter, leave, whole=True)
        patching.replace(torch.Tensor, name, method)


def _is_wanted(bulk: bool, args: Arguments, kwargs: Keywords) -> bool | None:
    """The user's own reads, and a library's bulk output. Libraries keep clocks in scalars."""
    frame = frames.caller()
    if frame is None or THREAD.flags & Flag.FETCHING:  # the batch covers a dataset's
        return None
    owner = frames.OWNERS[frame.f_code.co_filename]
    if owner == frames.LIBRARY and bulk and "utils/data" not in frame.f_code.co_filename:
        with tensors.torch._C.DisableTorchFunction():
            return args[0].numel() > 1 or None
    return owner == frames.USER or None


def _read_back(operator: str, token: bool, args: Arguments, result: Any) -> None:
    tensor = args[0]
    rewrites.check(training=False)
    if not is_generator_state(tensor):
        slot = _record(operator, tensor, RECORDER.here(2))
        if not slot:
            device_hashes.flush_in_a_child()
        elif operator == "numpy":
            numpy_views.watch(result, slot)
        if clocks.READINGS.by_user:
            _keep_numbers(tensor)
            if clocks.READINGS.forked or RECORDER.options.max_steps:  # it may end with no flush
                clocks.flush()


def _record(operator: str, tensor: Any, at: tuple[int, int]) -> Slot | None:
    """To print a tensor or to share its memory costs the program little, whatever its size."""
    if operator in _SHALLOW:
        if results.record_if_expanded(Kind.READBACK, operator, "", tensor, at):
            return None
        if repeated_reads.is_worth_remembering(tensor):
            return repeated_reads.record(operator, tensor, at)
    return results.record_tensor(Kind.READBACK, operator, "", tensor, at)


def _keep_numbers(tensor: Any) -> None:
    """A record holds a single value itself. The program has just waited for the device anyway."""
    with tensors.Unobserved():
        dense = tensors.plain(tensor)
        if dense is None or not 1 < dense.numel() <= _LONGEST_TIMES or _kept[0] > _MOST_KEPT:
            return
        if dense.requires_grad or dense.is_meta or not dense.is_floating_point():
            return
        with devices.waiting_unnoticed(dense.device.type):
            host = dense.cpu()
    if numbers := tensors.first_numbers(host, _LONGEST_TIMES):
        _kept[0] += len(numbers)
        RECORDER.log.fact("numbers", (tensors.digest(host), numbers))
