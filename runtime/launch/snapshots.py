"""`verify --snapshot`: one run against a committed record, and the making of that record."""

import contextlib
import os
import platform
import re
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.compare import observation
from detlint.runtime.compare.report import Report
from detlint.runtime.compare.snapshots.digest import Digest, digest, steady
from detlint.runtime.compare.snapshots.verdict import judge
from detlint.runtime.launch import crashes, repeating, snapshot_history
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress, Verification, verify
from detlint.runtime.store.reader import read_trace
from detlint.runtime.store.snapshot import read_snapshot, snapshot_text, storable
from detlint.runtime.store.trace import Trace


def update(file: Path, plan: Plan, progress: Progress, runner: Runner) -> Report:
    """Only a program that repeats itself is recorded. Other platforms' entries are kept."""
    if file.exists() and file.stat().st_size:
        read_snapshot(file)  # to fail now, and not after the runs
    file.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(file.parent, os.W_OK):
        raise DetlintError(f"{file}: cannot write in its folder")
    report = verify(plan, progress, runner)
    if report.verdict != "identical":
        note = f"{file} was not written: a snapshot needs two runs that are identical."
        return replace(report, notes=(note, *report.notes))
    first, second = (_digest(read_trace(Path(run.trace)), plan) for run in report.runs[:2])
    snapshot = read_snapshot(file) if file.exists() and file.stat().st_size else {}
    before = snapshot_text(snapshot)
    others = sorted(snapshot.keys() - {first.platform})
    snapshot[first.platform] = steady(first.entry, second.entry, plan.settings)
    if (text := snapshot_text(snapshot)) == before:
        return replace(report, outcome=f"{report.outcome} {file} is up to date.")
    _replace_file(file, text)
    notes = [f"The entry for {other} was left as it is." for other in others]
    outcome = f"{report.outcome} Wrote the entry for {first.platform} to {file}."
    return replace(report, outcome=outcome, notes=(*notes, *report.notes))


def check(file: Path, plan: Plan, progress: Progress, runner: Runner) -> Report:
    command = _update_command(file, plan)
    if not file.exists():
        raise DetlintError(f"{file}: no such snapshot; to make it, run: {command}")
    snapshot = read_snapshot(file)
    progress.say(f"Running the program once, to compare it with {file}.")
    verification = Verification(plan, progress, runner)
    trace = verification.run("run1", "run 1", False, plan.options, {})
    if observation.failure(trace):
        return crashes.report([trace], plan.settings, 1)
    run = _digest(trace, plan)
    report = judge(trace, run, snapshot, plan.settings, command)
    if report.divergence is None or not plan.rerun:
        return report
    report = snapshot_history.explained(
        file, report, snapshot[run.platform], plan, progress, runner
    )
    if report.verdict != "diverged" or len(report.runs) > 1:
        return report
    progress.say("Running it again, to see whether it repeats itself.")
    again = verification.run("run2", "run 2", False, plan.options, {})
    unsteady = repeating.failure(trace, again, plan.settings, "this version", report)
    if unsteady and unsteady.divergence and not observation.failure(again):
        search = verification.investigation(unsteady, verification.run, True)
        return replace(unsteady, divergence=search.cause(unsteady.divergence))
    return unsteady or report


def _digest(trace: Trace, plan: Plan) -> Digest:
    found = digest(trace, plan.settings)
    recording = {name: shlex.join(values) for name, values in _recording(plan).items() if values}
    found.entry.run = {"command": storable(shlex.join(_program(plan))), **recording}
    found.entry.run["steps"] = str(trace.step_count)
    found.entry.environment["processor"] = _processor()
    return found


def _recording(plan: Plan) -> dict[str, list[str]]:
    """The options that decide what a run records."""
    options = plan.options
    return {
        "max-steps": [str(options.max_steps)] if options.max_steps else [],
        "every": [str(options.every)] if options.every > 1 or not options.spaced else [],
        "dump": list(options.dump),
    }


def _program(plan: Plan) -> list[str]:
    """As the user typed it, without the interpreter, which each machine has elsewhere."""
    first, *rest = plan.command
    is_ours = os.path.isabs(first) and os.path.basename(first).startswith("python")
    if is_ours and rest and (rest[0] == "-m" or rest[0].endswith(".py")):
        return rest
    return ["--", os.path.basename(first) if is_ours else first, *rest]


def _update_command(file: Path, plan: Plan) -> str:
    options = {"snapshot": [str(file)], **_recording(plan)}
    options["before-each"] = [plan.before_each] if plan.before_each else []
    settings = plan.settings
    options["compare"] = [settings.scope] if settings.scope != "all" else []
    options["ignore-output"] = [pattern.pattern for pattern in settings.ignore_output]
    bounds = asdict(settings.tolerance) if settings.tolerance else {}
    options |= {name: [f"{bound:g}"] for name, bound in bounds.items() if bound}
    words = [word for name, values in options.items() for x in values for word in (f"--{name}", x)]
    return shlex.join(["detlint", "verify", *words, "--update-snapshot", *_program(plan)])


def _processor() -> str:
    """Its maker, by which MKL chooses kernels."""
    with contextlib.suppress(OSError):
        if maker := re.search(r"vendor_id\s*: (\S+)", Path("/proc/cpuinfo").read_text()):
            return maker[1]
    return platform.machine()


def _replace_file(file: Path, text: str) -> None:
    """At once, so that a full disk loses no other platform's entry."""
    target = file.resolve()
    temporary = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        temporary.write_bytes(text.encode())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
