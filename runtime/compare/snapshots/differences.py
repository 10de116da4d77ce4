"""Where a run's digest differs from a snapshot's entry."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from detlint.runtime.compare.report import SetAside
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.snapshots.digest import (
    HASH_DIGITS,
    LISTED,
    VARIES,
    Digest,
    Spot,
    agree,
)
from detlint.runtime.store.snapshot import Entry, Item, first_step
from detlint.runtime.store.trace import Event

NOUNS = {
    "draws": "draws",
    "batches": "batches",
    "initial": "initial weights",
    "loaded": "loaded weights",
    "dumps": "dumps",
    "loss": "losses",
    "weights": "weights",
    "read": "values read back",
    "saved": "saved tensors",
    "final": "final weights",
    "results": "results",
}
_MAY_COME_EARLIER = ("draws", "batches")  # other code may fetch a step ahead


class Difference(NamedTuple):
    spot: Spot
    now: Item | None
    recorded: Item | None
    event: Event | None = None

    @property
    def order(self) -> tuple[int, int]:
        return first_step(self.spot.span), list(NOUNS).index(self.spot.kind)


@dataclass
class Differences:
    found: list[Difference] = field(default_factory=list)  # the first of each kind and process
    compared: Counter[str] = field(default_factory=Counter)  # items, by kind
    notes: list[str] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def differences(run: Digest, recorded: Entry, settings: Settings) -> Differences:
    result = Differences()
    kinds = {"all": list(NOUNS), "draws": ["draws"], "results": list(NOUNS)[1:]}[settings.scope]
    for process in sorted({*run.entry.steps, *recorded.steps}):
        for kind in kinds:
            now, then = (_items(entry, process, kind) for entry in (run.entry, recorded))
            if now or then:
                _Kind(run, settings, result, kind).compare(now, then)
    result.found.sort(key=lambda difference: difference.order)
    return result


class _Held(NamedTuple):
    spot: Spot
    position: int
    item: Item


def _items(entry: Entry, process: str, kind: str) -> list[_Held]:
    rows = entry.steps.get(process, {})
    return [
        _Held(Spot(process, span, kind), position, item)
        for span in sorted(rows, key=first_step)
        for position, item in enumerate(rows[span].get(kind, ()))
    ]


@dataclass
class _Kind:
    """The comparison of one kind of result, in one process."""

    run: Digest
    settings: Settings
    result: Differences
    kind: str

    def compare(self, now: list[_Held], then: list[_Held]) -> None:
        noun = NOUNS[self.kind]
        if any(held.item == VARIES for held in then):
            self._set_aside(f"some {noun}", "they varied when the snapshot was made")
        if self.settings.tolerance:
            if any(isinstance(held.item, str) for held in then):
                self._set_aside(f"hashes of {noun}", "a tolerance cannot be applied to them")
            now, then = ([h for h in side if not _is_hash(h.item)] for side in (now, then))
        found = self._listed(now, then) if self.kind in LISTED else self._paired(now, then)
        self.result.compared[self.kind] += min(len(now), sum(h.item != VARIES for h in then))
        if (first := next(found, None)) and not self._only_moved(now, then):
            self.result.found.append(first)

    def _set_aside(self, what: str, reason: str) -> None:
        self.result.set_aside.append(SetAside(what, reason))

    def _only_moved(self, now: list[_Held], then: list[_Held]) -> bool:
        if self.kind not in _MAY_COME_EARLIER or not all(_is_hash(h.item) for h in then):
            return False
        a, b = (sum(int(str(held.item), 16) for held in side) for side in (now, then))
        return (a - b) % (1 << 4 * HASH_DIGITS) == 0

    def _paired(self, now: list[_Held], then: list[_Held]) -> Iterator[Difference]:
        a, b = ({(held.spot, held.position): held for held in side} for side in (now, then))
        for key in sorted({*a, *b}, key=lambda key: (first_step(key[0].span), key[1])):
            x, y = a.get(key), b.get(key)
            if not (y and y.item == VARIES) and not (x and y and self._agree(x.item, y.item)):
                yield self._difference(x, y)

    def _listed(self, now: list[_Held], then: list[_Held]) -> Iterator[Difference]:
        """A value that has gone, where a new one has come. Either alone is other logging."""
        texts = [{repr(held.item) for held in side} for side in (now, then)]
        new = [held for held in now if repr(held.item) not in texts[1]]
        gone = [held for held in then if repr(held.item) not in texts[0]]
        by_spot: dict[Spot, list[_Held]] = {}
        for held in new:
            by_spot.setdefault(held.spot, []).append(held)
        varying = Counter(held.spot for held in gone if held.item == VARIES)
        missing = []
        for held in (held for held in gone if held.item != VARIES):
            others = by_spot.get(held.spot, [])
            if close := next((o for o in others if self._agree(o.item, held.item)), None):
                others.remove(close)
            else:
                missing.append(held)
        added = [spot for spot, others in by_spot.items() if len(others) > varying[spot]]
        for held in missing:
            if len(others := by_spot.get(held.spot, [])) > varying[held.spot]:
                yield self._difference(
                    min(others, key=lambda o: abs(o.position - held.position)), held
                )
        if missing and added:  # at other steps
            yield self._difference(by_spot[added[0]][0], missing[0])
        elif missing or added:
            holder, spot = ("the snapshot", missing[0].spot) if missing else ("this run", added[0])
            self.result.notes.append(
                f"Only {holder} has some {NOUNS[self.kind]}, from step {first_step(spot.span)}; "
                "they were not compared."
            )

    def _agree(self, now: Item, then: Item) -> bool:
        return agree(now, then, self.settings)

    def _difference(self, now: _Held | None, then: _Held | None) -> Difference:
        held = now or then
        assert held
        event = self.run.events[now.spot][now.position] if now else None
        return Difference(held.spot, now.item if now else None, then.item if then else None, event)


def _is_hash(item: Item) -> bool:
    return isinstance(item, str) and bool(item) and not item.strip("0123456789abcdef")
