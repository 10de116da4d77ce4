"""Finding the modules that hold something, without going through every live module each time."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

_FREE_SEARCHES = 32


class ModuleIndex:
    """From a key, such as the id of a child, to the modules for which `keys_of` gives it.

    torch announces most changes to a module, but not a write to `_modules` or to `weight.data`. So
    the first few searches read every module, as does one each time the announcements have doubled.
    """

    def __init__(self, alive: Mapping[int, Any], keys_of: Callable[[Any], Collection[int]]) -> None:
        self._alive = alive
        self._keys_of = keys_of
        self.forget()

    def forget(self) -> None:
        self._holders: dict[int, set[int]] = {}
        self._changed: set[int] = set()
        self._changes = self._changes_when_read = self._searches = 0

    def note_change(self, module: Any) -> None:
        self._changed.add(id(module))
        self._changes += 1

    def begin_search(self) -> bool:
        """Bring the index up to date. Return whether every module was read."""
        self._searches += 1
        if self._searches <= _FREE_SEARCHES or self._changes > 2 * self._changes_when_read:
            self._read_all()
            return True
        while self._changed:
            self._read(self._changed.pop())
        return False

    def _read_all(self) -> None:
        self._holders.clear()
        self._changed.clear()
        self._changes_when_read = self._changes
        for module in list(self._alive.values()):
            self._read(id(module))

    def holders(self, keys: set[int]) -> list[Any]:
        """Those with any of the keys. Each is checked: ids and addresses are used again."""
        numbers = {number for key in keys for number in self._holders.get(key, ())}
        modules = (self._alive.get(number) for number in numbers)
        return [m for m in modules if m is not None and not keys.isdisjoint(self._keys_of(m))]

    def is_held(self, key: int) -> bool:
        modules = (self._alive.get(number) for number in self._holders.get(key, ()))
        return any(module is not None and key in self._keys_of(module) for module in modules)

    def holders_of_all(self, keys: set[int]) -> list[Any]:
        """As `holders`, with every module read before a key is taken to have none."""
        if missing := self._missing(keys):
            is_fresh = self.begin_search()
            if not is_fresh and self._missing(missing):
                self._read_all()
        return self.holders(keys)

    def _missing(self, keys: set[int]) -> set[int]:
        return keys.difference(*map(self._keys_of, self.holders(keys)))

    def _read(self, number: int) -> None:
        if (module := self._alive.get(number)) is not None:
            for key in self._keys_of(module):
                self._holders.setdefault(key, set()).add(number)
