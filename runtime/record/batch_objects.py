"""The parts of a batch that `values.digest` passes over: paths' folders, and other objects."""

import enum
import os
import sys
from types import FunctionType, ModuleType
from typing import Any

from detlint.runtime.record import own_folders, tensors, unusual_tensors, values
from detlint.runtime.store.layout import UNKNOWN

_DEEPEST = 4
_MOST_OBJECTS = 20_000  # a sample may refer to its whole data set
# Their text is their value, and is made by the interpreter or by torch.
_SPELLED_OUT = {
    *(f"builtins.{name}" for name in ("complex", "ellipsis", "range", "slice")),
    *(f"datetime.{name}" for name in ("date", "datetime", "time", "timedelta")),
    *("decimal.Decimal", "torch.device", "torch.dtype", "torch.layout", "array.array"),
}


class BatchObjects:
    """Hashes them. `unread` names the types that it could not."""

    def __init__(self) -> None:
        self.unread: set[str] = set()
        self._seen: dict[int, Any] = {}  # held, so that their ids stay theirs

    def digest(self, objects: list[Any], depth: int = 0) -> int:
        return values.digest([self._digest(held, depth) for held in objects])

    def _digest(self, held: Any, depth: int) -> int:
        kind = type(held)
        if issubclass(kind, str):
            return values.digest(
                own_folders.steady_name(str.__str__(held)).encode(errors="replace")
            )
        if tensors.is_tensor(held):
            hashed = unusual_tensors.digest(held) or int(unusual_tensors.has_no_values(held))
        elif id(held) in self._seen:
            return 1
        else:
            self._seen[id(held)] = held
            content = _content(held) if depth < _DEEPEST else None
            passed: list[Any] = []
            if content is None or len(self._seen) > _MOST_OBJECTS:
                hashed = UNKNOWN
            else:
                hashed = values.digest([content], passed_over=passed)
                hashed = values.digest([hashed, self.digest(passed, depth + 1)])
        if hashed == UNKNOWN:
            self.unread.add(kind.__name__)
        return hashed


def _content(held: Any) -> Any:
    """Plain values that stand for an object, or None."""
    kind = type(held)
    name = f"{kind.__module__}.{kind.__name__}"
    if name in _SPELLED_OUT or name.startswith("numpy.dtypes."):
        return repr(held)
    if issubclass(kind, (type, FunctionType, ModuleType)):
        return held.__name__
    if issubclass(kind, enum.Enum):
        return values.attributes(held)["_name_"]
    if issubclass(kind, (int, float)):
        return int.__index__(held) if issubclass(kind, int) else float.hex(held)
    if values.is_array(held):  # records that hold objects
        return held.tolist()
    if name.startswith("pandas.") and hasattr(kind, "to_numpy"):
        return [held.to_numpy(), *(axis.to_numpy() for axis in getattr(held, "axes", ()))]
    if issubclass(kind, getattr(sys.modules.get("PIL.Image"), "Image", ())):
        unloaded = values.attributes(held).get("tile")  # to read it would load it
        return os.fsdecode(held.filename) or None if unloaded else [held.size, held.tobytes()]
    if members := list(values.members(held)):  # beyond the depth at which `values.digest` stops
        return members
    return values.attributes(held) or (name if kind.__dictoffset__ or kind is object else None)
