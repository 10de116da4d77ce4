"""Starts the recorder in any interpreter that finds this folder on its PYTHONPATH.

That interpreter may be older than detlint supports, so this file keeps to old syntax.
"""

import contextlib
import importlib.machinery
import importlib.util
import json
import os
import sys

_OLDEST_PYTHON = (3, 10)
_UNTRACED = "untraced.txt"  # as in store/layout.py, which such an interpreter cannot import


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


def _give_up(encoded: str, reason: str) -> None:
    """The trace keeps the reason too, since `verify` shows none of the program's output."""
    sys.stderr.write("detlint: this process is not traced: " + reason + "\n")
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        note = os.path.join(json.loads(encoded)["folder"], _UNTRACED)
        with open(note, "a", encoding="utf-8", errors="replace") as file:
            file.write(" ".join(reason.split()) + "\n")


def _boot() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    encoded = os.environ.get("DETLINT_RECORDING")
    if encoded and sys.version_info[:2] < _OLDEST_PYTHON:
        version = sys.version.split()[0]
        _give_up(
            encoded, sys.executable + " is Python " + version + ", and tracing needs 3.10 or later"
        )
    elif encoded:
        try:
            _start_recording(encoded)
        except Exception as error:
            _give_up(encoded, "the recorder failed to start: " + repr(error))
    _load(importlib.machinery.PathFinder.find_spec("sitecustomize"))  # the one that we shadow


_boot()
