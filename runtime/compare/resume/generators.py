"""The rows for generators: restored, shifted by which draws, or lost."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detlint.runtime.compare.report import Evidence, SetAside, StateRow
from detlint.runtime.compare.resume.extra_draws import ExtraDraws, extra_draws, save_row
from detlint.runtime.compare.resume.generator_pairs import History, generator_pairs, histories
from detlint.runtime.compare.resume.restarts import Restart
from detlint.runtime.store.layout import FROM_ENTROPY, Flag, Kind, Place, is_global
from detlint.runtime.store.trace import Event

_MOST_NAMED = 3  # lines
_CALLS = {
    "torch global": ("torch.get_rng_state()", "torch.set_rng_state"),
    "torch cuda global": ("torch.cuda.get_rng_state()", "torch.cuda.set_rng_state"),
    "numpy global": ("np.random.get_state()", "np.random.set_state"),
    "random global": ("random.getstate()", "random.setstate"),
    "torch.Generator": ("{}.get_state()", "{}.set_state"),
    "numpy generator": ("{}.bit_generator.state", "an assignment to it"),
    "random.Random": ("{}.getstate()", "{}.setstate"),
}
_WHEN = {
    "workers": "to seed its workers, which in the unbroken run persist",
    "loader": "after the restore",
    "repeat": "before the save, and again after the restore",
    "prefetch": "after the restore, for a batch that the unbroken run had already fetched",
    "set-up": "after the restore",
}
_ADVICE = {
    "workers": "turn persistent_workers off, so that each epoch begins alike",
    "loader": "restore it last: after the loader's iterator is made and has reached its place",
    "repeat": "skip that work in the first step after a resume, or save the state from before it",
    "prefetch": "save the batch that was fetched ahead too, and restore it and the generator last",
    "set-up": "restore it last, after all set-up",
}


def generator_rows(restart: Restart, others: list[Restart]) -> Iterator[StateRow | SetAside]:
    """`others` are the job's ranks."""
    pairs = generator_pairs(restart)
    restored = [
        _library(b) for a, b in pairs if (_anchor(restart, b) or b.first).kind == Kind.RESTORE
    ]
    for first, second in pairs:
        name = _name(first)
        row = restart.row("generator", name, variable=first.variable, built_at=_built_at(first))
        is_used = _is_used(first) or _is_used(second)
        if first.state == second.state:
            if is_used or first.variable or (is_global(first.label) and len(first.rows) > 1):
                yield row
        elif is_used:
            spare = restart.saved(f"{_library(first)} generator") - restored.count(_library(first))
            yield from _not_restored(restart, others, first, second, row, is_saved=spare > 0)
        elif len(first.draws) or len(second.draws):
            reason = "it differs, but training was not seen to draw from it"
            yield SetAside(f"the state of {name}", reason, row.built_at)


def _library(history: History) -> str:
    return history.label.replace(".", " ").split()[0]


def _name(history: History) -> str:
    if is_global(history.label):
        return history.label
    where = f"`{history.variable}`" if history.variable else f"from {history.first.place}"
    return f"{history.label} {where}"


def _built_at(history: History) -> Place | None:
    return None if is_global(history.label) else history.first.place


def _is_used(history: History) -> bool:
    """Whether training draws from it, as opposed to set-up, or to a loader that needs no seed."""
    run, rows = history.run, history.draws
    process = run.process
    workers_draw = any(each.role == "worker" and each.draw_count for each in run.lane)
    counts = ~process.flagged(rows, Flag.INIT | (0 if workers_draw else Flag.LOADER_SEED))
    of_loader = process.by_site(rows, lambda site: site.loader is not None)
    steps = process.steps(rows)
    if not is_global(history.label) and not history.variable and history.first.step:
        # One that a step made for itself is finished with, unless a later step draws from it.
        return bool((counts & (steps >= run.step)).any())
    return bool((counts & (of_loader | (steps > 0))).any())


def _after_load(restart: Restart) -> int:
    run = restart.resumed
    reads = [action.row - 1 for action in run.actions("read")]
    return int(max([*run.rows(Kind.LOADED), *reads], default=-1))


def _since_restart(restart: Restart, history: History) -> list[Event]:
    saves = restart.resumed.actions("save") if restart.resumed.step else []
    return history.lineage(saves[0].row if saves else 0, from_state=False)


def _anchor(restart: Restart, history: History) -> Event | None:
    """The last event that gave it a state, rather than moving it on."""
    events = reversed(_since_restart(restart, history))
    return next((event for event in events if event.kind not in (Kind.DRAW, Kind.GAP)), None)


