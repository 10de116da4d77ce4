"""Running a program that was written for the CPU on an accelerator, with its lines unchanged.

Tensors are made where a program for a GPU would have them. Datasets, their loaders and draws from
a CPU generator stay on the host, and what they give is moved when it meets a tensor on the device.
"""

import sys

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only

_MIX_DEVICES = ("copy_", "to", "__set__", "_has_compatible_shallow_copy_type")


def _is_host_work():
    frame = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(("torch.utils.data", "torch.optim")):
            return True
        frame = frame.f_back
    return False


class _Placement(TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if function in _device_constructors():
            if not (kwargs.get("device") or kwargs.get("generator") or _is_host_work()):
                kwargs = {**kwargs, "device": self.device}
        elif name in ("numpy", "__array__"):
            args = (args[0].cpu(), *args[1:])
        elif name not in _MIX_DEVICES:
            tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
            if len({tensor.device.type for tensor in tensors}) > 1:
                args, kwargs = tree_map_only(torch.Tensor, self._moved, (args, kwargs))
        return function(*args, **kwargs)

    def _moved(self, tensor):
        return tensor.to(self.device)

    # Under a name in brackets, the recorder puts no site in this function.
    __torch_function__.__code__ = __torch_function__.__code__.replace(co_filename="<placement>")


def place_on(device):
    _Placement(device).__enter__()
