"""What comparisons and audits return. It is plain data; `detlint.output` formats it."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple

from detlint.runtime.compare.source_facts import Suspect
from detlint.runtime.compare.syncs import SyncCounts
from detlint.runtime.store.dumps import Dump
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

Verdict = Literal["identical", "diverged", "inconclusive"]
Status = Literal["identical", "close", "different", "shape-mismatch", "skipped"]
Shape = tuple[int, ...]
StateStatus = Literal["restored", "lost", "shifted"]
StateKind = Literal[
    "weights", "optimizer", "settings", "scheduler", "scaler", "generator", "data", "attribute"
]

FROM_TABLE = "state_table"  # the `reason` of a divergence that repeats a `StateRow`


class Evidence(Enum):
    """How well a cause is known."""

    OBSERVED = "observed"  # the traces show it
    CONFIRMED = "confirmed"  # a rerun without it agreed
    SUSPECTED = "suspected"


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
    time: int = field(default=0, compare=False, repr=False)

    @classmethod
    def of(cls, event: Event) -> "Side":
        site, form = event.site, event.form
        library = site.library if site.library != event.place else None
        described = (form.operator, form.name, form.shape, form.dtype)
        return cls(event.place, library, site.module, *described, event.numbers, event["time"])


@dataclass(frozen=True)
class Divergence:
    """Where two runs part, and why."""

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
    caller: Place | None = None  # the line that leads to `origin` in one run alone
    evidence: Evidence = Evidence.OBSERVED
    reason: str = ""  # its name in the catalogue, which is finer than `cause`
    symptom: bool = False  # between two runs of one program, something else lies behind it
    suspects: tuple[Suspect, ...] = ()  # what that may be, the likeliest first
    doubted: str = ""  # a global generator that it blames, but that may never reach the results
    known: "Divergence | None" = None  # if it blames a suspect: what remains without that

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
    """A fault in the randomness that one run shows by itself."""

    kind: str
    message: str
    help: str
    site: Place | None
    origin: Place | None
    rule: str | None = None


@dataclass(frozen=True)
class Run:
    """One of the runs that were compared."""

    trace: str
    exit_code: int | None
    draws: int
    steps: int
    log: str | None
    stopped: bool = False  # by `verify`, once the answer was settled
    syncs: SyncCounts | None = None  # with --syncs


@dataclass(frozen=True)
class Leftover:
    """A file that one run wrote and a later one read."""

    run: int
    file: str
    site: Place | None


@dataclass(frozen=True)
class SetAside:
    """Something that a run recorded, wrote or printed, and that does not count in the verdict."""

    what: str
    reason: str
    site: Place | None = None


@dataclass(frozen=True)
class Smaller:
    """Two tensors of different dtypes, compared again after rounding both to the smaller."""

    dtype: str
    rel_diff: float
    max_abs_diff: float


@dataclass(frozen=True)
class TensorRow:
    """One pair of dumps. A measure is None if it was not taken, and infinite if a NaN or an
    infinity meets anything else."""

    name: str
    step: int
    process: str
    occurrence: int
    status: Status
    shapes: tuple[Shape | None, Shape | None]
    dtypes: tuple[str | None, str | None]
    rel_diff: float | None = None
    max_abs_diff: float | None = None
    mean_abs_diff: float | None = None
    max_at: Shape | None = None
    values: tuple[float, float] | None = None  # at `max_at`
    smaller: Smaller | None = None
    note: str = ""  # why it was skipped; for two plain values that are not numbers, both
    unreadable: bool = field(default=False, repr=False)
    dumps: tuple[Dump | None, Dump | None] = field(default=(None, None), repr=False, compare=False)

    @property
    def is_saved(self) -> bool:
        """Whether it is from two checkpoints, which have neither steps nor processes."""
        return not self.process

    @property
    def differs(self) -> bool:
        return self.status in ("different", "shape-mismatch")


@dataclass(frozen=True)
class StateRow:
    """One piece of training state, and whether a resumed run has it as the unbroken one does."""

    kind: StateKind
    name: str  # "AdamW state", "LambdaLR.last_epoch", or a generator's label
    status: StateStatus = "restored"
    detail: str = ""
    help: str = ""
    origin: Place | None = None  # the line to change
    site: Place | None = None  # the line that shifts it, or where its loss shows
    paste: tuple[str, ...] = ()  # under a trainer, lines of code that mend it
    process: str = ""  # the rank, if there are several
    variable: str = ""  # the object, as the user's code names it where it takes a step
    built_at: Place | None = None
    saved_at: Place | None = None  # the user's line that writes the checkpoint
    loaded_at: Place | None = None  # and the one that reads it
    in_checkpoint: bool | None = None  # None if that cannot be told
    evidence: Evidence = Evidence.OBSERVED  # SUSPECTED if it may have no effect on training


@dataclass(frozen=True)
class Edit:
    """A line that differs between two revisions. `place` has no text if it was removed."""

    place: Place
    before: str | None  # None if it was added


class Blame(Enum):
    """What reruns have shown of some edits."""

    UNKNOWN = "unknown"
    PARTLY = "partly"  # they change the numbers, and so do others
    ALONE = "alone"  # with them undone, the runs agree


@dataclass(frozen=True)
class Bisection:
    """The first commit that changes the numbers, if one was found."""

    commit: str | None = None
    title: str = ""
    skipped: tuple[str, ...] = ()  # commits that did not run
    candidates: tuple[str, ...] = ()  # the titles of those among them that may have come first


class PatchedFile(NamedTuple):
    name: str
    old: bytes
    new: bytes


@dataclass(frozen=True)
class Mended:
    """One cause, and the edit that takes it away."""

    cause: str
    origin: Place
    problem: str
    action: str
    files: tuple[PatchedFile, ...]  # with this edit alone


@dataclass(frozen=True)
class Repairs:
    """What `verify --fix` or `verify --diff` came to."""

    mended: tuple[Mended, ...]
    files: tuple[PatchedFile, ...]
    patched: "Report"  # on the program with all of the edits
    is_written: bool
    failure: str = ""  # why the files could not be written
    follows_seed: bool = False  # a run with another seed showed that
    refused: tuple[str, ...] = ()  # edits that were tried for what remains, each with its fault
    obstacle: str = ""  # why what remains has no repair, if that is known


@dataclass(frozen=True)
class Report:
    """The verdict on two or more runs, with all that supports it."""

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
    tensors: tuple[TensorRow, ...] = ()
    step_offset: int = 0  # the one that was used, whether given or inferred
    set_aside: tuple[SetAside, ...] = ()
    edits: tuple[Edit, ...] = ()  # between two revisions, the nearest to the cause first
    blame: Blame = Blame.UNKNOWN  # of `edits`
    bisection: Bisection | None = None
    weight_interval: int = 1  # steps between two hashes of a large model's weights
    newer_first: bool = False  # run 1 is a later version of run 2's program
    state: tuple[StateRow, ...] = ()  # if one run resumes the other
    repairs: Repairs | None = None  # if any were asked for
