"""Which line of one run stands for which of the other."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from detlint.runtime.compare.outputs.labels import Meaning, meaning, words
from detlint.runtime.compare.outputs.tokens import Token
from detlint.runtime.compare.outputs.transcripts import Line

Item = TypeVar("Item")

_COUNTERS = frozenset(("step", "iter", "iteration", "it", "epoch", "batch", "episode", "rank"))
_STEADY = (Meaning.NOTHING, Meaning.UNKNOWN, Meaning.METRIC)


class Entry(NamedTuple):
    """A parsed line, or one metric of it."""

    position: int
    section: str  # lines of one section come in a fixed order; empty for those that do not
    line: Line
    wording: str
    tokens: tuple[Token, ...]
    counters: tuple[str, ...]  # the step or epoch that it speaks of

    @property
    def steady(self) -> tuple[str, ...]:
        """The values that are unlikely to be times or process ids."""
        pid = str(self.line.process.pid) if self.line.process else ""
        return tuple(
            token.text
            for token in self.tokens
            if token.kind in ("number", "code")
            and meaning(token.label) in _STEADY
            and token.text != pid
        )


Pairs = list[tuple[Entry, Entry]]


def is_counter(token: Token, index: int) -> bool:
    named = _COUNTERS.intersection(words(token.label)[-1:]) if token.label else index == 0
    return token.text.isdigit() and bool(named)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def pair_up(first: Sequence[Entry], second: Sequence[Entry], same_program: bool) -> Pairs:
    """All have one wording. Two programs may report it at different steps."""
    if not all(entry.section for entry in (*first, *second)):
        return _in_any_order(first, second)
    if not same_program and len(first) != len(second):
        if first[0].counters and (pairs := _by_key(first, second, lambda entry: entry.counters)):
            return pairs
        pairs = _by_key(first, second, lambda entry: entry.steady)
        if len(pairs) == min(len(first), len(second)):
            return pairs
    return list(zip(first, second, strict=False))


def _in_any_order(first: Sequence[Entry], second: Sequence[Entry]) -> Pairs:
    pairs: Pairs = []
    keys: tuple[Callable[[Entry], Hashable], ...] = (
        lambda entry: entry.line.text,
        lambda entry: entry.steady,
        lambda entry: tuple(text for text in entry.steady if text.isdigit()),
        lambda entry: None,
    )
    for key in keys:
        pairs += _by_key(first, second, key)
        first, second = unpaired(first, pairs, 0), unpaired(second, pairs, 1)
    return pairs


def _by_key(
    first: Sequence[Entry], second: Sequence[Entry], key: Callable[[Entry], Hashable]
) -> Pairs:
    others, taken, pairs = grouped(second, key), Counter[Hashable](), []
    for entry in first:
        if taken[own := key(entry)] < len(others.get(own, ())):
            pairs.append((entry, others[own][taken[own]]))
            taken[own] += 1
    return pairs


def unpaired(entries: Sequence[Entry], pairs: Pairs, side: int) -> list[Entry]:
    paired = {pair[side].position for pair in pairs}
    return [entry for entry in entries if entry.position not in paired]
