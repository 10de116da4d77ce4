"""The report on a program that failed, with the reason in its own words."""

import os
import re
from dataclasses import replace
from pathlib import Path

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import Report, Run
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import OUTPUT_LOG
from detlint.runtime.store.trace import Trace

_TAIL_BYTES = 1 << 18
_MOST_LINES = 6
_WIDEST = 200
# Colours and cursor movements, titles and links, and what torchrun puts before a rank's lines.
_NOISE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|^\[rank\d+\]: ?")
_HEADER = "Traceback (most recent call last):"
_LAUNCHER = re.compile(r"ChildFailedError|ProcessExitedException|CalledProcessError")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3|\"<frozen")


def report(traces: list[Trace], settings: Settings, planned: int) -> Report:
    """The last of `traces` failed. What it recorded is still compared with any run before it."""
    failed, number = traces[-1], len(traces)
    log = failed.launches[0].folder / OUTPUT_LOG
    if number > 1:
        found = verdict.compare_runs(traces, settings)
    else:
        run = Run(
            str(failed.path), failed.exit_code, failed.draw_count, failed.step_count, str(log)
        )
        found = Report("inconclusive", f"Run 1 {observation.failure(failed)}.", (run,))
    notes = last_words(failed, number)
    notes += ["The program was not run again."] if number < planned else []
    return replace(found, notes=(*notes, *found.notes))


def last_words(failed: Trace, number: int) -> list[str]:
    lines = [f"    {line}" for line in _reason(failed.launches[0].folder / OUTPUT_LOG)]
    return [f"Run {number} ended with:", *lines] if lines else []


def _reason(log: Path) -> list[str]:
    """The last exception with the user's line that led to it, or else the last lines of output."""
    lines = [_NOISE.sub("", line.rpartition("\r")[2]).rstrip() for line in _tail(log).split("\n")]
    starts = [number for number, line in enumerate(lines) if line.endswith(_HEADER)]
    found = [said for start in starts if (said := _exception(lines[start + 1 :]))]
    # A launcher's own exception says only that a child has failed.
    own = [said for said in found if not any(map(_LAUNCHER.search, said))] or found
    shown = own[-1] if own else [line for line in lines if line][-_MOST_LINES:]
    return [line[:_WIDEST] for line in shown]


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            return file.read().decode(errors="replace").replace("\r\n", "\n")
    except OSError:
        return ""


def _exception(lines: list[str]) -> list[str]:
    end = next((n for n, line in enumerate(lines) if line and not line.startswith(" ")), None)
    if end is None:
        return []
    frames = [n for n in range(end) if lines[n].lstrip().startswith("File ")]
    own = [n for n in frames if not _INSTALLED.search(lines[n])] or frames
    where = [line for n in own[-1:] for line in lines[n : min(n + 2, end)]]
    where = where[:1] if where and where[-1].lstrip().startswith("File ") else where
    message = [*lines[end : end + _MOST_LINES - len(where)], ""]
    return [*(line.removeprefix("  ") for line in where), *message[: message.index("")]]
