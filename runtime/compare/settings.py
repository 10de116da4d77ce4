"""What a comparison is asked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

from detlint.errors import DetlintError
from detlint.settings_file import configured_ignore_output

Scope = Literal["all", "draws", "results"]


@dataclass(frozen=True)
class Tolerance:
    """Either `|a - b| <= atol + rtol * |b|` for every element, or a bound on `rel_diff`."""

    rtol: float = 0.0
    atol: float = 0.0
    threshold: float | None = None

    def allows(self, a: float, b: float, rounding: float) -> bool:
        """For two printed numbers, which `rounding` may have moved further apart."""
        gap = max(0.0, abs(a - b) - rounding)
        if self.threshold is None:
            return gap <= self.atol + self.rtol * abs(b)
        return gap <= math.sqrt(self.threshold) * math.hypot(a, b)

    def __str__(self) -> str:
        if self.threshold is not None:
            return f"threshold {self.threshold:g}"
        return f"rtol {self.rtol:g}, atol {self.atol:g}"


@dataclass(frozen=True)
class Selection:
    """Which dumps to compare. Both steps are included."""

    names: re.Pattern[str] | None = None
    start_step: int = 0
    end_step: int | None = None

    @property
    def narrows(self) -> bool:
        return self != Selection()

    def __str__(self) -> str:
        parts = [f"whose names match `{self.names.pattern}`"] if self.names else []
        parts += [f"from step {self.start_step}"] if self.start_step else []
        parts += [] if self.end_step is None else [f"through step {self.end_step}"]
        return " ".join(parts)

    def includes(self, name: str, step: int) -> bool:
        too_late = self.end_step is not None and step > self.end_step
        named = self.names is None or self.names.search(name) is not None
        return named and step >= self.start_step and not too_late


@dataclass(frozen=True)
class Settings:
    """What to compare, and how closely."""

    scope: Scope = "all"
    step_offset: int = 0  # the second run's first step is this step of the first run
    numbers: tuple[int, int] = (1, 2)  # what messages call the two runs
    selection: Selection = Selection()
    tolerance: Tolerance | None = None
    ignore_output: tuple[re.Pattern[str], ...] = ()  # paths of files, and lines of text
    strict: bool = False  # nothing else is set aside


def checked_settings(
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
) -> Settings:
    """From the options of the command, or the keywords of the same names, and the settings."""
    if compare not in get_args(Scope):
        raise DetlintError(f"compare {compare!r}: choose from {', '.join(get_args(Scope))}")
    steps = {"step_offset": step_offset, "start_step": start_step, "end_step": end_step or 0}
    for name, step in steps.items():
        if not isinstance(step, Integral) or step < 0:
            raise DetlintError(f"{name} {step!r}: a step is a whole number, zero or more")
    if end_step is not None and end_step < start_step:
        raise DetlintError(f"the end step, {end_step}, is before the start step, {start_step}")
    names = None if filter is None else _compiled("filter", filter)
    several = isinstance(ignore_output, (list, tuple))
    patterns = [*configured_ignore_output(), *(ignore_output if several else [ignore_output])]
    ignored = tuple(_compiled("ignore-output", pattern) for pattern in patterns)
    selection, tolerance = Selection(names, start_step, end_step), _tolerance(rtol, atol, threshold)
    if compare == "draws" and (selection.narrows or tolerance):
        raise DetlintError("filters and tolerances apply to results, and only draws are compared")
    return Settings(
        compare,
        step_offset,
        selection=selection,
        tolerance=tolerance,
        ignore_output=ignored,
        strict=strict,
    )


def _compiled(option: str, pattern: Any) -> re.Pattern[str]:
    try:
        compiled: re.Pattern[str] = re.compile(pattern)
        compiled.search("")  # a pattern of bytes fails only when it is used
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise DetlintError(f"{option} `{pattern}`: not a regular expression: {error}") from None
    return compiled


def _tolerance(rtol: float | None, atol: float | None, threshold: float | None) -> Tolerance | None:
    named = {"rtol": rtol, "atol": atol, "threshold": threshold}
    given = {name: bound for name, bound in named.items() if bound is not None}
    for name, bound in given.items():
        if not isinstance(bound, Real) or not 0 <= bound < math.inf:
            raise DetlintError(f"{name} {bound!r}: a tolerance is a finite number, zero or more")
    if threshold is not None and len(given) > 1:
        raise DetlintError("give either a threshold, or rtol and atol, not both")
    return Tolerance(**given) if given else None
