"""Assertions about what functions draw and compute. They work under any test runner.

No generator is seeded or restored for you: a function that needs a seed must set it.
"""

import inspect
from collections.abc import Callable

from detlint._trials import Trials, warn_of_skipped
from detlint.output.runtime_summary import global_draw_lines
from detlint.output.terminal import Painter
from detlint.runtime.compare.dumps.verdict import is_returned
from detlint.runtime.compare.observation import blind_spots
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.settings import Scope, Settings, checked_settings
from detlint.runtime.compare.summary import summarise
from detlint.runtime.record.dumps import dump_returned

__all__ = ["assert_different_draws", "assert_isolated", "assert_reproducible", "assert_same_draws"]


def assert_reproducible(
    fn: Callable[[], object],
    *,
    compare: Scope = "all",
    rtol: float | None = None,
    atol: float | None = None,
    threshold: float | None = None,
) -> None:
    """Call `fn` twice. Its draws, its results and what it returns must be the same."""
    __tracebackhide__ = True
    settings = checked_settings(compare, rtol=rtol, atol=atol, threshold=threshold)
    with Trials() as trials:
        for _ in range(2):
            with trials.record():
                unsaved = dump_returned(_call(fn))
        if (report := trials.compare(settings)).verdict != "identical":
            raise trials.failure_from(report)
        for row in filter(is_returned, report.tensors):
            if not all(row.dumps):
                raise trials.failure(f"Only one of the calls returns `{row.name}`.")
    if compare != "draws":
        warn_of_skipped(report, unsaved)


def assert_same_draws(f: Callable[[], object], g: Callable[[], object]) -> None:
    """Call `f` and then `g`. They must make the same draws, and at least one."""
    __tracebackhide__ = True
    with Trials() as trials:
        if (report := _compare_draws(trials, f, g)).verdict != "identical":
            raise trials.failure_from(report)


def assert_different_draws(f: Callable[[], object], g: Callable[[], object]) -> None:
    """Call `f` and then `g`. Both must draw, and at least one draw must differ."""
    __tracebackhide__ = True
    with Trials() as trials:
        if (report := _compare_draws(trials, f, g)).verdict != "diverged":
            raise trials.failure_from(report, lead="The draws were expected to differ.\n")


def assert_isolated(fn: Callable[[], object]) -> None:
    """Call `fn`. It must not draw from a global generator of torch, NumPy or `random`."""
    __tracebackhide__ = True
    with Trials() as trials:
        with trials.record():
            _call(fn)
        (trace,) = trials.traces()
        if lines := list(global_draw_lines(summarise(trace), Painter())):
            raise trials.failure("\n".join([*lines, ""]))


def _compare_draws(trials: Trials, *functions: Callable[[], object]) -> Report:
    __tracebackhide__ = True
    for function in functions:
        with trials.record():
            _call(function)
    for which, trace in zip(("first", "second"), trials.traces(), strict=True):
        if not trace.draw_count and not blind_spots(trace):
            raise trials.failure(f"The {which} function makes no draw.")
    return trials.compare(Settings("draws"))


def _call(function: Callable[[], object]) -> object:
    __tracebackhide__ = True
    if not callable(function):
        raise TypeError(f"pass a function, such as `lambda: f(x)`, not a {type(function).__name__}")
    result = function()
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
        kind = type(result).__name__
        runner = "asyncio.run" if inspect.iscoroutine(result) else "list"
        raise TypeError(f"the function returns a {kind} that has not run; pass it to {runner}()")
    return result
