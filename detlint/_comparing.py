"""`detlint.diff`, and what it returns."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from detlint.output.runtime_report import report_lines
from detlint.output.terminal import Painter
from detlint.runtime.compare import report
from detlint.runtime.compare.settings import Scope, checked_settings
from detlint.runtime.compare.stored import compare_stored


class Report:
    """The answer of `diff`. `str()` gives the text that the command prints."""

    def __init__(self, found: report.Report) -> None:
        self.verdict = found.verdict
        self.divergence = found.divergence
        self.hazards = found.hazards
        self.tensors = found.tensors
        self._found = found

    def __str__(self) -> str:
        return "\n".join(report_lines(self._found, Painter()))

    __repr__ = __str__  # which a notebook, and a failed assert, show

    def __bool__(self) -> NoReturn:
        # Or `assert detlint.diff(a, b)` could never fail.
        raise TypeError("a report is neither true nor false; compare its .verdict")


def diff(
    first: str | os.PathLike[str],
    second: str | os.PathLike[str],
    *,
    compare: Scope = "all",
    step_offset: int = 0,
    filter: str | None = None,
    start_step: int = 0,
    end_step: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    threshold: float | None = None,
    ignore_output: str | Sequence[str] = (),
    strict: bool = False,
) -> Report:
    """Compare two traces, or SGLang dump folders. The keywords are the command's options."""
    selection = (filter, start_step, end_step)
    settings = checked_settings(
        compare, step_offset, *selection, rtol, atol, threshold, ignore_output, strict
    )
    return Report(compare_stored(Path(first), Path(second), settings)[0])
