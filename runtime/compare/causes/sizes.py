"""By how much two values differ, and whether rounding can account for that."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.store.layout import SKETCH_SUMS, Kind
from detlint.runtime.store.trace import Array, Event, Process

# The relative difference that a few operators' rounding stays within. Integers have none.
_ROUNDING = {
    "float64": 1e-12,
    "complex128": 1e-12,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float16": 4e-3,
    "bfloat16": 2e-2,
}
_SMALLEST = 1e-16  # sketches are doubles
_RECORDS = (2 + SKETCH_SUMS) // 3  # a hash, a norm and the sums, three to a record


@dataclass(frozen=True)
class Size:
    """The norm of a difference, over the larger of the two norms."""

    relative: float
    dtypes: tuple[str, str]

    def is_rounding(self, computed_in: Iterable[str] = ()) -> bool:
        if any(dtype not in _ROUNDING for dtype in self.dtypes):
            return False
        return self.relative <= max(_ROUNDING.get(d, 0) for d in (*self.dtypes, *computed_in))

    def __str__(self) -> str:
        if self.relative < _SMALLEST:
            return f"less than {_SMALLEST:.0e}"
        return f"{self.relative:.1e}"


def of_numbers(pair: Pair) -> Size | None:
    """For a loss, or a single value that was read back."""
    x, y = pair
    if x.kind not in (Kind.LOSS, Kind.READBACK) or not x.numbers or not y.numbers:
        return None
    a, b = x.numbers[0], y.numbers[0]
    if a == b or not math.isfinite(a - b):
        return None
    return Size(abs(a - b) / max(abs(a), abs(b)), (x.form.dtype, y.form.dtype))


class Sketches:
    """Measures the tensors of two operator passes, by their hashes."""

    def __init__(self) -> None:
        self._rows: dict[Process, dict[int, int]] = {}

    def size(self, values: Pair) -> Size | None:
        """None unless both were sketched, and have as many items."""
        x, y = map(self._first_record, values)
        if x is None or y is None:
            return of_numbers(values)
        if math.prod(x.form.shape) != math.prod(y.form.shape):
            return None
        a, b = _numbers(x), _numbers(y)
        with np.errstate(all="ignore"):
            relative = float(np.linalg.norm(a[1:] - b[1:]) / (max(a[0], b[0]) or 1))
        dtypes = values[0].form.dtype, values[1].form.dtype
        return Size(min(relative, 2.0), dtypes) if math.isfinite(relative) else None

    def is_zero(self, value: Event) -> bool:
        record = self._first_record(value)
        return record is not None and not _numbers(record)[0]

    def _first_record(self, value: Event) -> Event | None:
        process = value.process
        if process not in self._rows:
            rows = process.rows(Kind.SKETCH, background=True)
            rows = rows[(process.events["generator"][rows] == 0)]
            rows = rows[rows + _RECORDS <= len(process.events)]
            hashes = process.events["before"][rows].tolist()
            self._rows[process] = dict(zip(hashes, rows.tolist(), strict=True))
        row = self._rows[process].get(value["value"])
        return None if row is None else Event(process, row)


def _numbers(first: Event) -> Array:
    """The norm, and then the sums."""
    records = first.process.events[first.row : first.row + _RECORDS]
    words = np.stack([records[column] for column in ("before", "after", "value")], axis=1)
    numbers: Array = words.reshape(-1)[1:].view(np.float64)
    return numbers
