"""A generator of the program's own, or of a library, that takes its seed from the system."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from detlint.analysis.conventions import looks_like_seed_value
from detlint.analysis.libraries.random_apis import SEEDED_AT_BIRTH
from detlint.analysis.syntax.nodes import first_argument, is_none, last_name, method_name, receiver
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import environments, seed_arguments, skipped_seeds
from detlint.repair.observed import Stream
from detlint.repair.patch import Repair
from detlint.repair.program import Call
from detlint.runtime.store.layout import Place

_LEGACY = "numpy.random.RandomState"  # gives the numbers of NumPy's global generator


def repairs(stream: Stream, case: Case) -> Iterator[Repair]:
    event = stream.origin.event or stream.first
    stack = case.seen.stack(event) or case.seen.stack(stream.first)
    if not stack:
        return
    line = case.seen.line(event) or stack[0]
    for call in case.program.calls_at(line):
        yield from _made_here(call, line, stream.label, case)
    if not event.site.library:
        return
    yield from environments.repairs(line, stream.label, case)
    package = event.site.library.file.partition("/")[0]
    repair = partial(
        Repair, "unseeded", line, f"a generator in {package} has no seed", follows_seed=True
    )
    for action, changes in seed_arguments.passed_to_library(event, stream.label, case):
        yield repair(action, changes)
    yield from skipped_seeds.with_default(line, case)
    for action, changes in seed_arguments.passed_earlier(line, stream.label, case):
        yield repair(action, changes)


def _made_here(call: Call, line: Place, label: str, case: Case) -> Iterator[Repair]:
    file, node = call
    callee, given = file.context.names.callee(node), first_argument(node)
    is_reseeding = not callee and method_name(node) == "seed"
    if callee not in SEEDED_AT_BIRTH and not is_reseeding:
        return
    if isinstance(given, cst.Call) and file.context.names.callee(given) in SEEDED_AT_BIRTH:
        return
    problem = f"`{last_name(node.func)}()` has no seed"
    repair = partial(Repair, "unseeded", line, problem, follows_seed=True)
    label = "numpy RandomState" if callee == _LEGACY else label
    if given is not None and not is_none(given):
        yield from skipped_seeds.skipped_by_zero(case)
        for action, changes in seed_arguments.passed_by_caller(given, file, label, case):
            yield repair(action, changes)
        yield from skipped_seeds.with_default(line, case)
        return
    tree = file.context.tree
    tests = [test for test, _ in tree.conditions_of(node)]  # it may run for want of a seed
    if tests and looks_like_seed_value(*tree.labels(tree.function_of(node) or tree.module)):
        yield from skipped_seeds.skipped_by_zero(case)
    for test in tests:
        tested = tree.within(test, cst.Name, cst.Attribute)
        for name in (each for each in tested if looks_like_seed_value(last_name(each))):
            for action, changes in seed_arguments.passed_by_caller(name, file, label, case):
                yield repair(action, changes)
            yield from skipped_seeds.with_default(line, case)
    takes_list = callee.startswith("numpy.") and callee != _LEGACY
    for seed, action in case.fresh_seeds(file, node, case.seen.usage(line), label, takes_list):
        function = Code(file.context.editor.text(node.func))
        if is_reseeding and label.startswith("torch"):
            function = Code(f"{file.context.editor.text(receiver(node))}.manual_seed")
        yield repair(action, write.replace(node, file, code("{}({})", function, seed)))
