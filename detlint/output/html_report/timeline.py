"""When each process drew from each generator. Draws are counted into bins, however many."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes

from detlint.output.html_report import plotting
from detlint.output.html_report.markup import Content, note, section
from detlint.output.html_report.runs import Parting, ShownRun
from detlint.runtime.store import streaming
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Array, Process

_MOST_BINS = 120
_MOST_LANES = 16
_SEEDINGS = (Kind.SEED, Kind.RESEED, Kind.RESTORE)
_BAR, _GAP = 0.36, 0.015  # of a lane's height

_Key = tuple[str, str]  # a process's name, and a generator's label


@dataclass(frozen=True)
class _Scale:
    """Steps; or, for a program that takes none, the number of a draw within its process."""

    in_steps: bool
    width: int
    bins: int

    @classmethod
    def of(cls, runs: Sequence[ShownRun]) -> "_Scale":
        in_steps = all(run.trace.step_count for run in runs)
        if in_steps:
            length = max(run.trace.step_count + run.offset for run in runs) + 1
        else:
            length = max(p.draw_count for run in runs for p in run.trace.processes)
        width = -(-length // _MOST_BINS)
        return cls(in_steps, width, -(-length // width))

    def blocks(self, process: Process, offset: int) -> Iterator[tuple[Array, Array]]:
        """Each block of the process's records, with their positions."""
        made = 0
        for _, block, steps in streaming.blocks_with_steps(process):
            if self.in_steps:
                yield block, steps + offset
            else:
                counts = np.where(streaming.is_draw(block), block["count"], 0).astype(np.int64)
                yield block, made + np.cumsum(counts) - counts
                made += int(counts.sum())

    def tally(self, positions: Array, counts: Array) -> Array:
        if self.in_steps:
            bins = np.minimum(positions // self.width, self.bins - 1)
            return np.bincount(bins, counts, self.bins)
        # One record may stand for a long row of scalar draws, which then spans several bins.
        ends = np.cumsum(counts, dtype=np.int64)
        known = np.column_stack([positions, positions + counts]).ravel()
        totals = np.column_stack([ends - counts, ends]).ravel()
        return np.diff(np.interp(np.arange(self.bins + 1) * self.width, known, totals))


@dataclass
class _Lane:
    """For each run, what falls into each bin."""

    draws: Array
    seedings: Array = field(init=False)

    def __post_init__(self) -> None:
        self.seedings = np.zeros(self.draws.shape, bool)


def timeline_section(runs: Sequence[ShownRun], parting: Parting | None) -> Content:
    if not any(run.trace.draw_count for run in runs):
        return None
    scale = _Scale.of(runs)
    lanes = _fewer(_lanes(runs, scale), parting.process if parting else None)
    with plotting.new_figure(0.9 + len(lanes) * (0.3 + 0.2 * len(runs))) as figure:
        axes = figure.subplots()
        _draw(axes, lanes, runs, scale)
        if parting and (position := _position(parting, scale)) is not None:
            plotting.mark_parting(axes, position, "the runs part")
        plotting.count_along(axes, "step" if scale.in_steps else "draw, within its process")
        plotting.legend_above(figure, axes)
        chart = plotting.drawing(figure, "The draws of each process and generator")
    unit = "step" if scale.in_steps else "draw"
    span = f"one {unit}" if scale.width == 1 else f"{scale.width:,} {unit}s"
    remarks = [f"A bar covers {span}. Its height is the number of draws, on its lane's log scale."]
    if scale.in_steps and any("/" in name for name, _ in lanes):
        remarks.append("Workers run ahead, so timing decides which step their draws fall in.")
    return section("timeline", "Draws by process and generator", chart, note(" ".join(remarks)))


def _position(parting: Parting, scale: _Scale) -> int | None:
    if scale.in_steps:
        return parting.step
    event = parting.events[0] or parting.events[1]
    if event is None:
        return None
    for block, positions in scale.blocks(event.process, 0):
        if len(at := np.flatnonzero(block["time"] == np.uint64(event["time"]))):
            return int(positions[at[0]])
    return None


def _lanes(runs: Sequence[ShownRun], scale: _Scale) -> dict[_Key, _Lane]:
    lanes: dict[_Key, _Lane] = defaultdict(lambda: _Lane(np.zeros((len(runs), scale.bins))))
    for run in runs:
        for process in run.trace.processes:
            names = sorted({form.name for form in process.forms})
            numbers = {name: number for number, name in enumerate(names)}
            by_form = np.array([numbers[form.name] for form in process.forms], np.int32)
            for block, positions in scale.blocks(process, run.offset):
                labels, drawn = by_form[block["form"]], streaming.is_draw(block)
                seeds = streaming.is_among(block, _SEEDINGS) & streaming.in_foreground(block)
                for label in np.flatnonzero(np.bincount(labels[drawn | seeds])):
                    lane, own = lanes[process.name, names[label]], labels == label
                    if (counts := block["count"][own & drawn]).size:
                        lane.draws[run.side] += scale.tally(positions[own & drawn], counts)
                    seeded = np.minimum(positions[own & seeds] // scale.width, scale.bins - 1)
                    lane.seedings[run.side, seeded] = True
    for lane in lanes.values():  # a fork seeds generators that it never draws from
        lane.seedings[~lane.draws.any(axis=1)] = False
    return {key: lane for key, lane in lanes.items() if lane.draws.any()}


def _fewer(lanes: dict[_Key, _Lane], parting_process: str | None) -> dict[_Key, _Lane]:
    """Keeps the lanes where the runs part and the busiest, and adds the others together."""
    ranked = sorted(
        lanes, key=lambda key: (key[0] != parting_process, -lanes[key].draws.sum(), key)
    )
    room = _MOST_LANES - (len(lanes) > _MOST_LANES)
    kept = {key: lanes[key] for key in sorted(ranked[:room], key=_natural_order)}
    if others := ranked[room:]:
        total = np.sum([lanes[key].draws for key in others], axis=0)
        kept[f"{len(others):,} other lanes", "added together"] = _Lane(total)
    return kept


def _natural_order(key: _Key) -> tuple[list[tuple[int, str]], str]:
    """rank2 before rank10."""
    return [(len(part), part) for part in key[0].split("/")], key[1]


def _draw(axes: Axes, lanes: dict[_Key, _Lane], runs: Sequence[ShownRun], scale: _Scale) -> None:
    """Each lane has a base line, with the first run's bars above it and the second's below."""
    edges = np.arange(scale.bins + 1) * scale.width - 0.5
    lift, stretch = (0.0, 1) if len(runs) == 2 else (_BAR, 2)
    marks: list[tuple[float, float]] = []
    for index, lane in enumerate(lanes.values()):
        heights = np.log1p(lane.draws) / np.log1p(lane.draws.max()) * _BAR * stretch
        axes.axhline(index + lift, color=plotting.FAINT, linewidth=0.8, zorder=0)
        for run in runs:
            direction = 1 if run.side else -1  # the axis points down
            base = index + lift + direction * _GAP
            axes.stairs(
                base + direction * heights[run.side],
                edges,
                baseline=base,
                fill=True,
                color=plotting.RUN_COLOURS[run.side],
                alpha=0.8,
                linewidth=0,
                label=run.name if run.name and not index else None,
            )
            middles = edges[:-1][lane.seedings[run.side]] + scale.width / 2
            marks += [(middle, base + direction * 0.09) for middle in middles]
    if marks:
        axes.plot(*zip(*marks, strict=True), "D", ms=3.5, mfc="white", mec="#1c2430", mew=0.8)
        axes.lines[-1].set_label("seeded or restored")
    names = [f"{plotting.label(name, 32)}\n{plotting.label(kind, 32)}" for name, kind in lanes]
    axes.set_yticks(range(len(lanes)), names)
    axes.set(xlim=(edges[0], edges[-1]), ylim=(len(lanes) - 0.5, -0.5))
    totals = axes.secondary_yaxis("right")
    counts = ["\n".join(f"{n:,.0f}" for n in lane.draws.sum(axis=1)) for lane in lanes.values()]
    totals.set_ticks(range(len(lanes)), counts)
    totals.set_ylabel("draws")
    for side, own in (("left", axes), ("right", totals)):
        own.tick_params(axis="y", length=0)
        own.spines[side].set_visible(False)
