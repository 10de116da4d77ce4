"""A process's file of facts. Each is checked here, so that nothing later need doubt its shape."""

import json
from collections.abc import Callable
from typing import Any

from detlint.runtime.store.layout import (
    CUT_SHORT,
    HASH_REUSED,
    MASK,
    ROW_FACTS,
    SPACED_WEIGHTS,
    EntropyRead,
    Form,
    Loader,
    LoaderDetail,
    Numbered,
    Place,
    ReplicaWeight,
    Seeding,
    Shard,
    Site,
    Split,
    Statement,
    Use,
)
from detlint.runtime.store.state_facts import KEPT_CHECKPOINT, Action, Piece, Snapshot, Value
from detlint.runtime.store.text_facts import ClockCall, Printed, Reading

_LARGEST = 2**63 - 1
_MOST_RANKS = 2**20


def parse(content: bytes) -> dict[str, list[Any]]:
    facts: dict[str, list[Any]] = {}
    for line in content.split(b"\n")[:-1]:  # the rest is a line cut short by a kill
        name, fact = json.loads(line)
        facts.setdefault(name, []).append(_READERS[name](fact) if name in _READERS else fact)
    return facts


def _number(raw: Any, least: int = 0, most: int = _LARGEST) -> int:
    if type(raw) is not int or not least <= raw <= most:
        raise ValueError(raw)
    return raw


def _process(raw: Any) -> dict[str, Any]:
    rank = str(raw["rank"])
    return {
        **{name: _number(raw[name]) for name in ("pid", "parent", "started")},
        "arguments": [str(word) for word in raw["arguments"]],
        "hash": str(raw["hash"]),
        "revision": _number(raw.get("revision", 0)),
        "rank": int(rank) if rank.isascii() and rank.isdigit() else None,
    }


def _place(raw: Any) -> Place | None:
    return None if raw is None else Place(str(raw[0]), _number(raw[1]), str(raw[2]), str(raw[3]))


def _places(raw: Any) -> tuple[Place, ...]:
    return tuple(filter(None, map(_place, raw)))


def _use(raw: Any) -> Use:
    stack, library, no_grad, backward, in_graph, in_eval_mode = raw[:6]
    seen = bool(in_graph), bool(in_eval_mode)
    return Use(_places(stack), _place(library), bool(no_grad), _places(backward), *seen)


def _replica_weight(raw: Any) -> ReplicaWeight:
    key, name, before, after, is_trained, site = raw[:6]
    hashes = _number(before, most=MASK), _number(after, most=MASK)
    site = None if site is None else _number(site)
    return ReplicaWeight(str(key), str(name), *hashes, bool(is_trained), site)


def _shard(raw: Any) -> Shard:
    number, shape, splits, ranks = raw[:4]
    split = tuple(
        Split(_number(s[0], 1), _number(s[1]), _number(s[2], 1), str(s[3])) for s in splits
    )
    return Shard(_number(number), tuple(map(_number, shape)), split, tuple(map(_number, ranks)))


def _loader(raw: Any) -> Loader | None:
    return None if raw is None else Loader(_place(raw[0]), str(raw[1]), *map(bool, raw[2:5]))


def _site(raw: Any) -> Site:
    user, library, module, thread, loader = raw[:5]
    callers = _places(raw[5]) if len(raw) > 5 else ()
    return Site(_place(user), _place(library), str(module), str(thread), _loader(loader), callers)


def _form(raw: Any) -> Form:
    operator, shape, dtype, device, name = raw[:5]
    sizes = tuple(_number(size, -1) for size in shape)
    return Form(str(operator), sizes, str(dtype), str(device), str(name))


def _child(raw: Any) -> dict[str, Any]:
    return {
        "role": str(raw["role"]),
        "pid": None if raw["pid"] is None else _number(raw["pid"]),
        "time": _number(raw["time"]),
        "ended": _number(raw.get("ended", _LARGEST)),
        "worker": _number(raw.get("worker", 0), most=_MOST_RANKS),
        "loader": _loader(raw.get("loader")),
        **{name: bool(raw.get(name)) for name in ("background", "expected", "shell")},
    }


def _printed(raw: Any) -> Printed:
    at, site, thread, stream, author, pieces = raw[:6]
    text = tuple(map(str, pieces))
    return Printed(_number(at), _number(site), int(thread), str(stream), str(author), text)


