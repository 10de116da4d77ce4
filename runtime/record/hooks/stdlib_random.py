"""Draws and seedings of the `random` module, and reads of the operating system's entropy."""

import _random
import functools
import os
import struct
from collections.abc import Callable
from typing import Any

from detlint.runtime.record import frames, generators, patching, uses, values
from detlint.runtime.record.generators import TRACKED, TrackedGenerator
from detlint.runtime.record.hashing import hash_bytes, hash_memory
from detlint.runtime.record.hooks import populations
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import FROM_ELSEWHERE, FROM_ENTROPY, Flag, Form, Kind

GLOBAL = "random global"
_STATE = struct.Struct("i624I")

Token = tuple[TrackedGenerator, int, Keywords]


def _read_public(generator: Any) -> int:
    state = _random.Random.getstate(generator)
    return hash_bytes(_STATE.pack(state[-1], *state[:-1]))


def _read_memory(generator: Any) -> int:
    return hash_memory(id(generator) + object.__basicsize__, _STATE.size)


@functools.cache
def _reader() -> Callable[[Any], int]:
    """The object's memory is ten times faster to read, where it is laid out as we expect."""
    probe = _random.Random(1)
    fits = _random.Random.__basicsize__ >= object.__basicsize__ + _STATE.size
    return _read_memory if fits and _read_memory(probe) == _read_public(probe) else _read_public


def install(random: Any, fresh: bool) -> None:
    shared = random._inst
    source = generators.register(id(shared), shared, GLOBAL, _reader())
    source.created(FROM_ENTROPY if fresh else FROM_ELSEWHERE)

    def enter(args: Arguments, kwargs: Keywords, name: str) -> Token | None:
        generator = args[0] if args else None
        source = TRACKED.get(id(generator))
        if source is None:
            if not isinstance(generator, random.Random):
                return None
            if isinstance(generator, random.SystemRandom):
                if name != "seed" and not _picks_characters(args):
                    _note_entropy("random.SystemRandom", name)
                return None
            source = generators.register(id(generator), generator, "random.Random", _reader())
            if name != "seed":
                source.created(FROM_ELSEWHERE)
        return populations.begin(source, kwargs)

    for name in random.__all__:
        function = getattr(random, name)
        if getattr(function, "__self__", None) is not shared or name == "getstate":
            continue
        leave = _seeded if name == "seed" else _restored if name == "setstate" else _drew(name)
        on_enter = functools.partial(enter, name=name)
        original = getattr(random.Random, name)
        if name in populations.NAMES:
            method = populations.observe(original, f"random.{name}", on_enter, leave)
        else:
            method = patching.observe(original, on_enter, leave, whole=True)
        # In the class that defines it, which is where pickle will look for it.
        patching.replace(getattr(original, "__objclass__", random.Random), name, method)
        patching.replace(random, name, getattr(shared, name))
    urandom = patching.observe(os.urandom, lambda *_: _note_entropy("os.urandom", "bytes"))
    patching.replace_in_os("urandom", urandom)
    # SystemRandom's own methods, and so `secrets`, go through a name that was bound before we came.
    patching.wrap(
        random, "_urandom", lambda *_: _note_entropy("random.SystemRandom", _system_call())
    )


def _drew(name: str) -> patching.Leave:
    operator, chooses = f"random.{name}", name in populations.NAMES

    def leave(token: Token, args: Arguments, result: Any) -> None:
        source, before, kwargs = token
        if name == "shuffle":
            result = args[1] if len(args) > 1 else kwargs.get("x")
        shape = (len(result),) if type(result) is list and name != "choice" else ()
        site, flags = RECORDER.here(2)
        if not RECORDER.has_user(site) and not flags & Flag.FETCHING:
            flags |= Flag.BACKGROUND  # a tool that wraps the program, such as coverage
        value = populations.digest(name, args, kwargs, result) if chooses else values.digest(result)
        form = Form(operator, shape, "", "", source.label)
        source.drew(form, before, source.state(), value, result, (site, flags))

    return leave


def _seeded(token: Token, args: Arguments, result: None) -> None:
    source, before, kwargs = token
    seed = args[1] if len(args) > 1 else kwargs.get("a")
    source.seeded("random.seed", before, seed, lambda: _random.Random.random(source.generator))


def _restored(token: Token, args: Arguments, result: None) -> None:
    token[0].restored("random.setstate", token[1])


def after_fork() -> None:
    """`random` reseeds itself in a child, through a reference that it took before we came."""
    for source in list(TRACKED.values()):
        if source.label == GLOBAL:
            state = source.state()
            source.record(Kind.RESEED, "fork", source.last or state, state)


def _picks_characters(args: Arguments) -> bool:
    """As for a password, or the name of a run."""
    first = args[1][:1] if len(args) > 1 and type(args[1]) in (list, str) else ()
    return any(type(item) is str and len(item) == 1 for item in first)


def _system_call() -> str:
    frame = frames.caller()
    return "random" if frame and frame.f_code.co_name == "random" else "bytes"


def _note_entropy(operator: str, call: str) -> None:
    """Only that it was read, and where: the bytes may be a key."""
    user, library, background = frames.locate(frames.caller())
    if user and not library and not background:
        RECORDER.event(Kind.ENTROPY, Form(operator))
        uses.follow_entropy(call)
