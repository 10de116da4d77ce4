"""Compiled code: kernels that add in any order, and Numba's own generator."""

from collections.abc import Iterator

from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.numba_kernels import in_numba_kernel
from detlint.analysis.syntax.nodes import literal
from detlint.repair import code as write
from detlint.repair import placing
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Change, Repair
from detlint.repair.program import Call
from detlint.runtime.compare.report import Divergence
from detlint.runtime.store.layout import Kind, Place

_UNSTEADY = ("unsteady_kernel", "threaded_kernel")
_NUMBA_DRAWS = {Library.NUMPY: random_apis.NUMPY_DRAWS, Library.STDLIB: random_apis.STDLIB_DRAWS}


def deterministic(found: Divergence, case: Case) -> Iterator[Repair]:
    line = found.origin or found.site
    spot = next(_start_up(case), None)
    if not line or not spot or found.reason not in (*_UNSTEADY, "other_threads"):
        return
    origin, torch = case.seen.patch.original(line), write.module("torch", spot.file, spot.statement)
    if found.reason in _UNSTEADY:
        lines = [code("{}.use_deterministic_algorithms(True)", torch)]
        if case.seen.uses_cuda:
            setting = '{}.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")'
            lines.insert(0, code(setting, write.module("os", spot.file, spot.statement)))
        changes = spot.add(*lines) + tuple(_without_benchmark(case) if case.seen.uses_cuda else ())
        problem = "a kernel adds in another order each time"
        yield Repair("arithmetic", origin, problem, "asked for deterministic kernels", changes)
    if not case.seen.uses_cuda:
        changes = spot.add(code("{}.set_num_threads(1)", torch))
        problem = "a sum depends on how threads share it"
        yield Repair("arithmetic", origin, problem, "used one thread, which is slower", changes)


def _without_benchmark(case: Case) -> Iterator[Change]:
    for file in case.program.files("benchmark"):
        for binding in file.context.names.bindings.all:
            is_switch = (
                file.context.names.qualified(binding.target) == "torch.backends.cudnn.benchmark"
            )
            if is_switch and binding.assigned and literal(binding.assigned) is True:
                yield from write.replace(binding.assigned, file, Code("False"))


def _start_up(case: Case) -> Iterator[placing.Spot]:
    yield from placing.beside_seedings(case)
    for process in case.seen.processes:
        for event in process.each(process.rows(Kind.DRAW, Kind.LOSS, Kind.READBACK)[:1]):
            yield from placing.ahead_of(case.seen.stack(event), case)


def numba_draw(case: Case) -> Place | None:
    return next((call.file.place(call.node) for _, call in _numba_draws(case)), None)


def _numba_draws(case: Case) -> Iterator[tuple[Library, Call]]:
    for file in case.program.files("numba"):
        context = file.context
        for library, names in _NUMBA_DRAWS.items():
            for call in context.calls.to(*names):
                if in_numba_kernel(call, context.tree, context.names):
                    yield library, Call(file, call)


def seed_numba(line: Place, case: Case) -> Iterator[Repair]:
    libraries = list(dict.fromkeys(library for library, _ in _numba_draws(case)))
    for spot in _start_up(case):
        file, at, step = spot.file, spot.statement, write.indent_step(spot.file)
        name = write.free_name("seed_numba", file.context.tree.module, file)
        imported = (b for b in file.context.names.bindings.all if b.imported == "numba.njit")
        njit = next((Code(b.name) for b in imported), None) or code(
            "{}.njit", write.module("numba", file, at)
        )
        body = [
            code(step + "{}", write.seeding(each, Code("seed"), file, at)) for each in libraries
        ]
        helper = write.define(file, code("@{}", njit), Code(f"def {name}(seed):"), *body)
        # With NumPy's seed, it would repeat NumPy's numbers.
        call = code("{}({})", name, case.apart(spot.seed, file, at, 1))
        problem = "Numba's own generator is never seeded"
        yield Repair(
            "unseeded", line, problem, "seeded it in compiled code", helper + spot.add(call)
        )
