"""How far apart two tensors are, measured a piece at a time."""

import math
from typing import Any

import numpy as np

from detlint.runtime.compare.settings import Tolerance
from detlint.runtime.store.trace import Array

_EXACT_BELOW = 2.0**53  # float64 holds every integer up to here


class Distance:
    """Equal NaNs and equal infinities are equal. Either is infinitely far from anything else."""

    def __init__(self, tolerance: Tolerance | None = None) -> None:
        self.identical = True
        self.max_abs_diff = 0.0
        self.max_at: int | None = None  # in row-major order
        self.values: tuple[float, float] | None = None
        self._tolerance = tolerance
        self._each_within = True
        self._count = 0
        # Sums are kept in units of the largest value so far, or 1e200 would overflow when squared.
        self._unit = 0.0
        self._abs_diffs = self._squared_diffs = self._squares = 0.0

    @property
    def rel_diff(self) -> float:
        """`1 - 2·Σxy / Σ(x² + y²)`, in a form that loses no digits near zero."""
        if self._squared_diffs == math.inf:
            return math.inf
        return self._squared_diffs / self._squares if self._squares else 0.0

    @property
    def mean_abs_diff(self) -> float:
        if self._abs_diffs == math.inf:
            return math.inf
        return self._abs_diffs / self._count * self._unit if self._count else 0.0

    @property
    def is_close(self) -> bool:
        if self._tolerance is None:
            return False
        if self._tolerance.threshold is not None:
            return self.rel_diff <= self._tolerance.threshold
        return self._each_within

    def add(self, first: Array, second: Array) -> None:
        with np.errstate(all="ignore"):
            x, y = first.astype(np.float64), second.astype(np.float64)
            gaps = np.abs(x - y)
            _mend_large_integers(first, second, x, y, gaps)
            unlike = _set_aside_non_finite(x, y, gaps)
            if self.identical:
                self.identical = not gaps.any() and np.array_equal(np.signbit(x), np.signbit(y))
                if not self.identical and not gaps.any():  # 0.0 and -0.0
                    self._point_at(int((np.signbit(x) != np.signbit(y)).argmax()), first, second)
            if gaps[at := int(gaps.argmax())] > self.max_abs_diff:
                self.max_abs_diff = float(gaps[at])
                self._point_at(at, first, second)
            if self._tolerance and self._each_within:
                allowed = self._tolerance.atol + self._tolerance.rtol * np.abs(y)
                self._each_within = not unlike and bool((gaps <= allowed).all())
            self._add_to_sums(x, y, gaps)
        self._count += len(first)

    def _point_at(self, at: int, first: Array, second: Array) -> None:
        self.max_at, self.values = self._count + at, (_number(first[at]), _number(second[at]))

    def _add_to_sums(self, x: Array, y: Array, gaps: Array) -> None:
        largest = float(max(np.abs(x).max(), np.abs(y).max()))
        if gaps.max() == math.inf or self._abs_diffs == math.inf:
            self._abs_diffs = self._squared_diffs = math.inf
            return
        if largest > self._unit:
            shrink, self._unit = self._unit / largest, largest
            self._abs_diffs *= shrink
            self._squared_diffs *= shrink**2
            self._squares *= shrink**2
        if self._unit:
            x, y, gaps = x / self._unit, y / self._unit, gaps / self._unit
            self._abs_diffs += float(gaps.sum())
            self._squared_diffs += float(np.square(gaps).sum())
            self._squares += float(np.square(x).sum() + np.square(y).sum())


def _number(scalar: Any) -> float:
    return int(scalar) if scalar.dtype.kind in "biu" else float(scalar)


def _mend_large_integers(first: Array, second: Array, x: Array, y: Array, gaps: Array) -> None:
    """float64 would call 2**60 and 2**60 + 1 equal."""
    if first.dtype.kind not in "iu" and second.dtype.kind not in "iu":
        return
    large = (np.minimum(np.abs(x), np.abs(y)) >= _EXACT_BELOW) & np.isfinite(gaps)
    if first.dtype == second.dtype:
        large &= first != second
    pairs = zip(first[large].tolist(), second[large].tolist(), strict=True)
    gaps[large] = [float(abs(int(a) - int(b))) for a, b in pairs]


def _set_aside_non_finite(x: Array, y: Array, gaps: Array) -> bool:
    """Zero them, leaving an infinite gap where they differ. Return whether any does."""
    if np.isfinite(gaps).all():
        return False
    odd = ~(np.isfinite(x) & np.isfinite(y))
    unlike = odd & (x != y) & ~(np.isnan(x) & np.isnan(y))
    x[odd] = y[odd] = gaps[odd] = 0
    gaps[unlike] = math.inf
    return bool(unlike.any())
