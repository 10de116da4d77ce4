"""Draws and seedings of NumPy, and so of SciPy, scikit-learn and pandas."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from detlint.runtime.record import frames, generators, patching, values
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.generators import TRACKED, TrackedGenerator, seed_value
from detlint.runtime.record.hashing import hash_bytes, hash_memory
from detlint.runtime.record.hooks import populations
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import (
    FROM_CONSTRUCTOR,
    FROM_ELSEWHERE,
    FROM_ENTROPY,
    FROM_PARENT,
    Form,
    Kind,
)

_TWISTER_BYTES = 625 * 4
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")

Token = tuple[TrackedGenerator, int, Keywords]


class _Construction(NamedTuple):
    user: RawPlace | None
    library: RawPlace | None
    flags: int
    pid: int


# A C type's constructor cannot be wrapped, but each bit generator makes one lock as it is built.
_built_at: "weakref.WeakKeyDictionary[Any, _Construction]" = weakref.WeakKeyDictionary()
_state_getters: dict[type, Callable[[Any], Any]] = {}


def _read_twister(bits: Any) -> int:
    return hash_memory(bits.ctypes.state_address, _TWISTER_BYTES)


def _read_public(bits: Any) -> int:
    getter = _state_getters.get(type(bits))
    state = getter(bits) if getter else bits.state
    if type(bits).__name__.startswith("PCG64"):
        words = (state["state"]["state"], state["state"]["inc"], state["has_uint32"])
        return hash_bytes(b"%x %x %x" % words)
    return values.digest(state)


def _reader(bits: Any) -> Callable[[Any], int]:
    return _read_twister if type(bits) is sys.modules["numpy.random"].MT19937 else _read_public


def _source(bits: Any) -> TrackedGenerator:
    source = TRACKED.get(id(bits))
    if source is None:
        source = generators.register(id(bits), bits, "numpy generator", _reader(bits))
        seed = _seed_of(bits)
        built = _built_at.get(bits.lock)
        if built is None or _is_unpickling(built.library):
            source.created(FROM_ELSEWHERE, seed)
        else:
            how = FROM_CONSTRUCTOR if built.pid == os.getpid() else FROM_PARENT
            source.created(how, seed, (RECORDER.site(built.user, built.library), built.flags))
    return source


def _seed_of(bits: Any) -> int:
    entropy = getattr(getattr(bits, "_seed_seq", None), "entropy", None)
    if entropy is not None:
        return seed_value(entropy)
    # RandomState(n) keeps no seed, but its state begins with n until the first draw.
    state = bits.state["state"]
    first, second = map(int, state["key"][:2]) if "pos" in state else (0, 0)
    untouched = second == (1812433253 * (first ^ first >> 30) + 1) % 2**32
    return first if untouched else values.digest(state)


def _is_unpickling(library: RawPlace | None) -> bool:
    return library is not None and library[0].endswith("_pickle.py")


def install(module: Any, fresh: bool) -> None:
    shared = module.mtrand._rand
    bits = shared._bit_generator
    source = generators.register(id(bits), bits, "numpy global", _reader(bits))
    source.created(FROM_ENTROPY if fresh else FROM_ELSEWHERE)
    _watch_construction(module.bit_generator)
    raw = patching.observe(
        module.BitGenerator.random_raw, _enter_bits, _drew("random_raw"), whole=True
    )
    patching.replace(module.BitGenerator, "random_raw", raw)
    for name in _BIT_GENERATORS:
        _watch_bit_generator(getattr(module, name))
    for cls in (module.RandomState, module.Generator):
        for name, method in list(vars(cls).items()):
            if name.startswith("_") or name in ("get_state", "spawn") or not callable(method):
                continue
            leave = _seeded if name == "seed" else _restored if name == "set_state" else _drew(name)
            if _chooses(name):
                watched = populations.observe(method, f"numpy.{name}", _enter, leave)
            else:
                watched = patching.observe(method, _enter, leave, whole=True)
            patching.replace(cls, name, watched)
            if cls is module.RandomState:
                _rebind(module, shared, name)


def _rebind(module: Any, shared: Any, name: str) -> None:
    """`np.random.rand` and its kin are methods that were bound before we came."""
    if getattr(getattr(module, name, None), "__self__", None) is shared:
        bound = getattr(shared, name)
        patching.replace(module, name, bound)
        patching.replace(module.mtrand, name, bound)


def _watch_construction(bit_generator: Any) -> None:
    def note_lock(token: object, args: Arguments, lock: Any) -> None:
        user, library, flags = frames.locate(frames.caller())
        _built_at[lock] = _Construction(user, library, flags | THREAD.flags, os.getpid())

    def note_entropy(token: object, args: Arguments, entropy: int) -> None:
        if not _is_unpickling(frames.locate(frames.caller())[1]):  # its state is set straight after
            RECORDER.event(Kind.ENTROPY, Form("numpy.SeedSequence"), seed_value(entropy))

    for name, leave in (("Lock", note_lock), ("RLock", note_lock), ("randbits", note_entropy)):
        if hasattr(bit_generator, name):
            original = getattr(bit_generator, name)
            watched = patching.observe(_calling(original), None, leave, whole=True)
            patching.replace(bit_generator, name, watched)


def _calling(function: Any) -> Callable[..., Any]:
    return lambda *args: function(*args)


def _watch_bit_generator(cls: Any) -> None:
    def enter_unless_unpickled(args: Arguments, kwargs: Keywords) -> Token | None:
        built = _built_at.get(args[0].lock)
        fresh = id(args[0]) not in TRACKED and built and _is_unpickling(built.library)
        return None if fresh else _enter_bits(args, kwargs)

    state = vars(cls)["state"]
    _state_getters[cls] = state.__get__
    # Reading is watched so that a copy can be traced to an original that never drew.
    getter = patching.observe(state.__get__, _enter_bits, whole=True)
    setter = patching.observe(state.__set__, enter_unless_unpickled, _restored, whole=True)
    patching.replace(cls, "state", property(getter, setter, doc=state.__doc__))
    if hasattr(cls, "jumped"):  # it builds a generator from entropy, and then replaces its state
        patching.replace(cls, "jumped", patching.observe(cls.jumped, _enter_bits, whole=True))
    if hasattr(cls, "advance"):
        skip = patching.observe(cls.advance, _enter_bits, _drew("advance"), whole=True)
        patching.replace(cls, "advance", skip)


def _enter_bits(args: Arguments, kwargs: Keywords) -> Token | None:
    return populations.begin(_source(args[0]), kwargs)


def _chooses(name: str) -> bool:
    return name in populations.NAMES and name != "sample"  # NumPy's is `random` by another name


def _enter(args: Arguments, kwargs: Keywords) -> Token | None:
    bits = getattr(args[0], "_bit_generator", None) if args else None
    return None if bits is None else populations.begin(_source(bits), kwargs)


def _drew(name: str) -> patching.Leave:
    operator, chooses = f"numpy.{name}", _chooses(name)

    def leave(token: Token, args: Arguments, result: Any) -> None:
        source, before, kwargs = token
        if name == "shuffle":
            result = args[1] if len(args) > 1 else kwargs.get("x")
        shape: tuple[int, ...] = (len(result),) if type(result) is list else ()
        dtype = ""
        if values.is_array(result) and result.shape:
            shape = result.shape
            dtype = "" if result.dtype.kind in "OSTU" else result.dtype.name
        value = populations.digest(name, args, kwargs, result) if chooses else values.digest(result)
        form = Form(operator, shape, dtype, "", source.label)
        source.drew(form, before, source.state(), value, result, RECORDER.here(2))

    return leave


def _seeded(token: Token, args: Arguments, result: None) -> None:
    source, before, kwargs = token
    seed = args[1] if len(args) > 1 else kwargs.get("seed")
    source.seeded("numpy.seed", before, seed, source.generator.random_raw)


def _restored(token: Token, args: Arguments, result: None) -> None:
    token[0].restored("numpy.set_state", token[1])
