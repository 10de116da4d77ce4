"""Whether a program repeats itself. If not, its difference from another version proves nothing."""

from dataclasses import replace

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Settings
from detlint.runtime.launch import crashes
from detlint.runtime.store.trace import Trace

_ONLY_DRAWS = "Draws differ, yet"


def sentence(version: str) -> str:
    return f"The program does not repeat itself in {version}, so a difference proves nothing."


def failure(
    first: Trace, again: Trace, settings: Settings, version: str, difference: Report
) -> Report | None:
    """The report on two runs of one version, if theirs is a difference like `difference`."""
    settings = replace(settings, step_offset=0)
    if observation.failure(again):
        report = crashes.report([first, again], settings, 2)
    elif not shows(report := verdict.compare_runs([first, again], settings), difference):
        return None
    return replace(report, verdict="inconclusive", outcome=f"{sentence(version)} {report.outcome}")


def shows(report: Report, sought: Report) -> bool:
    """Whether it has a difference as grave as the one sought. A new field in a file of settings,
    or a draw that names the run, says nothing of why the losses differ."""
    return _gravity(report) >= max(1, _gravity(sought))


def is_in_numbers(report: Report) -> bool:
    """Whether a recorded result differs, and not just a draw or a file."""
    found = report.divergence
    return bool(found and any(found.sides) and not report.outcome.startswith(_ONLY_DRAWS))


def _gravity(report: Report) -> int:
    return 1 + is_in_numbers(report) if report.verdict == "diverged" else 0
