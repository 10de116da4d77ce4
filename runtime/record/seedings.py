"""Where the first seeds of the global generators came from, to tell a fixed one from the run's."""

from collections import Counter
from types import FrameType
from typing import Any

from detlint.runtime.record import frames, tensors
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag, Place, Seeding

_MOST_RECORDED = 8  # for each generator

_seen: Counter[str] = Counter()


def forget() -> None:
    _seen.clear()


def record(label: str, seed: Any) -> None:
    """Call it for every fixed seeding of a global generator."""
    ordinal = _seen[label]
    _seen[label] += 1
    if ordinal >= _MOST_RECORDED or THREAD.loader or THREAD.flags & Flag.FETCHING:
        return
    if tensors.torch is not None and tensors.torch.utils.data.get_worker_info() is not None:
        return
    frame = frames.caller()
    stack = _library_lines(frame, seed) if ordinal and type(seed) is int else ()
    stack += RECORDER.places(frames.user_stack(frame))
    RECORDER.log.fact("seeding", Seeding(label, ordinal, stack))


def _library_lines(frame: FrameType | None, seed: int) -> tuple[Place, ...]:
    """Those beneath the user's code that may hold the seed, so that few files need be copied."""
    found = []
    while frame is not None and (owner := frames.OWNERS[frame.f_code.co_filename]) != frames.USER:
        if owner == frames.LIBRARY:
            raw = frames.raw_place(frame)
            in_variable = any(
                type(v) is int and v == seed for v in frames.variables(frame).values()
            )
            if not raw or not (in_variable or str(seed) in frames.line_text(raw)):
                return ()
            found.append(RECORDER.place(raw, quoted=True))
            if not in_variable or frame.f_code.co_name == "<module>":
                break
        frame = frame.f_back
    return tuple(filter(None, found))
