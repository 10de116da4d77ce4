"""A 64-bit hash of bytes, and of memory that Python does not own."""

import ctypes
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from detlint.runtime.record.options import VARIABLE

# One array type for every length: ctypes would build, and keep, a class for each.
_ANY_LENGTH = ctypes.c_char * (sys.maxsize >> 16)


def memory(address: int, size: int) -> memoryview:
    return memoryview(_ANY_LENGTH.from_address(address))[:size]


def _borrow_xxhash() -> Any:
    """The launcher's extension module, which loads if it was built for this interpreter."""
    folder = json.loads(os.environ.get(VARIABLE, "{}")).get("xxhash")
    spec = importlib.machinery.PathFinder.find_spec("_xxhash", [folder]) if folder else None
    if spec is None:
        raise ImportError("xxhash")
    return importlib.util.module_from_spec(spec)


def _choose() -> tuple[str, Callable[[Any], int]]:
    try:
        import xxhash

        return "xxh3", xxhash.xxh3_64_intdigest
    except ImportError:
        pass
    try:
        module = _borrow_xxhash()
        module.__spec__.loader.exec_module(module)
        return "xxh3", module.xxh3_64_intdigest
    except (ImportError, AttributeError):
        from hashlib import blake2b

        return "blake2b", lambda data: int.from_bytes(blake2b(data, digest_size=8).digest(), "big")


HASH_NAME, hash_bytes = _choose()
