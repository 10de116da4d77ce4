"""The page that `--html` writes. matplotlib is imported only when one is."""

from collections.abc import Sequence
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.summary import Summary
from detlint.runtime.store.trace import Trace


def write_comparison(path: Path, report: Report, traces: Sequence[Trace]) -> None:
    """`traces` are those of `report.runs`, or none if folders of dumps were compared."""
    from detlint.output.html_report.page import comparison_page

    _write(path, comparison_page(report, traces))


def write_summary(path: Path, summary: Summary) -> None:
    from detlint.output.html_report.page import summary_page

    _write(path, summary_page(summary))


def _write(path: Path, page: str) -> None:
    try:
        path.write_bytes(page.encode(errors="replace"))  # a file's name need not be Unicode
    except OSError as error:
        raise DetlintError(f"{path}: cannot write the page: {error.strerror or error}") from None
