"""The search: patch what a trial shows, try again, and go on until the runs agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from detlint.repair import checks, faults
from detlint.repair.faults import Fault
from detlint.repair.fresh_seeds import Case
from detlint.repair.other_seed import with_other_seed
from detlint.repair.patch import Patch, Repair
from detlint.repair.program import Program
from detlint.repair.trials import Trial, Trials

MOST_ROUNDS = 24
_RUNS_OF_PROOF = 3
_RUNS_AGAINST_CHANCE = 6  # a race that goes either way agrees so often once in 32 times


@dataclass(eq=False)
class Choice:
    """A fault, and the repair that is being tried for it."""

    fault: Fault
    repair: Repair | None = None
    refused: list[str] = field(default_factory=list)
    is_needed: bool = False  # the runs have parted without it

    def move_on(self, why: str | None, program: Program) -> None:
        if self.repair and why:
            self.refused.append(f"{self.repair.origin}: {self.repair.action}, but that {why}")
        usable = (r for r in self.fault.repairs if r.changes and program.can_take(Patch([r])))
        self.repair = next(usable, None)


class Search:
    """After `run`, `patch` holds the repairs that stood the reruns, and the result is its trial."""

    def __init__(self, trials: Trials, program: Program, say: Callable[[str], None]) -> None:
        self._trials, self._program, self._say = trials, program, say
        self.original = trials.compare(trials.start(Patch()), trials.plan.runs)
        self.follows_seed = self.ran_out = False
        self._case = Case(program, self.original.seen_in_both, trials.plan.command)
        self._draws_count = trials.plan.settings.scope != "results"  # even if results agree
        self._choices: dict[object, Choice] = {}
        self._active: list[Choice] = []
        self._untried: list[Choice] = []  # those that no harmless trial has had yet
        self._step: int | None = None  # that matters now; None for the whole run

    @property
    def patch(self) -> Patch:
        return _patch(self._active)

    @property
    def refused(self) -> list[str]:
        failed = (choice for choice in self._choices.values() if not choice.repair)
        return list(dict.fromkeys(why for choice in failed for why in choice.refused))

    def run(self) -> Trial:
        trial = self.original
        if not trial.divergence or trial.failed:
            return trial
        for _ in range(MOST_ROUNDS):
            if not self._improve(trial):
                break
            trial = self._trials.start(self.patch, self._step)
        else:
            self._active, self.ran_out = [], True  # none of it has been through the checks
        trial = self._trials.compare(self._trials.start(self.patch))
        if trial.failed or checks.harm(trial, self.original):
            self._active = []
        return trial if self._active else self.original

    def _improve(self, trial: Trial) -> bool:
        """Whether there is something else to try."""
        if harm := checks.harm(trial, self.original):
            return self._take_back(harm, self._untried or self._active)
        case = self._case.after(trial.seen)
        # One run shows every generator that has no seed.
        if self._draws_count and self._take(faults.unseeded(case)):
            return True
        if self._trials.compare(trial).failed:
            return self._take_back(checks.crash(trial), self._untried or self._active)
        self._untried = []
        if not trial.agrees:
            case = self._case.after(trial.seen_in_both)
            return self._look_further(trial, case) or self._settle(trial)
        if trial.is_short:
            self._step = None
            return True
        if self._settle(trial):
            return True
        if not self._active:
            return False
        runs = max(self._trials.plan.runs, self._runs_for(self._choices.values()) or _RUNS_OF_PROOF)
        return not self._trials.prove(trial, runs).agrees

    def _look_further(self, trial: Trial, case: Case) -> bool:
        """The cheapest evidence first."""
        lost = faults.lost_state(trial.report.state if trial.report else (), case)
        if self._take(lost) or self._take(faults.behind(trial.divergence, case)):
            return True
        if not self._draws_count and self._take(faults.unseeded(case)):
            return True
        found = self._trials.investigate(trial)
        if self._take(faults.behind(found, case)) or self._take(faults.anywhere(found, case)):
            return True
        guesses = [c for c in self._active if c.fault.is_guess and not c.fault.is_order]
        for choice in (each for each in guesses if not each.is_needed):
            before = choice.repair
            choice.move_on(None, self._program)
            if choice.repair and not self.patch.overlaps:
                self._untried = [choice]
                return True
            choice.repair = before
        return False

    def _take(self, found: Iterable[Fault]) -> bool:
        """Adds a repair for each fault, or the next one if the fault has outlived its repair."""
        taken: list[Choice] = []
        changed = False
        for fault in {each.key: each for each in found}.values():
            if not (choice := self._choices.get(fault.key)):
                choice = self._choices[fault.key] = Choice(fault)
                choice.move_on(None, self._program)
            elif choice in self._active:
                if fault.is_guess:
                    continue
                self._active.remove(choice)
                choice.move_on("did not take the cause away", self._program)
                changed = True
            earlier = [each for each in self._active if each not in taken]
            while choice.repair and _patch([*earlier, choice]).overlaps:
                choice.move_on(None, self._program)
            # One that collides with another new repair may turn out to be mended by it.
            if choice.repair and not _patch([*self._active, choice]).overlaps:
                self._active.append(choice)
                taken.append(choice)
        if taken:
            steps = [choice.fault.step for choice in taken]
            self._step = None if None in steps else max(step or 0 for step in steps)
            for line in dict.fromkeys(f"{r.origin}: {r.action}" for r in _patch(taken).repairs):
                self._say(f"Trying {line}.")
        if taken or changed:
            self._untried = taken
        return bool(taken) or changed

    def _take_back(self, harm: checks.Harm, suspects: list[Choice]) -> bool:
        """Refuses the repair that is to blame. If that is not clear, half of them have to wait."""
        named = [c for c in suspects if c.repair and any(map(c.repair.touches, harm.lines))]
        blamed = named or list(suspects)
        if len({choice.repair.changes for choice in blamed if choice.repair}) > 1:
            waiting = blamed[len(blamed) // 2 :]
            self._active = [each for each in self._active if each not in waiting]
            self._untried = [each for each in suspects if each not in waiting]
            return True
        for choice in blamed:
            self._say(f"That {harm.why}.")
            choice.move_on(harm.why, self._program)
            while choice.repair and self.patch.overlaps:
                choice.move_on(None, self._program)
            if choice.repair:
                self._say(f"Trying {choice.repair.origin}: {choice.repair.action}.")
        self._active = [each for each in self._active if each.repair]
        self._untried = [each for each in suspects if each.repair]
        return bool(blamed)

    def _settle(self, trial: Trial) -> bool:
        """Whether the patch changed: for a repair that is needless, or that the seed misses."""
        before, doubted = len(self._active), [c for c in self._active if not c.is_needed]
        self._drop_needless([choice for choice in doubted if choice.fault.is_guess], trial)
        for choice in reversed(doubted):
            if choice.fault.may_be_covered:
                self._drop_needless([choice], trial)
        if len(self._active) < before:
            self._step = None
            return True
        harm = self._check_seed(trial) if self._active else None
        return bool(harm and self._take_back(harm, self._active))

    def _drop_needless(self, group: list[Choice], trial: Trial) -> None:
        if not group:
            return
        rest = [each for each in self._active if each not in group]
        if not self._is_worse(_patch(rest), group, trial):
            self._active = rest
            for choice in group:  # if the runs part after all, it comes back to stay
                choice.is_needed = trial.agrees
                choice.repair = choice.repair if trial.agrees else None
        elif len(group) == 1:
            group[0].is_needed = True
        else:
            self._drop_needless(group[len(group) // 2 :], trial)
            self._drop_needless(group[: len(group) // 2], trial)

    def _is_worse(self, patch: Patch, without: list[Choice], trial: Trial) -> bool:
        if not patch.repairs and trial.agrees:
            return True
        is_seeding = without[0].fault.may_be_covered and self._draws_count
        if is_seeding and not patch.may_cover(_patch(without)):
            return True
        steps = [choice.fault.step for choice in without]
        other = self._trials.start(patch, None if None in steps else max(s or 0 for s in steps))
        is_unseeded = len(other.seen.unseeded_lines) > len(trial.seen.unseeded_lines)
        if other.failed or (is_unseeded and self._draws_count):
            return True
        self._trials.compare(other, self._runs_for(without) or 2)
        if other.agrees and other.is_short:
            other = self._trials.compare(self._trials.start(patch))
        if trial.agrees or other.agrees or other.failed:
            return not other.agrees
        return checks.parts_sooner(other, trial)

    def _check_seed(self, trial: Trial) -> checks.Harm | None:
        self.follows_seed = False
        if not any(repair.follows_seed for repair in trial.patch.repairs):
            return None
        steps = [stream.first.step for stream in trial.seen.streams]
        settings = self._case.seeds.settings
        for patch, command in with_other_seed(self.patch, self._trials.plan.command, settings):
            self._say("Running it with another seed.")
            reseeded = self._trials.start(patch, max(steps, default=0), command)
            if not reseeded.failed:
                self.follows_seed = trial.agrees and checks.follows_seed(trial, reseeded)
                return checks.ignores_seed(trial, reseeded)
        return None

    def _runs_for(self, choices: Iterable[Choice]) -> int:
        return _RUNS_AGAINST_CHANCE * any(choice.fault.agrees_by_chance for choice in choices)


def _patch(choices: list[Choice]) -> Patch:
    return Patch(choice.repair for choice in choices if choice.repair)
