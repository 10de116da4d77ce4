"""The rows for parameters, buffers, and whether a model is in training mode."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.report import Evidence, StateRow
from detlint.runtime.compare.resume.restarts import Restart, against, differing
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.state_facts import Piece


def weight_rows(restart: Restart) -> Iterator[StateRow]:
    pairs = restart.pieces("parameters", "buffers")
    several = sum(first.kind == "parameters" for first, _ in pairs) > 1
    for first, second in pairs:
        noun = "weights" if first.kind == "parameters" else "buffers"
        name = f"{noun} of {first.variable or first.owner}" if several else noun
        keys = _not_restored(restart, first, second)
        if not keys:
            yield restart.row("weights", name, first)
        elif first.variable or not several:  # any other may be waiting for the collector
            yield _lost(restart, name, first, second, keys)
    if not pairs:
        yield from _from_events(restart)
    for first, second in restart.pieces("mode"):
        if differing(first, second) and first.variable:
            yield restart.row(
                "attribute",
                f"{first.owner}.training",
                first,
                status="lost",
                detail=f"layers in training mode: {against(first, second, 'training')}",
                help="call train() or eval() after loading, as the unbroken run has by then",
                in_checkpoint=False,
                origin=restart.loaded_at,
                evidence=Evidence.SUSPECTED,
            )


def _not_restored(restart: Restart, first: Piece, second: Piece) -> list[str]:
    """The step's forward pass has already moved the buffers, so those that were loaded count."""
    keys = [key for key in differing(first, second) if key in first.values and key in second.values]
    if first.kind == "parameters" or restart.first_losses is None:
        return keys
    run = restart.resumed
    loaded = [event.form.name for event in run.process.each(run.rows(Kind.LOADED))]
    if not loaded:  # a library has copied them in, so only a counter shows that it has not
        return [key for key in keys if first.values[key].kind == "count"]
    endings = {".".join(name.split(".")[n:]) for name in loaded for n in range(name.count(".") + 1)}
    return [key for key in keys if key not in endings]


def _lost(restart: Restart, name: str, first: Piece, second: Piece, keys: list[str]) -> StateRow:
    more = f"; {len(keys):,} of {len(first.values):,} differ" if len(keys) > 1 else ""
    saved = restart.writer.process.events["value"][restart.writer.rows(Kind.SAVED)]
    # A buffer has moved since the save, so its value does not tell.
    is_saved = first.values[keys[0]].hash in saved.tolist() if first.kind == "parameters" else None
    action = "load them from the checkpoint, and do not initialise or replace them afterwards"
    return restart.row(
        "weights",
        name,
        first,
        status="lost",
        detail=f"`{keys[0]}` is {against(first, second, keys[0])}{more}",
        help=action if is_saved else "save their state_dict() with the checkpoint, and load it",
        in_checkpoint=is_saved,
    )


def _from_events(restart: Restart) -> Iterator[StateRow]:
    """If the unbroken run saved nothing at this step, only its trained weights are known."""
    a, b = restart.unbroken, restart.resumed
    trained, initial = a.rows(Kind.WEIGHT, later=-1), b.rows(Kind.INITIAL)
    trained = trained[a.process.by_form(trained, lambda form: form.operator == "parameter")]
    values = a.process.events["value"][trained]
    if len(trained) and np.isin(values, b.process.events["value"][initial]).all():
        yield restart.row("weights", "weights")
