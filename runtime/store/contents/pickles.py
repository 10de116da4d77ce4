"""Loading a pickle without running it: each class or function that it names is a stand-in."""

import pickle
from collections.abc import Callable
from typing import IO, Any

from detlint.runtime.store.contents.spans import Span, Unparsable

LARGEST = 1 << 26  # bytes; a pickle has no index, so it is held in memory whole


class Recipe:
    """How a pickle would have built an object: a callable's name, its arguments, and its state."""

    name = ""
    is_called = False  # an ordinary instance is made by `__new__` alone, and then given its state
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    state: Any
    items: list[Any]
    pairs: dict[Any, Any]

    def __new__(cls, /, *arguments: Any, **keywords: Any) -> "Recipe":
        self = super().__new__(cls)
        self.arguments, self.keywords = arguments, keywords
        self.state, self.items, self.pairs = None, [], {}
        if len(arguments) == 2 and isinstance(arguments[0], Recipe) and "setstate" in cls.name:
            arguments[0].state = arguments[1]  # a state setter, whose result the pickle drops
        return self

    def __init__(self, /, *arguments: Any, **keywords: Any) -> None:
        self.is_called = True

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    def __call__(self, /, *arguments: Any) -> "Recipe":
        """What a pickle built may itself be called, as `getattr(cls, "method")` is."""
        return Recipe(self, *arguments)


def stand_in(module: str, name: str) -> type[Recipe]:
    module = "builtins" if module == "__builtin__" else module
    module = module.replace("numpy.core", "numpy._core")
    return type("Named", (Recipe,), {"name": f"{module}.{name}"})


class _InertUnpickler(pickle.Unpickler):
    """It imports nothing, and all that the pickle can call is `Recipe`."""

    def __init__(self, stream: IO[bytes], storage: Callable[[Any], Any] | None) -> None:
        super().__init__(stream, encoding="latin1")
        self._storage = storage

    def find_class(self, module: str, name: str) -> type[Recipe]:
        return stand_in(module, name)

    def persistent_load(self, identity: Any) -> Any:
        return self._storage(identity) if self._storage else Recipe(identity)


def load(span: Span, storage: Callable[[Any], Any] | None = None) -> tuple[Any, Span]:
    """The first object in `span`, and what follows it. `storage` resolves torch's references."""
    stream = span.part(0, min(span.size, LARGEST)).open()
    try:
        content = _InertUnpickler(stream, storage).load()
    except (EOFError, pickle.UnpicklingError) as error:
        too_large = stream.tell() >= LARGEST
        raise Unparsable("its pickle is too large" if too_large else str(error)) from None
    return content, span.part(stream.tell())


def name_of(value: Any) -> str:
    """What a stand-in stands for; empty for any other value."""
    named = isinstance(value, Recipe) or (isinstance(value, type) and issubclass(value, Recipe))
    return str(value.name) if named else ""
