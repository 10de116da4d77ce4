"""matplotlib, kept apart from the user's own use of it: no pyplot, and none of their settings."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from detlint.output.html_report.markup import Markup, shorten, tag
from detlint.output.terminal import printable
from detlint.runtime.store.trace import Array

WIDTH = 10.5  # inches
RUN_COLOURS = ("#1f6fb2", "#d9730d")  # told apart with any kind of colour blindness
ALARM = "#c2255c"
INK, FAINT = "#4a5361", "#e3e7ec"

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",  # text stays text, which the browser has the fonts for
    "svg.hashsalt": "detlint",  # else the identifiers are random
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Segoe UI", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.edgecolor": "#b8c0ca",
    "axes.labelcolor": INK,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "xtick.color": INK,
    "ytick.color": INK,
    "legend.frameon": False,
}


@contextmanager
def new_figure(height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws them
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        yield Figure((WIDTH, height), layout="constrained")


def drawing(figure: Figure, description: str) -> Markup:
    """The figure as inline SVG, in which matplotlib has escaped the text."""
    stream = io.StringIO()
    nothing = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(stream, format="svg", metadata=nothing)
    svg = "<svg" + stream.getvalue().partition("<svg")[2]
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # every figure would have the same ones
    return tag("figure", Markup(svg), role="img", aria_label=description)


def drawable(values: Array) -> Array:
    """Whether each is finite, and small enough for the span of an axis not to overflow."""
    fits: Array = np.abs(values) < 1e300
    return fits


def label(text: str, limit: int = 60) -> str:
    return shorten(printable(text.encode(errors="replace").decode()), limit)


def count_along(axes: Axes, unit: str) -> None:
    axes.set_xlabel(unit)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def mark_parting(axes: Axes, position: float, text: str) -> None:
    axes.axvline(position, color=ALARM, linestyle=(0, (4, 2)), linewidth=1.2, label=text, zorder=5)


def legend_above(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    if labels:
        figure.legend(handles, labels, loc="outside upper right", ncols=len(labels))
