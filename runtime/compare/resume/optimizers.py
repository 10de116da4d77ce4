"""The rows for optimisers, their settings, schedulers and gradient scalers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from detlint.runtime.compare.report import StateRow
from detlint.runtime.compare.resume.restarts import PiecePair, Restart, against, differing, paired
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.state_facts import Action, Piece, PieceKind

_FIRST_KEYS = ("last_epoch", "scale")  # the ones that say the most
_SAVE = "save {0}.state_dict() with the checkpoint, and load it when resuming"
_LOAD = "the checkpoint holds it: pass it to {0}.load_state_dict()"


def optimizer_rows(restart: Restart) -> Iterator[StateRow]:
    optimizers = _pairs(restart, "optimizer")
    settings, schedulers = _pairs(restart, "settings"), _pairs(restart, "scheduler")
    is_scheduled = any(differing(*pair) for pair in schedulers)
    effect = ""
    for number, (name, pair) in enumerate(_named(optimizers)):
        row = _moments(restart, f"{name} state", *pair, optimizers)
        rows = [row] if pair[0].values or pair[1].values else []  # plain SGD has no state
        for first, second in settings[number : number + 1]:
            keys = _changed_settings(first, second)
            late = _late_scheduler(restart, second, keys)
            change = f"{keys[0]} is {against(first, second, keys[0])}" if keys else ""
            if keys and not late and is_scheduled and keys[0].startswith("lr"):
                effect = effect or f", so {change}"
            elif keys and row.status == "lost" and not pair[1].values:  # one load restores both
                rows = [replace(row, detail=f"{row.detail}; and {change}")]
            elif first is not second:  # or there was nothing to compare them with
                rows.append(_settings(restart, name, first, second, keys, late))
        yield from rows
    yield from _gradients(restart)
    for name, pair in _named(schedulers):
        yield _fields(restart, "scheduler", name, pair, schedulers, effect)
    for name, pair in _named(scalers := _pairs(restart, "scaler")):
        yield _fields(restart, "scaler", name, pair, scalers, "")


def _pairs(restart: Restart, kind: PieceKind) -> list[PiecePair]:
    after = restart.resumed.snapshot()
    if restart.unbroken.snapshot() or after is None:
        return restart.pieces(kind)
    # A process that restarts itself has only what it held at the save to go by. A scheduler may
    # have stepped since, so nothing short of a fresh start counts.
    pairs = paired(
        *([p for p in pieces if p.kind == kind] for pieces in (after.at_save, after.pieces))
    )
    return [(old, new if _starts_afresh(restart, old, new) else old) for old, new in pairs]


def _starts_afresh(restart: Restart, old: Piece, new: Piece) -> bool:
    if old.kind == "settings":
        return _late_scheduler(restart, new, _changed_settings(old, new)) is not None
    if old.kind == "optimizer":
        return not new.values
    count = "last_epoch" if old.kind == "scheduler" else "growth_tracker"
    return count in new.values and new.values[count].text == "0" and count in differing(old, new)


def _named(pairs: list[PiecePair]) -> Iterator[tuple[str, PiecePair]]:
    counts = Counter(first.owner for first, _ in pairs)
    for number, pair in enumerate(pairs, 1):
        owner, variable = pair[0].owner, pair[0].variable
        yield owner if counts[owner] == 1 else f"{owner} ({variable or number})", pair


def _is_saved(restart: Restart, kind: str, pairs: list[PiecePair]) -> bool:
    """Whether the checkpoint holds more of that kind than those that were restored."""
    return restart.saved(kind) > sum(not differing(*pair) for pair in pairs)


def _moments(
    restart: Restart, name: str, first: Piece, second: Piece, pairs: list[PiecePair]
) -> StateRow:
    keys = differing(first, second)
    if not keys:
        return restart.row("optimizer", name, first)
    key = next((key for key in keys if not key.startswith("step ")), keys[0])
    more = f"; {len(keys):,} of its {len({*first.values, *second.values}):,} values differ"
    detail = f"`{key}` is {against(first, second, key)}{more * (len(keys) > 1)}"
    is_saved = _is_saved(restart, "optimizer", pairs)
    action, origin = (_LOAD if is_saved else _SAVE).format(_called(first)), None
    loads = [a for a in _loads(restart) if a.subject == first.owner]
    if second.values and loads:
        origin = loads[-1].place
        action = (
            "load the state that was saved with these weights, into parameters in the same order"
        )
    elif len(loads) > sum(bool(new.values) for _, new in pairs) and not restart.trainer:
        origin, action = second.built, "build the optimiser first, and then load its state"
    more_fields = {"detail": detail, "help": action, "origin": origin, "in_checkpoint": is_saved}
    return restart.row("optimizer", name, first, status="lost", **more_fields)


def _loads(restart: Restart) -> list[Action]:
    after = restart.read.row if restart.read else 0
    return [action for action in restart.resumed.actions("load optimizer") if action.row >= after]


def _changed_settings(first: Piece, second: Piece) -> list[str]:
    """Without defaults that loading fills in, and the starting point that a scheduler notes."""
    keys = [key for key in differing(first, second) if key in first.values and key in second.values]
    keys = [key for key in keys if not key.startswith("initial_lr")]
    return sorted(keys, key=lambda key: not key.startswith("lr"))


def _late_scheduler(restart: Restart, settings: Piece, keys: list[str]) -> Action | None:
    """One whose constructor replaced a loaded setting with the value that the step then has."""
    loaded = {detail for action in _loads(restart) for detail in action.details}
    now = {f"{key}={settings.values[key].text}" for key in keys} - loaded
    builds = restart.resumed.actions("build scheduler") if loaded else []
    return next((build for build in builds if now.intersection(build.details)), None)


def _settings(
    restart: Restart, owner: str, first: Piece, second: Piece, keys: list[str], late: Action | None
) -> StateRow:
    if not keys:
        return restart.row("settings", f"{owner} settings", first)
    detail = against(first, second, keys[0])
    detail += "".join(f"; {key} is {against(first, second, key)}" for key in keys[1:3])
    is_saved, origin = restart.saved("optimizer") > 0, None
    if late:
        detail += f": {late.subject} is built after the optimiser is loaded, and overwrites it"
        action, origin = "build the scheduler first; then load the optimiser and it", late.place
    elif _loads(restart):
        action = "restore whatever sets it: the step's number, or the schedule's own state"
        origin = restart.loaded_at
    else:
        action = (_LOAD if is_saved else _SAVE).format(_called(first))
    more = {"detail": detail, "help": action, "origin": origin, "in_checkpoint": is_saved}
    return restart.row("settings", f"{owner}.{keys[0]}", first, status="lost", **more)


def _fields(
    restart: Restart,
    kind: PieceKind,
    owner: str,
    pair: PiecePair,
    pairs: list[PiecePair],
    effect: str,
) -> StateRow:
    assert kind in ("scheduler", "scaler")
    first, second = pair
    keys = sorted(differing(first, second), key=lambda key: key not in _FIRST_KEYS)
    if not keys:
        return restart.row(kind, owner, first)
    is_saved, key = _is_saved(restart, kind, pairs), keys[0]
    row = restart.row(
        kind,
        f"{owner}.{key}",
        first,
        status="lost",
        detail=against(first, second, key) + effect,
        help=(_LOAD if is_saved else _SAVE).format(_called(first)),
        in_checkpoint=is_saved,
    )
    if is_saved and not restart.is_as_at_save(first, key) and restart.is_as_at_save(second, key):
        detail = f"{row.detail}: it is restored, but it steps after the save"
        action = f"save after the {kind}'s step"
        return replace(row, status="shifted", detail=detail, help=action, origin=restart.saved_at)
    if key == "last_epoch" and _is_one_off(first, second):
        action = "load its state, rather than stepping it or passing `last_epoch`"
        return replace(row, status="shifted", help=action, origin=second.built)
    return row


def _is_one_off(first: Piece, second: Piece) -> bool:
    a, b = (piece.values.get("last_epoch") for piece in (first, second))
    if not a or not b or not (a.text.isdigit() and b.text.isdigit()):
        return False
    return abs(int(a.text) - int(b.text)) == 1 and b.text != "0"


def _called(piece: Piece) -> str:
    """Its variable, unless the way to it leads through a library's private attributes."""
    noun = "optimizer" if piece.kind == "settings" else piece.kind
    return piece.variable if piece.variable and "._" not in piece.variable else noun


def _gradients(restart: Restart) -> Iterator[StateRow]:
    """A checkpoint between two backward passes of one step."""
    saves = restart.unbroken.actions("save")
    losses = restart.unbroken.rows(Kind.LOSS)
    done = int((losses < saves[0].row).sum()) if saves else 0
    if done and len(restart.resumed.rows(Kind.LOSS)) != len(losses):
        yield restart.row(
            "optimizer",
            "accumulated gradients",
            status="lost",
            detail=f"the save comes after {done} of the step's {len(losses)} backward passes",
            help="save only right after the optimiser's step",
            in_checkpoint=False,
        )
