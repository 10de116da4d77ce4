"""A 64-bit hash of bytes, and of memory that Python does not own."""

import ctypes
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from detlint.runtime.record.options import VARIABLE

# One view of the whole address space: a slice of it costs far less than a new ctypes array.
_BASE = 1
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - _BASE)).from_address(_BASE))


def memory(address: int, size: int) -> memoryview:
    start = address - _BASE
    return _MEMORY[start : start + size]


def _borrow_xxhash() -> Any:
    """The launcher's extension module, which loads if it was built for this interpreter."""
    folder = json.loads(os.environ.get(VARIABLE, "{}")).get("xxhash")
    spec = importlib.machinery.PathFinder.find_spec("_xxhash", [folder]) if folder else None
    if spec is None:
        raise ImportError("xxhash")
    return importlib.util.module_from_spec(spec)


def _choose() -> tuple[str, Callable[[Any], int], Callable[[], Any]]:
    """Its name, the function, and a maker of hashers that take the bytes in pieces."""
    try:
        import xxhash

        return "xxh3", xxhash.xxh3_64_intdigest, xxhash.xxh3_64
    except ImportError:
        pass
    try:
        module = _borrow_xxhash()
        module.__spec__.loader.exec_module(module)
        return "xxh3", module.xxh3_64_intdigest, module.xxh3_64
    except (ImportError, AttributeError):
        from hashlib import blake2b

        hasher = functools.partial(blake2b, digest_size=8)
        return "blake2b", lambda data: int.from_bytes(hasher(data).digest(), "big"), hasher


HASH_NAME, hash_bytes, _new_hasher = _choose()


def hash_pieces(pieces: Iterable[Any]) -> int:
    """What `hash_bytes` gives for the pieces joined."""
    hasher = _new_hasher()
    for piece in pieces:
        hasher.update(piece)
    return int.from_bytes(hasher.digest(), "big")


def hash_memory(address: int, size: int) -> int:
    start = address - _BASE
    return hash_bytes(_MEMORY[start : start + size])
