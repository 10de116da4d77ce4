"""Tasks that draw in other processes. Each gets a seed from the parent, wherever it lands."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import (
    argument,
    last_name,
    method_name,
    name_set,
    positional,
    receiver,
)
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair import placing
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Repair
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

_MAPS = name_set("imap imap_unordered map map_async starmap")
_STARTS_ONE = name_set("Process Thread apply apply_async delayed submit")


class Start(NamedTuple):
    """A call that runs a function elsewhere."""

    file: SourceFile
    call: cst.Call
    function: cst.BaseExpression
    items: cst.BaseExpression | None  # if it runs the function once for each


def starts_of(line: Place, case: Case) -> list[Start]:
    """`line` is in the function that is run."""
    found = []
    for file in case.program.files(line.function.lower()):
        context = file.context
        for call in context.tree.all(cst.Call):
            name, given = last_name(call.func), positional(call)
            if name not in _MAPS | _STARTS_ONE or context.names.callee(call) == "builtins.map":
                continue
            function = argument(call, "target") or argument(call, "func", 0)
            sources = context.flow.sources(function) if function else []
            labels = [
                label
                for each in (function, *sources)
                if each
                for label in context.tree.labels(each)
            ]
            if function and line.function in labels and (name not in _MAPS or len(given) == 2):
                found.append(Start(file, call, function, given[1] if name in _MAPS else None))
    return found


def repairs(draw: Event, case: Case) -> Iterator[Repair]:
    stack, libraries = case.seen.stack(draw), case.seen.drawn_in_tasks()
    if not stack or not libraries:
        return
    starts = starts_of(stack[-1], case)
    changes = tuple(change for start in starts for change in _seeded(start, libraries, case))
    yield _repair(draw, "gave each task a seed of its own", changes, case)
    yield from numbered(draw, libraries, case)


def numbered(draw: Event, libraries: list[Library], case: Case) -> Iterator[Repair]:
    """By a number that the process is given, as under `torch.multiprocessing.spawn`."""
    for spot in placing.ahead_of(case.seen.stack(draw), case):
        for number in task_numbers(spot.file, spot.statement)[:2]:
            seed = code("{} + {}", spot.seed, number)
            lines = [write.seeding(each, seed, spot.file, spot.statement) for each in libraries]
            yield _repair(draw, f"seeded each with `{seed.text}`", spot.add(*lines), case)


def _repair(draw: Event, action: str, changes: write.Changes, case: Case) -> Repair:
    if case.seen.provenance.origin(draw).is_random:
        cause, problem = "unseeded", "no seed reaches these processes"
    else:
        cause, problem = "race", "tasks share their worker's generator"
    return Repair(cause, case.seen.stack(draw)[0], problem, action, changes, follows_seed=True)


def task_numbers(file: SourceFile, at: cst.CSTNode) -> list[str]:
    """The parameters that may number a task."""
    function = file.context.tree.function_of(at)
    params = function.params.params if function else ()
    return [each.name.value for each in params if each.name.value not in ("self", "cls")]


def _seeded(start: Start, libraries: list[Library], case: Case) -> write.Changes:
    file, call, function, items = start
    step, editor = write.indent_step(file), file.context.editor
    seedings = [
        code(step + "{}", write.seeding(each, Code("seed"), file, call)) for each in libraries
    ]
    seed = case.drawn(case.libraries(file, libraries[0])[0], file, call)
    binder = write.module("functools", file, call)
    wanted = "call_seeded" if items is None else "run_seeded_task"
    name = write.free_name(wanted, file.context.tree.module, file)
    if items is None:
        header = [Code(f"def {name}(seed, function, *args, **kwargs):")]
        result = Code(f"{step}return function(*args, **kwargs)")
        edits = write.wrap(function, file, code("{}.partial({}, {}, ", binder, name, seed), ")")
    else:
        is_starred = method_name(call) == "starmap"
        header = [Code(f"def {name}(function, task):"), Code(f"{step}seed, item = task")]
        result = Code(f"{step}return function({'*' * is_starred}item)")
        edits = write.wrap(function, file, code("{}.partial({}, ", binder, name), ")")
        edits += write.wrap(items, file, Code("enumerate(", seed.needs), f", start={seed.text})")
        if is_starred:
            edits += write.replace(call.func, file, Code(f"{editor.text(receiver(call))}.map"))
    return write.define(file, *header, *seedings, result) + edits
