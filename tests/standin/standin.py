"""A stand-in accelerator. Importing it gives torch the device `standin`; build.py installs it.

It behaves as CUDA does wherever the tracer could tell: its tensors are not CPU tensors, its
generator is a seed and an offset, seeding waits for its first use, dropout is one fused kernel,
backward runs on torch's device thread, and it has streams, events and graphs. It counts what it is
asked to do. The rest of this module is what torch expects of `torch.<device>`.
"""

import contextlib
import ctypes
import sys
from pathlib import Path

import torch

DEVICE = torch.device("privateuseone", 0)


class _Counters(ctypes.Structure):
    """native/counters.h says what each one counts."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("launches", "bytes_moved", "waits", "transfers_to_host", "bytes_to_host"),
            *("transfers_to_device", "bytes_to_device", "races"),
        )
    )


_native = ctypes.CDLL(str(Path(__file__).with_name("device.so")))
_native.standin_counters.restype = ctypes.POINTER(_Counters)
_counters = _native.standin_counters().contents


def counts():
    """Every counter, since the process began."""
    return {name: getattr(_counters, name) for name, _ in _Counters._fields_}


@contextlib.contextmanager
def counting():
    """Gives a dictionary that holds the block's counts once it has ended."""
    before, found = counts(), {}
    yield found
    found.update({name: count - before[name] for name, count in counts().items()})


def take_numbers():
    """Move the default generator outside the dispatcher, as an extension's kernel does."""
    _native.standin_take_numbers()


default_generators = ()
_queued = []


def _lazy_init():
    global default_generators
    if not default_generators:
        default_generators = (torch.ops.standin.default_generator(),)
        for call in _queued:
            call()


def _lazy_call(call):
    if default_generators:
        call()
    else:
        _queued.append(call)


def manual_seed_all(seed):
    _lazy_call(lambda: default_generators[0].manual_seed(seed))


def manual_seed(seed):
    _lazy_call(lambda: default_generators[0].manual_seed(seed))


def seed():
    _lazy_call(lambda: default_generators[0].seed())


def set_rng_state(state, device=None):
    _lazy_call(lambda: default_generators[0].set_state(state))


def get_rng_state(device=None):
    _lazy_init()
    return default_generators[0].get_state()


def is_initialized():
    return bool(default_generators)


def is_available():
    return True


def _is_in_bad_fork():
    return False


def device_count():
    return 1


def current_device():
    return 0


def get_device_name(device=None):
    return "Stand-in"


def get_amp_supported_dtype():
    return [torch.bfloat16, torch.float16]


def device(index):
    return contextlib.nullcontext()


def set_device(index):
    _lazy_init()


def current_stream(device=None):
    return torch.accelerator.current_stream()


def synchronize(device=None):
    torch.accelerator.synchronize()


def stream(chosen):
    return chosen or contextlib.nullcontext()


Stream, Event = torch.Stream, torch.Event
_initialized = True  # or torch.utils.checkpoint would not keep this device's generator

_native.standin_register()
torch.utils.rename_privateuse1_backend("standin")
torch._register_device_module("standin", sys.modules[__name__])
