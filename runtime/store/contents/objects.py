"""From nested objects, as JSON and pickles hold them, to a flat list of entries."""

import base64
import datetime
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import xxhash

from detlint.runtime.store.contents import calls, generator_states, pickles, torch_tensors
from detlint.runtime.store.contents.entries import (
    Entry,
    GeneratorState,
    Hashed,
    Key,
    digest,
    opaque,
    stored_array,
)
from detlint.runtime.store.contents.pickles import Recipe, name_of
from detlint.runtime.store.contents.spans import Span, Unparsable
from detlint.runtime.store.contents.torch_tensors import Storage, as_span
from detlint.runtime.store.dumps import Values


class _Marked(str):
    """A part of a key that equals the plain string, and can be told from it by identity."""

    __slots__ = ()


CLASS = "__class__"
CALLED = _Marked(CLASS)  # ends the key of a function that would have to run to give the value
_MOST_VISITS = 20_000_000  # a small pickle can hold one list in itself many times over
_PLAIN = (bool, int, float, str, type(None))
_BYTES = ("_codecs.encode", "builtins.bytes", "builtins.bytearray")
_PICKLE_IN_BASE64 = re.compile(r"gA[I-X][A-Za-z0-9+/]{8,}={0,2}")  # as Stable-Baselines3 saves
_DISTRIBUTED_SAVE = "torch.distributed.checkpoint.metadata.StorageMeta"  # with two random ids
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")


def flatten(value: Any, key: Key = ()) -> Iterator[Entry]:
    return _Walk().entries(value, key)


def array_entries(
    key: Key, span: Span, dtype: "np.dtype[Any]", shape: tuple[int, ...], fortran: bool = False
) -> Iterator[Entry]:
    if fortran and len(shape) > 1 and all(shape):
        strides = tuple(math.prod(shape[:axis]) for axis in range(len(shape)))
        return _fields(key, torch_tensors.strided_array(span, dtype, shape, strides), dtype)
    return _fields(key, stored_array(span, dtype, shape), dtype)


def array_or_state(values: Values) -> Values | GeneratorState:
    is_state = (values.dtype, values.shape) == ("uint8", (generator_states.TORCH_STATE_BYTES,))
    is_state = is_state and generator_states.is_torch_state(next(values.pieces()).tobytes())
    return GeneratorState(digest(values), values) if is_state else values


def _fields(key: Key, values: Values, dtype: "np.dtype[Any]") -> Iterator[Entry]:
    """A record array has an entry for each field, which leaves out the padding between them."""
    if dtype.names is None:
        yield Entry(key, array_or_state(values))
        return
    for name in dtype.names:

        def pieces(name: str = name) -> Iterator[Any]:
            return (piece[name].reshape(-1) for piece in values.pieces())

        field = dtype[name]
        column = Values(str(field.base), values.shape + field.shape, pieces)
        yield from _fields((*key, name), column, field.base)


