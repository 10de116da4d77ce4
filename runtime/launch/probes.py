"""Experiments that show whether a suspect is the cause of a difference.

Two runs are made with every suspect held fixed. If they agree, one suspect at a time gets other
fixed values. One that changes the result, and does so alike in a further run, is confirmed: a race
would have to repeat itself twice over to pass for it.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.causes.explanation import confirming, suspecting
from detlint.runtime.compare.report import Divergence
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.source_facts import Suspect, Varying
from detlint.runtime.record.options import Options
from detlint.runtime.store.trace import Trace

_BY_HASH_SEED = (Varying.SET, Varying.HASH)
_BY_LINE = (Varying.CLOCK, Varying.PROCESS_ID)
_EVERYWHERE = (Varying.LISTING, Varying.ENTROPY)
_MOST_TRIED = 5
MOST_RUNS = 2 + 2 * _MOST_TRIED

# Makes one run: of the second program or the first, with these options, under this hash seed.
Run = Callable[[bool, Options, str | None], Trace]


class Scope(NamedTuple):
    """What the compared runs left free to vary."""

    hash_seed: bool
    anything: bool  # one program, and no file between its runs: try even what nothing points to
    one_program: bool


class _Failed(Exception):
    """A probe crashed, as a program may when its clock stands still."""


def is_worthwhile(found: Divergence, scope: Scope) -> bool:
    kinds = {*_BY_LINE, *_EVERYWHERE, *(_BY_HASH_SEED if scope.hash_seed else ())}
    has_pin = any(suspect.kind in kinds for suspect in found.suspects)
    if not scope.one_program:  # two programs need no further reason for what the traces show
        return has_pin and found.known is not None
    return found.symptom and (has_pin or scope.anything)


def probe(
    found: Divergence, scope: Scope, options: Options, settings: Settings, run: Run
) -> Divergence:
    """`found`, with a suspect confirmed, or with those dropped that the reruns have cleared."""
    try:
        return _Experiment(found, scope, options, settings, run).conclusion()
    except _Failed:
        return found


class _Experiment:
    """The probes for one divergence."""

    def __init__(
        self, found: Divergence, scope: Scope, options: Options, settings: Settings, run: Run
    ) -> None:
        self._found, self._known = found, found.known or found
        self._scope, self._settings, self._run_once = scope, settings, run
        pins = {_name(s) for s in found.suspects if s.kind in _BY_LINE}
        pins |= {s.kind.value for s in found.suspects if s.kind in _EVERYWHERE}
        pins |= {Varying.ENTROPY.value} if scope.anything else set()
        pins |= set(options.pins)
        start = secrets.randbits(128), time.time(), time.monotonic()
        self._options = options._replace(pins=tuple(sorted(pins)), pin_start=start)

    def conclusion(self) -> Divergence:
        first, second = self._run(second=False), self._run(second=True)
        horizon = _parting_step(first, second, self._settings)
        pinned = [Suspect(Varying(kind), place) for kind, place in second.facts("pinned")]
        # What is not tied to an event, such as a file, may show only as the program ends.
        step = (self._found.step or 0) if any(self._found.sides) else math.inf
        if horizon < math.inf and horizon <= step:
            return self._without(pinned)
        alike = replace(self._settings, step_offset=0)
        confirmed: list[Suspect] = []
        for suspect, hash_seed in [*self._variations(pinned)][:_MOST_TRIED]:
            is_new = all(suspect.kind is not each.kind for each in confirmed)
            if confirmed and not (is_new and suspect in self._found.suspects):
                continue  # after the first cause, only other kinds that the source points to
            varied = self._run(True, suspect, hash_seed)
            changed_at = _parting_step(second, varied, alike)
            if changed_at < horizon:
                again = self._run(True, suspect, hash_seed)
                if _parting_step(varied, again, alike) <= changed_at:
                    break
                confirmed.append(suspect)
        return confirming(self._known, *confirmed) if confirmed else self._found

    def _run(self, second: bool, varied: Suspect | None = None, hash_seed: str = "0") -> Trace:
        options = self._options._replace(varied=_name(varied) if varied else "")
        trace = self._run_once(second, options, hash_seed if self._scope.hash_seed else None)
        if observation.failure(trace):
            raise _Failed
        return trace

    def _variations(self, pinned: list[Suspect]) -> Iterator[tuple[Suspect, str]]:
        """The suspects to vary, the likeliest first, each with the hash seed for its runs."""
        hashed = [s for s in self._found.suspects if s.kind in _BY_HASH_SEED][:1]
        names = set(map(_name, pinned))
        tried = [s for s in self._found.suspects if _name(s) in names or s in hashed]
        tried += [Suspect(Varying.SET, None)] if self._scope.anything and not hashed else []
        named = set(map(_name, tried))
        tried += [
            s for s in dict.fromkeys(pinned) if s.kind is Varying.ENTROPY and _name(s) not in named
        ]
        for suspect in tried:
            if suspect.kind not in _BY_HASH_SEED:
                yield suspect, "0"
            elif self._scope.hash_seed:
                yield suspect, "1"
        # A small set often has one order under two seeds.
        yield from ((s, seed) for s in hashed if self._scope.hash_seed for seed in "23")

    def _without(self, pinned: list[Suspect]) -> Divergence:
        """The runs part all the same. A set of objects goes by addresses, which no seed fixes."""
        names, kinds = set(map(_name, pinned)), {suspect.kind for suspect in pinned}
        cleared = {Varying.HASH, *kinds.intersection(_EVERYWHERE)}
        cleared |= set() if self._scope.one_program else {Varying.SET}
        left = [s for s in self._found.suspects if s.kind not in cleared and _name(s) not in names]
        left.sort(key=lambda suspect: suspect.kind is Varying.SET)
        known = replace(self._known, suspects=tuple(left))
        return suspecting(known, left[0]) if left and self._found.known else known


def _name(suspect: Suspect) -> str:
    return f"{suspect.kind.value} {suspect.place}"


def _parting_step(first: Trace, second: Trace, settings: Settings) -> float:
    found = verdict.compare_runs([first, second], settings).divergence
    return math.inf if found is None else found.step or 0
