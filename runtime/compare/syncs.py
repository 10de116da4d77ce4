"""The waits and transfers of a run with `--syncs`, added up by line and by step."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from detlint.runtime.store import sync_layout
from detlint.runtime.store.layout import Flag, Kind, Place
from detlint.runtime.store.sync_layout import SyncKind
from detlint.runtime.store.trace import Array, Process, Trace

_UPLOADS = (SyncKind.UPLOAD, SyncKind.IMPLICIT_UPLOAD)
_COPIES = (*_UPLOADS, SyncKind.DOWNLOAD)
_KINDS = {kind.value: kind for kind in SyncKind}
# Every call that is written in Python passes through these, so they say nothing.
_TORCH_PLUMBING = ("torch/_tensor", "torch/overrides.py", "torch/autograd/", "torch/_ops.py")
_OPERATIONS = {
    "__array__": "conversion to NumPy",
    "__bool__": "a branch on a tensor",
    "__contains__": "`in`",
    "__float__": "`float()`",
    "__format__": "formatting",
    "__getitem__": "indexing",
    "__index__": "a tensor used as an integer",
    "__int__": "`int()`",
    "__repr__": "printing",
    "__setitem__": "indexed assignment",
    "backward": "the gradient of a copy",
}


class Amounts(NamedTuple):
    """In a whole run, or in an average step."""

    syncs: float = 0
    blocking_uploads: float = 0  # among the syncs
    transfers: float = 0
    bytes_to_device: float = 0
    bytes_to_host: float = 0
    widened_bytes: float = 0  # of those to the device, how many a cast on the host added

    @property
    def bytes(self) -> float:
        return self.bytes_to_device + self.bytes_to_host


class Widened(NamedTuple):
    """A cast on the host, before a transfer."""

    narrow: str
    wide: str
    place: Place | None


class Source(NamedTuple):
    """What a line does that waits or copies."""

    place: Place | None
    kind: SyncKind
    operator: str
    library: Place | None  # where it happens, if that is beneath the line
    in_backward: bool
    widened: Widened | None

    @property
    def operation(self) -> str:
        return _OPERATIONS.get(self.operator, f"`{self.operator}()`")


@dataclass(frozen=True)
class SyncSite:
    """One source, in the process where it costs most."""

    source: Source
    count: int
    total: Amounts
    per_step: Amounts | None  # None if the run took fewer than two steps
    count_per_step: float | None
    steps: int  # in how many it happened
    on_most_steps: bool
    runs_the_loop: bool  # the line is a call such as `trainer.train()`

    @property
    def widening_factor(self) -> float:
        sent = self.total.bytes_to_device
        return sent / (sent - self.total.widened_bytes) if sent > self.total.widened_bytes else 1


@dataclass(frozen=True)
class SyncCounts:
    """A run's totals, which are those of the process that waits most, and its ranked sites."""

    device: str | None  # None if the counts are an estimate
    process: str
    steps: int
    total: Amounts = field(default_factory=Amounts)
    per_step: Amounts | None = None
    sites: tuple[SyncSite, ...] = ()
    has_compiled_code: bool = False

    @property
    def usual(self) -> Amounts:
        return self.total if self.per_step is None else self.per_step


def count_syncs(trace: Trace) -> SyncCounts | None:
    """None unless the run was made with `--syncs`, and imported torch."""
    if not trace.facts(sync_layout.COUNTING_FACT):
        return None
    device = ", ".join(sorted(set(map(str, trace.facts(sync_layout.ACCELERATOR_FACT))))) or None
    tallies = [_Tally(process, measured=bool(device)) for process in trace.processes]
    busiest = max(tallies, key=_Tally.weight)
    everywhere = sorted((site for tally in tallies for site in tally.sites()), key=_rank)
    sites: dict[Source, SyncSite] = {}
    for site in everywhere:
        sites.setdefault(site.source, site)
    return SyncCounts(
        device,
        busiest.process.name,
        busiest.steps,
        *busiest.amounts(slice(None)),
        tuple(sites.values()),
        bool(trace.facts(sync_layout.COMPILED_FACT)),
    )


def _rank(site: SyncSite) -> tuple[object, ...]:
    """What recurs comes first. Among equals a read leads, since a batch has to be sent anyway."""
    usual, source = site.per_step or Amounts(), site.source
    sizes = (usual.syncs, source.kind is not SyncKind.UPLOAD and usual.syncs > 0, usual.bytes)
    sizes_in_all = (site.total.syncs, site.total.bytes)
    where = (source.place or Place("", 0))[:2], source.operator, str(source.library)
    return *(-size for size in (*sizes, *sizes_in_all)), *where


