"""Where the first seeds of the global generators came from, to tell a fixed one from the run's."""

import itertools
from collections import Counter
from types import FrameType
from typing import Any

from detlint.runtime.record import frames, tensors, values
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag, Place, Seeding

_MOST_RECORDED = 8  # for each generator

_seen: Counter[str] = Counter()


def forget() -> None:
    _seen.clear()


def record(label: str, seed: Any, queued_by: tuple[RawPlace, ...] | None = None) -> None:
    """Call it for every fixed seeding of a global generator."""
    ordinal = _seen[label]
    _seen[label] += 1
    if ordinal >= _MOST_RECORDED or THREAD.loader or THREAD.flags & Flag.FETCHING:
        return
    if tensors.torch is not None and tensors.torch.utils.data.get_worker_info() is not None:
        return
    frame = frames.caller() if queued_by is None else None
    lines, default_of = (
        _search_libraries(frame, seed) if ordinal and type(seed) is int else ((), "")
    )
    stack = lines + RECORDER.places(queued_by or frames.user_stack(frame))
    RECORDER.log.fact("seeding", Seeding(label, ordinal, stack, default_of))


def _search_libraries(frame: FrameType | None, seed: int) -> tuple[tuple[Place, ...], str]:
    """The lines beneath the user's code that may hold the seed, or else the setting that does.

    A line's file is copied into the trace, so the search ends where the seed is no longer in sight.
    """
    found = []
    while frame is not None and (owner := frames.OWNERS[frame.f_code.co_filename]) != frames.USER:
        if owner == frames.LIBRARY and (raw := frames.raw_place(frame)):
            at_hand = list(frames.variables(frame).values())
            in_variable = any(type(held) is int and held == seed for held in at_hand)
            if not in_variable and str(seed) not in frames.line_text(raw):
                return (), _setting_at_default(at_hand, frame.f_code.co_names, seed)
            found.append(RECORDER.place(raw, quoted=True))
            if not in_variable or frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    return tuple(filter(None, found)), ""


def _setting_at_default(at_hand: list[Any], names: tuple[str, ...], seed: int) -> str:
    """An attribute, as in `self.args.seed`, that holds the seed and has it from its class."""
    parts = (values.attributes(owner) for owner in at_hand)
    for owner in [*at_hand, *(each[name] for each in parts for name in names if name in each)]:
        for base, name in itertools.product(type(owner).__mro__, names):
            default = vars(base).get(name)
            if type(default) is int and default == seed:
                held = values.attributes(owner).get(name, default)
                if type(held) is int and held == seed:
                    return f"{base.__name__}.{name}"
    return ""
