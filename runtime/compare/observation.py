"""What a trace lacks. Any of it keeps a comparison from saying "identical"."""

import signal

from detlint.runtime.store.state_facts import ENDED_BEFORE_SAVE
from detlint.runtime.store.trace import Trace

_KEPT_OUT = "python -I, -E and -S, Python 2, or a replaced PYTHONPATH, keep the recorder out"


def failure(trace: Trace) -> str | None:
    """How the run ended, as the end of a sentence about it, unless it ended well."""
    code = trace.exit_code
    if trace.cut_short_at is not None or trace.facts(ENDED_BEFORE_SAVE):
        return None  # how the program, or another rank, takes that is no fault of its own
    if code is None:
        return "was killed, or is still running"
    if code >= 0:
        return f"exited with status {code}" if code else None
    try:
        return f"was ended by {signal.Signals(-code).name}"
    except ValueError:
        return f"was ended by signal {-code}"


def blind_spots(trace: Trace) -> list[str]:
    found = [f"{child} was not traced" for child in trace.unseen]
    if not trace.processes:
        found.append("no Python process was traced")
    if found:
        known = sorted({reason for launch in trace.launches for reason in launch.untraced})
        found[-1] += f" ({'; '.join(known[:3]) or _KEPT_OUT})"
    found += sorted({f"recording stopped early: {reason}" for reason in trace.facts("stopped")})
    if (steps := trace.cut_short_at) is not None:
        found.append(f"verify stopped the program after step {steps - 1}: the answer was settled")
    found += sorted(set(map(str, trace.facts("unobserved"))))
    return found + _rank_trouble(trace)


def _rank_trouble(trace: Trace) -> list[str]:
    ranks = {process.rank for process in trace.processes if process.role == "rank"}
    sizes = trace.facts("world")
    missing = sorted(set(range(max(sizes, default=0))) - ranks)
    if not missing:
        return []
    listed = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
    return [f"the trace lacks rank {listed}; copy every node's files into one folder"]


def environment(trace: Trace, at_first: bool = False) -> dict[str, str]:
    """That of the process which did the most: as it ended, or `at_first` sight."""
    described = [process for process in trace.processes if "environment" in process.facts]
    busiest = max(described, key=lambda p: (len(p.step_ends), len(p.stored)), default=None)
    snapshots = busiest.facts["environment"] if busiest else []
    found: dict[str, str] = {}
    for snapshot in snapshots[:1] if at_first else snapshots:
        found.update(snapshot)
    launch = trace.launches[0]
    return {**found, **({"commit": launch.commit} if launch.commit else {})}