class _Tally:
    """One process's records.

    A step's figures come from between the ends of the first and the last step. That leaves out
    moving the model and the final evaluation, and what remains is whole turns of the loop.
    """

    def __init__(self, process: Process, measured: bool) -> None:
        self.process = process
        self._trainer = trainer = _stepping_process(process)
        self.steps = len(trainer.step_ends)
        rows = process.rows(Kind.SYNC, background=True)
        if len(rows):  # with an accelerator, what was estimated before its first use is dropped
            wanted = process.by_form(
                rows, lambda form: form.name in _KINDS and not (measured and form.device == "cpu")
            )
            rows = rows[wanted]
        self._rows, self._events = rows, process.events[rows]
        self._at_step = process.steps(rows) if len(rows) else rows
        self._in_loop = (self._at_step > 0) & (self._at_step < self.steps)

    def weight(self) -> tuple[float, float, int]:
        total, per_step = self.amounts(slice(None))
        return per_step.syncs if per_step else 0, total.syncs, len(self.process.step_ends)

    def amounts(self, chosen: Array | slice) -> tuple[Amounts, Amounts | None]:
        """Of the chosen records: in all, and in an average step."""
        rows, in_loop = self._rows[chosen], self._in_loop[chosen]
        total = self._sum(rows)
        if self.steps < 2:
            return total, None
        return total, Amounts(*(each / (self.steps - 1) for each in self._sum(rows[in_loop])))

    def _sum(self, rows: Array) -> Amounts:
        if not len(rows):
            return Amounts()
        events = self.process.events[rows]
        is_upload = self.process.by_form(rows, lambda form: form.name in _UPLOADS)
        is_copy = self.process.by_form(rows, lambda form: form.name in _COPIES)
        widened = events[events["after"] > 0]
        return Amounts(
            syncs=int(events["count"].sum()),
            blocking_uploads=int(events["count"][is_upload].sum()),
            transfers=int(is_copy.sum()),
            bytes_to_device=int(events["value"][is_upload].sum()),
            bytes_to_host=int(events["value"][~is_upload].sum()),
            widened_bytes=int(widened["value"].sum()) - int(widened["before"].sum()),
        )

    def sites(self) -> list[SyncSite]:
        if not len(self._rows):
            return []
        turns, loop_lines = _turns(self._trainer), _lines_that_run_the_loop(self._trainer)
        found = []
        for source, chosen in self._by_source().items():
            # A call that waits several times counts them all; one that only copies counts once.
            counts = np.maximum(self._events["count"][chosen], 1)
            in_loop = self._in_loop[chosen]
            steps = len(np.unique(self._at_step[chosen][in_loop]))
            rate = int(counts[in_loop].sum()) / (self.steps - 1) if self.steps > 1 else None
            usual = steps > (turns - 1) / 2 and steps > 0
            whole = source.place in loop_lines
            found.append(
                SyncSite(
                    source, int(counts.sum()), *self.amounts(chosen), rate, steps, usual, whole
                )
            )
        return found

    def _by_source(self) -> dict[Source, Array]:
        events = self._events
        columns = (events["site"], events["form"], events["after"], events["flags"] & Flag.BACKWARD)
        keys = np.stack([column.astype(np.uint64) for column in columns], axis=1)
        distinct, groups = np.unique(keys, axis=0, return_inverse=True)
        order = np.argsort(groups.ravel(), kind="stable")
        members = np.split(order, np.cumsum(np.bincount(groups.ravel()))[:-1])
        parts: defaultdict[Source, list[Array]] = defaultdict(list)
        for key, chosen in zip(distinct.tolist(), members, strict=True):
            parts[self._source(*key)].append(chosen)
        return {source: np.concatenate(each) for source, each in parts.items()}

    def _source(self, site_number: int, form_number: int, cast_site: int, backward: int) -> Source:
        sites, form = self.process.sites, self.process.forms[form_number]
        site = sites[site_number]
        library = site.library if site.user else None
        if library and library.file.startswith(_TORCH_PLUMBING):
            library = None
        wide, _, narrow = form.dtype.partition(sync_layout.WIDENED_FROM)
        cast_at = sites[cast_site - 1].place if 0 < cast_site <= len(sites) else None
        widened = Widened(narrow, wide, cast_at) if narrow else None
        kind = _KINDS[form.name]
        return Source(site.place, kind, form.operator, library, bool(backward), widened)


def _stepping_process(process: Process) -> Process:
    """The process by whose steps this one's records are dated."""
    while not len(process.step_ends) and process.parent and process.role != "rank":
        process = process.parent
    return process


def _turns(process: Process) -> int:
    """How often the loop went round. With two optimisers, each turn is two steps."""
    sites = process.events["site"][process.step_ends]
    return max(Counter(sites.tolist()).values(), default=0)


def _lines_that_run_the_loop(process: Process) -> set[Place | None]:
    """Those beneath which a library makes both the backward passes and the steps."""

    def lines(kind: Kind) -> set[Place | None]:
        numbers = np.unique(process.events["site"][process.rows(kind)])
        sites = (process.sites[number] for number in numbers)
        return {site.user for site in sites if site.library and not _is_torch(site.library)}

    return lines(Kind.LOSS) & lines(Kind.OPTIMIZER_STEP)


def _is_torch(place: Place) -> bool:
    return place.file.startswith("torch/")
