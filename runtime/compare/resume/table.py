"""The table of a resumed run's state, and what it does to the verdict."""

from dataclasses import dataclass, field, replace

from detlint.runtime.compare.align.processes import pair_ranks
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.report import (
    FROM_TABLE,
    Divergence,
    Evidence,
    Report,
    SetAside,
    StateRow,
)
from detlint.runtime.compare.resume.advice import with_trainers_help
from detlint.runtime.compare.resume.attributes import Attribute, Bearing, attributes
from detlint.runtime.compare.resume.data import POSITION, data_rows
from detlint.runtime.compare.resume.generators import generator_rows
from detlint.runtime.compare.resume.optimizers import optimizer_rows
from detlint.runtime.compare.resume.restarts import Restart, find_restarts
from detlint.runtime.compare.resume.shuffle_buffers import lost_buffer
from detlint.runtime.compare.resume.weights import weight_rows

_MOST_GUESSES = 6
_NO_EFFECT = "it is not restored, but the steps that were compared do not depend on it"
_PARTIAL = (
    "The traces do not hold the whole state at step {}, so optimisers, schedulers and attributes "
    "were compared only by their effects."
)
_OTHER_CAUSE = "it is not restored, and may serve only a log"


@dataclass
class _Table:
    rows: list[StateRow] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def with_state(report: Report, judge: Judge) -> Report:
    """`report` is the comparison of the judge's two runs."""
    found, settings = report.divergence, judge.settings
    moments = {snapshot.moment for run in judge.traces for snapshot in run.facts("state")}
    if settings.scope == "draws" or not (
        settings.step_offset or (found and "restarted" in moments)
    ):
        return report
    pairs = [ranks for ranks in pair_ranks(*judge.traces, settings) if ranks.first and ranks.second]
    restarts = find_restarts(pairs, found.step if found else None)
    if not restarts:
        return _without_overlap(report, judge)
    tables = [_table(restart, restarts, found is not None) for restart in restarts]
    rows = with_trainers_help([row for table in tables for row in table.rows], restarts[0])
    faults = [row for row in rows if row.status != "restored"]
    if not settings.step_offset and all(row.kind == "attribute" for row in faults):
        return report  # a process has read its checkpoint back, and that is not why the runs part
    aside = dict.fromkeys(entry for table in tables for entry in table.set_aside)
    report = replace(report, state=tuple(rows), set_aside=(*report.set_aside, *aside))
    is_whole = all(each.unbroken.snapshot() and each.resumed.snapshot() for each in restarts)
    if settings.step_offset and not is_whole:
        report = replace(report, notes=(*report.notes, _PARTIAL.format(restarts[0].step)))
    if not faults and not is_whole:
        return report
    return _judged(report, restarts[0], faults, is_exact=settings.tolerance is None)


def _without_overlap(report: Report, judge: Judge) -> Report:
    offset = judge.settings.step_offset
    unbroken = judge.traces[offset < 0]
    if report.verdict != "inconclusive" or not 0 < unbroken.step_count == abs(offset):
        return report
    outcome = "One run ends where the other resumes, so they have no step in common."
    note = "Compare with a run that goes on past that checkpoint, or use `detlint verify --resume`."
    return replace(report, outcome=outcome, notes=(*report.notes, note))


def _is_certain(row: StateRow) -> bool:
    return row.status != "restored" and row.evidence is not Evidence.SUSPECTED


def _table(restart: Restart, ranks: list[Restart], results_differ: bool) -> _Table:
    table = _Table([*weight_rows(restart, results_differ), *optimizer_rows(restart)])
    generators = list(generator_rows(restart, ranks))
    table.set_aside += (entry for entry in generators if isinstance(entry, SetAside))
    drawn = [row for row in generators if isinstance(row, StateRow)]
    found = attributes(restart)
    if buffer := lost_buffer(restart, any(row.status == "lost" for row in drawn)):
        # To fill it again has moved the stream's own generator and counters.
        table.rows += (row for row in drawn if row.status != "shifted" or not row.built_at)
        table.rows.append(buffer)
        found = [each for each in found if each.row.variable != buffer.variable]
        found = [replace(a, bearing=Bearing.UNKNOWN) if a.bearing else a for a in found]
    else:
        table.rows += (*drawn, *data_rows(restart, all(row.status == "restored" for row in drawn)))
    _add_attributes(table, found, results_differ)
    if all(row.status == "restored" for row in table.rows):
        table.rows += _other_input(restart, table.rows)
    return table


