"""Whether the rest of a run that is still going could add anything to the report."""

from dataclasses import replace

import numpy as np

from detlint.runtime.compare import observation
from detlint.runtime.compare.align.large_traces import thinned
from detlint.runtime.compare.align.processes import pair_ranks
from detlint.runtime.compare.align.programs import same_program
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.hazards.detect import find_hazards
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.rank import RankComparison, compare_rank
from detlint.runtime.compare.report import Evidence
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import UNKNOWN, Kind
from detlint.runtime.store.trace import Array, Process, Trace

_STEPS_BEYOND = 10  # an explanation looks at what both runs do just after they part


class Finished:
    """A run that has ended. It speaks for all that another run of its program has yet to do."""

    def __init__(self, trace: Trace, settings: Settings) -> None:
        self._trace = trace
        self._settings = settings
        # A report leads with the weights, or else with the losses. Only those have a tolerance.
        has_weights = any(len(_hashes(process, Kind.WEIGHT)) for process in trace.processes)
        self._leading = Kind.WEIGHT if has_weights and not settings.tolerance else Kind.LOSS
        self._has_dumps = any(len(_hashes(process, Kind.DUMP)) for process in trace.processes)
        self._hashes = {process.key: _hashes(process, self._leading) for process in trace.processes}

    def settles(self, running: Trace) -> bool:
        """Whether the two have parted, and `running` has shown all that the report needs of it."""
        if self._has_dumps:
            return False  # the report has a row for each
        if not any(map(self._parted_a_while_ago, running.processes)):
            return False  # the usual answer, and a cheap one
        if not self._takes_the_same_course(running):
            return False
        first, second = thinned([self._trace, running], self._settings)
        provenance = Provenance()
        comparisons = [
            compare_rank(ranks, provenance, complete=False)
            for ranks in pair_ranks(first, second, self._settings)
            if ranks.first and ranks.second
        ]
        differing = (x for comparison in comparisons for x, _ in comparison.differences)
        steps = [event.step for event in differing if event.kind == self._leading]
        slowest = min(len(p.step_ends) for p in second.processes if len(p.step_ends))
        if not steps or slowest <= min(steps) + _STEPS_BEYOND or any(map(_may_change, comparisons)):
            return False
        known, seen = (
            {(h.kind, h.site) for h in find_hazards(t, provenance)} for t in (first, second)
        )
        return seen <= known

    def _parted_a_while_ago(self, process: Process) -> bool:
        expected = self._hashes.get(process.key)
        if expected is None or not len(expected):
            return False
        found = _hashes(process, self._leading)[: len(expected)]
        differing = np.flatnonzero((found != expected[: len(found)]) & (found != UNKNOWN))
        if not len(differing):
            return False
        steps = process.steps(process.rows(self._leading)[differing[0] : differing[0] + 1])
        return bool((steps + _STEPS_BEYOND < len(process.step_ends)).any())

    def _takes_the_same_course(self, running: Trace) -> bool:
        """A run that reads what the first one left, or other code, may do anything later."""
        return (
            same_program(self._trace, running, replace(self._settings, scope="all"))
            and not running.facts("leftover")
            and not observation.blind_spots(self._trace)
            and not running.facts("stopped")
        )


def _may_change(comparison: RankComparison) -> bool:
    found = comparison.divergence
    if found is None or not comparison.differences:
        return False
    # Only the finished files show whether a saved tensor counts.
    if comparison.differences[0][0].kind == Kind.SAVED:
        return True
    # A batch that is late proves this cause when it comes.
    is_late = found.reason == Reason.LOADER_OUT_OF_ORDER.name.lower()
    return is_late and found.evidence is Evidence.SUSPECTED


def _hashes(process: Process, kind: Kind) -> Array:
    """Read block by block, since the file may be huge and is read again and again."""
    parts = [block["value"][block["kind"] == kind] for _, block in process.stored.blocks()]
    return np.concatenate([np.empty(0, np.uint64), *parts])
