"""Draws that initialise weights which are replaced before anything uses them."""

import numpy as np

from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Array, Process


def seen_overwritten(process: Process) -> Array:
    """Those that the recorder saw being replaced, unless their values were put to use first."""
    rows = process.listed_rows("overwritten")
    used = process.rows(Kind.INITIAL, Kind.LOADED)[::-1]
    if not len(rows) or not len(used):
        return rows
    values, last = np.unique(process.events["value"][used], return_index=True)
    drawn = process.events["value"][rows]
    at = np.minimum(values.searchsorted(drawn), len(values) - 1)
    unused: Array = rows[(values[at] != drawn) | (used[last[at]] < rows)]
    return unused


def possibly_overwritten(process: Process) -> Array:
    """Those too whose weights were changed by other means before their first use.

    They were copied over, as a rule. Only two runs can show that they were not merely rescaled.
    """
    return np.concatenate([seen_overwritten(process), process.listed_rows("rewritten")])
