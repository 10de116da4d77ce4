"""What a run depends on besides its code: versions, threads, devices and determinism flags."""

import os
import sys
from collections.abc import Callable
from typing import Any

from detlint.runtime.record import devices, tensors
from detlint.runtime.record.recorder import RECORDER

# A fixed list, since other variables hold secrets.
_VARIABLES = (
    "ATEN_CPU_CAPABILITY",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
    "MKL_CBWR",
    "MKL_NUM_THREADS",
    "NVIDIA_TF32_OVERRIDE",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PYTHONHASHSEED",
    "WORLD_SIZE",
)
_PACKAGES = ("accelerate", "diffusers", "lightning", "numpy", "scipy", "torch", "transformers")
_TORCH_SETTINGS: dict[str, Callable[[Any], object]] = {
    "threads": lambda torch: torch.get_num_threads(),
    "default dtype": lambda torch: torch.get_default_dtype(),
    "deterministic algorithms": lambda torch: torch.are_deterministic_algorithms_enabled(),
    "cpu capability": lambda torch: torch.backends.cpu.get_cpu_capability(),
    "cudnn.benchmark": lambda torch: torch._C._get_cudnn_benchmark(),
    "cudnn.deterministic": lambda torch: torch._C._get_cudnn_deterministic(),
    "matmul precision": lambda torch: torch.get_float32_matmul_precision(),
}
# Only for a run that uses an accelerator.
_DEVICE_SETTINGS: dict[str, Callable[[Any], object]] = {
    "cudnn.allow_tf32": lambda torch: _cudnn_uses_tf32(torch.backends.cudnn),
    "attention back ends": lambda torch: _attention_back_ends(torch.backends.cuda),
}
_CUDA_VERSIONS: dict[str, Callable[[Any], object]] = {
    "cuda": lambda torch: torch.version.cuda or torch.version.hip,
    "cudnn": lambda torch: torch.backends.cudnn.version(),
    "nccl": lambda torch: ".".join(map(str, torch.cuda.nccl.version())),
}


def _cudnn_uses_tf32(cudnn: Any) -> bool:
    """Once a program has used the newer setting, the older one refuses to be read."""
    return bool(cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32)


def _attention_back_ends(cuda: Any) -> str:
    names = ("cudnn", "flash", "math", "mem_efficient")
    return ", ".join(name for name in names if getattr(cuda, f"{name}_sdp_enabled")()) or "none"


def _torch_settings() -> dict[str, Callable[[Any], object]]:
    kind = devices.accelerator()
    if not devices.is_in_use(kind):
        return {**_TORCH_SETTINGS, "device": lambda _: "cpu"}
    name = getattr(devices.backend(kind), "get_device_name", lambda: kind)
    versions = _CUDA_VERSIONS if kind == "cuda" else {}
    return {**_TORCH_SETTINGS, "device": lambda _: name(), **_DEVICE_SETTINGS, **versions}


def record() -> None:
    found: dict[str, Any] = {"python": sys.version.split()[0], "platform": sys.platform}
    found.update({name: os.environ[name] for name in _VARIABLES if name in os.environ})
    for name in _PACKAGES:
        if name in sys.modules:
            found[name] = vars(sys.modules[name]).get("__version__")
    if tensors.torch is not None:
        for name, read in _torch_settings().items():
            try:
                found[name] = read(tensors.torch)
            except (AttributeError, RuntimeError):
                continue  # a setting that this release lacks, or refuses to read
    RECORDER.log.fact("environment", {k: str(v) for k, v in found.items() if v is not None})
