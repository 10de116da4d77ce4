"""Starts the recorder in any interpreter that finds this folder on its PYTHONPATH.

That interpreter may be older than detlint supports, so this file keeps to old syntax.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys


def _load(spec: "importlib.machinery.ModuleSpec | None") -> None:
    if spec is not None and spec.loader is not None:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _start_recording(encoded: str) -> None:
    # Only detlint itself is made importable, not the packages that are installed beside it.
    _load(importlib.machinery.PathFinder.find_spec("detlint", [json.loads(encoded)["package"]]))
    from detlint.runtime.record import session
    from detlint.runtime.record.options import Options

    session.start(Options.decode(encoded), at_boot=True)


def _boot() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    encoded = os.environ.get("DETLINT_RECORDING")
    if encoded:
        try:
            _start_recording(encoded)
        except Exception as error:
            sys.stderr.write("detlint: this process is not traced: " + repr(error) + "\n")
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # the one that we shadow


_boot()
