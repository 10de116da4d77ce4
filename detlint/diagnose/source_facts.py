"""The static analysis's answers to what a comparison asks about the source."""

from collections.abc import Callable, Iterator

import libcst as cst

from detlint.analysis.libraries import nondeterminism, random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import index_of, last_name, literal, method_name, name_set
from detlint.diagnose import counters, dataset_state
from detlint.diagnose.dependencies import (
    COLLECTORS,
    dependencies,
    iterated_around,
    stored_at,
    within,
)
from detlint.diagnose.files import SourceFile, file_at, files_of
from detlint.lint.parsing import on_deep_stack
from detlint.runtime.compare.source_facts import UNFILLED, LoopEnd, Suspect, Varying
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Process

_BY_CALLEE = {
    **dict.fromkeys(nondeterminism.CLOCKS, Varying.CLOCK),
    **dict.fromkeys(nondeterminism.PROCESS_IDS, Varying.PROCESS_ID),
    **dict.fromkeys(nondeterminism.SYSTEM_ENTROPY, Varying.ENTROPY),
    **dict.fromkeys(nondeterminism.LISTING_FUNCTIONS, Varying.LISTING),
    **dict.fromkeys(name_set("builtins.set builtins.frozenset"), Varying.SET),
    **dict.fromkeys(name_set("empty empty_like ndarray", "numpy."), Varying.UNFILLED_ARRAY),
    **dict.fromkeys(name_set("empty empty_like empty_strided", "torch."), Varying.UNFILLED_TENSOR),
    "asyncio.as_completed": Varying.COMPLETION,
    "concurrent.futures.as_completed": Varying.COMPLETION,
    "builtins.hash": Varying.HASH,
    "builtins.id": Varying.ADDRESS,
}
_BY_METHOD = {
    **dict.fromkeys(nondeterminism.LISTING_METHODS, Varying.LISTING),
    "imap_unordered": Varying.COMPLETION,
    "new_empty": Varying.UNFILLED_TENSOR,
}
_ORDERS = (Varying.SET, Varying.LISTING, Varying.COMPLETION, Varying.THREAD)
_SET_OPERATORS = (cst.BitAnd, cst.BitOr, cst.BitXor, cst.Subtract)
_STARTERS = name_set("Process Thread add_done_callback apply_async map submit")
_LIBRARIES = {"torch": Library.TORCH, "numpy": Library.NUMPY, "random": Library.STDLIB}

_Starts = Callable[[SourceFile, int], Iterator[cst.CSTNode]]


class StaticFacts:
    """Implements `SourceFacts`, which describes each question."""

    def origins(self, process: Process, line: Place) -> list[Suspect]:
        return on_deep_stack(lambda: _suspects(process, line, _inputs))

    def deciders(self, process: Process, line: Place) -> list[Suspect]:
        return on_deep_stack(lambda: _suspects(process, line, _conditions))

    def reaches(self, process: Process, source: Place, line: Place) -> bool:
        return on_deep_stack(lambda: _reaches(process, source, line))

    def reloads(self, process: Process, save: Place) -> list[Place]:
        file = file_at(process, save)
        return on_deep_stack(lambda: [*map(file.place, _reloads(file, save.line))]) if file else []

    def changes_while_fetching(self, process: Process, loader: Place) -> list[Place]:
        return on_deep_stack(lambda: _changes_while_fetching(process, loader))

    def schedules(self, process: Process) -> list[Place]:
        return [file.place(node) for file in files_of(process) for node in _schedules(file)]

    def conditional_seedings(self, process: Process, generator: str) -> list[Place]:
        library = _LIBRARIES[generator.split()[0]]
        return [
            file.place(seeding.call)
            for file in files_of(process)
            for seeding in on_deep_stack(file.context.seedings.all)
            if library in seeding.libraries and any(file.context.tree.conditions_of(seeding.call))
        ]

    def loop_ends(self, process: Process, line: Place) -> list[LoopEnd]:
        file = file_at(process, line)
        return list(counters.loop_ends(file, line.line)) if file else []

    def decides(self, process: Process, attribute: str) -> bool:
        return any(counters.decides(file, attribute) for file in files_of(process))

    def feeds(self, process: Process, name: str, line: Place) -> bool:
        return on_deep_stack(lambda: name in _names_behind(process, line))

    def runs_at_definition(self, process: Process, line: Place) -> bool:
        file = file_at(process, line)
        if file is None:
            return line.function == "<module>"
        return any(not file.context.tree.function_of(s) for s in file.statements_at(line.line))


def _suspects(process: Process, line: Place, starts: _Starts) -> list[Suspect]:
    file = file_at(process, line)
    if file is None:
        return []
    nodes = within(file, starts(file, line.line))
    ordered = {id(node) for _, node in dependencies(process, nodes, in_order=True)}
    found = [
        Suspect(kind, file.place(node), resolved)
        for file, node in dependencies(process, nodes, in_order=False)
        for kind, resolved in _variations(file, node)
        if kind not in _ORDERS or id(node) in ordered
    ]
    return list(dict.fromkeys(found))


