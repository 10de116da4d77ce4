"""A global generator that is never seeded, is seeded late, or is seeded from the system."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import libcst as cst

from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import first_argument, is_none, last_name, parameters
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair import placing
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import late_seeds, seed_arguments, skipped_seeds, tasks
from detlint.repair.observed import Stream
from detlint.repair.patch import Repair
from detlint.runtime.compare.provenance import later_seeding
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event


def repairs(stream: Stream, case: Case) -> Iterator[Repair]:
    library, draw, start = write.library_of(stream.label), stream.first, stream.origin.event
    if start and start.process is not draw.process:  # a worker's seed follows from its parent's
        draw = case.seen.first_draw(start)
    stack = case.seen.stack(draw)
    if not stack:
        return
    seeding = later_seeding(draw)
    yield from skipped_seeds.repairs(library, stack[0], bool(seeding), case)
    yield from late_seeds.in_default_argument(stack[0], case)
    if seeding:
        yield from late_seeds.reordered(library, stack, case.seen.stack(seeding), case)
    yield from late_seeds.at_import(draw, case)
    cause, how = (
        ("seeded-late", "is seeded only later") if seeding else ("unseeded", "is never seeded")
    )
    repair = partial(Repair, cause, stack[0], f"{library.value} {how}", follows_seed=True)
    for action, changes in _new_seedings(library, draw, seeding, case):
        is_plain = action.startswith("added")
        yield repair(action, changes, may_seed=(library,) if is_plain else ())
    if seeding:
        yield from late_seeds.before_the_seed_is_known(draw, seeding, case)


def _new_seedings(
    library: Library, draw: Event, later: Event | None, case: Case
) -> Iterator[tuple[str, write.Changes]]:
    stack = case.seen.stack(draw)
    for spot in placing.beside_seedings(case, until=draw["time"]):
        seed = case.apart(spot.seed, spot.file, spot.statement, 0)
        line = write.seeding(library, seed, spot.file, spot.statement)
        yield f"added `{line.text}`", spot.add(line)
    if not later and "seed" in case.seen.library_parameters(draw):
        yield from seed_arguments.passed_to_library(draw, draw.form.name, case)
    for spot in placing.ahead_of(stack, case):
        seed = case.apart(spot.seed, spot.file, spot.statement, 0)
        for helper in _helpers(library, spot.file, spot.statement)[:1]:
            # Lightning's samplers need one seed on every rank.
            given = spot.seed if helper.endswith("seed_everything") else seed
            yield f"called `{helper}({given.text})` first", spot.add(code("{}({})", helper, given))
        line = write.seeding(library, seed, spot.file, spot.statement)
        yield f"added `{line.text}`", spot.add(line)


def _helpers(library: Library, file: SourceFile, at: cst.CSTNode) -> list[str]:
    """Functions that the file already has at hand, and that seed with their one argument."""
    context, found = file.context, []
    for binding in context.names.bindings.all:
        site, imported = binding.site, binding.imported or ""
        if binding.scope is not context.tree.module or binding.order > context.tree.order(at):
            continue
        if isinstance(site, cst.FunctionDef) and len(parameters(site)) == 1:
            seedings = context.seedings.of(library, context.tree.within(site, cst.Call))
            takes_seed = any(last_name(e.seed) == parameters(site)[0].name.value for e in seedings)
            if takes_seed and all(
                placing.only_seeds(s, file) or _is_setting(s, file) for s in site.body.body
            ):
                found.append(binding.name)
        elif imported.rpartition(".")[2] in random_apis.SEED_EVERYTHING:
            found.append(binding.name)
        elif imported in ("lightning", "lightning.pytorch", "pytorch_lightning"):
            found.append(f"{binding.name}.seed_everything")
    return found


def _is_setting(statement: cst.CSTNode, file: SourceFile) -> bool:
    """A line of a seeding helper that does no work of the program's."""
    calls = file.context.tree.within(statement, cst.Call)
    return all(file.context.names.callee(call) for call in calls)


def instead_of_entropy(stream: Stream, case: Case) -> Iterator[Repair]:
    """`np.random.seed()`, `torch.seed()`, and a seed that is None."""
    assert stream.origin.event
    event, library = stream.origin.event, write.library_of(stream.label)
    stack = case.seen.stack(event)
    if not stack:
        return
    line: Place = stack[0]
    problem = f"{library.value} takes its seed from the system"
    repair = partial(Repair, "unseeded", line, problem, follows_seed=True)
    for file, call in case.program.calls_at(line):
        callee = file.context.names.callee(call)
        given = first_argument(call)
        if callee not in random_apis.GLOBAL_SEEDERS and callee not in random_apis.DEVICE_SEEDERS:
            continue
        if given and not is_none(given):
            yield from skipped_seeds.with_default(line, case)
            for action, changes in seed_arguments.passed_by_caller(given, file, stream.label, case):
                yield repair(action, changes)
            continue
        statement = write.statement_of(call, file)
        is_statement = isinstance(file.context.tree.parent(call), cst.Expr)
        removal = write.remove(statement, file) or write.replace(call, file, Code("pass"))
        removal = removal if is_statement else ()
        if callee.startswith("torch.") and not is_statement:
            getter = code("{}.initial_seed()", write.module("torch", file, call))
            yield repair("read the seed instead", write.replace(call, file, getter))
            continue
        usage = case.seen.usage(line)
        if usage.in_task:  # a seed drawn there would depend on which worker got the task
            for each in tasks.repairs(stream.first, case):
                yield replace(each, changes=each.changes + removal)
        if not usage.in_task and not usage.in_worker and library in case.seen.seeded:
            yield repair("removed that line", removal)
        for seed, action in case.fresh_seeds(file, call, usage, stream.label):
            new = write.seeding(library, seed, file, call)
            yield repair(action, write.replace(call, file, new))
        yield repair("removed that line", removal)
    yield from skipped_seeds.with_default(line, case)
    for action, changes in seed_arguments.passed_to_library(event, stream.label, case):
        yield repair(action, changes)
