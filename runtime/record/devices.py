"""What torch offers for every accelerator, whichever one it was built for or extended with."""

import contextlib
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import tensors
from detlint.runtime.store.layout import NOT_ACCELERATORS

READ_FROM: set[str] = set()  # the types of device on which the recorder has read a tensor


def is_accelerator(device_type: str) -> bool:
    return device_type not in NOT_ACCELERATORS


def accelerator() -> str:
    """The type of this torch's accelerator, or "". To ask does not initialise it."""
    device = tensors.torch.accelerator.current_accelerator()
    return "" if device is None else str(device.type)


def backend(device_type: str) -> Any:
    """The module `torch.cuda`, or its like. None if there is none."""
    return vars(tensors.torch).get(device_type)


def is_initialised(device_type: str) -> bool:
    """A backend that cannot say, as MPS cannot, does not wait for its first use."""
    module = backend(device_type)
    return module is not None and bool(getattr(module, "is_initialized", lambda: True)())


def is_in_use(device_type: str) -> bool:
    """A program for the CPU may run on a Mac, whose backend is always there."""
    can_say = hasattr(backend(device_type), "is_initialized")
    return is_initialised(device_type) if can_say else device_type in READ_FROM


def default_generators(device_type: str) -> tuple[Any, ...]:
    """One for each device of the type, once it is initialised."""
    if device_type == "mps":
        return (backend("mps")._get_default_mps_generator(),)
    return tuple(getattr(backend(device_type), "default_generators", ()))


def current_stream(device: Any) -> Any:
    """None for a device that has no streams."""
    try:
        return tensors.torch.accelerator.current_stream(device)
    except (RuntimeError, ValueError):
        return None


@contextlib.contextmanager
def waiting_unnoticed(device_type: str) -> Iterator[None]:
    """The program may have asked torch to warn or raise at every sync, meaning its own."""
    module = backend(device_type)
    has_mode = hasattr(module, "get_sync_debug_mode") and is_initialised(device_type)
    mode = module.get_sync_debug_mode() if has_mode else 0
    if mode:
        module.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            module.set_sync_debug_mode(mode)
