"""Every generator that the process has used, and the records of what happens to one."""

import _thread
import itertools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from detlint.runtime.record import backward_thread, native, seedings, uses, values
from detlint.runtime.record.hooks.queued_seeds import Request
from detlint.runtime.record.log import Slot, amend
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import (
    FROM_ENTROPY,
    MASK,
    Flag,
    Form,
    Kind,
    float_to_bits,
    is_global,
)

_FOLD_AFTER = 64  # scalar draws in a row at one site
_LONGEST_FOLD = 2**16 - 1
_DRAW = int(Kind.DRAW)  # an enum's members are slow to look up
_numbers = itertools.count(1)


class TrackedGenerator:
    """One generator. Holding it keeps its address from passing to another."""

    __slots__ = (
        "engine",
        "generator",
        "label",
        "last",
        "number",
        "read",
        "shared",
        "thread",
        "unseeded",
    )

    def __init__(self, generator: Any, label: str, read: Callable[[Any], int]) -> None:
        self.generator = generator
        self.label = label
        self.read = read
        self.engine = 0  # the address of its state, if the native core can read that
        self.number = next(_numbers) & 0xFFFFFFFF
        self.last: int | None = None
        self.thread = 0
        self.shared = False
        self.unseeded = False  # known to be as the operating system started it

    def state(self) -> int:
        return self.read(self.generator)

    def begin(self) -> tuple["TrackedGenerator", int]:
        """Read the state before an event, and report it if it moved since the last one."""
        thread = _thread.get_ident()
        if thread != self.thread and (thread := backward_thread.acting_for(thread)) != self.thread:
            # Threads overtake each other between a draw and its record, which is no gap.
            self.shared = self.shared or bool(self.thread)
            self.thread = thread
        before = self.read(self.generator)
        if before != self.last and self.last is not None and not self.shared:
            self.record(Kind.GAP, "unseen", self.last, before)
        return self, before

    def record(
        self,
        kind: Kind,
        operator: str,
        before: int,
        after: int,
        value: int = 0,
        at: tuple[int, int] | None = None,
    ) -> None:
        site, flags = at or RECORDER.here()
        form = RECORDER.form(Form(operator, name=self.label))
        RECORDER.log.append(kind, site, form, before, after, value, self.number, flags)
        self.last = after
        THREAD.run = None

    def created(self, how: str, seed: int = 0, at: tuple[int, int] | None = None) -> None:
        self.unseeded = how == FROM_ENTROPY
        self.record(Kind.CREATE, how, 0, self.state(), seed, at)

    def seeded(
        self,
        operator: str,
        before: int,
        seed: Any,
        advance: Callable[[], Any],
        queued: Request | None = None,
    ) -> None:
        if "global-rng" in RECORDER.options.perturb and is_global(self.label):
            advance()
        self.unseeded = seed is None
        kind = Kind.RESEED if seed is None else Kind.SEED
        self.record(kind, operator, before, self.state(), seed_value(seed), queued and queued.at())
        if seed is not None and is_global(self.label):
            seedings.record(self.label, seed, queued and queued.stack)

    def restored(self, operator: str, before: int, queued: Request | None = None) -> None:
        after = self.state()
        if after != before:
            self.record(Kind.RESTORE, operator, before, after, at=queued and queued.at())

    def drew(
        self, form: Form, before: int, after: int, value: int, drawn: Any, at: tuple[int, int]
    ) -> int:
        """Record a draw, and return the number of its record."""
        site, flags = at
        # Under `verify`, a helper that makes batches is told apart by its callers, as torch's are.
        if (
            form.shape
            and not form.device
            and RECORDER.options.samples
            and not flags & Flag.FETCHING
        ):
            site = RECORDER.with_callers(site)
        self.last = after
        key = (site, RECORDER.form(form), self.number, flags)
        run = THREAD.run
        if run is None or run.key != key:
            run = THREAD.run = _Run(key)
        elif not form.shape and run.fold(after, value):
            return int(run.slot[2])
        run.slot = RECORDER.log.append(_DRAW, site, key[1], before, after, value, key[2], flags)
        run.count, run.total = 1, value
        if at not in uses.SEEN:
            uses.follow(at, bool(form.shape))
        if RECORDER.options.samples:
            _keep_sample(run.slot, key, drawn)
        return int(run.slot[2])


class _Run:
    """Draws in a row that differ only in their values. A long run shares its records."""

    __slots__ = ("count", "key", "length", "slot", "total")
    slot: Slot
    count: int
    total: int

    def __init__(self, key: tuple[int, int, int, int]) -> None:
        self.key = key
        self.length = 1

    def fold(self, after: int, value: int) -> bool:
        self.length += 1
        # A daemon thread is cut off anywhere, and half a fold would match nothing.
        if self.length <= _FOLD_AFTER or self.count == _LONGEST_FOLD or self.key[3] & Flag.DAEMON:
            return False
        self.count += 1
        self.total = (self.total + value) & MASK  # a sum, so that folds can be joined later
        amend(self.slot, after=after, value=self.total, count=self.count)
        return True


_sampled: Counter[int] = Counter()


def _keep_sample(slot: Slot, key: tuple[int, int, int, int], drawn: Any) -> None:
    site, form, _, flags = key
    if _sampled[site] == RECORDER.options.samples or flags & Flag.BACKGROUND:
        return
    _sampled[site] += 1
    numbers = values.first_numbers(drawn, 3)
    if numbers:
        first, second, third = map(float_to_bits, [*numbers, 0.0, 0.0][:3])
        RECORDER.log.append(Kind.SAMPLE, site, form, first, second, third, slot[2], 0, len(numbers))


def seed_value(seed: Any) -> int:
    if values.is_array(seed) and not seed.shape:
        seed = seed.item()
    return seed if type(seed) is int and 0 <= seed <= MASK else values.digest(seed)


TRACKED: dict[int, TrackedGenerator] = {}
_sweep_at = 256
native.share(tracked=TRACKED, sampled=_sampled, seen=uses.SEEN)


def register(key: int, generator: Any, label: str, read: Callable[[Any], int]) -> TrackedGenerator:
    global _sweep_at
    if len(TRACKED) > _sweep_at:
        # NumPy's generators refuse weak references. Ours and the argument make two.
        for old_key, old in list(TRACKED.items()):
            if sys.getrefcount(old.generator) <= 2 and not is_global(old.label):
                TRACKED.pop(old_key, None)
        _sweep_at = max(256, 2 * len(TRACKED))
    return TRACKED.setdefault(key, TrackedGenerator(generator, label, read))


def audit() -> None:
    """Report any generator that has moved since its last record."""
    for source in list(TRACKED.values()):
        if source.thread in (0, _thread.get_ident()):
            source.begin()


def after_fork() -> None:
    _sampled.clear()
    seedings.forget()
    uses.forget()
    for source in TRACKED.values():
        if source.shared or source.thread not in (0, _thread.get_ident()):
            source.last = None  # its thread may have been between a draw and its record
        source.thread, source.shared = 0, False


def forget() -> None:
    TRACKED.clear()
    seedings.forget()
    uses.forget()
    _sampled.clear()
