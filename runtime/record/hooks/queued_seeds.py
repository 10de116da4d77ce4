"""Until an accelerator is first used, torch only queues its seeding. This keeps who asked."""

import functools
from typing import Any, NamedTuple

from detlint.runtime.record import devices, frames, patching
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import MASK

# The functions of `torch.cuda` and its like, each with the method of a generator that it queues.
_METHODS = {
    "manual_seed": "manual_seed",
    "manual_seed_all": "manual_seed",
    "seed": "seed",
    "seed_all": "seed",
    "set_rng_state": "set_state",
}


class Request(NamedTuple):
    """Lines and not sites, since it may be a forked child that first uses the device."""

    user: RawPlace | None
    library: RawPlace | None
    flags: int
    stack: tuple[RawPlace, ...]

    def at(self) -> tuple[int, int]:
        return RECORDER.site(self.user, self.library), self.flags


_requests: dict[str, tuple[int | None, Request]] = {}  # each function's latest, with its seed


def install(torch: Any) -> None:
    def registered(token: bool, args: Arguments, result: None) -> None:
        _watch(devices.accelerator())

    patching.on_undo(_requests.clear)
    _watch(devices.accelerator())
    patching.wrap(torch, "_register_device_module", leave=registered)


def _watch(device_type: str) -> None:
    backend = devices.backend(device_type)
    for name in _METHODS:
        if hasattr(backend, name) and not devices.is_initialised(device_type):
            patching.wrap(backend, name, functools.partial(_note, device_type, name))


def _note(device_type: str, name: str, args: Arguments, kwargs: Keywords) -> None:
    if not devices.is_initialised(device_type):
        given: Any = args[0] if args else kwargs.get("seed")
        frame = frames.caller()
        seed = int(given) & MASK if "manual" in name and hasattr(given, "__int__") else None
        _requests[name] = seed, Request(*frames.locate(frame), frames.user_stack(frame))


def request_behind(method: str, seed: int | None) -> Request | None:
    """None unless the present call of a generator's method is one that was queued."""
    for name, (given, request) in _requests.items():
        if (_METHODS[name], given) == (method, seed) and frames.is_beneath("_lazy_init"):
            return request
    return None
