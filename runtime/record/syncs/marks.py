"""Notes about tensors, kept beside them, since an attribute would be saved with the tensor."""

import weakref
from typing import Any, Generic, TypeVar

Note = TypeVar("Note")


class Marks(Generic[Note]):
    """One note for each tensor object, dropped when the tensor is."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[weakref.ref[Any], Note]] = {}

    def __bool__(self) -> bool:
        return bool(self._notes)

    def get(self, tensor: Any) -> Note | None:
        entry = self._notes.get(id(tensor))
        return entry[1] if entry else None

    def set(self, tensor: Any, note: Note) -> None:
        key, notes = id(tensor), self._notes
        notes[key] = weakref.ref(tensor, lambda _: notes.pop(key, None)), note

    def discard(self, key: int, only: Note | None = None) -> None:
        """Forget the tensor with this id; with `only`, just if it still has that very note."""
        entry = self._notes.get(key)
        if entry and (only is None or entry[1] is only):
            self._notes.pop(key, None)

    def clear(self) -> None:
        self._notes.clear()
