"""The lines that a run printed, sorted by who printed them."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from detlint.errors import DetlintError
from detlint.runtime.compare.outputs.screens import Screen, redraws
from detlint.runtime.store.layout import OUTPUT_LOG, Place
from detlint.runtime.store.text_facts import Printed
from detlint.runtime.store.trace import Process, Trace

NATIVE = "native"  # the author of text that no Python stream carried
_SEGMENT = re.compile(r"[^\r\n]+")


class Line(NamedTuple):
    """A line of text, with what is known of its origin."""

    text: str
    site: Place | None = None
    process: Process | None = None
    at: int | None = None
    author: str = "program"  # or warning, tool, native
    is_users: bool = False  # printed by the user's own code, not by a library beneath it


@dataclass
class Transcript:
    """What one run printed."""

    ordered: dict[str, list[Line]] = field(default_factory=dict)  # by process and stream
    unordered: list[Line] = field(default_factory=list)  # from workers, pools and threads


def lines_of(text: str, site: Place | None = None, author: str = "program") -> list[Line]:
    screen: Screen[None] = Screen()
    screen.write(text, None)
    return [Line(line, site, author=author) for line, _ in screen.lines()]


def has_python_text(trace: Trace) -> bool:
    return bool(trace.facts("prints"))


def whole_output(trace: Trace) -> str | None:
    """All that reached the two descriptors, if the launcher kept it."""
    logs = [launch.folder / OUTPUT_LOG for launch in trace.launches]
    try:
        return "\n".join(log.read_bytes().decode(errors="backslashreplace") for log in logs)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise DetlintError(f"{error.filename}: {error.strerror}") from None


def python_text(trace: Trace) -> Transcript:
    transcript = Transcript()
    siblings = Counter(process.key.partition("#")[0] for process in trace.processes)
    for process in trace.processes:
        # Processes that are started side by side are numbered in any order.
        leads = process is process.leader and siblings[process.key.partition("#")[0]] == 1
        for (stream, on_lead_thread), lines in _streams(process):
            if leads and on_lead_thread:
                transcript.ordered.setdefault(f"{process.key} {stream}", []).extend(lines)
            else:
                transcript.unordered += lines
    return transcript


def _streams(process: Process) -> list[tuple[tuple[str, bool], list[Line]]]:
    records: list[Printed] = process.facts.get("printed", [])
    if any(record.site >= len(process.sites) for record in records):
        raise DetlintError(f"{process.launch.folder}: the trace is damaged: text has no site")
    # A bar may be refreshed from a thread of its own.
    drawing = {record.thread for record in records if redraws("".join(record.pieces))}
    screens: dict[tuple[str, int], Screen[Printed]] = {}
    for record in records:
        name = process.sites[record.site].thread
        thread = 0 if not name or record.thread in drawing else record.thread
        screen = screens.setdefault((record.stream, thread), Screen())
        screen.write("".join(record.pieces), record)
    return [
        ((stream, not thread), [_line(text, record, process) for text, record in screen.lines()])
        for (stream, thread), screen in screens.items()
    ]


def _line(text: str, record: Printed, process: Process) -> Line:
    site = process.sites[record.site]
    author = "tool" if _is_helper(process) else record.author
    return Line(text, site.place, process, record.at, author, bool(site.user and not site.library))


def _is_helper(process: Process) -> bool:
    """Whether the compiler or a tool started it."""
    children = process.parent.facts.get("child", []) if process.parent else []
    started_by_tool = any(c["pid"] == process.pid and c["background"] for c in children)
    return started_by_tool and not any(site.user for site in process.sites)


def native_lines(trace: Trace, output: str) -> list[Line]:
    """What is left of `output` without the text that Python's streams carried."""
    records: list[Printed] = trace.facts("printed")
    known = Counter(s for record in records for s in _SEGMENT.findall("".join(record.pieces)))
    rest = []
    for segment in re.findall(r"[^\r\n]+[\r\n]?", output):
        if known[text := segment.rstrip("\r\n")] > 0:
            known[text] -= 1
        else:
            rest.append(segment)
    left, missing = "".join(rest), list(known.elements())
    if characters(left) == characters("".join(missing)):
        return []  # the same text, which the processes' writes have interleaved
    return lines_of(_without(left, missing, records), author=NATIVE)


def characters(text: str) -> Counter[str]:
    return Counter("".join(text.split()))


def _without(text: str, missing: list[str], records: list[Printed]) -> str:
    """Each line is taken out whole if it can be, and else as the pieces that it was written in."""
    wanted, pieces = set(missing), {}
    for record in records:
        if (whole := "".join(record.pieces).strip("\r\n")) in wanted:
            pieces[whole] = _SEGMENT.findall("\n".join(record.pieces))
    broken = []
    for line in sorted(missing, key=len, reverse=True):
        if line in text:
            text = text.replace(line, "", 1)
        elif all(piece in text for piece in pieces.get(line, [line])):
            broken += pieces.get(line, [])
    for piece in sorted(filter(str.strip, broken), key=len, reverse=True):
        text = text.replace(piece, "", 1)
    return text
