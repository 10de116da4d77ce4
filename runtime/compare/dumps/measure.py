"""Comparing one pair of dumps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detlint.runtime.compare.dumps.distance import Distance
from detlint.runtime.compare.report import Shape, Smaller, TensorRow
from detlint.runtime.compare.settings import Settings, Tolerance
from detlint.runtime.store.dump_layout import TEXT
from detlint.runtime.store.dumps import Dump, NoValues, Unreadable, Values, numpy_dtype
from detlint.runtime.store.trace import Array

# Of two with one size, the one with fewer digits comes first.
_SMALLEST_FIRST = ("float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32", "float64")


def unmeasured_row(
    name: str, step: int, process: str, occurrence: int, dumps: tuple[Dump | None, Dump | None]
) -> TensorRow:
    nothing = (None, None)
    return TensorRow(name, step, process, occurrence, "skipped", nothing, nothing, dumps=dumps)


def measure(row: TensorRow, settings: Settings) -> TensorRow:
    """Read both dumps of `row` to their ends, so that damage shows whatever the status."""
    opened: list[Values | None] = []
    for dump, number in zip(row.dumps, settings.numbers, strict=True):
        try:
            opened.append(dump.open() if dump else None)
        except NoValues as error:
            opened.append(None)
            if not row.unreadable:
                whose = "each run" if row.note.endswith(str(error)) else f"run {number}"
                note = f"{whose}'s dump {error}"
                row = replace(row, note=note, unreadable=isinstance(error, Unreadable))
    a, b = opened
    row = replace(
        row,
        shapes=(a.shape if a else None, b.shape if b else None),
        dtypes=(a.dtype if a else None, b.dtype if b else None),
    )
    if a and b and a.structure != b.structure:
        return replace(row, status="different")
    is_text = TEXT in row.dtypes
    if a and b and is_text and a.shape == b.shape and a.dtype == b.dtype and _same_bytes(a, b):
        return _identical(row)
    if a and b and not is_text and (shape := _common_shape(a.shape, b.shape)) is not None:
        return _compare(row, a, b, shape, settings.tolerance)
    for values in filter(None, opened):
        for _ in values.pieces():
            pass
    if a and b:
        return replace(row, status="different" if is_text else "shape-mismatch")
    return replace(row, note=row.note or f"only run {settings.numbers[a is None]} has it")


def _common_shape(a: Shape, b: Shape) -> Shape | None:
    shorter, longer = sorted((a, b), key=len)
    return shorter if longer == (1,) * (len(longer) - len(shorter)) + shorter else None


def _piece_pairs(a: Values, b: Values) -> Iterator[tuple[Array, Array]]:
    return zip(a.pieces(), b.pieces(), strict=True)  # strict also drives both to their last check


def _same_bytes(a: Values, b: Values) -> bool:
    return all(x.tobytes() == y.tobytes() for x, y in _piece_pairs(a, b))


def _identical(row: TensorRow) -> TensorRow:
    return replace(row, status="identical", rel_diff=0.0, max_abs_diff=0.0, mean_abs_diff=0.0)


def _compare(
    row: TensorRow, a: Values, b: Values, shape: Shape, tolerance: Tolerance | None
) -> TensorRow:
    if a.dtype == b.dtype and _same_bytes(a, b):
        return _identical(row)
    mixed = a.dtype != b.dtype and {a.dtype, b.dtype} <= set(_SMALLEST_FIRST)
    smaller = min(a.dtype, b.dtype, key=_SMALLEST_FIRST.index) if mixed else None
    full, rounded = Distance(tolerance), Distance()
    for x, y in _piece_pairs(a, b):
        full.add(x, y)
        if smaller:
            rounded.add(_round(x, smaller), _round(y, smaller))
    at = None if full.max_at is None else tuple(map(int, np.unravel_index(full.max_at, shape)))
    return replace(
        row,
        status="identical" if full.identical else "close" if full.is_close else "different",
        rel_diff=full.rel_diff,
        max_abs_diff=full.max_abs_diff,
        mean_abs_diff=full.mean_abs_diff,
        max_at=at,
        values=full.values,
        smaller=Smaller(smaller, rounded.rel_diff, rounded.max_abs_diff) if smaller else None,
    )


def _round(piece: Array, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        return piece.astype(np.float64).astype(numpy_dtype(dtype))
