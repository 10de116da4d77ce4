"""Which files and printed lines a resumed run and an unbroken one can have in common."""

from detlint.runtime.compare.outputs.judge import BAR
from detlint.runtime.compare.outputs.left_files import LeftFile, left_files
from detlint.runtime.compare.outputs.transcripts import Line, Transcript
from detlint.runtime.compare.outputs.unpaired import BEFORE_RESUME
from detlint.runtime.compare.report import SetAside
from detlint.runtime.store.state_facts import ENDED_BEFORE_SAVE
from detlint.runtime.store.trace import Trace

_ENDED_SOONER = "the other run was ended sooner"
_COUNTS_ANEW = "it counts from the resume"


def _first_shared_step(side: int, offset: int) -> int:
    return max(0, -offset if side else offset)


def unshared_files(traces: tuple[Trace, Trace], offset: int) -> dict[str, str]:
    """The paths that one of the runs cannot have written as the other did, each with why."""
    return {
        file.path: reason
        for side, trace in enumerate(traces)
        for file in left_files(trace)
        if (reason := _unshared(file, trace, side, offset))
    }


def _unshared(file: LeftFile, trace: Trace, side: int, offset: int) -> str | None:
    first = _first_shared_step(side, offset)
    if file.author.step <= first if file.author else file.is_older_than_step(trace, first + 1):
        return BEFORE_RESUME
    is_last = not file.author or file.author.step >= trace.step_count
    return _ENDED_SOONER if is_last and trace.facts(ENDED_BEFORE_SAVE) else None


def keep_shared_text(
    texts: tuple[Transcript, Transcript], traces: tuple[Trace, Trace], offset: int
) -> list[SetAside]:
    """Drop the rest from `texts`, and say what that was."""
    dropped = {SetAside("text from native code", "it cannot be placed before or after the resume")}
    for side, (text, trace) in enumerate(zip(texts, traces, strict=True)):
        first = _first_shared_step(side, offset)
        start = _time_at_end_of(trace, first) or 0
        limits = traces[1 - side].facts("limit")
        last = first + min(limits) - _first_shared_step(1 - side, offset) - 1 if limits else None
        end = None if last is None else _time_at_end_of(trace, last)
        for lines in (*text.ordered.values(), text.unordered):
            reasons = [_reason(line, start, end) for line in lines]
            dropped.update(filter(None, reasons))
            lines[:] = [line for line, reason in zip(lines, reasons, strict=True) if not reason]
    return sorted(dropped, key=lambda entry: entry.what)


def _time_at_end_of(trace: Trace, step: int) -> int | None:
    """When the first of the ranks had taken it."""
    ranks = (process for process in trace.processes if 0 <= step < len(process.step_ends))
    return min((int(p.events["time"][p.step_ends[step]]) for p in ranks), default=None)


def _reason(line: Line, start: int, end: int | None) -> SetAside | None:
    if (line.at or 0) < start:
        return SetAside("printed text", BEFORE_RESUME)
    if end is not None and (line.at or 0) > end:
        return SetAside("printed text", _ENDED_SOONER)
    return SetAside("a progress bar", _COUNTS_ANEW) if BAR.search(line.text) else None
