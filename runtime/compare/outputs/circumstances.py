"""What was a run's own, and may show in its output: its days, processes and paths."""

import datetime
from bisect import bisect_left, bisect_right
from functools import cached_property

from detlint.runtime.store.layout import IDENTIFIER_START
from detlint.runtime.store.trace import Trace

_SLACK = 10.0  # seconds: for starting up, and for what happens after the last record
_QUARTER_HOUR = 900  # time zones differ by whole ones
_DAY = 86_400
_BYTES = (1, 1e3, 1e6, 1e9, 2**10, 2**20, 2**30)


class Circumstances:
    """Those of one run."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.started = min(launch.started for launch in trace.launches)
        self.temporary = {*trace.facts("temporary"), *(launch.root for launch in trace.launches)}
        self.folders = set(trace.facts("folder"))
        self._identifiers = set(trace.facts("identifier"))

    def made_up(self, text: str) -> bool:
        """Whether it is a UUID that the run made, or the start of one."""
        return text[:IDENTIFIER_START] in self._identifiers and text.isalnum()

    @cached_property
    def seconds(self) -> float:
        """At most how long it took."""
        longest = 0
        for launch in self._trace.launches:
            processes = [p for p in self._trace.processes if p.launch is launch]
            times = [
                *(p.started for p in processes),
                *(int(p.events["time"].max()) for p in processes if len(p.events)),
                *(p.facts["printed"][-1].at for p in processes if "printed" in p.facts),
            ]
            longest = max(longest, max(times, default=0) - min(times, default=0))
        return longest / 1e9 + _SLACK

    def days(self) -> list[datetime.date]:
        """In any time zone."""
        moments = range(int(self.started) - _DAY, int(self.started + self.seconds) + 2 * _DAY, _DAY)
        epoch = datetime.date(1970, 1, 1)
        return [epoch + datetime.timedelta(days=moment // _DAY % 10**6) for moment in moments[:400]]

    def is_timestamp(self, value: float) -> bool:
        return any(
            -_SLACK <= value / unit - self.started <= self.seconds for unit in (1, 1e3, 1e6, 1e9)
        )

    def is_time_of_day(self, seconds: float, error: float) -> bool:
        return (seconds + error - self.started) % _QUARTER_HOUR <= self.seconds + error

    @cached_property
    def process_ids(self) -> set[int]:
        own = {pid for p in self._trace.processes for pid in (p.pid, p.parent_pid)}
        return own | {child["pid"] for child in self._trace.facts("child")}

    @cached_property
    def memory(self) -> list[float]:
        """The amounts that the program asked for, in whatever unit it was told them."""
        return sorted({amount for answer in self._trace.facts("memory") for amount in answer})

    def is_memory(self, value: float, error: float) -> bool:
        bounds = (((value - error) * unit, (value + error) * unit) for unit in _BYTES)
        return error < value / 100 and any(
            bisect_left(self.memory, low) < bisect_right(self.memory, high) for low, high in bounds
        )
