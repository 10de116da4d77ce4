"""Values that leave torch: read back to Python, or printed."""

import functools
from typing import Any

from detlint.runtime.record import frames, patching, results, rewrites, tensors
from detlint.runtime.record.hooks.saves import is_generator_state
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


def install(torch: Any) -> None:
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
        results.record_tensor(Kind.READBACK, operator, "", tensor, RECORDER.here())
