"""The verdict on two SGLang folders, or on one and a trace: only their dumps can be compared."""

from collections.abc import Collection, Sequence
from pathlib import Path

from detlint.runtime.compare import observation
from detlint.runtime.compare.dumps import verdict as dump_verdict
from detlint.runtime.compare.dumps.pairs import Placed, compare_dumps
from detlint.runtime.compare.report import Divergence, Report, Run, Verdict
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.dumps import RecordedDump
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.sglang import SglangDump
from detlint.runtime.store.sharded_dumps import recorded_dump
from detlint.runtime.store.trace import Trace

Stored = Trace | Sequence[SglangDump]


def compare_folders(paths: Sequence[Path], runs: Sequence[Stored], settings: Settings) -> Report:
    # A tag that one folder never uses, as when the two are different programs, cannot pair them.
    tags = set.intersection(*map(_tags, runs))
    offsets = (0, settings.step_offset)
    placed = [_place(run, tags, offset) for run, offset in zip(runs, offsets, strict=True)]
    rows = [] if settings.scope == "draws" else compare_dumps(placed[0], placed[1], settings)
    compared = sum(row.status != "skipped" for row in rows)
    unobserved = [f"`{row.name}` was skipped: {row.note}." for row in rows if row.unreadable]
    for number, run in enumerate(runs, 1):
        if isinstance(run, Trace):
            unobserved += [f"In run {number}, {spot}." for spot in observation.blind_spots(run)]
            unobserved += [f"Run {number} {how}."] if (how := observation.failure(run)) else []
    first = next((row for row in rows if row.differs), None)
    divergence = None
    verdict: Verdict
    if first:
        verdict, outcome = "diverged", dump_verdict.DIFFERENT.format(step=first.step)
        message = f"{dump_verdict.describe(first)} It is the first dump that differs."
        action = dump_verdict.advice(first, settings, "look at what computes it from earlier dumps")
        divergence = Divergence("other", message, action, first.process, first.step, None, None)
    elif unobserved:
        verdict, outcome = "inconclusive", "Not everything could be compared."
    elif not compared:
        wanted = "draw" if settings.scope == "draws" else dump_verdict.wanted(settings)
        verdict, outcome = "inconclusive", f"The runs share no {wanted} to compare."
    else:
        close = any(row.status == "close" for row in rows)
        verdict, outcome = "identical", f"{dump_verdict.agreement(settings, close)}."
    return Report(
        verdict,
        outcome,
        tuple(map(_run, paths, runs, placed)),
        divergence=divergence,
        compared={"dumps": compared} if compared else {},
        unobserved=tuple(unobserved),
        notes=tuple(dump_verdict.selection_notes(settings)),
        tensors=tuple(rows),
        step_offset=settings.step_offset,
    )


def _tags(run: Stored) -> set[str]:
    return set() if isinstance(run, Trace) else {key for dump in run for key, _ in dump.tags}


def _place(run: Stored, tags: Collection[str], offset: int) -> list[Placed]:
    if not isinstance(run, Trace):
        return [_placed(dump.step + offset, dump.rank, dump.name_with(tags), dump) for dump in run]
    events = [event for process in run.processes for event in process.each(process.rows(Kind.DUMP))]
    events.sort(key=lambda event: (event.step, event.process.rank or 0, event["time"]))
    return [
        _placed(e.step + offset, e.process.rank or 0, e.form.name, recorded_dump(e, run.processes))
        for e in events
    ]


def _placed(step: int, rank: int, name: str, dump: SglangDump | RecordedDump) -> Placed:
    return Placed(dump, name, step, f"rank{rank}", (step, rank))


def _run(path: Path, run: Stored, dumps: list[Placed]) -> Run:
    if isinstance(run, Trace):
        return Run(str(path), run.exit_code, run.draw_count, run.step_count, None)
    return Run(str(path), None, 0, len({dump.step for dump in dumps}), None)
