"""The verdict on one run against a snapshot."""

from collections.abc import Iterator
from dataclasses import replace

from detlint.runtime.compare import observation
from detlint.runtime.compare.report import Divergence, Report, SetAside, Side
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.snapshots.differences import NOUNS, Difference, differences
from detlint.runtime.compare.snapshots.digest import VARIES, Digest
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
    doubts, files = _files(run.entry, recorded, settings)
    compared = {name: result.compared[kind] for kind, name in _COUNTED.items()}
    compared["hashes"] = result.compared.total() - sum(compared.values()) + files
    report = replace(
        report,
        compared={name: count for name, count in compared.items() if count},
        notes=tuple(dict.fromkeys(result.notes)),
        set_aside=(
            *dict.fromkeys(result.set_aside),
            *_uncompared_files(run.entry, recorded, settings),
            *run.set_aside,
        ),
    )
    if result.found:
        return _differing(report, result.found, trace.step_count, recorded, update)
    unseen = [f"In this run, {spot}." for spot in observation.blind_spots(trace)]
    if unseen := [*unseen, *unread([trace], settings)]:
        outcome = "What was seen agrees with the snapshot, but not everything was seen."
        return replace(report, outcome=outcome, unobserved=tuple(unseen))
    if doubts:
        advice = f"If that is meant, run: {update}"
        outcome = "What was recorded agrees with the snapshot, but not every written file does."
        return replace(report, outcome=outcome, unobserved=(*doubts, advice))
    if not report.compared:
        return replace(report, outcome="The run and the snapshot share nothing to compare.")
    within = f"Within {settings.tolerance} of" if settings.tolerance else "Identical to"
    return replace(
        report, verdict="identical", outcome=f"{within} the snapshot for {run.platform}."
    )


def _changes(now: Entry, recorded: Entry) -> dict[str, tuple[str | None, str | None]]:
    a, b = ({**entry.run, **entry.environment} for entry in (now, recorded))
    return {key: (a.get(key), b.get(key)) for key in sorted({*a, *b}) if a.get(key) != b.get(key)}


def _files(now: Entry, recorded: Entry, settings: Settings) -> tuple[list[str], int]:
    """A hash cannot tell a result from a time that was rounded alike twice, so it only doubts."""
    if settings.scope == "draws" or settings.tolerance:
        return [], 0
    shared = [p for p, hashed in recorded.files.items() if hashed != VARIES and p in now.files]
    doubts = [
        f"`{path}` differs; if it is no result, excuse it with --ignore-output REGEX."
        for path in shared
        if now.files[path] != recorded.files[path]
    ]
    return doubts, len(shared)


def _uncompared_files(now: Entry, recorded: Entry, settings: Settings) -> Iterator[SetAside]:
    for path in sorted({*now.files, *recorded.files}) if settings.scope != "draws" else ():
        if path not in recorded.files:
            yield SetAside(path, "the snapshot has no file of this name")
        elif path not in now.files:
            yield SetAside(path, "only the snapshot has this file")
        elif recorded.files[path] == VARIES:
            yield SetAside(path, "it varied when the snapshot was made")
        elif settings.tolerance:
            yield SetAside(path, "a tolerance cannot be applied to its hash")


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
    action = f"if the change is meant, run: {update}"
    event = first.event
    sides = (Side.of(event) if event else None, None)
    where = first.spot.process, step, event.place if event else None
    divergence = Divergence("other", message, action, *where, None, sides)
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
