"""What comparisons and audits return. It is plain data; `detlint.output` formats it."""

from dataclasses import dataclass, field
from typing import Literal

from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

Verdict = Literal["identical", "diverged", "inconclusive"]


@dataclass(frozen=True)
class Side:
    """What one run did where the runs part."""

    place: Place | None
    library: Place | None
    module: str
    operator: str
    name: str
    shape: tuple[int, ...]
    dtype: str
    numbers: tuple[float, ...]

    @classmethod
    def of(cls, event: Event) -> "Side":
        site, form = event.site, event.form
        library = site.library if site.library != event.place else None
        described = (form.operator, form.name, form.shape, form.dtype)
        return cls(event.place, library, site.module, *described, event.numbers)


@dataclass(frozen=True)
class Divergence:
    cause: str
    message: str
    help: str
    process: str
    step: int | None
    site: Place | None  # where it shows
    origin: Place | None  # the line to change
    sides: tuple[Side | None, Side | None] = (None, None)
    rule: str | None = None
    settled: bool = True  # False if hashing every operator may give a better answer
    culprit: Side | None = None  # the draw at `origin`, which under a trainer says more than it

    @classmethod
    def at(
        cls,
        events: tuple[Event | None, Event | None],
        cause: str,
        message: str,
        help: str,
        origin: Place | None = None,
        rule: str | None = None,
        settled: bool = True,
    ) -> "Divergence":
        first, second = events
        shown = first or second
        assert shown is not None
        sides = (Side.of(first) if first else None, Side.of(second) if second else None)
        where = (shown.process.name, shown.step, shown.place)
        return cls(cause, message, help, *where, origin, sides, rule, settled)


@dataclass(frozen=True)
class Hazard:
    kind: str
    message: str
    help: str
    site: Place | None
    origin: Place | None
    rule: str | None = None


@dataclass(frozen=True)
class Run:
    trace: str
    exit_code: int | None
    draws: int
    steps: int
    log: str | None


@dataclass(frozen=True)
class Leftover:
    """A file that one run wrote and a later one read."""

    run: int
    file: str
    site: Place | None


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    outcome: str  # one sentence
    runs: tuple[Run, ...]
    pair: tuple[int, int] = (1, 2)  # the runs that the divergence is between
    divergence: Divergence | None = None
    hazards: tuple[Hazard, ...] = ()
    compared: dict[str, int] = field(default_factory=dict)
    unobserved: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    leftovers: tuple[Leftover, ...] = ()
    environment: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
