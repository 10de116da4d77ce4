"""What was a run's own, and may show in its output: its days, processes, paths and arguments."""

import datetime
import re
from functools import cached_property

from detlint.runtime.compare.outputs.labels import words
from detlint.runtime.store.trace import Trace

_SLACK = 10.0  # seconds: for starting up, and for what happens after the last record
_QUARTER_HOUR = 900  # time zones differ by whole ones
_DAY = 86_400
_ATOM = re.compile(r"[A-Za-z]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


class Circumstances:
    """Those of one run."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.started = min(launch.started for launch in trace.launches)
        self.temporary = {*trace.facts("temporary"), *(launch.root for launch in trace.launches)}
        self.folders = set(trace.facts("folder"))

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
    def arguments(self) -> set[tuple[str, str]]:
        """Each option's name with its value. Either may be empty."""
        found = set()
        for launch in self._trace.launches:
            option = ""
            for word in launch.command[1:]:
                name, assigns, value = word.partition("=")
                is_option = bool(re.match(r"--?[A-Za-z]", word))
                if assigns:
                    found.add((name, value))
                else:
                    found.add((word, "") if is_option else (option, word))
                option = word if is_option and not assigns else ""
        return found


class OwnArguments:
    """The arguments that one run has and the other lacks."""

    def __init__(self, run: Circumstances, other: Circumstances) -> None:
        self._own = run.arguments - other.arguments

    def __bool__(self) -> bool:
        return bool(self._own)

    def options_that_hold(self, text: str) -> list[str]:
        """Those whose name or value has all the words and numbers of `text`."""
        wanted = _atoms(text)
        return [name for name, value in self._own if wanted <= _atoms(f"{name} {value}")]

    def has_flag_named(self, label: str) -> bool:
        return any(is_named(name, label) for name, value in self._own if not value)


def is_named(option: str, label: str) -> bool:
    """`--workers` goes with `num_workers`, and `--lr` with `learning rate`."""
    said = words(label)
    initials = "".join(word[0] for word in said)
    return any(
        word.removesuffix("s") == other.removesuffix("s")
        or (len(word) > 1 and initials.endswith(word))
        for word in words(option)
        if word not in ("no", "num", "n", "use", "max")
        for other in said
    )


def _atoms(text: str) -> set[str | float]:
    return {float(atom) if atom[0].isdigit() else atom.lower() for atom in _ATOM.findall(text)}
