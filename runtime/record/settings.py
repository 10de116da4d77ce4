"""An optimiser's settings and an operator's arguments, as text that a report can quote."""

import weakref
from typing import Any

from detlint.runtime.record import frames, tensors
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.recorder import RECORDER

_built_at: dict[int, RawPlace | None] = {}


def text_of(value: Any) -> str | None:
    """None for anything but plain values: a program's own `repr` is never called."""
    if type(value) in (list, tuple):
        parts = [text_of(item) or "..." for item in value]
        return f"[{', '.join(parts)}]"
    if tensors.is_tensor(value):
        numbers = tensors.first_numbers(value, 2)
        return repr(numbers[0]) if len(numbers) == 1 else None
    if isinstance(value, float):  # NumPy's too, which schedules often return
        return float.__repr__(value)
    if value is None or type(value) in (bool, int, complex, str, tensors.torch.dtype):
        return str(value)
    return None


def note_built(optimizer: Any) -> None:
    if id(optimizer) not in _built_at:
        _built_at[id(optimizer)] = frames.locate(frames.caller())[0]
        weakref.finalize(optimizer, _built_at.pop, id(optimizer), None)


def of_optimizer(optimizer: Any) -> dict[str, str]:
    found = {}
    for number, group in enumerate(optimizer.param_groups):
        for name, value in group.items():
            if name not in ("params", "param_names") and (text := text_of(value)) is not None:
                found[f"{name} of group {number}" if number else str(name)] = text
    return found


def record_optimizer(optimizer: Any, *_: Any) -> None:
    """As a step begins."""
    found = {"class": type(optimizer).__name__, **of_optimizer(optimizer)}
    built = RECORDER.place(_built_at.get(id(optimizer)))
    RECORDER.log.fact("optimizer", {"row": RECORDER.log.count, "built": built, "settings": found})
