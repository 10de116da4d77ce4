"""What a run depends on besides its code: versions, threads, devices and determinism flags."""

import os
import sys
from collections.abc import Callable
from typing import Any

from detlint.runtime.record import tensors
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
    "device": lambda torch: torch.cuda.get_device_name() if torch.cuda.is_initialized() else "cpu",
}


def record() -> None:
    found: dict[str, Any] = {"python": sys.version.split()[0], "platform": sys.platform}
    found.update({name: os.environ[name] for name in _VARIABLES if name in os.environ})
    for name in _PACKAGES:
        if name in sys.modules:
            found[name] = vars(sys.modules[name]).get("__version__")
    if tensors.torch is not None:
        for name, read in _TORCH_SETTINGS.items():
            try:
                found[name] = read(tensors.torch)
            except (AttributeError, RuntimeError):
                continue  # a setting that this release lacks, or refuses to read
    RECORDER.log.fact("environment", {k: str(v) for k, v in found.items() if v is not None})
