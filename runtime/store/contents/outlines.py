"""What a trace holds of a file that is too large to copy: its entries, with each array hashed."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from detlint.runtime.store.contents.entries import (
    Entry,
    GeneratorState,
    Hashed,
    Value,
    digest,
    from_array,
)
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dumps import Values, numpy_dtype

_LARGEST_KEPT = 256  # elements; a step's count, or each epoch's time, is often a tensor
_FIRST_KEPT = 8  # of a larger one, so that a report can show two values
_MOST_ENTRIES = 1_000_000


def write(entries: Iterable[Entry], path: Path) -> None:
    with path.open("w") as file:
        for number, (key, value) in enumerate(entries):
            if number == _MOST_ENTRIES:
                raise Unparsable("it holds too many values")
            file.write(json.dumps([key, _stored(value)]) + "\n")


def _stored(value: Value) -> Any:
    if isinstance(value, GeneratorState):
        return {"generator": value.digest}
    if not isinstance(value, (Values, Hashed)):
        return value
    described: dict[str, Any] = {"dtype": value.dtype, "shape": value.shape}
    is_number = value.dtype.startswith(("float", "bfloat", "int", "uint", "bool"))
    if isinstance(value, Values) and is_number and math.prod(value.shape) <= _LARGEST_KEPT:
        return {**described, "data": b"".join(piece.tobytes() for piece in value.pieces()).hex()}
    if isinstance(value, Values) and is_number:
        described["data"] = next(value.pieces())[:_FIRST_KEPT].tobytes().hex()
    return {**described, "hash": digest(value)}


def read(path: Path) -> Iterator[Entry]:
    with path.open() as file:
        for line in file:
            key, stored = json.loads(line)
            yield Entry(tuple(key), _value(stored) if isinstance(stored, dict) else stored)


def _value(stored: dict[str, Any]) -> Value:
    if "generator" in stored:
        return GeneratorState(stored["generator"])
    dtype, shape = stored["dtype"], tuple(stored["shape"])
    if "data" not in stored:
        return Hashed(dtype, shape, stored["hash"])
    flat = np.frombuffer(bytes.fromhex(stored["data"]), numpy_dtype(dtype))
    if "hash" in stored:
        return Hashed(dtype, shape, stored["hash"], flat)
    return from_array(flat.reshape(shape))
