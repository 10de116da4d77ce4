"""`verify --resume`: a run that saves and goes on for a few steps, and a run that resumes it."""

import os
from dataclasses import replace

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.report import FROM_TABLE, Divergence, Report, StateRow
from detlint.runtime.compare.resume.offsets import reads_at_start, resumed_step
from detlint.runtime.compare.resume.restarts import reads_from
from detlint.runtime.compare.settings import Settings
from detlint.runtime.launch import crashes
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress, Verification, fresh_folder
from detlint.runtime.store.layout import RUN_FOLDER_VARIABLE, Kind
from detlint.runtime.store.state_facts import ENDED_BEFORE_SAVE, IN_THREAD, KEPT_CHECKPOINT, Action
from detlint.runtime.store.trace import Trace

STEPS_AFTER = 5
_SAVERS = "torch.save, safetensors or torch.distributed.checkpoint"


def verify_resume(plan: Plan, progress: Progress, runner: Runner) -> Report:
    """`plan.against` is the resume command, and `plan.options.stop_at` the earliest step."""
    progress.say("Running the program to just past a checkpoint, and then resuming from it.")
    settings = replace(plan.settings, scope="results")
    runs = Verification(replace(plan, before_each=None), progress, runner)
    Verification(plan, progress, runner).reset()
    # Both runs have one folder, or the second would not find a checkpoint that is beneath it.
    folder = {RUN_FOLDER_VARIABLE: fresh_folder(plan.folder, "resume")}
    options = plan.options._replace(
        stop_at=plan.options.stop_at or 1,
        spaced=False,  # each run counts its steps from zero
        steps_after=None if plan.options.max_steps else STEPS_AFTER,
    )
    try:
        first = runs.run("run1", "the unbroken run", False, options, folder)
        if observation.failure(first):
            return crashes.report([first], settings, planned=2)
        step = min(first.facts(KEPT_CHECKPOINT), default=first.step_count)
        if step >= first.step_count:
            return _no_checkpoint(first, options.stop_at or 1)
        options = options._replace(stop_at=None, resumes=True, max_steps=_steps_left(first, step))
        second = runs.run("run2", "the resumed run", True, options, folder)
    finally:
        _remove_if_empty(folder[RUN_FOLDER_VARIABLE])
    return _compared(first, second, step, settings)


def _remove_if_empty(folder: str) -> None:
    if os.path.isdir(folder) and not os.listdir(folder):
        os.rmdir(folder)


def _steps_left(first: Trace, step: int) -> int:
    """If the first run came to its own end, the second may too, or show that it goes further."""
    was_ended = first.facts("limit") or first.facts(ENDED_BEFORE_SAVE)
    return first.step_count - step + (not was_ended)


def _compared(first: Trace, second: Trace, step: int, settings: Settings) -> Report:
    runs = verdict.run_of(first), verdict.run_of(second)
    if how := observation.failure(second):
        notes = (*crashes.last_words(second, 2), _left(first))
        return Report("inconclusive", f"The resume command {how}.", runs, notes=notes)
    if not second.step_count:
        outcome = (
            f"The resume command takes no step, where the unbroken run goes on at step {step}."
        )
        return Report("inconclusive", outcome, runs, notes=(_left(first),))
    found = resumed_step(first, second, settings)
    if found <= 0 and not _reads_what_was_left(first, second):
        return _loads_nothing(first, second, step)
    offset = found if 0 < found < first.step_count and _saves_at(first, found) else step
    report = verdict.compare_runs([first, second], replace(settings, step_offset=offset))
    if offset != step:
        note = f"The resume command reads the checkpoint of step {offset}, not that of step {step}."
        report = replace(report, notes=(note, *report.notes))
    return replace(report, leftovers=())


def _checkpoints(trace: Trace) -> list[tuple[int, Action]]:
    return sorted(
        (
            (int(process.step_ends.searchsorted(save.row)), save)
            for process in trace.processes
            for save in process.facts.get("checkpoint", [])
        ),
        key=lambda found: found[0],
    )


def _saves_at(trace: Trace, step: int) -> bool:
    """A thread may get to its save some steps after the weights were copied for it."""
    return any(step == at or save.subject == IN_THREAD for at, save in _checkpoints(trace))


def _left(first: Trace) -> str:
    outputs = first.launches[0].outputs
    files = [f.path for f in outputs.files if not f.is_log] if outputs else []
    more = f" and {len(files) - 6} more" if len(files) > 6 else ""
    return f"Run 1 left {', '.join(f'`{path}`' for path in files[:6]) or 'no file'}{more}."


def _reads_what_was_left(first: Trace, second: Trace) -> bool:
    if any(reads_from(read, first.launches[0]) for read in reads_at_start(second)):
        return True
    loads = any(len(process.rows(Kind.LOADED)) for process in second.processes)
    return loads and bool(second.facts("leftover"))


def _no_checkpoint(first: Trace, stop_at: int) -> Report:
    saves, steps = _checkpoints(first), first.step_count
    at_limit = "; raise --max-steps" if first.facts("limit") else ""
    if not steps:
        outcome = "The program takes no training step, so there is nothing to resume."
        note = "A step is an optimiser's, a backward pass, or a call of `detlint.step()`."
    elif not saves:
        outcome = f"The program saves no checkpoint in its {steps:,} steps."
        note = f"Give it the options that make it save its weights early, with {_SAVERS}{at_limit}."
    elif saves[-1][0] < stop_at:
        outcome = f"The program saves no checkpoint at or after step {stop_at:,}."
        note = f"Its last is at step {saves[-1][0]:,} ({saves[-1][1].place}); lower --stop-at."
    elif saves[-1][0] >= steps:
        outcome = f"The program saves only after its last step ({saves[-1][1].place})."
        note = f"No step is left to compare: make it save sooner, or train for longer{at_limit}."
    else:
        outcome = f"The program's checkpoints ({saves[-1][1].place}) never reach a file."
        note = "To compare a program that restarts itself from memory, use --against."
    return Report("inconclusive", outcome, (verdict.run_of(first),), notes=(note,))


def _loads_nothing(first: Trace, second: Trace, step: int) -> Report:
    save = next(save for saved, save in reversed(_checkpoints(first)) if saved <= step)
    own = {read.subject for read in reads_at_start(first)}
    read = next(
        (read for read in reversed(reads_at_start(second)) if read.subject not in own), None
    )
    if read and read.subject:
        outcome = f"The resume command loads `{read.subject}`, which the first run did not write."
        detail = f"they come from another checkpoint than that of step {step}"
        action = "remove older checkpoints with --before-each CMD, or point it at the new one"
    else:
        outcome = "The resume command loads no checkpoint."
        detail = f"it starts from other weights than those of step {step}, and reads none"
        action = "check its options, and the path at which it looks for the checkpoint"
    origin = read.place if read else None
    row = StateRow("weights", "weights", "lost", detail, action, origin, saved_at=save.place)
    found = Divergence(
        "state-not-restored",
        f"{outcome} The weights are lost.",
        action,
        "main",
        step,
        save.place,
        origin,
        reason=FROM_TABLE,
    )
    runs = verdict.run_of(first), verdict.run_of(second)
    return Report("diverged", outcome, runs, divergence=found, notes=(_left(first),), state=(row,))
