"""After which steps the weights are hashed. It depends on size and step alone, so runs agree."""

from typing import Any

from detlint.runtime.record import tensors
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import SPACED_WEIGHTS

_LARGEST_ALWAYS_HASHED = 1 << 24  # parameters of one optimiser
_LARGE_INTERVAL = 8
_FIRST_STEPS = 2  # most faults show at once; a warm-up makes the first step's rate zero


class Schedule:
    def __init__(self, parameters: list[Any]) -> None:
        self.interval, self._first_steps = RECORDER.options.every, 0
        with tensors.torch._C.DisableTorchFunction():
            size = sum(parameter.numel() for parameter in parameters)
        if RECORDER.options.spaced and self.interval == 1 and size > _LARGEST_ALWAYS_HASHED:
            self.interval, self._first_steps = _LARGE_INTERVAL, _FIRST_STEPS
            if RECORDER.options.results:
                RECORDER.say_once(SPACED_WEIGHTS, self.interval)

    def is_due(self, steps: int) -> bool:
        """`steps` counts the one that has just ended."""
        return steps % self.interval == 0 or steps <= self._first_steps
