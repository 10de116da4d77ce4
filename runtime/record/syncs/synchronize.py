"""Waits that the program asks for by name."""

from typing import Any

from detlint.runtime.record import patching
from detlint.runtime.record.patching import Arguments
from detlint.runtime.record.syncs import counting
from detlint.runtime.record.syncs.counting import Sync
from detlint.runtime.store.sync_layout import SyncKind

# What `torch.cuda.synchronize` and its relatives call. A build has only those of its own devices.
_FUNCTIONS = {
    "_accelerator_synchronizeDevice": "accelerator",
    "_cuda_synchronize": "cuda",
    "_mps_deviceSynchronize": "mps",
    "_mtia_deviceSynchronize": "mtia",
    "_xpu_synchronize": "xpu",
}
_CLASSES = {
    "Event": "accelerator",
    "Stream": "accelerator",
    "_CudaEventBase": "cuda",
    "_CudaStreamBase": "cuda",
    "_XpuEventBase": "xpu",
    "_XpuStreamBase": "xpu",
}


def install(torch: Any) -> None:
    for name, device in _FUNCTIONS.items():
        _watch(torch._C, name, device)
    for name, device in _CLASSES.items():
        _watch(getattr(torch._C, name, None), "synchronize", device)
    _watch(torch.cpu, "synchronize", "cpu")
    custom = torch._C._get_privateuse1_backend_name()
    _watch(vars(torch).get(custom), "synchronize", custom)
    patching.wrap(torch, "_register_device_module", leave=_watch_backend)


def _watch_backend(token: object, args: Arguments, result: None) -> None:
    if len(args) == 2:
        _watch(args[1], "synchronize", str(args[0]))


def _watch(owner: Any, name: str, device: str) -> None:
    if (original := getattr(owner, name, None)) is None:
        return
    sync = Sync(SyncKind.SYNCHRONIZE, "synchronize", device)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if patching.is_compiling():
            return original(*args, **kwargs)
        try:
            return counting.as_one(original, args, kwargs, lambda: sync)
        except BaseException as error:
            patching.drop_our_frames(error)
            raise

    patching.replace(owner, name, wrapper)
