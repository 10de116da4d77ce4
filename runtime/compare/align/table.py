"""Chosen events of several processes, side by side as columns."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from detlint.runtime.store.layout import Form, Site
from detlint.runtime.store.trace import Array, Event, Process


class Table:
    """One row for each event."""

    def __init__(self, parts: Iterable[tuple[Process, Array]]) -> None:
        self.parts = [(process, rows) for process, rows in parts if len(rows)]
        self._starts = np.cumsum([0, *(len(rows) for _, rows in self.parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, name: str) -> Array:
        return self.column(lambda process, rows: process.events[name][rows])

    def column(self, function: Callable[[Process, Array], Any]) -> Array:
        """`function` returns one value for each row, or one for them all."""
        columns = [np.broadcast_to(function(p, rows), rows.shape) for p, rows in self.parts]
        return np.concatenate(columns) if columns else np.empty(0, np.uint64)

    def by_site(self, function: Callable[[Site], Any], dtype: Any = np.uint64) -> Array:
        return self.column(lambda p, rows: p.by_site(rows, function, dtype)).astype(dtype)

    def by_form(self, function: Callable[[Form], Any], dtype: Any = np.uint64) -> Array:
        return self.column(lambda p, rows: p.by_form(rows, function, dtype)).astype(dtype)

    def flagged(self, flags: int) -> Array:
        return self.column(lambda process, rows: process.flagged(rows, flags)).astype(bool)

    def event(self, position: Any) -> Event:
        part = int(np.searchsorted(self._starts, position, "right")) - 1
        process, rows = self.parts[part]
        return Event(process, int(rows[position - self._starts[part]]))

    def take(self, positions: Array) -> "Table":
        """The rows at `positions`, which must be in ascending order."""
        cuts = np.searchsorted(positions, self._starts)
        return Table(
            (process, rows[positions[cuts[i] : cuts[i + 1]] - self._starts[i]])
            for i, (process, rows) in enumerate(self.parts)
        )

    def where(self, mask: Array) -> "Table":
        return self.take(np.flatnonzero(mask))

    def earliest(self, count: int = 1) -> list[Event]:
        return [self.event(at) for at in np.argsort(self["time"], kind="stable")[:count]]