def _reaches(process: Process, source: Place, line: Place) -> bool:
    start = file_at(process, line)
    nodes = within(start, _inputs(start, line.line)) if start else []
    return any(
        isinstance(node, cst.Call) and file.name == source.file and file.spans(node, source.line)
        for file, node in dependencies(process, nodes, in_order=False)
    )


def _names_behind(process: Process, line: Place) -> set[str]:
    start = file_at(process, line)
    nodes = within(start, _inputs(start, line.line)) if start else []
    return {last_name(node) for _, node in dependencies(process, nodes, in_order=False)}


def _changes_while_fetching(process: Process, loader: Place) -> list[Place]:
    start = file_at(process, loader)
    nodes = within(start, start.expressions_at(loader.line)) if start else []
    return [
        file.place(change)
        for file, node in dependencies(process, nodes, in_order=False)
        if isinstance(node, cst.ClassDef)
        for change in dataset_state.changes_while_fetching(file, node)
    ]


def _inputs(file: SourceFile, line: int) -> Iterator[cst.CSTNode]:
    yield from file.expressions_at(line)
    for statement in file.statements_at(line):
        yield from iterated_around(file, statement)


def _conditions(file: SourceFile, line: int) -> Iterator[cst.CSTNode]:
    tree = file.context.tree
    for statement in file.statements_at(line):
        yield from (test for test, _ in tree.conditions_of(statement))
        for loop, route in file.context.calls.loops_around(statement):
            yield loop.iter if isinstance(loop, cst.For) else loop.test
            exits = tree.within(loop.body, cst.Break, cst.Continue, cst.Return)
            yield from (test for node in (*route, *exits) for test, _ in tree.conditions_of(node))


def _variations(file: SourceFile, node: cst.CSTNode) -> Iterator[tuple[Varying, bool]]:
    """What varies in this very node, and whether an import shows that."""
    match node:
        case cst.Set(elements):  # numbers hash alike in every run
            if not all(isinstance(literal(each.value), (int, float)) for each in elements):
                yield Varying.SET, True
        case cst.SetComp():
            yield Varying.SET, True
        case cst.BinaryOperation(left, operator) if isinstance(operator, _SET_OPERATORS):
            if method_name(left) in ("items", "keys"):
                yield Varying.SET, False
        case cst.Call():
            yield from _call_variations(file, node)


def _call_variations(file: SourceFile, call: cst.Call) -> Iterator[tuple[Varying, bool]]:
    context = file.context
    callee, method = context.names.callee(call), method_name(call)
    kind = _BY_CALLEE.get(callee) or (None if callee else _BY_METHOD.get(method))
    is_filled_at_once = method_name(context.tree.call_on(call)).endswith("_")
    if kind and not (kind in UNFILLED and is_filled_at_once):
        yield kind, bool(callee)
    for key in (arg.value for arg in call.args if last_name(arg.keyword) == "key"):
        if kind := _BY_CALLEE.get(context.names.qualified(key) or ""):
            yield kind, True
    function = context.tree.function_of(call)
    if function and method in COLLECTORS and _runs_concurrently(file, function):
        yield Varying.THREAD, False
    is_draw = callee in random_apis.NUMPY_DRAWS | random_apis.STDLIB_DRAWS
    if function and is_draw and _is_jitted(file, function):
        yield Varying.NUMBA, True


def _runs_concurrently(file: SourceFile, function: cst.FunctionDef) -> bool:
    starters = (c for c in file.context.tree.all(cst.Call) if last_name(c.func) in _STARTERS)
    handed = (arg.value for c in starters if not _is_builtin(file, c) for arg in c.args)
    return any(file.context.calls.function(each) is function for each in handed)


def _is_builtin(file: SourceFile, call: cst.Call) -> bool:
    return file.context.names.callee(call).startswith("builtins.")


def _is_jitted(file: SourceFile, function: cst.FunctionDef) -> bool:
    names = file.context.names
    decorators = (each.decorator for each in function.decorators)
    return any(
        (names.callee(d) or names.qualified(d) or "").startswith("numba.") for d in decorators
    )


def _reloads(file: SourceFile, line: int) -> Iterator[cst.Call]:
    context = file.context
    saved = [
        source
        for call in context.tree.all(cst.Call)
        if file.spans(call, line)
        for arg in call.args
        for source in context.flow.sources(arg.value)
    ]
    for load in context.calls.to("numpy.load", "torch.load", "safetensors.torch.load_file"):
        paths = [source for arg in load.args[:1] for source in context.flow.sources(arg.value)]
        if any(context.tree.same_code(path, other) for path in paths for other in saved):
            yield load


def _schedules(file: SourceFile) -> Iterator[cst.CSTNode]:
    tree = file.context.tree
    for node in tree.all(cst.Subscript):
        if literal(index_of(node)) == "lr" and stored_at(file, node):
            yield node
    for call in tree.all(cst.Call):
        if file.context.names.callee(call).startswith("torch.optim.lr_scheduler."):
            yield call
