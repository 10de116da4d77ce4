"""A picture of two tensors and of where they differ, of a bounded size however large they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator

from detlint.output.html_report import plotting
from detlint.output.html_report.markup import Content, note
from detlint.runtime.store.dumps import Values
from detlint.runtime.store.trace import Array

_MOST_CELLS = 128  # along each side
_EQUAL = -1.0  # below every distance, even that from 0.0 to -0.0
_WHITE, _BLACK = (255, 255, 255, 255), (0, 0, 0, 255)


@dataclass(frozen=True)
class _Grid:
    """The tensors as matrices whose columns are the last dimension, in cells of `block` values."""

    size: tuple[int, int]
    block: tuple[int, int]
    samples: tuple[Array, Array]  # each cell's first value
    differences: Array  # each cell's largest; infinite where a NaN or infinity meets another value


def heat_map(
    first: Values, second: Values, names: Sequence[str], largest_at: tuple[int, ...] | None
) -> Content:
    """The tensors are read a piece at a time."""
    shape = min(first.shape, second.shape, key=len)
    grid = _grid(first, second, shape)
    with plotting.new_figure(min(3.6, 1.6 + 0.25 * grid.size[0])) as figure:
        panels = figure.subplots(1, 3, sharex=True, sharey=True)
        reach = _reach(np.stack(grid.samples))
        for axes, sample, name in zip(panels, grid.samples, names, strict=False):
            _show(axes, grid, _pixels(sample, "BrBG", -reach, reach), name)
        scale = ScalarMappable(Normalize(-reach, reach), "BrBG")
        figure.colorbar(scale, ax=panels[:2], fraction=0.04, pad=0.02)
        reach = _reach(np.maximum(grid.differences, 0))
        pixels = _pixels(grid.differences, "YlOrRd", 0, reach)
        pixels[grid.differences == _EQUAL] = _WHITE
        _show(panels[2], grid, pixels, "difference")
        scale = ScalarMappable(Normalize(0, reach), "YlOrRd")
        figure.colorbar(scale, ax=panels[2], fraction=0.08, pad=0.04)
        if largest_at:
            row, column = divmod(int(np.ravel_multi_index(largest_at, shape)), grid.size[1])
            panels[2].plot(column, row, "o", ms=12, mfc="none", mec="#1f6fb2", mew=2, clip_on=False)
        panels[0].set_ylabel(_row_meaning(len(shape)))
        for axes in panels:
            axes.set_xlabel(f"dimension {max(len(shape) - 1, 0)}")
        chart = plotting.drawing(figure, "Both tensors, and where they differ")
    remarks = ["In the difference, white is equal and the ring marks the largest."]
    if not plotting.drawable(np.stack([*grid.samples, grid.differences])).all():
        remarks.append("Black is NaN or infinite.")
    if grid.block != (1, 1):
        remarks.append(
            f"A cell covers {grid.block[0]:,} by {grid.block[1]:,} values. It shows the first of "
            "them, and their largest difference."
        )
    return [chart, note(" ".join(remarks))]


def _grid(first: Values, second: Values, shape: tuple[int, ...]) -> _Grid:
    columns = shape[-1] if shape else 1
    rows = math.prod(shape) // columns
    down, across = -(-rows // _MOST_CELLS), -(-columns // _MOST_CELLS)
    corners = np.add.outer(np.arange(0, rows, down) * columns, np.arange(0, columns, across))
    differences, samples = np.full(corners.shape, _EQUAL), np.empty((2, corners.size))
    places, start = corners.ravel(), 0
    for a, b in zip(first.pieces(), second.pieces(), strict=True):
        inside = slice(*places.searchsorted([start, start + len(a)]))
        for sample, piece in zip(samples, (a, b), strict=True):
            sample[inside] = piece[places[inside] - start].astype(np.float64)
        distance = _distance(a, b)
        unequal = np.flatnonzero(distance != _EQUAL)
        row, column = np.divmod(unequal + start, columns)
        cells = row // down * corners.shape[1] + column // across
        np.maximum.at(differences.reshape(-1), cells, distance[unequal])
        start += len(a)
    x, y = samples.reshape(2, *corners.shape)
    return _Grid((rows, columns), (down, across), (x, y), differences)


def _distance(a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        distance: Array = np.abs(x - y)
    distance[np.isnan(distance)] = np.inf
    are_integers = a.dtype.kind in "iu" and b.dtype.kind in "iu"  # large ones round to one float
    same = (a == b if are_integers else x == y) & (np.signbit(x) == np.signbit(y))
    distance[same | (np.isnan(x) & np.isnan(y))] = _EQUAL
    return distance


def _reach(values: Array) -> float:
    return float(np.max(np.abs(values), where=plotting.drawable(values), initial=0)) or 1.0


def _pixels(cells: Array, palette: str, low: float, high: float) -> Array:
    """Coloured here, since a colour bar widens a narrow scale until small values vanish."""
    fractions = (np.clip(cells, low, high) - low) / (high - low)
    pixels: Array = colormaps[palette](fractions, bytes=True)
    pixels[~plotting.drawable(cells)] = _BLACK
    return pixels


def _show(axes: Axes, grid: _Grid, pixels: Array, title: str) -> None:
    bottom, right = (n * size - 0.5 for n, size in zip(pixels.shape, grid.block, strict=False))
    axes.imshow(pixels, aspect="auto", interpolation="none", extent=(-0.5, right, bottom, -0.5))
    axes.set_title(title)
    axes.spines[:].set_visible(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axis.set_major_formatter("{x:,.0f}")


def _row_meaning(dimensions: int) -> str:
    if dimensions > 2:
        return f"dimensions 0 to {dimensions - 2}, flattened"
    return "dimension 0" if dimensions == 2 else ""
