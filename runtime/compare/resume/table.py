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
from detlint.runtime.compare.resume.attributes import Bearing, attributes
from detlint.runtime.compare.resume.data import POSITION, data_rows
from detlint.runtime.compare.resume.generators import generator_rows
from detlint.runtime.compare.resume.optimizers import optimizer_rows
from detlint.runtime.compare.resume.restarts import Restart, find_restarts
from detlint.runtime.compare.resume.shuffle_buffers import BUFFER, lost_buffer
from detlint.runtime.compare.resume.weights import weight_rows

_MOST_GUESSES = 6
_NO_EFFECT = "it is not restored, but the steps that were compared do not depend on it"
_OTHER_CAUSE = "it is not restored, and may serve only a log"


@dataclass
class _Table:
    rows: list[StateRow] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)


def with_state(report: Report, judge: Judge) -> Report:
    """`report` is the comparison of the judge's two runs."""
    found, settings = report.divergence, judge.settings
    restarts_itself = any(
        x.moment == "restarted" for run in judge.traces for x in run.facts("state")
    )
    if settings.scope == "draws" or not (settings.step_offset or (found and restarts_itself)):
        return report
    pairs = [ranks for ranks in pair_ranks(*judge.traces, settings) if ranks.first and ranks.second]
    restarts = find_restarts(pairs, found.step if found else None)
    if not restarts:
        return report
    tables = [_table(restart, restarts, found is not None) for restart in restarts]
    rows = with_trainers_help([row for table in tables for row in table.rows], restarts[0])
    faults = [row for row in rows if row.status != "restored"]
    if not report.step_offset and not any(map(_is_certain, faults)):
        return report  # a process has read its checkpoint back, and that is not why the runs part
    aside = dict.fromkeys(entry for table in tables for entry in table.set_aside)
    report = replace(report, state=tuple(rows), set_aside=(*report.set_aside, *aside))
    if report.step_offset and not all(
        r.unbroken.snapshot() and r.resumed.snapshot() for r in restarts
    ):
        note = (
            f"The traces do not hold the whole state at step {restarts[0].step}, so optimisers, "
            "schedulers and attributes were compared only by their effects."
        )
        report = replace(report, notes=(*report.notes, note))
        if not faults:
            return report
    return _judged(report, restarts[0], faults, is_exact=settings.tolerance is None)


def _is_certain(row: StateRow) -> bool:
    return row.evidence is not Evidence.SUSPECTED or row.name == BUFFER


def _table(restart: Restart, ranks: list[Restart], results_differ: bool) -> _Table:
    table = _Table([*weight_rows(restart), *optimizer_rows(restart)])
    generators = list(generator_rows(restart, ranks))
    drawn = [row for row in generators if isinstance(row, StateRow)]
    if buffer := lost_buffer(restart):  # to fill it again has moved the stream's own generator
        data, drawn = (
            [buffer],
            [row for row in drawn if row.status != "shifted" or not row.built_at],
        )
    else:
        data = list(data_rows(restart, all(row.status == "restored" for row in drawn)))
    table.rows += (*drawn, *data)
    table.set_aside += (entry for entry in generators if isinstance(entry, SetAside))
    found = [
        a
        for a in attributes(restart)
        if not buffer or a.row.variable != buffer.variable or a.row.status == "restored"
    ]
    table.rows += (each.row for each in found if each.bearing is Bearing.CERTAIN)
    is_explained = any(row.status != "restored" and _is_certain(row) for row in table.rows)
    shown = (
        Bearing.LIKELY if is_explained else Bearing.UNKNOWN if results_differ else Bearing.DORMANT
    )
    guesses = sorted(
        (a for a in found if a.bearing is not Bearing.CERTAIN), key=lambda a: a.bearing
    )
    if any(each.bearing <= Bearing.LIKELY for each in guesses):
        shown = min(shown, Bearing.LIKELY)
    for number, each in enumerate(guesses):
        if each.bearing <= shown and number < _MOST_GUESSES:
            table.rows.append(each.row)
        else:
            reason = _OTHER_CAUSE if results_differ or is_explained else _NO_EFFECT
            table.set_aside.append(SetAside(each.row.name, reason, None))
    if not results_differ and not is_explained:  # such as a mode that changes nothing
        table.rows = [r for r in table.rows if not r.name.endswith(".training")]
    if not any(row.status != "restored" for row in table.rows):
        table.rows += _other_input(restart, table.rows)
    return table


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
        help="restore whatever chooses the next batch, such as an iterator's place",
        site=losses[1].place,
        evidence=Evidence.SUSPECTED,
    )
    return [row]


def _judged(report: Report, restart: Restart, faults: list[StateRow], is_exact: bool) -> Report:
    found, step, count = report.divergence, restart.step, restart.steps_after
    steps = f"{count:,} steps" if count > 1 else "step"
    certain = [row for row in faults if _is_certain(row)]
    if found is None and not is_exact:
        return report  # the user has said how close is close enough
    if found is None and not certain:
        if report.verdict != "identical":
            return report
        if faults:
            outcome = (
                f"The next {steps} after step {step}'s checkpoint agree, but some state is lost."
            )
            return replace(report, verdict="inconclusive", outcome=outcome)
        outcome = f"The resumed run is the same as the unbroken one, for {steps} from step {step}."
        return replace(report, outcome=outcome)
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
    if found.reason != Reason.STATE_NOT_RESUMED.name.lower():
        return found
    return replace(
        found,
        message="all the state that could be seen is restored, and the runs part all the same.",
        help="run `detlint verify` without --resume, to see whether the program repeats itself",
    )
