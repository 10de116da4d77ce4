"""`verify --fix` and `verify --diff`, from the plan to the report."""

from dataclasses import replace

from detlint.errors import DetlintError
from detlint.repair import saving
from detlint.repair.patch import Patch, Repair
from detlint.repair.program import Program
from detlint.repair.resume_trials import ResumeTrials
from detlint.repair.search import MOST_ROUNDS, Search
from detlint.repair.trials import Trial, Trials
from detlint.runtime.compare.report import Mended, PatchedFile, Repairs, Report
from detlint.runtime.launch.run import Runner
from detlint.runtime.launch.verify import Plan, Progress
from detlint.runtime.store.layout import Place


def repair(plan: Plan, progress: Progress, runner: Runner, *, write: bool) -> Report:
    """The report is on the program as it is left: patched if that was written, else as it was."""
    progress.say(
        f"Running the program {plan.runs} times. If the runs part, each round of repairs takes a "
        f"few more, in at most {MOST_ROUNDS} rounds."
    )
    program = Program([plan.command, plan.against or ()])
    if plan.options.stop_at is None:
        trials = Trials(plan, program, progress, runner)
    else:
        plan = replace(plan, settings=replace(plan.settings, scope="results"))
        trials = ResumeTrials(plan, program, progress, runner)
    search = Search(trials, program, progress.say)
    last = search.run()
    if last.divergence and not last.failed:
        trials.investigate(last)
    trials.discard_all_but(search.original, last)
    assert last.report and search.original.report
    changes, failure = list(program.written(search.patch)), ""
    if write and changes:
        try:
            saving.save(changes)
        except DetlintError as error:
            failure = str(error)
    is_written = write and not failure
    repairs = Repairs(
        mended=_mended(search.patch, program),
        files=_files(search.patch, program),
        patched=last.report if is_written else _in_original_lines(last),
        is_written=is_written,
        failure=failure,
        follows_seed=search.follows_seed,
        refused=tuple(search.refused),
        obstacle=_obstacle(last, search, program),
    )
    return replace(last.report if is_written else search.original.report, repairs=repairs)


def _obstacle(last: Trial, search: Search, program: Program) -> str:
    if not (found := last.divergence):
        return ""
    line = found.origin or found.site
    if search.ran_out:
        return f"The search did not end in {MOST_ROUNDS} rounds."
    if found.cause == "uninitialised":
        return "Only the author knows what that memory should hold, so no value is offered."
    if line and not program.file(line.file):
        return f"{line.file} is not a Python file of this project, so it is never edited."
    return ""


def _mended(patch: Patch, program: Program) -> tuple[Mended, ...]:
    distinct: dict[object, Repair] = {}
    for each in patch.repairs:
        distinct.setdefault(each.changes, each)
    return tuple(
        Mended(each.cause, each.origin, each.problem, each.action, _files(Patch([each]), program))
        for each in sorted(distinct.values(), key=lambda each: each.origin[:2])
    )


def _files(patch: Patch, program: Program) -> tuple[PatchedFile, ...]:
    return tuple(PatchedFile(c.path.as_posix(), c.old, c.new) for c in program.written(patch))


def _in_original_lines(trial: Trial) -> Report:
    """For a reader whose files do not have the patch."""
    assert trial.report

    def original(place: Place | None) -> Place | None:
        return place and trial.patch.original(place)

    found = trial.divergence
    if found:
        lines = {name: original(getattr(found, name)) for name in ("site", "origin", "caller")}
        sides = tuple(side and replace(side, place=original(side.place)) for side in found.sides)
        found = replace(found, sides=sides, **lines)  # type: ignore[arg-type]
    hazards = (
        replace(h, site=original(h.site), origin=original(h.origin)) for h in trial.report.hazards
    )
    state = (
        replace(r, site=original(r.site), origin=original(r.origin)) for r in trial.report.state
    )
    return replace(trial.report, divergence=found, hazards=tuple(hazards), state=tuple(state))
