"""The parameters of installed functions, which only the program's own interpreter can tell."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence

_PATIENCE = 120  # seconds, to import the libraries
_ASK = """
import inspect, json, pkgutil, sys
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
    except Exception:
        pass
print("\\n" + json.dumps(found))
"""


def parameters_of(names: Sequence[str], command: Sequence[str]) -> dict[str, list[str]]:
    """By qualified name. Give only names from libraries that the program imports."""
    is_python = os.path.basename(command[0]).startswith("python")
    try:
        done = subprocess.run(
            [command[0] if is_python else sys.executable, "-c", _ASK, *names],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE,
        )
        found: dict[str, list[str]] = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        return {}
    return found
