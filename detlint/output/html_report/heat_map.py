"""A picture of two tensors and of where they differ, of a bounded size however large they are."""

from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from detlint.output.html_report import plotting
from detlint.output.html_report.markup import Content, note
from detlint.runtime.store.trace import Array

_MOST_CELLS = 128  # along each side
_CHUNK = 1 << 20  # values that are widened at a time
_LARGEST = 1e300  # past this, the span of a colour scale overflows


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
        scale = _balanced(np.concatenate([sample.ravel() for sample in grid.samples]))
        for axes, sample, name in zip(panels, grid.samples, names, strict=False):
            image = _show(axes, grid, sample, name, _colours("BrBG"), scale)
        figure.colorbar(image, ax=panels[:2], fraction=0.04, pad=0.02)
        top = np.max(grid.differences, where=grid.differences < _LARGEST, initial=0)
        colours = _colours("YlOrRd").with_extremes(under="white")
        marked = np.where(grid.differences == 0, -(top or 1), grid.differences)
        image = _show(panels[2], grid, marked, "difference", colours, Normalize(0, top or 1))
        figure.colorbar(image, ax=panels[2], fraction=0.08, pad=0.04)
        if largest_at:
            row, column = divmod(int(np.ravel_multi_index(largest_at, first.shape)), grid.size[1])
            panels[2].plot(column, row, "o", ms=12, mfc="none", mec="#1f6fb2", mew=2, clip_on=False)
        panels[0].set_ylabel(_row_meaning(first.ndim))
        for axes in panels:
            axes.set_xlabel(f"dimension {max(first.ndim - 1, 0)}")
        chart = plotting.drawing(figure, "Both tensors, and where they differ")
    remarks = ["In the difference, white is equal and the ring marks the largest."]
    if not all(np.all(np.abs(cells) < _LARGEST) for cells in (*grid.samples, grid.differences)):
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
    differences = np.zeros(a[::down, ::across].shape)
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
    x, y = (matrix[::down, ::across].real.astype(np.float64) for matrix in (a, b))
    return _Grid((rows, columns), (down, across), (x, y), differences)


def _distance(a: Array, b: Array) -> Array:
    wide = np.result_type(a, b, np.float64)
    with np.errstate(all="ignore"):
        distance: Array = np.abs(a.astype(wide) - b.astype(wide))
    distance[np.isnan(distance)] = np.inf
    distance[distance == 0] = np.finfo(np.float64).tiny  # large integers round to one float
    distance[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return distance


def _balanced(values: Array) -> Normalize:
    sizes = np.abs(values)
    reach = np.max(sizes, where=sizes < _LARGEST, initial=0) or 1
    return Normalize(-reach, reach)


def _colours(name: str) -> Colormap:
    return matplotlib.colormaps[name].with_extremes(bad="black")


def _show(
    axes: Axes, grid: _Grid, cells: Array, title: str, colours: Colormap, scale: Normalize
) -> AxesImage:
    bottom, right = (n * size - 0.5 for n, size in zip(cells.shape, grid.block, strict=True))
    image = axes.imshow(
        np.ma.masked_where(~(np.abs(cells) < _LARGEST), cells),
        colours,
        scale,
        aspect="auto",
        interpolation="none",
        extent=(-0.5, right, bottom, -0.5),
    )
    axes.set_title(title)
    axes.spines[:].set_visible(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axis.set_major_formatter("{x:,.0f}")
    return image


def _row_meaning(dimensions: int) -> str:
    if dimensions > 2:
        return f"dimensions 0 to {dimensions - 2}, flattened"
    return "dimension 0" if dimensions == 2 else ""
