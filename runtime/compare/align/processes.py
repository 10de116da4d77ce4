"""Which process of one run stands for which of the other, and which lines both runs have."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from detlint.runtime.compare.align.keys import token
from detlint.runtime.compare.align.programs import same_program
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import CUT_SHORT, MASK, Form, Kind, Loader, Place, Site
from detlint.runtime.store.trace import Array, Process, Trace

_NEARBY = 2  # lines from `with open(...)` to the save within it
_WORK = (Kind.DRAW, Kind.BATCH, Kind.LOSS, Kind.READBACK, Kind.SAVED, Kind.FINAL, Kind.DUMP)


def loader_identity(loader: Loader | None) -> tuple[str, str] | None:
    return loader and (loader.place.text if loader.place else "", loader.dataset)


def site_identity(site: Site) -> int:
    """By what the line says. Its number and its file are labels, never evidence."""
    user = site.user and (site.user.text or site.user.line, site.user.function)
    library = site.library and (site.library.file, site.library.function)
    return token(user, library, loader_identity(site.loader))


@dataclass
class ExcusedSaves:
    """Saved tensors that do not count, since the comparison of their files has set them aside."""

    lines: set[Place | None] = field(default_factory=set)  # those that open such a file
    fields: set[str] = field(default_factory=set)  # by name, without any index

    def has_site(self, site: Site) -> bool:
        saving = site.place
        return any(
            saving and line and saving.file == line.file and 0 <= saving.line - line.line <= _NEARBY
            for line in self.lines
        )

    def has_form(self, form: Form) -> bool:
        return ".".join(p for p in form.name.split(".") if not p.isdigit()) in self.fields


@dataclass(eq=False)
class RankPair:
    """A rank, or a top process, and all that works for it: once for each run."""

    first: list[Process]
    second: list[Process]
    settings: Settings
    whole_runs: tuple[list[Process], list[Process]] | None = None  # with the other ranks
    one_program: bool = False  # and recorded alike, so that neither run may have more results
    excused_saves: ExcusedSaves = field(default_factory=ExcusedSaves)

    @property
    def both(self) -> tuple[list[Process], list[Process]]:
        return self.first, self.second

    @property
    def omitted_agree(self) -> bool:
        """Whether the draws that were left out of huge traces are the same in both."""
        a, b = (sum(process.omitted.total for process in lane) & MASK for lane in self.both)
        return a == b

    @cached_property
    def _shared_sites(self) -> set[int]:
        a, b = ({site_identity(s) for p in lane for s in p.sites} for lane in self.both)
        return a & b

    def site_token(self, site: Site) -> int:
        """0 for a line that only one run has, so that a port's lines all stand for each other."""
        identity = site_identity(site)
        return identity if identity in self._shared_sites else 0

    @cached_property
    def _shared_loaders(self) -> set[tuple[str, str] | None]:
        a, b = ({loader_identity(p.loader) for p in lane} for lane in self.both)
        return a & b

    def worker_token(self, process: Process) -> int:
        identity = loader_identity(process.loader)
        return token(process.worker, identity if identity in self._shared_loaders else None)

    @cached_property
    def _both_step(self) -> bool:
        return all(any(len(p.step_ends) for p in lane) for lane in self.both)

    @cached_property
    def _second(self) -> set[Process]:
        return set(self.second)

    def side(self, process: Process) -> int:
        return int(process in self._second)

    def run_name(self, process: Process) -> str:
        return f"run {self.settings.numbers[self.side(process)]}"

    def offset(self, process: Process) -> int:
        """What brings this process's steps in line with those of the other run."""
        offset = self.settings.step_offset
        return max(0, offset if self.side(process) else -offset)

    def before_resume(self, process: Process, rows: Array) -> Array:
        """Whether each row is from a step that the resumed run does not take."""
        return process.steps(rows) < abs(self.settings.step_offset) - self.offset(process)

    def after_first_shared_step(self, process: Process, rows: Array) -> Array:
        """Whether each row comes after the resumed run's first step has ended."""
        return process.steps(rows) > abs(self.settings.step_offset) - self.offset(process)

    @cached_property
    def cut_short_at(self) -> int | None:
        """How many steps both runs took, if `verify` stopped one of them."""
        steps = (n for lane in self.both for p in lane for n in p.facts.get(CUT_SHORT, []))
        return min(steps, default=None)

    def after_cut(self, process: Process, rows: Array, sooner: int = 0) -> Array:
        """Whether each row comes after a run was stopped, or at most `sooner` steps before."""
        if self.cut_short_at is None:
            return np.zeros(len(rows), bool)
        return process.steps(rows) >= self.cut_short_at - sooner

    def steady_steps(self, process: Process, rows: Array) -> Array:
        """Steps as far as they do not depend on scheduling, and 0 where they do."""
        if not self._both_step or process.role == "pool":
            return np.zeros(len(rows), np.int64)
        if not len(process.step_ends):
            return np.full(len(rows), process.launch_step + self.offset(process), np.int64)
        return np.where(process.on_lead_thread(rows), process.steps(rows) + self.offset(process), 0)

    @cached_property
    def ordered(self) -> list[tuple[Process | None, Process | None]]:
        """The processes whose results come in a fixed order. A pool's tasks land anywhere."""
        a, b = (
            {p.key.removeprefix(p.leader.key): [p] for p in lane if _is_ordered(p)}
            for lane in self.both
        )
        return [(x[0] if x else None, y[0] if y else None) for x, y in _pair(a, b)]


def _is_ordered(process: Process) -> bool:
    return process is process.leader or (process.role != "pool" and len(process.step_ends) > 0)


def pair_ranks(
    first: Trace, second: Trace, settings: Settings, excused: ExcusedSaves | None = None
) -> list[RankPair]:
    a, b = (
        {key: lane for key, lane in trace.lanes().items() if any(len(p.rows(*_WORK)) for p in lane)}
        for trace in (first, second)
    )
    alike = len({launch.outputs is None for launch in (*first.launches, *second.launches)}) == 1
    one_program = alike and same_program(first, second, settings)
    whole_runs = first.processes, second.processes
    return [
        RankPair(x, y, settings, whole_runs, one_program, excused or ExcusedSaves())
        for x, y in _pair(a, b)
    ]


def _pair(
    a: dict[str, list[Process]], b: dict[str, list[Process]]
) -> list[tuple[list[Process], list[Process]]]:
    if len(a) == len(b) == 1:  # whatever they are called
        return list(zip(a.values(), b.values(), strict=True))
    # Jobs that are started side by side announce themselves in any order.
    by_command = [{(g[0].rank, *g[0].arguments): g for g in side.values()} for side in (a, b)]
    if len(by_command[0]) == len(a) == len(b) and by_command[0].keys() == by_command[1].keys():
        return [(group, by_command[1][key]) for key, group in by_command[0].items()]
    return [(a.get(key, []), b.get(key, [])) for key in sorted({*a, *b}, key=lambda k: (len(k), k))]
