"""Which files and printed lines a resumed run and an unbroken one can have in common."""

from detlint.runtime.compare.outputs.judge import BAR
from detlint.runtime.compare.outputs.left_files import LeftFile
from detlint.runtime.compare.outputs.transcripts import Line, Transcript
from detlint.runtime.compare.outputs.unpaired import BEFORE_RESUME
from detlint.runtime.compare.report import SetAside
from detlint.runtime.store.state_facts import ENDED_BEFORE_SAVE
from detlint.runtime.store.trace import Trace

_COUNTS_ANEW = "it counts from the resume"


def _first_shared_step(side: int, offset: int) -> int:
    return max(0, -offset if side else offset)


def unshared(file: LeftFile, trace: Trace, side: int, offset: int) -> str | None:
    """Why the other run cannot have written this file alike."""
    first = _first_shared_step(side, offset)
    if file.author.step <= first if file.author else file.is_older_than_step(trace, first + 1):
        return BEFORE_RESUME
    is_last = not file.author or file.author.step >= trace.step_count
    return "the other run was ended sooner" if is_last and trace.facts(ENDED_BEFORE_SAVE) else None


def keep_shared_text(
    texts: tuple[Transcript, Transcript], traces: tuple[Trace, Trace], offset: int
) -> list[SetAside]:
    """Drop the rest from `texts`, and say what that was."""
    dropped = {SetAside("text from native code", "it cannot be placed before or after the resume")}
    for side, (text, trace) in enumerate(zip(texts, traces, strict=True)):
        first = _first_shared_step(side, offset)
        ends = (
            p.events["time"][p.step_ends[first]]
            for p in trace.processes
            if first < len(p.step_ends)
        )
        start = int(min(ends, default=0))
        for lines in (*text.ordered.values(), text.unordered):
            reasons = [_reason(line, start) for line in lines]
            dropped.update(filter(None, reasons))
            lines[:] = [line for line, reason in zip(lines, reasons, strict=True) if not reason]
    return sorted(dropped, key=lambda entry: entry.what)


def _reason(line: Line, start: int) -> SetAside | None:
    if (line.at or 0) < start:
        return SetAside("printed text", BEFORE_RESUME)
    return SetAside("a progress bar", _COUNTS_ANEW) if BAR.search(line.text) else None
