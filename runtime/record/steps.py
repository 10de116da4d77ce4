"""Counting steps as they happen, for --every, --max-steps and the passes that hash operators."""

from collections.abc import Callable

from detlint.runtime.record import captures, device_hashes, early_stop, native, patching, step_limit
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import Form, Kind


class Steps:
    """Explicit steps if there are any, else an optimiser's, else backward passes."""

    __slots__ = ("backward", "explicit", "has_optimizer", "on_step", "optimizer")

    def __init__(self) -> None:
        self.explicit = self.optimizer = self.backward = 0
        self.has_optimizer = False
        self.on_step: Callable[[int], None] | None = None

    @property
    def count(self) -> int:
        return self.explicit or (self.optimizer if self.has_optimizer else self.backward)

    def are_only_counted(self) -> bool:
        """Whether `advanced` has nothing to do but flush."""
        options = RECORDER.options
        return not (self.on_step or options.stoppable) and options.max_steps is None

    def advanced(self) -> None:
        device_hashes.flush()
        if self.on_step:
            self.on_step(self.count)
        options = RECORDER.options
        if options.max_steps is not None:
            step_limit.note_step(self.count, options.max_steps)
        if options.stoppable:
            early_stop.obey(self.count)


STEPS = Steps()
native.share(steps=STEPS)


def _explicit_step() -> None:
    if captures.current:
        captures.current.after_replay.append(_explicit_step)
        return
    RECORDER.event(Kind.EXPLICIT_STEP, Form("detlint.step"))
    STEPS.explicit += 1
    STEPS.advanced()


_end_step = patching.callback(_explicit_step)


def step() -> None:
    """End a step. Once a program calls this, only these calls count. Outside a trace it does
    nothing."""
    step_limit.insist_on_ending()
    if RECORDER.on:
        _end_step()
