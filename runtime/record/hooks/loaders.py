"""DataLoaders: which one is at work, where a worker's batches end, and what each batch holds."""

import weakref
from typing import Any

from detlint.runtime.record import frames, patching, results, tensors, values
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag, Form, Kind, Loader

_MOST_FIELDS = 32

_built_at: dict[int, RawPlace | None] = {}
_iterating: dict[int, Loader] = {}


def install(torch: Any) -> None:
    from torch.utils.data import dataloader
    from torch.utils.data._utils import fetch

    patching.wrap(dataloader.DataLoader, "__init__", _note_built)
    base = dataloader._BaseDataLoaderIter
    for cls in (base, dataloader._MultiProcessingDataLoaderIter):
        _within_loader(cls, "__init__", _enter_new)
        _within_loader(cls, "_reset", _enter)
    _within_loader(base, "__next__", _enter, _batch if RECORDER.options.results else None)
    for cls in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        watched = patching.observe(cls.fetch, _enter_fetch, _fetched, always=_leave_fetch)
        patching.replace(cls, "fetch", watched)


def _remember(table: dict[int, Any], owner: Any, value: Any) -> None:
    if id(owner) not in table:
        table[id(owner)] = value
        weakref.finalize(owner, table.pop, id(owner), None)


def _note_built(args: Arguments, kwargs: Keywords) -> None:
    user, library, _ = frames.locate(frames.caller())
    _remember(_built_at, args[0], user or library)


def _describe(loader: Any) -> Loader:
    dataset = loader.dataset
    names = [*values.attributes(dataset), *dir(type(dataset))]
    return Loader(
        place=RECORDER.place(_built_at.get(id(loader))),
        dataset=type(dataset).__name__,
        in_order=bool(getattr(loader, "in_order", True)),
        iterable=isinstance(dataset, tensors.torch.utils.data.IterableDataset),
        knows_epoch=any("epoch" in name for name in names),
    )


def _within_loader(
    cls: type, name: str, enter: patching.Enter, leave: patching.Leave | None = None
) -> None:
    patching.replace(cls, name, patching.observe(getattr(cls, name), enter, leave, always=_leave))


def _enter_new(args: Arguments, kwargs: Keywords) -> tuple[Loader | None]:
    _remember(_iterating, args[0], _describe(args[1] if len(args) > 1 else kwargs["loader"]))
    THREAD.workers_started = 0
    return _enter(args, kwargs)


def _enter(args: Arguments, kwargs: Keywords) -> tuple[Loader | None]:
    outer, THREAD.loader = THREAD.loader, _iterating.get(id(args[0]))
    return (outer,)


def _leave(token: tuple[Loader | None]) -> None:
    THREAD.loader = token[0]


def _enter_fetch(args: Arguments, kwargs: Keywords) -> int:
    outer = THREAD.flags & Flag.FETCHING
    THREAD.flags |= Flag.FETCHING
    return outer


def _leave_fetch(outer: int) -> None:
    THREAD.flags = THREAD.flags & ~Flag.FETCHING | outer


def _fetched(outer: int, args: Arguments, batch: Any) -> None:
    if not outer and tensors.torch.utils.data.get_worker_info() is not None:
        RECORDER.event(Kind.FETCH, Form("fetch"))


def _batch(token: object, args: Arguments, batch: Any) -> None:
    """One record for each field, so that a tuple in one program can equal a dict in another."""
    fields = list(values.members(batch))
    if not fields and not tensors.is_tensor(batch):  # a class of the program's own
        fields = list(values.named_tensors(values.attributes(batch)))
    if not fields or len(fields) > _MOST_FIELDS:
        fields = [("", batch)]
    elif all(type(name) is str for name, _ in fields):
        fields.sort(key=lambda field: field[0])
    at = RECORDER.here()
    for position, (name, field) in enumerate(fields):
        results.record_value(Kind.BATCH, name if type(name) is str else "", field, at, position)