def _clock(raw: Any) -> ClockCall:
    places = _place(raw["place"]), _place(raw["caller"])
    return ClockCall(str(raw["clock"]), bool(raw["by_user"]), *places)


def _readings(raw: Any) -> list[Reading]:
    return [
        Reading(_number(call), _number(ordinal), _number(at), float(seconds))
        for call, taken in raw
        for ordinal, at, seconds in taken
    ]


def _texts(raw: Any) -> dict[str, str]:
    return {name: str(value) for name, value in raw.items()}


def _hashes(raw: Any) -> dict[str, int]:
    return {name: _number(hashed, most=MASK) for name, hashed in raw.items()}


def _optimizer(raw: Any) -> dict[str, Any]:
    return {
        "row": _number(raw["row"]),
        "built": _place(raw["built"]),
        "settings": _texts(raw["settings"]),
    }


def _action(raw: Any) -> Action:
    kind, row, place, subject, trainer, details = raw[:6]
    texts = str(subject), str(trainer), tuple(map(str, details))
    return Action(_word(kind), _number(row), _place(place), *texts)


def _value(raw: Any) -> Value:
    text, hashed, kind, length = raw[:4]
    return Value(str(text), _number(hashed, most=MASK), _word(kind), _number(length))


def _piece(raw: Any) -> Piece:
    kind, owner, variable, built, held = raw[:5]
    values = {name: _value(value) for name, value in held.items()}
    return Piece(_word(kind), str(owner), str(variable), _place(built), values)


def _snapshot(raw: Any) -> Snapshot:
    moment, row, stack, actions, pieces, at_save = raw[:6]
    parts = tuple(map(_action, actions)), tuple(map(_piece, pieces)), tuple(map(_piece, at_save))
    return Snapshot(_word(moment), _number(row), _places(stack), *parts)


def _word(raw: Any) -> Any:
    """One of a fixed set. A later release may add some, which then match nothing."""
    return str(raw)


_READERS: dict[str, Callable[[Any], Any]] = {
    SPACED_WEIGHTS: lambda raw: _number(raw, 1),
    "process": _process,
    "site": _site,
    "form": _form,
    "child": _child,
    "source": lambda raw: (str(raw[0]), f"{int(raw[1], 16):016x}"),
    "use": _use,
    "numbered": lambda raw: Numbered(_place(raw[0]), str(raw[1]), tuple(map(str, raw[2]))),
    "loader": lambda raw: LoaderDetail(
        _loader(raw[0]), _place(raw[1]), bool(raw[2]), _place(raw[3])
    ),
    "seeding": lambda raw: Seeding(
        str(raw[0]), _number(raw[1]), _places(raw[2]), *map(str, raw[3:4])
    ),
    "entropy": lambda raw: EntropyRead(str(raw[0]), _places(raw[1]), bool(raw[2]), _places(raw[3])),
    "replica": lambda raw: [_replica_weight(weight) for weight in raw],
    "shard": _shard,
    "rank": _number,
    "world": lambda raw: _number(raw, most=_MOST_RANKS),
    "limit": _number,
    "state": _snapshot,
    "checkpoint": _action,
    KEPT_CHECKPOINT: _number,
    CUT_SHORT: _number,
    HASH_REUSED: _number,
    "printed": _printed,
    "clock": _clock,
    "readings": _readings,
    "numbers": lambda raw: (_number(raw[0], most=2**64 - 1), tuple(map(float, raw[1]))),
    "memory": lambda raw: list(map(float, raw)),
    "temporary": str,
    "folder": str,
    "identifier": str,
    **dict.fromkeys(ROW_FACTS, lambda raw: [_number(row) for row in raw]),
    "environment": _texts,
    "optimizer": _optimizer,
    "arguments": lambda raw: (_number(raw[0], most=MASK), _texts(raw[1])),
    "statement": lambda raw: Statement(_place(raw[0]), int(raw[1]), *map(_hashes, raw[2:4])),
    "pinned": lambda raw: (str(raw[0]), _place(raw[1])),
    "module": lambda raw: (str(raw[0]), str(raw[1])),
    "stack": lambda raw: (_number(raw[0]), _places(raw[1]), tuple(map(str, raw[2]))),
    "leftover": lambda raw: {"file": str(raw["file"]), "site": _number(raw["site"])},
}
