"""A picture of two tensors and of where they differ, of a bounded size however large they are."""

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
from detlint.runtime.store.trace import Array

_MOST_CELLS = 128  # along each side
_CHUNK = 1 << 20  # values that are widened at a time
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
    first: Array, second: Array, names: Sequence[str], largest_at: tuple[int, ...] | None
) -> Content:
    grid = _grid(first, second)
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
            row, column = divmod(int(np.ravel_multi_index(largest_at, first.shape)), grid.size[1])
            panels[2].plot(column, row, "o", ms=12, mfc="none", mec="#1f6fb2", mew=2, clip_on=False)
        panels[0].set_ylabel(_row_meaning(first.ndim))
        for axes in panels:
            axes.set_xlabel(f"dimension {max(first.ndim - 1, 0)}")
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


def _grid(first: Array, second: Array) -> _Grid:
    a, b = (
        tensor.reshape(-1, tensor.shape[-1] if tensor.ndim else 1) for tensor in (first, second)
    )
    rows, columns = a.shape
    down, across = -(-rows // _MOST_CELLS), -(-columns // _MOST_CELLS)
    differences = np.full(a[::down, ::across].shape, _EQUAL)
    height = max(1, _CHUNK // columns)
    for top in range(0, rows, height):
        for left in range(0, columns, _CHUNK):
            part = np.s_[top : top + height, left : left + _CHUNK]
            distance = _distance(a[part], b[part])
            cells = []
            for axis, (start, step) in enumerate(((top, down), (left, across))):
                numbers = np.arange(start, start + distance.shape[axis]) // step
                own, firsts = np.unique(numbers, return_index=True)
                distance = np.maximum.reduceat(distance, firsts, axis)
                cells.append(own)
            place = np.ix_(*cells)
            differences[place] = np.maximum(differences[place], distance)
    x, y = (matrix[::down, ::across].astype(np.float64) for matrix in (a, b))
    return _Grid((rows, columns), (down, across), (x, y), differences)


def _distance(a: Array, b: Array) -> Array:
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        distance: Array = np.abs(x - y)
    distance[np.isnan(distance)] = np.inf
    same = (a == b) & (np.signbit(x) == np.signbit(y))  # large integers round to one float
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
