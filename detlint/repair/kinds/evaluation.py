"""Work that must not move training's generators: evaluation, previews, filling a cache."""

from collections.abc import Iterator
from functools import partial

import libcst as cst

from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import argument, dotted
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import threads
from detlint.repair.observed import Stream, Usage
from detlint.repair.patch import Repair
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import Flag, Kind, Place, is_global
from detlint.runtime.store.trace import Event

_STATES = {
    Library.NUMPY: ("numpy_state", "{}.random.get_state()", "{}.random.set_state({})"),
    Library.STDLIB: ("random_state", "{}.getstate()", "{}.setstate({})"),
}


def eval_mode(stream: Stream, case: Case) -> Iterator[Repair]:
    """A program that only infers, and whose dropout is on because nothing called `eval()`."""
    draw, library = stream.first, stream.first.site.library
    is_dropout = library is not None and "dropout" in library.function and draw.site.module
    if not is_dropout or len(draw.process.rows(Kind.LOSS)):
        return
    if any(
        file.context.calls.of_method("train", "eval")
        for file in case.program.files(".train(", ".eval(")
    ):
        return  # the author chose the mode, as for Monte Carlo dropout
    for line in reversed(case.seen.stack(draw)):
        for file, call in case.program.calls_at(line):
            name = dotted(call.func)
            for binding in file.context.names.definitions(call.func)[-1:] if name else ():
                if binding.assigned is not None:
                    changes = write.after(
                        write.statement_of(binding.site, file), file, Code(f"{name}.eval()")
                    )
                    yield Repair(
                        "unseeded",
                        line,
                        "dropout is on in inference",
                        f"added `{name}.eval()`",
                        changes,
                    )


def kept_apart(found: Divergence, case: Case) -> Iterator[Repair]:
    draw = case.seen.culprit(found)
    if draw is None or found.origin is None or not is_global(draw.form.name):
        return
    origin, stack = case.seen.patch.original(found.origin), case.seen.stack(draw)
    repair = partial(Repair, "extra-draw", origin)
    if draw.has(Flag.LOADER_SEED) or found.reason == "extra_shuffle":
        problem = "iterating this loader moves training's generator"
        for file, call in case.program.calls_at(origin):
            if call in file.context.loaders and not argument(call, "generator"):
                for generator in _generators(draw, file, call, case):
                    changes = write.set_keyword(call, file, "generator", generator)
                    yield repair(problem, "gave it a generator of its own", changes, True)
    problem = "only one run draws here, which shifts later draws"
    if (
        not draw.has(Flag.NO_GRAD | Flag.LOADER_SEED)
        and not case.seen.usage_of_draw(origin).repeats
    ):
        yield from (
            repair(problem, "gave it a generator of its own", c, True)
            for c in _own(draw, origin, case)
        )
    caller = found.caller and case.seen.patch.original(found.caller)
    for line in dict.fromkeys(filter(None, (caller, *reversed(stack)))):
        if (at := case.program.statement_at(line)) and not case.seen.trains(at.node, at.file):
            statement = _whole_evaluation(at.node, at.file, case)
            changes = _forked(statement, at.file, write.library_of(draw.form.name))
            yield repair(problem, "put the generator back afterwards", changes)


def _generators(draw: Event, file: SourceFile, at: cst.CSTNode, case: Case) -> Iterator[Code]:
    label = f"{draw.form.name.split()[0]} own"
    for seed, _ in case.fresh_seeds(file, at, Usage(), label, may_draw=False):
        yield threads.new_generator(draw, seed, file, at)


def _own(draw: Event, line: Place, case: Case) -> Iterator[write.Changes]:
    for file, call in case.program.calls_at(line):
        if (static := file.context.draws.at(call)) and static.is_global:
            for generator in _generators(draw, file, call, case):
                yield threads.drawing_from(static, generator, file)


def _whole_evaluation(
    statement: cst.BaseStatement, file: SourceFile, case: Case
) -> cst.BaseStatement:
    """With the loop over its batches, and the `no_grad` around that."""
    for _, parent in file.context.tree.local_lineage(statement):
        if isinstance(parent, cst.If) or case.seen.trains(parent, file):
            break
        if isinstance(parent, (cst.For, cst.While, cst.With)):
            statement = parent
    return statement


def _forked(statement: cst.BaseStatement, file: SourceFile, library: Library) -> write.Changes:
    module = write.module(write.MODULES[library], file, statement)
    if library is Library.TORCH:
        fork = code("{}.random.fork_rng()", module)
        if isinstance(statement, cst.With):
            return write.wrap(statement.items[0].item, file, code("{}, ", fork), "")
        return write.inside(statement, file, code("with {}:", fork))
    wanted, getter, setter = _STATES[library]
    name = write.free_name(
        wanted, file.context.tree.function_of(statement) or file.context.tree.module, file
    )
    saving = write.before(statement, file, code(f"{name} = {getter}", module))
    return saving + write.after(statement, file, code(setter, module, name))
