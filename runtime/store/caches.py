"""Which paths hold no result: caches, installed packages, and the records that tools keep.

The recorder and the launcher both ask, each under its own environment variables.
"""

import functools
import os
import re
from typing import NamedTuple

CACHE = "a cache"
TOOLS_RECORD = "a tool's record of the run"

# Nobody looks for these in a report.
_UNREPORTED = re.compile(
    r"^/(dev(?!/shm/)|proc|sys)/|/(__pycache__|\.git|\.detlint|\.ipynb_checkpoints|pymp-\w+"
    r"|launch-[\da-f]{8}|detlint-trace\.json)(/|$)"
)
_REPORTED = {
    CACHE: re.compile(
        r"/(torchinductor_[^/]*|torch_compile_debug|\.triton|(models|datasets)--[^/]+|\.locks|\.cache"
        r"|\.hypothesis|cache-[\da-f]{16}(_\d+_of_\d+)?\.arrow|site-packages|node_modules)(?=/|$)"
    ),
    TOOLS_RECORD: re.compile(
        r"/(wandb|mlruns|\.neptune|\.aim|torchelastic_[^/]*|[^/]*\.pt\.trace\.json(\.gz)?"
        r"|\.coverage(\.[^/]*)?)(?=/|$)"
    ),
}
_VARIABLES = (
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "HF_DATASETS_CACHE",
    "HF_HOME",
    "HF_HUB_CACHE",
    "IPYTHONDIR",
    "JUPYTER_RUNTIME_DIR",
    "MPLCONFIGDIR",
    "NUMBA_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
    "TORCH_EXTENSIONS_DIR",
    "TORCH_HOME",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRANSFORMERS_CACHE",
    "TRITON_CACHE_DIR",
    "XDG_CACHE_HOME",
)
_IN_HOME = (".config", ".cupy", ".ipython", ".local", ".matplotlib", ".nv", ".triton")
_real_path = functools.lru_cache(os.path.realpath)


class Excluded(NamedTuple):
    """A file or folder that holds no result. With no reason, it is not worth reporting."""

    path: str
    reason: str


class Caches:
    """`roots` are where results are expected, so that a project may itself lie in a cache."""

    def __init__(self, *roots: str) -> None:
        self._roots = sorted(roots, key=len, reverse=True)
        named = [os.environ.get(variable) for variable in _VARIABLES]
        named += [os.path.expanduser(f"~/{folder}") for folder in _IN_HOME]
        folders = [_real_path(folder) for folder in named if folder]
        self._folders = [f for f in folders if not any(is_beneath(root, f) for root in roots)]

    def excluded(self, path: str) -> Excluded | None:
        for folder in self._folders:
            if is_beneath(path, folder):
                return Excluded(folder, CACHE)
        start = next(
            (len(root.rstrip(os.sep)) for root in self._roots if is_beneath(path, root)), 0
        )
        text = path.replace(os.sep, "/")
        if _UNREPORTED.search(text, start):
            return Excluded(path, "")
        for reason, pattern in _REPORTED.items():
            if found := pattern.search(text, start):
                return Excluded(path[: found.end()], reason)
        return None


def is_beneath(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
