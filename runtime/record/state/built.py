"""The optimisers, schedulers, scalers and passes over data that are alive, and who built each."""

import weakref
from typing import Any, NamedTuple

from detlint.runtime.record import frames
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.steps import STEPS
from detlint.runtime.store.state_facts import PieceKind


class Built(NamedTuple):
    kind: PieceKind
    reference: "weakref.ref[Any]"
    place: RawPlace | None
    step: int


_built: dict[int, Built] = {}  # by id, in order of building


def forget() -> None:
    _built.clear()


def note(kind: PieceKind, target: Any) -> None:
    key = id(target)
    if key not in _built:
        reference = weakref.ref(target, lambda _: _built.pop(key, None))
        _built[key] = Built(kind, reference, frames.locate(frames.caller())[0], STEPS.count)


def count() -> int:
    return len(_built)


def alive(kind: PieceKind) -> list[tuple[Any, RawPlace | None]]:
    """Without those that their line has replaced since, which the collector may not have freed."""
    found = [
        (target, built)
        for built in list(_built.values())
        if built.kind == kind and (target := built.reference()) is not None
    ]
    latest = {(type(target), built.place): built.step for target, built in found}
    return [
        (target, built.place)
        for target, built in found
        if built.step == latest[type(target), built.place]
    ]
