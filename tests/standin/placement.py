"""Running a program that was written for the CPU on an accelerator, with its lines unchanged.

Tensors are made where a program for a GPU would have them. Datasets, their loaders, forked children
and draws from a CPU generator stay on the host, and what they give is moved when it meets a tensor
on the device. Autocast, and the saving of torch's generator, apply to the device too.
"""

import os
import sys

import torch
import torch.utils.checkpoint
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only

_MIX_DEVICES = ("copy_", "to", "__set__", "__deepcopy__", "_has_compatible_shallow_copy_type")
_HOST_WORK = ("torch.utils.data", "torch.optim")
_PID = os.getpid()


def _unseen(function):
    """Under a name in brackets, the recorder puts no site in a function."""
    function.__code__ = function.__code__.replace(co_filename="<placement>")
    return function


def _is_host_work():
    frame = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(_HOST_WORK):
            return True
        frame = frame.f_back
    return os.getpid() != _PID


class _Placement(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    @_unseen
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if function in _device_constructors():
            if not (kwargs.get("device") or kwargs.get("generator") or _is_host_work()):
                kwargs = {**kwargs, "device": self.device}
        elif name in ("numpy", "__array__"):
            args = (args[0].cpu(), *args[1:])
        elif kwargs.get("generator"):
            return self._drawn_on_host(function, args, kwargs)
        elif name not in _MIX_DEVICES:
            tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
            if len({tensor.device.type for tensor in tensors}) > 1:
                args, kwargs = tree_map_only(torch.Tensor, self._moved, (args, kwargs))
        return function(*args, **kwargs)

    def _moved(self, tensor):
        return tensor.to(self.device)

    @_unseen
    def _drawn_on_host(self, function, args, kwargs):
        given = next((t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)), None)
        if given is None or given.is_cpu:
            return function(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, lambda t: t.detach().cpu(), (args, kwargs))
        drawn = function(*args, **kwargs)
        return given.data.copy_(drawn) if function.__name__.endswith("_") else drawn


def place_on(device):
    backend = torch.get_device_module(device)
    get_state, set_state, autocast = torch.get_rng_state, torch.set_rng_state, torch.autocast
    checkpoint = torch.utils.checkpoint.checkpoint

    def get_both_states():
        return get_state(), backend.get_rng_state()

    @_unseen
    def set_both_states(states):
        set_state(states[0])
        backend.set_rng_state(states[1])

    def placed_checkpoint(function, *args, **kwargs):
        @_unseen
        def placed(*inputs):  # no mode is in force when it runs again
            with _Placement(device):
                return function(*inputs)

        return checkpoint(placed, *args, **kwargs)

    def device_autocast(device_type, dtype=torch.bfloat16, **options):
        return autocast(device.type, dtype, **options)

    torch.get_rng_state, torch.set_rng_state = get_both_states, set_both_states
    torch.utils.checkpoint.checkpoint = _unseen(placed_checkpoint)
    torch.autocast = device_autocast
    _Placement(device).__enter__()
