"""Following host tensors from a cast that made them larger, to their transfer."""

from typing import Any

from detlint.runtime.record import frames, imports, patching, tensors
from detlint.runtime.record.syncs import counting
from detlint.runtime.record.syncs.counting import Widening
from detlint.runtime.record.syncs.marks import Marks

# fmt: off
_CASTS = frozenset({
    "as_tensor", "asarray", "bfloat16", "double", "float", "half", "int", "long", "short", "tensor",
    "to", "type", "type_as",
})
# With a number or a smaller tensor, these could follow the transfer. `pixels / 255` also widens.
_SCALINGS = frozenset({"add", "div", "mul", "radd", "rmul", "rsub", "sub", "truediv"})
_REARRANGEMENTS = frozenset({
    "cat", "chunk", "clone", "concat", "contiguous", "data", "detach", "flatten", "flip", "getitem",
    "index_select", "movedim", "narrow", "pad", "pad_sequence", "permute", "pin_memory", "reshape",
    "roll", "select", "split", "squeeze", "stack", "t", "T", "transpose", "unbind", "unsqueeze",
    "view", "vstack",
})
# fmt: on
_FOLLOWED = _CASTS | _SCALINGS | _REARRANGEMENTS

MARKS: Marks[Widening] = Marks()


def install(torch: Any) -> None:
    patching.on_undo(MARKS.clear)
    imports.after_import({"torch.multiprocessing.reductions": _carry_out_of_workers}, fresh=False)


def follow(name: str, args: tuple[Any, ...], inputs: list[Any], outputs: list[Any]) -> None:
    """Mark the outputs of a call that ran on the host."""
    if name not in _FOLLOWED or not args:
        return
    source = inputs[0] if inputs else args[0]
    if name in _SCALINGS and any(other.numel() >= source.numel() for other in inputs[1:]):
        return
    for output in outputs:
        if output is source:
            continue
        found = MARKS.get(source) if name in _REARRANGEMENTS else of_cast(source, output.dtype)
        if found and found.itemsize < output.dtype.itemsize:
            MARKS.set(output, found)


def of_cast(source: Any, dtype: Any) -> Widening | None:
    """What `source`, a tensor or an array, was at its narrowest, if that is less than `dtype`."""
    found = MARKS.get(source)
    if found is None:
        own: Any = source.dtype if tensors.is_tensor(source) or _is_array(source) else None
        if own is None or own.itemsize >= dtype.itemsize or not source.ndim:
            return None
        found = Widening(counting.dtype_name(own), own.itemsize, frames.locate(frames.caller())[0])
    return found if found.itemsize < dtype.itemsize else None


def _is_array(value: Any) -> bool:
    return any(cls.__name__ == "ndarray" for cls in type(value).__mro__)


def _carry_out_of_workers(reductions: Any, fresh: bool) -> None:
    """A dataset widens in a loader's worker, and the batch is sent in the main process."""
    from multiprocessing.reduction import ForkingPickler

    torch = tensors.torch

    def wrapper(tensor: Any) -> Any:
        reduced, found = reductions.reduce_tensor(tensor), MARKS.get(tensor)
        in_worker = found and torch.utils.data.get_worker_info()
        return (_rebuild, (found, *reduced)) if in_worker else reduced

    ForkingPickler.register(torch.Tensor, wrapper)
    patching.on_undo(lambda: ForkingPickler.register(torch.Tensor, reductions.reduce_tensor))


def _rebuild(found: Widening, rebuild: Any, args: tuple[Any, ...]) -> Any:
    tensor = rebuild(*args)
    MARKS.set(tensor, found)
    return tensor
