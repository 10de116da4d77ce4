"""The verdict on one run against a snapshot."""

from dataclasses import replace

from detlint.runtime.compare import observation
from detlint.runtime.compare.report import Divergence, Report, Side
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.snapshots.differences import NOUNS, Difference, differences
from detlint.runtime.compare.snapshots.digest import Digest
from detlint.runtime.compare.snapshots.texts import compare_texts
from detlint.runtime.compare.verdict import run_of, unread
from detlint.runtime.store.snapshot import Entry, Snapshot, first_step
from detlint.runtime.store.trace import Trace

# One platform rounds otherwise when these differ, whatever the code says.
_ROUNDING = ("threads", "processor", "platform", "MKL_CBWR")
_RECORDING = ("max-steps", "every", "dump")
_COUNTED = {"loss": "losses", "read": "readbacks"}


def judge(trace: Trace, run: Digest, snapshot: Snapshot, settings: Settings, update: str) -> Report:
    """`update` is the command that makes this run the record."""
    report = Report("inconclusive", "", (run_of(trace),))
    recorded = snapshot.get(run.platform)
    if recorded is None:
        known = [f"It has one for {platform}." for platform in sorted(snapshot)]
        outcome = f"The snapshot has no entry for {run.platform}, and rounding differs by platform."
        return replace(report, outcome=outcome, unobserved=(*known, f"To add it, run: {update}"))
    report = replace(report, environment=_changes(run.entry, recorded))
    if others := [f"--{name}" for name in _RECORDING if name in report.environment]:
        outcome = f"The snapshot was recorded with another {' and '.join(others)}."
        return replace(report, outcome=outcome, unobserved=(f"To replace it, run: {update}",))
    if "hash" in report.environment and trace.processes:
        outcome = "The snapshot was made with another hash; install xxhash for both runs."
        return replace(report, outcome=outcome)
    result = differences(run, recorded, settings)
    texts = compare_texts(run, recorded, settings)
    compared = {name: result.compared[kind] for kind, name in _COUNTED.items()}
    compared["hashes"] = result.compared.total() - sum(compared.values()) + texts.files
    compared["labelled numbers"] = texts.numbers
    report = replace(
        report,
        compared={name: count for name, count in compared.items() if count},
        notes=tuple(dict.fromkeys(result.notes)),
        set_aside=(*dict.fromkeys(result.set_aside), *texts.set_aside, *run.set_aside),
    )
    if result.found:
        return _differing(report, result.found, trace.step_count, recorded, update)
    if texts.in_data:
        message, place = texts.in_data[0]
        found = Divergence("other", message, _if_meant(update), "", None, place, None)
        return _diverged(report, "A written file differs from the snapshot's.", found)
    unseen = [f"In this run, {spot}." for spot in observation.blind_spots(trace)]
    if unseen := [*unseen, *unread([trace], settings)]:
        outcome = "What was seen agrees with the snapshot, but not everything was seen."
        return replace(report, outcome=outcome, unobserved=tuple(unseen))
    if texts.doubts:
        advice = f"If that is meant, run: {update}"
        outcome = "What was recorded agrees with the snapshot, but not all of its text does."
        return replace(report, outcome=outcome, unobserved=(*texts.doubts, advice))
    if not report.compared:
        return replace(report, outcome="The run and the snapshot share nothing to compare.")
    within = f"Within {settings.tolerance} of" if settings.tolerance else "Identical to"
    return replace(
        report, verdict="identical", outcome=f"{within} the snapshot for {run.platform}."
    )


def gives(run: Digest, recorded: Entry, settings: Settings) -> bool:
    """Whether nothing in the run would make it diverge from the entry."""
    in_data = compare_texts(run, recorded, settings).in_data
    return not in_data and not differences(run, recorded, settings).found


def _changes(now: Entry, recorded: Entry) -> dict[str, tuple[str | None, str | None]]:
    a, b = ({**entry.run, **entry.environment} for entry in (now, recorded))
    return {key: (a.get(key), b.get(key)) for key in sorted({*a, *b}) if a.get(key) != b.get(key)}


def _if_meant(update: str) -> str:
    return f"if the change is meant, run: {update}"


def _differing(
    report: Report, found: list[Difference], steps: int, recorded: Entry, update: str
) -> Report:
    first = found[0]
    # The first numbers say most, and what differs before them says where to look.
    shown = next((d for d in found if isinstance(d.now, float) and d.recorded is not None), first)
    results = [difference for difference in found if difference.spot.kind != "draws"]
    lead = (results or found)[0]
    step = first_step(first.spot.span)
    outcome = f"The {NOUNS[lead.spot.kind]} differ from the snapshot's at {_when(lead)}."
    if not results and report.compared.get("losses"):
        outcome = "Draws differ, yet the results agree with the snapshot."
    message = _sentence(first) + ("" if shown is first else f"; {_sentence(shown)}") + "."
    if (then := recorded.run.get("steps", "")) not in ("", str(steps)):
        message = f"this run takes {steps:,} steps, and the snapshot has {then}; {message}"
    event = first.event
    sides = (Side.of(event) if event else None, None)
    where = first.spot.process, step, event.place if event else None
    divergence = Divergence("other", message, _if_meant(update), *where, None, sides)
    return _diverged(report, outcome, divergence)


def _diverged(report: Report, outcome: str, divergence: Divergence) -> Report:
    if rounding := [name for name in _ROUNDING if name in report.environment]:
        outcome += f" So does the machine ({', '.join(rounding)}), which may be all there is to it."
        return replace(report, outcome=outcome, divergence=divergence)
    return replace(report, verdict="diverged", outcome=outcome, divergence=divergence)


def _when(difference: Difference) -> str:
    span = difference.spot.span
    return f"steps {span.replace('-', ' to ')}" if "-" in span else f"step {span}"


def _sentence(difference: Difference) -> str:
    kind, now, recorded = difference.spot.kind, difference.now, difference.recorded
    if now is None or recorded is None:
        holder = "the snapshot" if now is None else "this run"
        return f"only {holder} has these {NOUNS[kind]} at {_when(difference)}"
    if isinstance(now, float) and isinstance(recorded, float):
        what = "the loss" if kind == "loss" else "a value read back"
        return f"{what} at {_when(difference)} is {now!r}, and {recorded!r} in the snapshot"
    return f"the {NOUNS[kind]} at {_when(difference)} have another hash"