def _add_attributes(table: _Table, found: list[Attribute], results_differ: bool) -> None:
    """The less there is to explain, the surer an attribute's effect must be for it to get a row."""
    table.rows += (each.row for each in found if each.bearing is Bearing.CERTAIN)
    guesses = sorted((a for a in found if a.bearing > Bearing.CERTAIN), key=lambda a: a.bearing)
    is_explained = any(map(_is_certain, table.rows))
    if not results_differ and not is_explained:
        least, reason = Bearing.DORMANT, _NO_EFFECT
    elif is_explained or any(each.bearing <= Bearing.LIKELY for each in guesses):
        least, reason = Bearing.LIKELY, _OTHER_CAUSE
    else:
        least, reason = Bearing.UNKNOWN, _OTHER_CAUSE
    for number, each in enumerate(guesses):
        if each.bearing <= least and number < _MOST_GUESSES:
            table.rows.append(each.row)
        else:
            table.set_aside.append(SetAside(each.row.name, reason, None))


def _other_input(restart: Restart, rows: list[StateRow]) -> list[StateRow]:
    """With no DataLoader, only the loss shows that the step was given something else."""
    losses = restart.first_losses
    if not losses or any(row.kind == "data" for row in rows) or not restart.unbroken.snapshot():
        return []
    values = " against ".join(f"{loss.numbers[0]:.6g}" for loss in losses if loss.numbers)
    row = restart.row(
        "data",
        POSITION,
        status="lost",
        detail=f"the first loss is {values or 'another'}, though all the state above is restored",
        help="restore what the step is given: an iterator's place, or a hidden state",
        site=losses[1].place,
        evidence=Evidence.SUSPECTED,
    )
    return [row]


def _judged(report: Report, restart: Restart, faults: list[StateRow], is_exact: bool) -> Report:
    found, step, count = report.divergence, restart.step, restart.steps_after
    steps = f"{count:,} step{'s' * (count != 1)} from step {step}"
    # Under a tolerance, a tensor with another hash may still be close enough.
    certain = [row for row in faults if _is_certain(row) and (found or is_exact)]
    if found is None and not certain:
        if report.verdict != "identical" or not (faults or is_exact):
            return report
        if faults:
            outcome = f"The runs agree for {steps}, but some state is not restored."
            return replace(report, verdict="inconclusive", outcome=outcome)
        return replace(
            report, outcome=f"Identical: the resumed run is the unbroken one, for {steps}."
        )
    if found is None:
        outcome = f"The resumed run has other state at step {step}, though no result shows it yet."
    else:
        outcome = f"The resumed run parts at step {max(found.step or 0, step)}."
    if not faults:
        assert found
        return replace(
            report, outcome=f"{outcome} {report.outcome}", divergence=_unexplained(found)
        )
    divergence = _divergence((certain or faults)[0], found, restart)
    return replace(report, verdict="diverged", outcome=outcome, divergence=divergence)


def _divergence(row: StateRow, found: Divergence | None, restart: Restart) -> Divergence:
    return Divergence(
        cause="state-not-restored",
        message=f"{row.name} is {row.status}: {row.detail}.",
        help=row.help,
        process=row.process or restart.unbroken.process.name,
        step=max(found.step or 0, restart.step) if found else restart.step,
        site=row.site or (found.site if found else None),
        origin=row.origin,
        rule="DET511" if row.kind == "generator" else None,
        evidence=row.evidence,
        reason=FROM_TABLE,
    )


def _unexplained(found: Divergence) -> Divergence:
    if found.settled and found.reason != Reason.STATE_NOT_RESUMED.name.lower():
        return found
    return replace(
        found,
        message="all the state that could be seen is restored, and the runs part all the same.",
        help="run `detlint verify` without --resume, to see whether the program repeats itself",
    )
