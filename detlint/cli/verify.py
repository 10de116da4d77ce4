"""`detlint verify`"""

import functools
import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from detlint.cli import runtime_options as shared
from detlint.cli.gate import AgainstRev, Gate, Snapshot, UpdateSnapshot
from detlint.cli.repair import Diff, Fix, refuse_with_repair
from detlint.errors import DetlintError

Runs = Annotated[int, typer.Option(min=2, metavar="N", help="How many times to run it.")]
Against = Annotated[
    str | None, typer.Option(metavar="'PROGRAM'", help="Make the second run another command.")
]
Resume = Annotated[
    str | None,
    typer.Option(metavar="'PROGRAM'", help="Check that this command resumes the first checkpoint."),
]
StopAt = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="With --resume, the first checkpoint from step N on."),
]
BeforeEach = Annotated[
    str | None, typer.Option(metavar="CMD", help="A shell command that resets what a run leaves.")
]
NoRerun = Annotated[bool, typer.Option("--no-rerun", help="Make no extra runs to find a cause.")]
NoEarlyStop = Annotated[
    bool, typer.Option("--no-early-stop", help="Let every run go to its end, whatever differs.")
]
Perturb = Annotated[
    str | None,
    typer.Option(
        metavar="LIST", help="Change these in the second run: hash,listing,threads,global-rng."
    ),
]


def verify(
    context: typer.Context,
    program: shared.Program = None,
    as_module: shared.AsModule = False,
    output: shared.Output = None,
    runs: Runs = 2,
    against: Against = None,
    resume: Resume = None,
    stop_at: StopAt = None,
    against_rev: AgainstRev = None,
    snapshot: Snapshot = None,
    update_snapshot: UpdateSnapshot = False,
    compare: shared.Compare = shared.Compared.all,
    step_offset: shared.StepOffset = 0,
    perturb: Perturb = None,
    before_each: BeforeEach = None,
    fix: Fix = False,
    diff: Diff = False,
    no_rerun: NoRerun = False,
    no_early_stop: NoEarlyStop = False,
    max_steps: shared.MaxSteps = None,
    record: shared.Record = shared.Recorded.all,
    every: shared.Every = None,
    max_size: shared.MaxSize = shared.DEFAULT_MAX_SIZE,
    values: shared.Values = False,
    syncs: shared.Syncs = False,
    dump: shared.Dump = None,
    filter: shared.Filter = None,
    start_step: shared.StartStep = 0,
    end_step: shared.EndStep = None,
    rtol: shared.Rtol = None,
    atol: shared.Atol = None,
    threshold: shared.Threshold = None,
    ignore_output: shared.IgnoreOutput = None,
    strict: shared.Strict = False,
    output_format: shared.VerdictOutputFormat = shared.VerdictFormat.full,
    html: shared.Html = None,
) -> None:
    """Run a program twice, and name the line where the runs part.

    Exits with 0 if they are identical, 1 if they diverge, and 2 if that cannot be told. With
    --fix, that is said of the program as it is left.
    """
    from detlint.output.progress import TerminalProgress
    from detlint.runtime.compare.settings import checked_settings
    from detlint.runtime.launch import verify as verification
    from detlint.runtime.launch.program import command_for
    from detlint.runtime.launch.resume import verify_resume
    from detlint.runtime.launch.run import run_traced
    from detlint.runtime.record.options import SAMPLES_PER_SITE
    from detlint.runtime.store.folder import new_default_folder
    from detlint.runtime.store.reader import read_trace

    if compare is shared.Compared.results and record is shared.Recorded.draws:
        raise DetlintError("--compare results needs results, which --record draws leaves out")
    gate = Gate(against_rev, snapshot, update_snapshot)
    gate.refuse(
        {
            "--against": against,
            "--resume": resume,
            "--step-offset": step_offset,
            "--runs": runs != 2 and not update_snapshot,
            "--perturb": perturb and not update_snapshot,
            "--record draws": record is shared.Recorded.draws,
            "a choice of dumps": snapshot and (filter or start_step or end_step is not None),
        }
    )
    _refuse_beside_resume(
        resume,
        stop_at,
        {
            "--against": against,
            "--step-offset": step_offset,
            "--runs": runs != 2,
            "--every": (every or 1) != 1,
            "--record draws": record is shared.Recorded.draws,
            "--compare draws": compare is shared.Compared.draws,
        },
    )

    earlier = {"--against-rev": against_rev is not None, "--snapshot": snapshot}
    refuse_with_repair(fix, diff, {**earlier, "--no-rerun": no_rerun})
    samples = -1 if values else SAMPLES_PER_SITE
    selection = (filter, start_step, end_step)
    settings = checked_settings(
        compare.value,
        step_offset,
        *selection,
        rtol,
        atol,
        threshold,
        ignore_output or (),
        strict,
    )
    shared.check_page_is_writable(html, made_later=output)
    plan = verification.Plan(
        command=command_for(shared.program_words(program, as_module)),
        against=None if against is None else command_for(_split(against)),
        options=shared.recording_options(record, every, max_steps, max_size, samples, dump, syncs),
        settings=settings,
        runs=runs,
        before_each=before_each,
        rerun=not no_rerun,
        stop_early=not no_early_stop,
        perturb=_perturbations(perturb, verification.PERTURBATIONS),
        folder=output or new_default_folder("verify"),
    )
    mode = gate.report if gate else verification.verify
    if resume is not None:
        options = plan.options._replace(stop_at=stop_at or 1)
        plan = replace(plan, against=command_for(_split(resume, "--resume")), options=options)
        mode = verify_resume

    if fix or diff:
        from detlint.repair.repairing import repair

        mode = functools.partial(repair, write=fix)
    report = mode(plan, TerminalProgress(), context.obj or run_traced)
    folders = [Path(run.trace) for run in report.runs]
    shared.print_verdict(report, output_format, html, lambda: list(map(read_trace, folders)))


def _refuse_beside_resume(
    resume: str | None, stop_at: int | None, given: dict[str, object]
) -> None:
    if resume is None and stop_at is not None:
        raise DetlintError("--stop-at needs --resume 'PROGRAM'")
    for name in (name for name, is_given in given.items() if is_given and resume is not None):
        raise DetlintError(f"--resume cannot be combined with {name}")


def _split(command: str, option: str = "--against") -> list[str]:
    try:
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise DetlintError(f"{option} {command}: {error}") from None


def _perturbations(text: str | None, known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(",")) if text else ()
    for name in names:
        if name not in known:
            raise DetlintError(f"--perturb {name}: choose from {', '.join(known)}")
    return names
