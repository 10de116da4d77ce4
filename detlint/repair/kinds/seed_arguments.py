"""Passing a seed to a function that takes one: the user's own, or a library's."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.syntax.nodes import argument, has_unpacking, is_none, last_name
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.fresh_seeds import Case
from detlint.repair.program import Call
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

Offer = tuple[str, write.Changes]  # an action, and the changes that make it

_MOST_CALLS = 3
_DEEPEST_PASSING = 5


def passed_by_caller(
    value: cst.BaseExpression, file: SourceFile, label: str, case: Case
) -> Iterator[Offer]:
    """`value` is None, and comes from a parameter. Each caller that leaves it out gets a seed."""
    omissions = dict.fromkeys(_omissions(value, file, case, _DEEPEST_PASSING))
    offers = [list(with_seed(call, name, label, case, given)) for call, name, given in omissions]
    for alike in zip(*offers, strict=False):
        yield alike[0][0], tuple(change for _, changes in alike for change in changes)


def _omissions(
    value: cst.BaseExpression, file: SourceFile, case: Case, depth: int
) -> Iterator[tuple[Call, str, cst.BaseExpression | None]]:
    """The calls from which `value` gets None: each with the parameter, and what it passes."""
    for binding in file.context.names.definitions(value) if depth else ():
        param, function = binding.site, binding.scope
        if binding.assigned is not None:
            yield from _omissions(binding.assigned, file, case, depth - 1)
        elif isinstance(param, cst.Param) and isinstance(function, cst.FunctionDef):
            for call in case.program.callers(file, function):
                given = file.context.calls.passed(call.node, param)
                if is_none(given) or (
                    given is None and is_none(param.default) and not has_unpacking(call.node)
                ):
                    yield call, param.name.value, given
                elif given is not None:
                    yield from _omissions(given, call.file, case, depth - 1)


def passed_to_library(event: Event, label: str, case: Case) -> Iterator[Offer]:
    """The library's function that the user's line called as the event happened."""
    keyword = next(
        filter(conventions.looks_like_seed_value, case.seen.library_parameters(event)), ""
    )
    calls = case.program.calls_at(case.seen.line(event)) if keyword else []
    calls = [call for call in calls if not call.file.context.calls.target(call.node)]
    calls = [c for c in calls if not c.file.context.names.callee(c.node).startswith("builtins.")]
    if len(calls) > 1:
        known = case.parameters_of(calls)
        calls = [call for call in calls if keyword in known.get(call, (keyword,))]
    for call in calls[:_MOST_CALLS]:
        if _lacks(call, keyword):
            yield from with_seed(call, keyword, label, case)


def passed_earlier(line: Place, label: str, case: Case) -> Iterator[Offer]:
    """A library may make its generator long after the call that could have seeded it."""
    file = case.program.file(line.file)
    files = dict.fromkeys(filter(None, (file, *case.program.files())))
    calls = [Call(f, node) for f in files for node in f.context.tree.all(cst.Call)]
    known = case.parameters_of([call for call in calls if case.program.is_library_call(call)])
    parts = file.expressions_at(line.line) if file else []
    near = {node for part in parts if file for node in file.context.flow.ingredients(part)}
    open_calls = [c for c, names in known.items() if "seed" in names and _lacks(c, "seed")]
    open_calls = [
        c
        for c in open_calls
        if len(c.node.args) <= known[c].index("seed") or c.node.args[known[c].index("seed")].keyword
    ]
    for call in sorted(open_calls, key=lambda call: call.node not in near)[:_MOST_CALLS]:
        yield from list(with_seed(call, "seed", label, case))[:1]


def with_seed(
    call: Call, keyword: str, label: str, case: Case, given: cst.BaseExpression | None = None
) -> Iterator[Offer]:
    file, node = call
    usage = case.seen.usage(file.place(node))
    for seed, _ in case.fresh_seeds(file, node, usage, label):
        changes = (
            write.replace(given, file, seed)
            if given
            else write.set_keyword(node, file, keyword, seed)
        )
        yield f"passed `{keyword}={seed.text}` to `{last_name(node.func)}`", changes


def _lacks(call: Call, keyword: str) -> bool:
    given = argument(call.node, keyword)
    return given is None or is_none(given)
