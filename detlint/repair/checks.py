"""What a patch must not do, even if it makes two runs agree."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from detlint.repair.observed import Stream
from detlint.repair.trials import Trial
from detlint.runtime.compare.hazards.detect import find_hazards
from detlint.runtime.store.layout import Flag, Kind, Place, bits_to_float
from detlint.runtime.store.trace import Process

_RESULTS = (Kind.BATCH, Kind.LOSS, Kind.INITIAL, Kind.WEIGHT, Kind.READBACK, Kind.SAVED)
_FRAME = re.compile(r'File "(.+)", line (\d+)')


class Harm(NamedTuple):
    why: str  # follows "it"
    lines: tuple[Place, ...] = ()  # of the original files, where it shows


def harm(trial: Trial, original: Trial) -> Harm | None:
    """Only what the original program did not do as well."""
    if trial.failed:
        return crash(trial)
    if _has_nan(trial) and not _has_nan(original):
        return Harm("made a loss NaN")
    repeated = set(_repeated(original))
    for line in _repeated(trial):
        if line not in repeated:
            return Harm(
                "gave several calls, workers or ranks the same numbers", _around(line, trial)
            )
    known = {(kind, line) for kind, _, lines in _hazards(original) for line in lines}
    for kind, message, lines in _hazards(trial):
        if not any((kind, line) in known for line in lines):
            return Harm(f"added a hazard: {message.rstrip('.')}", tuple(filter(None, lines)))
    return None


def ignores_seed(trial: Trial, reseeded: Trial) -> Harm | None:
    """`reseeded` has the same patch, and another value for each of the program's seeds."""
    states = [{s.first["before"] for s in each.seen.streams} for each in (trial, reseeded)]
    if states[1] <= states[0]:  # the seed reaches nothing, with or without the patch
        return None
    fixed = [repair for repair in trial.patch.repairs if not repair.follows_seed]
    for stream in trial.seen.streams:
        lines = _written_seeding(stream, trial) if stream.first["before"] in states[1] else ()
        if lines and not any(repair.touches(line) for repair in fixed for line in lines):
            return Harm("made draws that the program's seed does not reach", lines)
    return None


def follows_seed(trial: Trial, reseeded: Trial) -> bool:
    states = {stream.first["before"] for stream in trial.seen.streams}
    return any(stream.first["before"] not in states for stream in reseeded.seen.streams)


def parts_sooner(first: Trial, second: Trial) -> bool:
    """A race parts where it likes, so it shows nothing."""
    positions = []
    for trial in (first, second):
        found = trial.divergence
        if not found or (trial is second and found.cause in ("race", "arithmetic")):
            return False
        time = found.sides[0].time if found.sides[0] else math.inf
        results = (p.events["time"][p.rows(*_RESULTS)] for p in trial.traces[0].processes)
        positions.append(sum(int((times < time).sum()) for times in results))
    return positions[0] < positions[1]


def _written_seeding(stream: Stream, trial: Trial) -> tuple[Place, ...]:
    """The lines on the way to its seeding that the patch wrote."""
    event = stream.origin.event
    stack = trial.seen.patched_stack(event) if event and stream.origin.how == "seed" else ()
    rows = ((place, trial.patch.row(place)) for place in stack)
    return tuple(trial.patch.original(place) for place, row in rows if row and row.is_written)


def _repeated(trial: Trial) -> Iterator[Place]:
    """The lines at which two streams start from one state. Ranks may all build one model."""
    replays = _replaying_workers(trial)
    counts = Counter(
        (line, stream.first.form.name, stream.first["before"])
        for stream in trial.seen.used_streams
        if (line := trial.seen.line(stream.first)) and stream.is_own_start
        if stream.first.process not in replays
        if not (stream.first.process.rank and stream.first.has(Flag.INIT))
    )
    return (line._replace(function="", text="") for (line, *_), n in counts.items() if n > 1)


def _replaying_workers(trial: Trial) -> set[Process]:
    """Those that got an earlier worker's seed from torch, as after Lightning's sanity check."""
    first: dict[tuple[Process, int], Process] = {}
    workers = [process for process in trial.seen.processes if process.role == "worker"]
    for worker in workers:
        seedings = worker.each(worker.rows(Kind.SEED, background=True)[:8])
        seed = next((each["value"] for each in seedings if each.form.name == "torch global"), None)
        first.setdefault((worker.leader, id(worker) if seed is None else seed), worker)
    return set(workers) - set(first.values())


def _around(line: Place, trial: Trial) -> tuple[Place, ...]:
    seen = trial.seen
    own = (s for s in seen.used_streams if (seen.line(s.first) or ())[:2] == line[:2])
    return tuple(place for stream in own for place in _written_seeding(stream, trial))


def _hazards(trial: Trial) -> Iterator[tuple[str, str, list[Place | None]]]:
    for hazard in find_hazards(trial.traces[0], trial.seen.provenance):
        if hazard.kind in ("duplicate-stream", "ranks-disagree"):
            places = filter(None, (hazard.site, hazard.origin))
            lines: list[Place | None] = [Place(*trial.patch.original(p)[:2]) for p in places]
            yield hazard.kind, hazard.message, lines or [None]


def _has_nan(trial: Trial) -> bool:
    return any(
        math.isnan(bits_to_float(bits))
        for process in trial.traces[0].processes
        for bits in process.events["before"][process.rows(Kind.LOSS)].tolist()
    )


def crash(trial: Trial) -> Harm:
    if trial.has_hung:
        return Harm("made the program hang")
    words = [n.strip() for n in (trial.report.notes if trial.report else ()) if n.startswith(" ")]
    frames = (found for line in words if (found := _FRAME.match(line)))
    lines = tuple(
        trial.patch.original(Place(name, int(frame[2])))
        for frame in frames
        for name in trial.patch.rows
        if frame[1].endswith(name)
    )
    error = next((line for line in words if re.match(r"[\w.]+(Error|Exception)\b", line)), "")
    return Harm(f"made the program fail{f' ({error})' if error else ''}", lines)
