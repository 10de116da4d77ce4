"""DataLoaders: which one is at work, where a worker's batches end, and what each batch holds."""

import dis
import itertools
import weakref
from typing import Any

from detlint.runtime.record import frames, patching, results, tensors, values
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.hashing import hash_memory
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import MASK, UNKNOWN, Flag, Form, Kind, Loader, LoaderDetail

_DEEPEST = 4
_MOST_FIELDS = 32
_MOST_ITEMS = 1024  # in a batch whose items are hashed one by one
_MOST_SUMMED = 256  # batches of one worker

_fetches = itertools.count()
_built_at: dict[int, RawPlace | None] = {}
_iterating: dict[int, Loader] = {}
_integers: dict[int, dict[str, int]] = {}  # of each dataset, as the last pass began


def install(torch: Any) -> None:
    from torch.utils.data import dataloader
    from torch.utils.data._utils import fetch

    patching.wrap(dataloader.DataLoader, "__init__", _note_built)
    patching.wrap(torch.utils.data.DistributedSampler, "__init__", _note_built)
    base = dataloader._BaseDataLoaderIter
    for cls in (base, dataloader._MultiProcessingDataLoaderIter):
        _within_loader(cls, "__init__", _enter_new)
        _within_loader(cls, "_reset", _enter_again)
    _within_loader(base, "__next__", _enter, _batch if RECORDER.options.results else None)
    for cls in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        watched = patching.observe(cls.fetch, _enter_fetch, _fetched, always=_leave_fetch)
        patching.replace(cls, "fetch", watched)


def behind(iterator: Any) -> Loader | None:
    return _iterating.get(id(iterator))


def _remember(table: dict[int, Any], owner: Any, value: Any) -> None:
    if id(owner) not in table:
        table[id(owner)] = value
        weakref.finalize(owner, table.pop, id(owner), None)


def _note_built(args: Arguments, kwargs: Keywords) -> None:
    user, library, _ = frames.locate(frames.caller())
    _remember(_built_at, args[0], user or library)


def _describe(loader: Any) -> Loader:
    dataset = loader.dataset
    return Loader(
        place=RECORDER.place(_built_at.get(id(loader))),
        dataset=type(dataset).__name__,
        in_order=bool(getattr(loader, "in_order", True)),
        iterable=isinstance(dataset, tensors.torch.utils.data.IterableDataset),
        knows_epoch=hasattr(type(dataset), "set_epoch"),
    )


def _record_details(iterator: Any, loader: Any) -> None:
    """Call it as a pass over the data begins."""
    samplers = loader.sampler, values.attributes(loader.batch_sampler).get("sampler")
    built = next(filter(None, (_built_at.get(id(sampler)) for sampler in samplers)), None)
    counts_epochs = _has_counted_up(loader.dataset)
    loop = _loop_of(loader.dataset) if loader.num_workers > 1 else None
    if built or counts_epochs or loop:
        details = RECORDER.place(built), counts_epochs, RECORDER.place(loop)
        RECORDER.say_once("loader", LoaderDetail(_iterating.get(id(iterator)), *details))


def _loop_of(dataset: Any) -> RawPlace | None:
    """The first loop in an iterable dataset's `__iter__`, or else its last line."""
    code = getattr(getattr(type(dataset), "__iter__", None), "__code__", None)
    if code is None or frames.OWNERS[code.co_filename] != frames.USER:
        return None
    offsets = (each.offset for each in dis.get_instructions(code) if each.opname == "FOR_ITER")
    offset = next(offsets, len(code.co_code))
    lines = [line for start, _, line in code.co_lines() if line and start <= offset]
    return code.co_filename, lines[-1], code.co_name


def _has_counted_up(dataset: Any) -> bool:
    now = {name: held for name, held in values.attributes(dataset).items() if type(held) is int}
    if not type(dataset).__weakrefoffset__:
        return False
    _remember(_integers, dataset, now)
    before, _integers[id(dataset)] = _integers[id(dataset)], now
    return any(before.get(name) == held - 1 for name, held in now.items())


def _within_loader(
    cls: type, name: str, enter: patching.Enter, leave: patching.Leave | None = None
) -> None:
    patching.replace(cls, name, patching.observe(getattr(cls, name), enter, leave, always=_leave))


def _enter_new(args: Arguments, kwargs: Keywords) -> tuple[Loader | None]:
    _remember(_iterating, args[0], _describe(args[1] if len(args) > 1 else kwargs["loader"]))
    THREAD.workers_started = 0
    return _enter_again(args, kwargs)


def _enter_again(args: Arguments, kwargs: Keywords) -> tuple[Loader | None]:
    _record_details(args[0], args[1] if len(args) > 1 else kwargs["loader"])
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
    worker = None if outer else tensors.torch.utils.data.get_worker_info()
    if worker is None:
        return
    # Only the workers of an iterable dataset are left to share out its items themselves.
    is_wanted = (
        worker.num_workers > 1 and hasattr(args[0], "dataset_iter") and RECORDER.options.results
    )
    total = _sum_of_items(batch) if is_wanted and next(_fetches) < _MOST_SUMMED else UNKNOWN
    RECORDER.event(Kind.FETCH, Form("fetch"), total)


def _sum_of_items(batch: Any, depth: int = 0) -> int:
    """A hash that does not depend on the order of the items. UNKNOWN if a part cannot be read."""
    if tensors.is_tensor(batch):
        with tensors.Unobserved():
            if tensors.lies_whole_in_memory(batch) and batch.ndim and len(batch) <= _MOST_ITEMS:
                size, start = batch.nbytes // len(batch), batch.data_ptr()
                rows = range(start, start + batch.nbytes, size)
                return sum(hash_memory(row, size) for row in rows) & MASK
    members = values.members(batch) if depth < _DEEPEST else ()
    parts = [_sum_of_items(part, depth + 1) for _, part in members] or [values.digest(batch)]
    return UNKNOWN if UNKNOWN in parts else sum(parts) & MASK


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