def _not_restored(
    restart: Restart,
    others: list[Restart],
    first: History,
    second: History,
    row: StateRow,
    is_saved: bool,
) -> Iterator[StateRow]:
    path, anchor = _since_restart(restart, second), _anchor(restart, second)
    is_restore = anchor is not None and anchor.kind == Kind.RESTORE
    known = first.last_row_in(anchor["after"]) if anchor and is_restore else None
    start = save_row(restart) if known is None else known + 1
    begin = anchor.row if anchor and known is not None else _after_load(restart)
    behind, ahead = extra_draws(
        restart, first, first.lineage(start), [event for event in path if event.row > begin]
    )
    if anchor and known is not None:
        yield _shifted(restart, row, anchor, behind, ahead, is_old=start < save_row(restart))
    else:
        lost = _lost(restart, others, row, first, second, anchor, is_saved)
        if repeats := [str(line) for line in ahead if line.purpose != "set-up"][:_MOST_NAMED]:
            lost = replace(
                lost, help=f"{lost.help}; the resumed run repeats {' and '.join(repeats)}"
            )
        yield lost
    for line in [line for line in ahead if line.purpose == "prefetch"][:1]:
        yield restart.row(
            "data",
            "prefetched batch",
            status="lost",
            detail=f"{line} draws it anew, where the unbroken run had fetched it before the save",
            help="save that batch with the checkpoint, and use it in the first step after a resume",
            site=line.place,
            in_checkpoint=False,
            evidence=Evidence.OBSERVED if restart.first_losses else Evidence.SUSPECTED,
        )


def _total(lines: list[ExtraDraws]) -> int:
    return sum(line.count for line in lines)


def _draws(count: int) -> str:
    return f"{count:,} draw{'s' * (count != 1)}"


def _shifted(
    restart: Restart,
    row: StateRow,
    anchor: Event,
    behind: list[ExtraDraws],
    ahead: list[ExtraDraws],
    is_old: bool,
) -> StateRow:
    parts = []
    origin, action = anchor.place, "restore it at the point of the loop at which it was saved"
    if behind:
        lines = ", and by ".join(map(str, behind[:_MOST_NAMED]))
        when = "after the state was taken" if is_old else "after the save"
        parts.append(
            f"{_draws(_total(behind))} behind, made by {lines} {when}, in the unbroken run alone"
        )
        origin, action = restart.saved_at or origin, "take the state after those draws"
    if ahead:
        lines = ", and by ".join(f"{line} {_WHEN[line.purpose]}" for line in ahead[:_MOST_NAMED])
        parts.insert(0, f"{_draws(_total(ahead))} ahead, made by {lines}")
        action = "; ".join(dict.fromkeys(_ADVICE[line.purpose] for line in ahead))
        is_saves = ahead[0].purpose in ("repeat", "prefetch")
        origin = (restart.saved_at if is_saves else None) or anchor.place
    detail = "; ".join(parts) or "it is restored, and then the same draws move it by another amount"
    site = next((line.place for line in (*ahead, *behind)), None)
    return replace(
        row,
        status="shifted",
        detail=detail,
        help=action,
        origin=origin,
        site=site,
        in_checkpoint=True,
    )


def _lost(
    restart: Restart,
    others: list[Restart],
    row: StateRow,
    first: History,
    second: History,
    anchor: Event | None,
    is_saved: bool,
) -> StateRow:
    get, put = (
        call.format(first.variable or "generator")
        for call in _CALLS.get(first.label, ("its state", "its setter"))
    )
    action = f"restore it with {put}, after all set-up"
    action = f"the checkpoint holds a state: {action}" if is_saved else f"save {get}, and {action}"
    origin = (restart.loaded_at if is_saved else restart.saved_at) or restart.loaded_at
    own = first.last_seeding()
    restores = [
        event
        for event in _since_restart(restart, second)
        if event.kind == Kind.RESTORE and first.last_row_in(event["after"]) is not None
    ]
    if anchor is None:
        detail = "it goes on from where the restart left it"
    elif anchor.kind == Kind.RESTORE:
        owner = _owner(others, first.label, anchor["after"])
        detail = f"{anchor.place} gives it {owner or 'a state that the unbroken run never has'}"
        if owner:
            action, is_saved = "save one state for each rank, and give each rank its own", False
        origin = (restart.saved_at if owner else None) or anchor.place
    elif restores:
        detail = f"it is restored at {restores[-1].place}, and then seeded again at {anchor.place}"
        action, origin, is_saved = "seed first, and restore it last", anchor.place, True
    elif anchor.kind == Kind.RESEED or anchor.form.operator == FROM_ENTROPY:
        detail = "it is neither restored nor seeded"
    elif own and own.step and own.kind == anchor.kind and own["value"] != anchor["value"]:
        detail = f"its seed at {anchor.place} is {own['value']} against {anchor['value']}"
        if own.place == anchor.place:
            action, origin = "restore the number that this seed comes from", restart.loaded_at
    else:
        done = first.draws[
            (first.draws < save_row(restart)) & (first.draws > (own.row if own else 0))
        ]
        count = int(np.sum(first.run.process.events["count"][done]))
        where = f" ({anchor.place})" if anchor.place else ""
        detail = f"it starts again from its seed{where}, {_draws(count)} behind"
    later = second.draws[second.draws > _after_load(restart)]
    site = second.event(later[0]).place if len(later) else None
    return replace(
        row,
        status="lost",
        detail=detail,
        help=action,
        origin=origin,
        site=site,
        in_checkpoint=is_saved,
    )


def _owner(ranks: list[Restart], label: str, state: int) -> str:
    for other in ranks:
        alike = (history for history in histories(other.unbroken) if history.label == label)
        if other.rank and any(history.last_row_in(state) is not None for history in alike):
            return f"the state of {other.rank}"
    return ""
