"""What a run with `--syncs` saw in one file, as plain data, and which findings it bears on."""

from collections.abc import Sequence
from typing import NamedTuple

from detlint.lint.diagnostic import Observed

WIDENED = "DET301"
_WAITS, _TRANSFERS, _DRAWS = "DET2", "DET3", "DET1"


class Observation(NamedTuple):
    """One kind of wait, transfer or draw on one line."""

    row: int
    code: str  # of the rule that it is a case of; just the family if it is no fault in itself
    times: int
    per_step: float | None
    bytes: int = 0
    is_transfer: bool = False
    is_wait: bool = False
    is_reported: bool = False  # a finding even if no rule sees it
    message: str = ""
    help: str = ""
    function: str = ""
    cast_row: int = 0  # where the data of a transfer was widened, if that is in this file


class FileObservations(NamedTuple):
    """All that the run saw in a file."""

    rows_that_ran: tuple[int, ...] = ()
    observations: tuple[Observation, ...] = ()
    has_steps: bool = True
    is_changed: bool = False  # since the run, so that nothing can be joined

    def bearing_on(self, code: str, own: range, statement: range) -> list[Observation]:
        """Python may date a call by another line of its statement, so those come second."""
        for rows in (own, statement):
            there = [each for each in self.observations if {each.row, each.cast_row} & set(rows)]
            same = [each for each in there if each.code == code]
            if found := same or [each for each in there if _is_related(each, code)]:
                return found
        return []

    def total(self, observations: Sequence[Observation], rows: range) -> Observed:
        if self.is_changed:
            return Observed("changed")
        if not observations and not any(row in rows for row in self.rows_that_ran):
            return Observed("not-run")
        per_step = sum(each.per_step or 0 for each in observations) if self.has_steps else None
        times = sum(each.times for each in observations)
        return Observed("ran", times, per_step, sum(each.bytes for each in observations))

    def unexplained(self, claimed: set[Observation]) -> list[list[Observation]]:
        """What is reported and no finding accounts for, by line and rule, the costliest first."""
        groups: dict[tuple[int, str], list[Observation]] = {}
        for each in self.observations:
            if each.is_reported and each not in claimed:
                groups.setdefault((each.row, each.code), []).append(each)
        return list(groups.values())


def _is_related(observation: Observation, code: str) -> bool:
    if code.startswith(_WAITS):
        return observation.is_wait and observation.code.startswith(_WAITS)
    if code.startswith(_TRANSFERS):
        return observation.is_transfer
    return code.startswith(_DRAWS) and observation.code == _DRAWS
