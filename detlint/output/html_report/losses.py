"""The loss curves, and the distance between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from detlint.output.html_report import plotting
from detlint.output.html_report.markup import Content, note, section
from detlint.output.html_report.runs import Parting, ShownRun
from detlint.output.terminal import plural
from detlint.runtime.store.layout import UNKNOWN, Kind, Place
from detlint.runtime.store.trace import Array, Process

_MOST_CURVES = 3
_MOST_BUCKETS = 500
_MOST_DOTS = 60


@dataclass(frozen=True)
class _Curve:
    """What one line of code took the gradient of, averaged over each step."""

    place: Place | None
    steps: Array
    values: Array


def loss_section(runs: Sequence[ShownRun], parting: Parting | None) -> Content:
    trainers = [(run, process) for run in runs if (process := _trainer(run, parting))]
    curves = [(run, _curves(process, run.offset)) for run, process in trainers]
    count = max((len(own) for _, own in curves), default=0)
    if not count:
        return None
    panels = [
        [(run, own[index]) for run, own in curves if index < len(own)]
        for index in range(min(count, _MOST_CURVES))
    ]
    gaps = [_gap(*(curve for _, curve in panel)) if len(panel) == 2 else None for panel in panels]
    heights = [height for gap in gaps for height in ((2.4, 1.1) if gap else (2.4,))]
    with plotting.new_figure(sum(heights) + 0.6) as figure:
        grid = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
        free = iter(grid[:, 0])
        for panel, gap in zip(panels, gaps, strict=True):
            _draw_curves(next(free), panel)
            if gap:
                _draw_gap(next(free), gap)
        for axes in figure.axes:
            axes.grid(axis="y")
            if parting and parting.step is not None:
                plotting.mark_parting(axes, parting.step, f"the runs part at step {parting.step:,}")
        plotting.count_along(figure.axes[-1], "step")
        plotting.legend_above(figure, figure.axes[0])
        chart = plotting.drawing(figure, "The loss at each step")
    names = " and ".join(dict.fromkeys(process.name for _, process in trainers))
    remarks = [f"The value given to each backward pass in {names}, averaged over its step."]
    if any(len(panel) == 2 for panel in panels) and not any(gaps):
        remarks.append("The curves are equal wherever both have a number.")
    if any(gap and not np.isfinite(gap.values).all() for gap in gaps):
        remarks.append("The difference is not drawn where it is zero.")
    if count > _MOST_CURVES:
        remarks.append(f"Not drawn: the losses of {plural(count - _MOST_CURVES, 'more line')}.")
    return section("losses", "Loss", chart, note(" ".join(remarks)))


def _loss_rows(process: Process) -> Array:
    rows = process.rows(Kind.LOSS)
    single = process.by_form(rows, lambda form: all(size == 1 for size in form.shape))
    return rows.compress(single & (process.events["value"][rows] != UNKNOWN))


def _trainer(run: ShownRun, parting: Parting | None) -> Process | None:
    """Of the processes with a loss, the one where the runs part, or else the first by name."""
    leader = parting.process.partition("/")[0] if parting else None
    found = [process for process in run.trace.processes if len(_loss_rows(process))]
    return min(found, key=lambda p: (p.leader.name != leader, len(p.name), p.name), default=None)


def _curves(process: Process, offset: int) -> list[_Curve]:
    rows = _loss_rows(process)
    sites = process.events["site"][rows]
    by_place: dict[Place | None, list[int]] = {}
    for site in sites[np.sort(np.unique(sites, return_index=True)[1])]:
        by_place.setdefault(process.sites[site].place, []).append(site)
    curves = []
    for place, own_sites in by_place.items():
        own = rows[np.isin(sites, own_sites)]
        steps, groups = np.unique(process.steps(own), return_inverse=True)
        sums = np.bincount(groups, process.events["before"][own].view("<f8"))
        curves.append(_Curve(place, steps + offset, sums / np.bincount(groups)))
    return curves


def _gap(first: _Curve, second: _Curve) -> _Curve | None:
    """The powers of ten of the differences: rounding and a wrong batch are many apart."""
    steps, a, b = np.intersect1d(first.steps, second.steps, return_indices=True)
    with np.errstate(all="ignore"):
        powers = np.log10(np.abs(first.values[a] - second.values[b]))
    return _Curve(None, steps, powers) if np.isfinite(powers).any() else None


def _thinned(curve: _Curve) -> tuple[Array, Array]:
    """The least and the greatest value of each stretch, so that no spike is lost."""
    values = np.where(plotting.drawable(curve.values), curve.values, np.nan)
    if len(values) <= 2 * _MOST_BUCKETS:
        return curve.steps, values
    starts = np.linspace(0, len(values), _MOST_BUCKETS, endpoint=False).astype(np.int64)
    extremes = [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
    return np.repeat(curve.steps[starts], 2), np.column_stack(extremes).ravel()


def _draw_curves(axes: Axes, panel: list[tuple[ShownRun, _Curve]]) -> None:
    for run, curve in panel:
        colour = plotting.RUN_COLOURS[run.side]
        # The first is the wider, so that it still shows beneath an equal second.
        width = 3.0 if len(panel) == 2 and not run.side else 1.4
        dots = "o" if len(curve.steps) <= _MOST_DOTS else ""
        style = {"color": colour, "linewidth": width, "marker": dots, "markersize": width + 2}
        axes.plot(*_thinned(curve), label=run.name or None, **style)  # type: ignore[arg-type]
        broken = curve.steps[~np.isfinite(curve.values)]
        if len(broken):
            text = f"{run.name} first not finite at step {broken[0]:,}".strip()
            axes.axvline(broken[0], color=colour, linestyle=":", label=text)
    place = panel[0][1].place
    axes.set_title(plotting.label(f"{place}  {place.text}", 110) if place else "")
    axes.set_ylabel("loss")


def _draw_gap(axes: Axes, gap: _Curve) -> None:
    dots = "o" if np.isfinite(gap.values).sum() <= _MOST_DOTS else ""
    axes.plot(*_thinned(gap), color=plotting.ALARM, linewidth=1.2, marker=dots, markersize=3)
    powers = gap.values[np.isfinite(gap.values)]
    axes.set_ylim(np.floor(powers.min()) - 0.1, np.ceil(powers.max()) + 0.1)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda power, _: f"1e{round(power)}"))
    axes.set_ylabel("difference")
