"""Threads that draw from one generator, so that scheduling decides who gets which numbers."""

import itertools
from collections.abc import Iterator

import libcst as cst

from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.syntax.nodes import last_name, receiver
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case, optional_parameter
from detlint.repair.kinds import tasks
from detlint.repair.patch import Change, Repair
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

_MAKERS = {
    Library.TORCH: "{}.Generator().manual_seed({})",
    Library.NUMPY: "{}.random.RandomState({})",  # it has every method of np.random
    Library.STDLIB: "{}.Random({})",
}
_FILLERS = {"torch.rand_like": "uniform_", "torch.randn_like": "normal_"}


def repairs(line: Place, case: Case) -> Iterator[Repair]:
    draws = case.seen.draws_on_threads()
    first = next((each for each in draws if case.seen.line(each) == line), next(iter(draws), None))
    stack = case.seen.stack(first) if first else []
    entry = case.program.statement_at(stack[-1]) if stack else None
    function = entry and entry.file.context.tree.function_of(entry.node)
    if not first or not entry or not function or not isinstance(function.body, cst.IndentedBlock):
        return
    file, library = entry.file, write.library_of(first.form.name)
    name = write.free_name(generator_name(library), function, file)
    own = [
        d
        for d in draws
        if d.form.name == first.form.name and case.seen.stack(d)[-1:][0][::2] == stack[-1][::2]
    ]
    uses = tuple(change for each in own for change in _handed_down(each, name, case))
    top = write.first_statement(function.body, file)
    for seed in _seeds(stack[-1], function, top, file, library, case) if uses else ():
        made = code(f"{name} = {{}}", new_generator(first, seed, file, top))
        changes = write.before(top, file, made) + uses
        problem = "threads share one generator"
        yield Repair("race", stack[0], problem, "gave the thread its own", changes, True)


def generator_name(library: Library) -> str:
    return "generator" if library is Library.TORCH else "rng"


def new_generator(draw: Event, seed: Code, file: SourceFile, at: cst.CSTNode) -> Code:
    library, template = write.library_of(draw.form.name), None
    if draw.form.name == "numpy generator":
        template = "{}.random.default_rng({})"
    elif draw.form.device not in ("", "cpu"):
        template = f'{{}}.Generator("{draw.form.device}").manual_seed({{}})'
    return code(template or _MAKERS[library], write.module(write.MODULES[library], file, at), seed)


def _seeds(
    line: Place,
    function: cst.FunctionDef,
    top: cst.CSTNode,
    file: SourceFile,
    library: Library,
    case: Case,
) -> Iterator[Code]:
    """Never drawn on the thread itself, which would be the same race."""
    starts = tasks.starts_of(line, case)
    bases = [
        *case.seeds.at(file, top)[:1],
        code("{}.initial_seed()", write.module("torch", file, top)),
    ]
    if not bases[0].needs and len(bases) == 1 and Library.TORCH not in case.seen.seeded:
        bases = case.seeds.fallbacks(file) or bases
    base = case.apart(bases[0], file, top, 1)
    if not any(
        start.items or any(start.file.context.calls.loops_around(start.call)) for start in starts
    ):
        yield base
    name = write.free_name("seed", function, file)
    if starts and not any(start.items for start in starts):
        needs = optional_parameter(function, file, name, "None")
        for home, call, target, _ in starts:
            drawn = case.drawn(case.libraries(home, library)[0], home, call)
            opening = code("{}.partial(", write.module("functools", home, call))
            needs += drawn.needs + write.wrap(target, home, opening, f", {name}={drawn.text})")
        yield Code(name, needs)
    for number in tasks.task_numbers(file, top)[:2]:
        yield code("{} + {}", base, number)
        zlib = write.module("zlib", file, top)
        yield code("{}.crc32(repr(({}, {})).encode())", zlib, base, number)


def _handed_down(draw: Event, name: str, case: Case) -> Iterator[Change]:
    """The generator, through each function between the thread's own and the draw."""
    stack, library = case.seen.stack(draw), write.library_of(draw.form.name)
    default = "None"
    for inner, outer in itertools.pairwise(stack):
        found = case.program.statement_at(inner)
        function = found and found.file.context.tree.function_of(found.node)
        if not found or not function:
            return
        if library is not Library.TORCH:  # other callers go on with the global generator
            module = write.module(write.MODULES[library], found.file, found.node)
            default = module.text + ".random" * (library is Library.NUMPY)
            yield from module.needs
        yield from optional_parameter(function, found.file, name, default)
        for call in case.program.callers(found.file, function):
            if call.file.name == outer.file and call.file.spans(call.node, outer.line):
                yield from write.set_keyword(call.node, call.file, name, Code(name))
    for file, node in case.program.calls_at(stack[0]):
        if (static := file.context.draws.at(node)) and static.library is library:
            yield from drawing_from(static, Code(name), file)


def drawing_from(draw: Draw, generator: Code, file: SourceFile) -> write.Changes:
    """Nothing for a draw that takes no generator."""
    call, context = draw.call, file.context
    callee = context.names.callee(call)
    if draw.form is Form.RANDOM_STATE:
        return write.set_keyword(call, file, "random_state", generator)
    if draw.form not in (Form.FUNCTION, Form.METHOD, Form.SHUFFLE):
        return ()
    if draw.library is not Library.TORCH:
        if callee in random_apis.NUMPY_DRAWS | random_apis.STDLIB_DRAWS:
            return write.replace(
                call.func, file, code("{}.{}", generator, callee.rpartition(".")[2])
            )
        return write.replace(receiver(call), file, generator)
    if callee in _FILLERS:  # they take a generator only from torch 2.10 on
        empty = context.editor.text(call.func).removesuffix(last_name(call.func)) or "torch."
        filling = f".{_FILLERS[callee]}(generator={generator.text})"
        return write.replace(
            call.func, file, Code(f"{empty}empty_like", generator.needs)
        ) + write.wrap(call, file, Code(""), filling)
    return write.set_keyword(call, file, "generator", generator)
