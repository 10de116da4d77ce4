"""The runs that `verify` adds to find a cause: passes that hash every operator, and probes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from detlint.runtime.compare import observation, verdict
from detlint.runtime.compare.causes import operators, statements, suspects
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import (
    by_threads,
    not_repeated,
    suspecting,
    with_suspicion,
)
from detlint.runtime.compare.report import Divergence, Evidence, Leftover
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.source_facts import Varying
from detlint.runtime.launch import probes
from detlint.runtime.record.options import ONE_THREAD, Options
from detlint.runtime.store.trace import Trace

_FROM_THE_START_BELOW = 20  # steps; the cause may be as old as the model
_STEPS_BEYOND = 5  # what is timing's doing may come a little later the next time
_PROBE_STEPS_BEYOND = 50  # another choice of when to stop may show much later
_OPEN = (Reason.FROM_OUTSIDE.name.lower(), Reason.REORDERED.name.lower())
_ON_ONE_THREAD = 3  # runs
_THREAD_COUNTS = ("MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_RACES = (Varying.COMPLETION, Varying.THREAD)

# Makes one run, from its name, its label, whether it is the second program's, its options and any
# further variables.
Run = Callable[[str, str, bool, Options, dict[str, str]], Trace]


@dataclass
class Investigation:
    """The search for one divergence's cause."""

    options: Options
    settings: Settings
    scope: probes.Scope
    leftovers: tuple[Leftover, ...]
    run: Run
    say: Callable[[str], None]
    _probes: int = 0
    _recurs: bool = False  # the operator passes parted too, so agreement would be no accident

    def cause(self, found: Divergence) -> Divergence:
        step, found = found.step, self._mechanism(found)
        if step is not None and (found.step or 0) > step:  # in a rerun it may strike later
            found = replace(found, step=step)
        if self.scope.anything and statements.lacks_a_line(found):
            found = self._hash_statements(found)
        is_open = found.reason in _OPEN and not found.suspects and self._recurs
        return self._on_one_thread(found) if self.scope.anything and is_open else found

    def _mechanism(self, found: Divergence) -> Divergence:
        if found.doubted:
            found = self._despite_seeding(found)
        is_hashed = not found.settled
        if is_hashed:
            found = self._hash_operators(found)
        if probes.is_worthwhile(found, self.scope):
            self.say(
                f"Holding each suspect fixed to see if it matters: at most {probes.MOST_RUNS} runs."
            )
            options = self._bounded(found, (found.step or 0) + _PROBE_STEPS_BEYOND)
            found = probes.probe(found, self.scope, options, self.settings, self._probe)
        if not found.settled and not is_hashed:  # its suspects have been cleared
            closer = self._hash_operators(found)
            return closer.known or closer
        if self.scope.one_program and found.symptom and found.suspects and not found.known:
            return suspecting(found, found.suspects[0])  # one program does not differ by itself
        return found

    def _despite_seeding(self, found: Divergence) -> Divergence:
        """If results part all the same, that has another cause. The generator stays a hazard."""
        self.say("Seeding that generator from outside, to see whether it matters.")
        options = self._bounded(found, _PROBE_STEPS_BEYOND)._replace(pins=(found.doubted,))
        traces = [self._probe(second, options, None) for second in (False, True)]
        other = verdict.compare_runs(traces, replace(self.settings, scope="results")).divergence
        if not other or other.doubted == found.doubted or any(map(observation.failure, traces)):
            return found
        if other.cause in ("unseeded", "seeded-late"):  # the first of several is as good an answer
            return found
        self.options = self.options._replace(pins=options.pins)
        return other

    def _hash_operators(self, found: Divergence) -> Divergence:
        step = found.step or 0
        self.say(f"Step {step} differs, and no draw explains it: hashing every operator.")
        # A whole step early: the results before this one may have agreed only by rounding.
        start = 0 if step < _FROM_THE_START_BELOW else step - self.options.every
        options = self._bounded(found, _STEPS_BEYOND)._replace(operators_from=start)
        first, second = (
            self._run(
                f"operators{n + 1}",
                f"operator pass {n + 1} of 2",
                n > 0,
                options._replace(filler=n),
            )
            for n in range(2)
        )
        if closer := operators.explain(first, second, self.settings):
            self._recurs = True
            return _better(found, closer)
        if found.evidence is Evidence.SUSPECTED or any(map(observation.failure, (first, second))):
            return found
        orders = operators.behind_other_order(first, second, self.settings)
        behind = (*orders, *suspects.behind_site(first, found))
        found = replace(found, suspects=tuple(dict.fromkeys(behind)), symptom=True)
        if verdict.compare_runs([first, second], self.settings).divergence:
            # Again, and again in nothing that torch computed.
            return suspecting(found, found.suspects[0]) if found.suspects else found
        found = not_repeated(found)
        if self.leftovers:
            file, site = self.leftovers[0].file, self.leftovers[0].site
            return with_suspicion(found, Reason.LEFTOVER_FILE, site, file=file)
        race = next((suspect for suspect in found.suspects if suspect.kind in _RACES), None)
        return suspecting(found, race) if race else found

    def _on_one_thread(self, found: Divergence) -> Divergence:
        self.say(
            f"Running it on one thread, with deterministic kernels: at most {_ON_ONE_THREAD} runs."
        )
        options = self._bounded(found, _STEPS_BEYOND)
        options = options._replace(pins=(*options.pins, ONE_THREAD))
        variables = dict.fromkeys(_THREAD_COUNTS, "1")
        traces: list[Trace] = []
        for n in range(_ON_ONE_THREAD):
            traces.append(
                self._run(
                    f"thread{n + 1}", f"probe {n + 1} on one thread", n > 0, options, variables
                )
            )
            if observation.failure(traces[-1]) or (
                n and verdict.compare_runs(traces, self.settings).divergence
            ):
                return found
        return by_threads(found)

    def _hash_statements(self, found: Divergence) -> Divergence:
        self.say("Hashing what each statement reads and makes, to find where the data parts.")
        options = self._bounded(found, _STEPS_BEYOND)._replace(statements=True)
        first, second = (
            self._run(f"statements{n + 1}", f"statement pass {n + 1} of 2", n > 0, options)
            for n in range(2)
        )
        return statements.with_line(found, first, second)

    def _bounded(self, found: Divergence, beyond: int) -> Options:
        """What is not tied to an event, such as a file, may be written only as the program ends."""
        options = self.options._replace(results=True, every=1, spaced=False)
        if not any(found.sides):
            return options
        limit = (found.step or 0) + beyond
        return options._replace(max_steps=min(limit, options.max_steps or limit))

    def _probe(self, second: bool, options: Options, hash_seed: str | None) -> Trace:
        self._probes += 1
        variables = {} if hash_seed is None else {"PYTHONHASHSEED": hash_seed}
        return self._run(
            f"probe{self._probes}", f"probe {self._probes}", second, options, variables
        )

    def _run(
        self,
        name: str,
        label: str,
        second: bool,
        options: Options,
        variables: dict[str, str] | None = None,
    ) -> Trace:
        offset = self.settings.step_offset if second else 0  # a resumed process counts from zero
        if options.operators_from is not None:
            options = options._replace(operators_from=max(0, options.operators_from - offset))
        if options.max_steps is not None:
            options = options._replace(max_steps=max(1, options.max_steps - offset))
        return self.run(name, label, second, options, variables or {})


def _better(found: Divergence, closer: Divergence) -> Divergence:
    """The operators' answer, unless they have only borne out a guess or found nothing more."""
    if found.evidence is not Evidence.SUSPECTED:
        return closer
    is_open = (closer.known or closer).reason in _OPEN
    lines = (closer.origin, *(side.place for side in closer.sides if side))
    if found.origin and found.origin in lines and (is_open or found.cause == "extra-draw"):
        return replace(found, settled=True, evidence=Evidence.OBSERVED)
    return replace(found, settled=True) if is_open else closer