class _Walk:
    """One pass over an object. It knows where it has been, since objects refer to each other."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._seen: dict[Recipe, Key] = {}
        self._visits = 0

    def entries(self, value: Any, key: Key) -> Iterator[Entry]:
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise Unparsable("it holds too many values")
        if type(value) is str and _PICKLE_IN_BASE64.fullmatch(value):
            value = _unwrapped(value)
        if isinstance(value, _PLAIN):
            yield Entry(key, value)
        elif id(value) in self._open:
            yield Entry(key, "(a reference to what holds it)")
        else:
            self._open.add(id(value))
            if generator_states.is_python_or_numpy_state(value):
                yield Entry(key, GeneratorState(digest_all(self._parts(value, ()))))
            else:
                yield from self._parts(value, key)
            self._open.discard(id(value))

    def _parts(self, value: Any, key: Key) -> Iterator[Entry]:
        if isinstance(value, dict):
            yield from self._members(((self._label(k), v) for k, v in value.items()), key, "{}")
        elif isinstance(value, (list, tuple)):
            yield from self._members(enumerate(value), key, "[]")
        elif isinstance(value, (set, frozenset)):
            yield from self._parts(sorted(value, key=lambda item: str(self._label(item))), key)
        elif isinstance(value, Recipe):
            yield from self._recipe(value, key)
        elif isinstance(value, Storage):
            yield Entry(key, opaque(value.data))
        elif isinstance(value, type):
            yield Entry(key, name_of(value))
        else:
            yield Entry(key, opaque(as_span(value)))

    def _members(self, members: Iterable[tuple[Any, Any]], key: Key, empty: str) -> Iterator[Entry]:
        any_member = False
        for label, member in members:
            any_member = True
            yield from self.entries(member, (*key, label))
        if not any_member:
            yield Entry(key, empty)

    def _label(self, name: Any) -> str | int:
        if type(name) in (str, int):
            return name  # type: ignore[no-any-return]
        parts = (entry.value for entry in _Walk().entries(name, ()))
        shown = (digest(part) if isinstance(part, Values) else repr(part) for part in parts)
        return f"({', '.join(shown)})"

    def _recipe(self, recipe: Recipe, key: Key) -> Iterator[Entry]:
        name, arguments = recipe.name, recipe.arguments
        if name in torch_tensors.REBUILDERS and (values := torch_tensors.tensor_values(recipe)):
            yield from _fields(key, values, np.dtype("uint8"))
        elif name.startswith("torch._utils._rebuild_parameter"):
            yield from self.entries(arguments[0], key)
            yield Entry((*key, "requires_grad"), bool(arguments[1]))
            yield from self._state(arguments[3] if len(arguments) > 3 else None, key)
        elif name == "torch._tensor._rebuild_from_type_v2":
            yield Entry((*key, CLASS), name_of(arguments[1]))
            yield from self.entries(arguments[0](*arguments[2]), key)
            yield from self._state(arguments[3], key)
        elif storage := torch_tensors.storage_of(recipe):
            yield from self._parts(storage, key)
        elif name in _BYTES:
            yield from self._parts(as_span(recipe), key)
        elif name in ("builtins.set", "builtins.frozenset"):
            yield from self._parts(set(*arguments), key)
        elif name == "collections.OrderedDict" and not arguments:
            yield from self._parts(recipe.pairs, key)
            state = {k: v for k, v in (recipe.state or {}).items() if k != "_metadata"}
            yield from self._state(state, key)  # `_metadata` is the version of each layer's class
        elif name == _DISTRIBUTED_SAVE:
            kept = {k: v for k, v in recipe.state.items() if k not in ("save_id", "load_id")}
            yield from self._parts(kept, key)
        elif name == "datetime.datetime" and len(arguments) == 1:
            yield Entry(key, datetime.datetime(as_span(arguments[0]).read()).isoformat())  # type: ignore
        elif name.startswith("pathlib.") and all(type(part) is str for part in arguments):
            yield Entry(key, "/".join(arguments).replace("//", "/"))
        elif name.startswith("numpy.") and (found := self._numpy(recipe, key)):
            yield from found
        else:
            yield from self._instance(recipe, key)

    def _instance(self, recipe: Recipe, key: Key) -> Iterator[Entry]:
        if recipe in self._seen:
            yield Entry(key, f"(the same object as {'.'.join(map(str, self._seen[recipe]))})")
            return
        if recipe.state is not None:  # a value such as a device is shared or not by chance
            self._seen[recipe] = key
        yield Entry((*key, CALLED if calls.needs_running(recipe) else CLASS), recipe.name)
        if recipe.arguments:
            yield from self._parts(recipe.arguments, (*key, "__args__"))
        for held in (recipe.keywords, recipe.items, recipe.pairs):
            if held:
                yield from self._parts(held, key)
        state = recipe.state
        if recipe.name.startswith("torch.") and isinstance(state, dict):
            # A device mesh remembers its hash(), which Python changes on every run.
            state = {name: held for name, held in state.items() if name != "_hash"}
        yield from self._state(state, key)

    def _state(self, state: Any, key: Key) -> Iterator[Entry]:
        if isinstance(state, dict) and all(part in state for part in _MODULE_PARTS):
            for name, held in state.items():  # so that a weight has the name that users know
                if name not in _MODULE_PARTS:
                    yield from self.entries(held, (*key, self._label(name)))
                elif held:
                    yield from self.entries(held, key)
        elif state is not None and state != {}:
            yield from self.entries(state, key if isinstance(state, dict) else (*key, "__state__"))

    def _numpy(self, recipe: Recipe, key: Key) -> Iterator[Entry] | None:
        """None for anything but a plain array or scalar."""
        function, fortran = recipe.name.rpartition(".")[2], False
        if function == "_reconstruct" and len(recipe.state) == 5:
            _, shape, described, fortran, data = recipe.state
        elif function == "_frombuffer" and len(recipe.arguments) == 4:
            data, described, shape, order = recipe.arguments
            fortran = order == "F"
        elif function == "scalar" and len(recipe.arguments) == 2:
            (described, data), shape = recipe.arguments, ()
        else:
            return None
        if isinstance(data, list):  # an array of objects
            shaped = data if len(shape) == 1 else {"shape": str(shape), "flat": data}
            return self.entries(shaped if shape else data[0], key)
        dtype = numpy_dtype(described)
        if dtype is None or dtype.hasobject:
            return None
        if function == "scalar" and dtype.kind in "biufU" and dtype.char != "g":
            return self.entries(np.frombuffer(as_span(data).read(), dtype)[0].item(), key)
        return array_entries(key, as_span(data), dtype, tuple(shape), fortran)


def numpy_dtype(recipe: Any) -> "np.dtype[Any] | None":
    if name_of(recipe) != "numpy.dtype" or not isinstance(recipe.arguments[0], str):
        return None
    code, (_, order, repeated, names, fields, size, *_) = recipe.arguments[0], recipe.state
    if repeated:
        element = numpy_dtype(repeated[0])
        return None if element is None else np.dtype((element, repeated[1]))
    if names:
        formats = [numpy_dtype(fields[name][0]) for name in names]
        offsets = [fields[name][1] for name in names]
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
        return None if any(part is None for part in formats) else np.dtype(layout)
    return None if code[0] in "mM" or code[1:] == "0" else np.dtype(order + code)


def _unwrapped(text: str) -> Any:
    try:
        content, rest = pickles.load(Span.of_bytes(base64.b64decode(text)))
    except Exception:  # it only looked like one
        return text
    return text if rest.size else content


def digest_all(entries: Iterable[Entry]) -> str:
    hasher = xxhash.xxh3_64()
    for key, value in entries:
        content = digest(value) if isinstance(value, (Values, Hashed)) else value
        hasher.update(ascii((key, content)).encode())
    return hasher.hexdigest()
