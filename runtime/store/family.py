"""Who started whom, and names for processes that are the same in every run."""

from collections import Counter
from typing import Any

from detlint.runtime.store.trace import Process, Trace

Birth = tuple[Process, dict[str, Any]]  # a parent, and what it said of a child


def arrange(trace: Trace) -> None:
    trace.processes.sort(key=lambda process: (process.launch.started, process.started))
    for launch in trace.launches:
        processes = [process for process in trace.processes if process.launch is launch]
        _link(processes)
        trace.unseen += _untraced(processes)
    _name(trace.processes)


def _link(processes: list[Process]) -> None:
    births: dict[int, list[Birth]] = {}
    for parent in processes:
        ordinals: Counter[str] = Counter()
        for child in parent.facts.get("child", []):
            # A compiler's or a tool's helpers come and go, and must not shift the numbers.
            ordinals[child["role"]] += not child["background"] and not child["worker"]
            child["ordinal"] = -1 if child["background"] else ordinals[child["role"]] - 1
            births.setdefault(child["pid"], []).append((parent, child))
    latest: dict[int, Process] = {}
    for process in processes:
        # Its own number; else its parent's, if that was a shell which we do not see.
        birth = _birth(births, process.pid, process)
        if birth is None and process.parent_pid not in latest:
            birth = _birth(births, process.parent_pid, process)
        if birth:
            _adopt(process, *birth)
        elif process.parent_pid in latest:
            process.parent, process.role = latest[process.parent_pid], "process"
            process.launched, process.cohort = process.started, -1
        _settle_rank(process)
        latest[process.pid] = process


def _birth(births: dict[int, list[Birth]], pid: int, process: Process) -> Birth | None:
    """The last child with this number that was started in time: numbers are reused."""
    earlier = [
        (parent, child)
        for parent, child in births.get(pid, [])
        if child["time"] <= process.started and parent.started < process.started
    ]
    return max(earlier, key=lambda birth: birth[1]["time"], default=None)


def _adopt(process: Process, parent: Process, child: dict[str, Any]) -> None:
    child["heard"] = True
    process.parent, process.role, process.launched = parent, child["role"], child["time"]
    process.loader, process.worker = child["loader"], child["worker"]
    process.cohort = child["ordinal"]


def _settle_rank(process: Process) -> None:
    inherited = process.parent.rank if process.parent else None
    joined = process.facts.get("rank")
    if joined:
        process.rank = joined[0]
    elif process.rank is None:
        process.rank = inherited
    if joined or process.rank != inherited:
        process.role = "rank"


def _name(processes: list[Process]) -> None:
    keys: Counter[str] = Counter()
    for process in processes:
        parent = process.parent
        if parent is None or process.role == "rank":
            name = key = "main" if process.rank is None else f"rank{process.rank}"
        elif process.role == "worker":
            name = f"{parent.name}/worker{process.worker}"
            key = f"{parent.key}/loader{process.cohort}/worker{process.worker}"
        else:
            own = f"{process.role}{process.cohort if process.cohort >= 0 else ''}"
            name, key = f"{parent.name}/{own}", f"{parent.key}/{own}"
        keys[key] += 1
        suffix = f"#{keys[key]}" if keys[key] > 1 else ""
        process.name, process.key = name + suffix, key + suffix


def _untraced(processes: list[Process]) -> list[str]:
    found = set()
    for process in processes:
        if "exec" not in process.facts and "child" not in process.facts:
            continue
        later = [other for other in processes if other.started > process.started]
        for child in process.facts.get("child", []):
            heard = child.get("heard") or (child["shell"] and _has_orphan(later, child))
            if child["expected"] and not heard:
                found.add("a Python child process")
        target = process.facts.get("exec", [None])[-1]
        if target is not None and not any(process.pid in (p.pid, p.parent_pid) for p in later):
            found.add(f"a program started by exec ({target})")
    return sorted(found)


def _has_orphan(processes: list[Process], child: dict[str, Any]) -> bool:
    """Whether a process turned up, beneath shells that hid its parent, while `child` ran."""
    return any(
        process.cohort < 0 or process.parent is None
        for process in processes
        if child["time"] <= process.started <= child["ended"]
    )
