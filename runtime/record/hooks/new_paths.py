"""Temporary names, UUIDs, and the folders that the program makes: each run may have its own."""

import os
from typing import Any

from detlint.runtime.record import patching
from detlint.runtime.record.patching import Arguments
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import IDENTIFIER_START

_MOST = 2_000  # of each
_counts = {"temporary": 0, "folder": 0, "identifier": 0}


def install() -> None:
    _counts.update(temporary=0, folder=0, identifier=0)
    if scratch := os.environ.get("DETLINT_RUN_DIR"):
        _note("temporary", scratch)
        _note("temporary", os.path.basename(scratch))
    patching.replace_in_os("mkdir", patching.observe(os.mkdir, leave=_made))


def install_tempfile(module: Any, fresh: bool) -> None:
    def named(token: bool, args: Arguments, name: str) -> None:
        _note("temporary", name)

    patching.wrap(module._RandomNameSequence, "__next__", leave=named)


def install_uuid(module: Any, fresh: bool) -> None:
    def made(token: bool, args: Arguments, identifier: Any) -> None:
        _note("identifier", identifier.hex[:IDENTIFIER_START])  # the whole may be a secret

    patching.wrap(module, "uuid4", leave=made)


def _made(token: bool, args: Arguments, result: None) -> None:
    if args and (name := os.path.basename(os.fsdecode(args[0]).rstrip(os.sep))) != "__pycache__":
        _note("folder", name)


def _note(fact: str, name: str) -> None:
    if _counts[fact] < _MOST:
        _counts[fact] += 1
        RECORDER.log.fact(fact, name)
