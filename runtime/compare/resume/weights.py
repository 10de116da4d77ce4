"""The rows for parameters, buffers, and whether a model is in training mode."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.report import Evidence, StateRow
from detlint.runtime.compare.resume.restarts import Restart, against, differing
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.state_facts import Piece
from detlint.runtime.store.trace import Event


def weight_rows(restart: Restart, results_differ: bool) -> Iterator[StateRow]:
    pairs = restart.pieces("parameters", "buffers")
    # A model that no variable leads to may be a library's copy, or be waiting for the collector.
    pairs = [pair for pair in pairs if pair[0].variable or _is_trained(restart, pair[0])] or pairs
    several = sum(first.kind == "parameters" for first, _ in pairs) > 1
    for first, second in pairs:
        noun = "weights" if first.kind == "parameters" else "buffers"
        name = f"{noun} of {first.variable or first.owner}" if several else noun
        keys = _not_restored(restart, first, second)
        if not keys:
            yield restart.row("weights", name, first)
        else:
            yield _lost(restart, name, first, second, keys)
    if not pairs:
        yield from _from_events(restart)
    for first, second in restart.pieces("mode") if results_differ else ():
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


def _is_trained(restart: Restart, model: Piece) -> bool:
    run = restart.unbroken
    trained = run.process.events["value"][run.rows(Kind.WEIGHT, later=-1)].tolist()
    return model.kind == "parameters" and any(v.hash in trained for v in model.values.values())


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
    key = max(keys, key=lambda key: first.values[key].text != second.values[key].text)
    detail = f"`{key}` is {against(first, second, key)}"
    detail += f"; {len(keys):,} of {len(first.values):,} differ" if len(keys) > 1 else ""
    saves = restart.writer.process.each(restart.writer.rows(Kind.SAVED))
    hashes = {save["value"] for save in saves}
    # A buffer has moved since the save, so its value does not tell.
    is_saved = first.values[key].hash in hashes if first.kind == "parameters" and saves else None
    action = "save their state_dict() with the checkpoint, and load it"
    if is_saved:
        action = "load them from the checkpoint, and do not initialise or replace them afterwards"
    elif types := _saved_otherwise(restart, saves, key):
        detail += ": they are trained as {} and saved as {}".format(*types)
        action = "keep a copy in full precision to resume from"
    elif second.values[key].hash in hashes:
        detail += ": the checkpoint holds other values than the model had"
        action = "save the weights that training goes on with, as they are after the step"
    more = {"detail": detail, "help": action, "in_checkpoint": is_saved}
    return restart.row("weights", name, first, status="lost", **more)


def _saved_otherwise(restart: Restart, saves: list[Event], key: str) -> tuple[str, str] | None:
    """The weight's dtype and that of its saved copies, if none of those has its own."""
    run = restart.unbroken
    own = (event.form for event in run.process.each(run.rows(Kind.WEIGHT, later=-1)))
    form = next((form for form in own if form.name == key), None)
    copies = (save.form for save in saves if f".{save.form.name}".endswith(f".{key}"))
    types = {copy.dtype for copy in copies if form and copy.shape == form.shape}
    return (form.dtype, min(types)) if form and types and form.dtype not in types else None


def _from_events(restart: Restart) -> Iterator[StateRow]:
    """If the unbroken run saved nothing at this step, only its trained weights are known."""
    a, b = restart.unbroken, restart.resumed
    trained, initial = a.rows(Kind.WEIGHT, later=-1), b.rows(Kind.INITIAL)
    trained = trained[a.process.by_form(trained, lambda form: form.operator == "parameter")]
    values = a.process.events["value"][trained]
    if len(trained) and np.isin(values, b.process.events["value"][initial]).all():
        yield restart.row("weights", "weights")
