"""The parts of an environment that change what torch's kernels compute."""

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.causes import catalogue
from detlint.runtime.store.trace import Process

_OF_KERNELS = (
    "cpu capability",
    "device",
    "platform",
    "torch",
    "matmul precision",
    "deterministic algorithms",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "CUBLAS_WORKSPACE_CONFIG",
    "MKL_CBWR",
    "NVIDIA_TF32_OVERRIDE",
)
# A run on the CPU does not record these, and earlier releases did not.
_OF_DEVICES = ("cudnn.allow_tf32", "attention back ends", "cuda", "cudnn", "nccl")


def environment(process: Process) -> dict[str, str]:
    snapshots = process.facts.get("environment") or process.leader.facts.get("environment", [])
    return {name: value for snapshot in snapshots for name, value in snapshot.items()}


def changes(events: Pair) -> str:
    """Each that differs, with both values; empty if none does, or if one run did not say."""
    first, second = (environment(event.process) for event in events)
    if not first or not second:
        return ""
    names = (*_OF_KERNELS, *(name for name in _OF_DEVICES if name in first and name in second))
    a, b = ({name: own[name] for name in names if name in own} for own in (first, second))
    return catalogue.changes(a, b)
