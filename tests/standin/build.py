"""Compiling the stand-in accelerator once, and installing it where programs can import it.

`python -m tests.standin.build` prints that folder, for PYTHONPATH.
"""

import fcntl
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

_HERE = Path(__file__).parent
_MODULES = ("standin.py", "placement.py")
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "detlint-standin"


def _digest(paths):
    content = b"".join(path.read_bytes() for path in sorted(paths))
    return hashlib.sha256(content + importlib.metadata.version("torch").encode()).hexdigest()[:12]


def _compile(target):
    """It takes about 15 seconds."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    partial = target.with_suffix(".partial")
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "-o", partial]
    command += [_HERE / "native" / "device.cpp", f"-I{torch}/include", f"-L{torch}/lib"]
    command += ["-DAT_PER_OPERATOR_HEADERS", "-ltorch_cpu", "-lc10"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"the stand-in accelerator did not compile:\n{done.stderr[-6000:]}")
    partial.replace(target)


@functools.cache
def installed():
    """The folder. It is called site-packages, so that the tracer takes it for a library."""
    sources = list((_HERE / "native").iterdir())
    modules = [_HERE / name for name in _MODULES]
    library = _CACHE / f"{_digest(sources)}.so"
    folder = _CACHE / _digest(sources + modules) / "site-packages"
    if (folder / "device.so").exists():
        return folder
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(library.with_suffix(".lock"), "w") as lock:  # xdist's workers all come here at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            _compile(library)
        if not (folder / "device.so").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for module in modules:
                shutil.copy(module, folder)
            (folder / "device.so").symlink_to(library)
    return folder


def prelude(device="standin", placed=False):
    """A line that gives a program `DEVICE`, and for the stand-in the module `standin`.

    If `placed`, a program that was written for the CPU runs on the device.
    """
    line = f"import sys, torch; sys.path.append({str(installed())!r}); "
    line += "import standin; " if device == "standin" else ""
    line += f"DEVICE = torch.device({device!r})"
    return line + ("; import placement; placement.place_on(DEVICE)\n" if placed else "\n")


if __name__ == "__main__":
    print(installed())
