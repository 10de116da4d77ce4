"""Running the real command in a real process."""

import os
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]


def environment(changes=None):
    """Ours, with this interpreter's programs first on PATH. A `None` in `changes` unsets."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    merged = {**os.environ, "PATH": path, "FORCE_COLOR": None, "NO_COLOR": None, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, cwd=None, env=None, input=None, timeout=600):
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(env),
        input=input,
        stdin=subprocess.DEVNULL if input is None else None,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
    )
