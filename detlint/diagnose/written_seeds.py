"""Whether a seed is a constant, followed outwards through the calls that led to its seeding."""

from collections.abc import Sequence
from typing import NamedTuple

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.syntax.nodes import (
    argument,
    has_unpacking,
    is_decorated,
    last_name,
    parameters,
)
from detlint.diagnose.files import file_at
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Process


class _Parameter(NamedTuple):
    """How a caller passes a seed, and where the seed is written if the caller does not."""

    name: str
    position: int | None
    callees: tuple[str, ...]
    default_at: Place | None


def seed_written_at(process: Process, stack: Sequence[Place], seed: int) -> Place | None:
    wanted: _Parameter | None = None  # the one through which the seed entered the last function
    for place in stack:
        file = file_at(process, place)
        if file is None:
            return None
        context = file.context
        calls = [
            c for e in file.expressions_at(place.line) for c in context.tree.within(e, cst.Call)
        ]
        given = [arg.value for call in calls[:1] for arg in call.args]
        if wanted:
            calls = [call for call in calls if last_name(call.func) in wanted.callees]
            if not calls or any(map(has_unpacking, calls)):
                return None
            given = [
                value for call in calls if (value := argument(call, wanted.name, wanted.position))
            ]
            if not given:
                return wanted.default_at
        wanted = next(
            filter(None, (_parameter(value, place, seed, context) for value in given)), None
        )
        if wanted is None:
            is_written = any(context.flow.constant(value) == seed for value in given)
            return place if is_written else None
    return None


def _parameter(value: cst.CSTNode, place: Place, seed: int, context: Context) -> _Parameter | None:
    bindings = context.names.definitions(value)
    if len(bindings) == 1 and isinstance(value, cst.Attribute):  # self.seed = seed
        bindings = context.names.definitions(bindings[0].assigned)
    function = context.tree.function_of(value)
    param = bindings[0].site if len(bindings) == 1 else None
    if not isinstance(param, cst.Param) or function is None or param not in parameters(function):
        return None
    owner = context.tree.class_of(function)
    ordered = [*function.params.posonly_params, *function.params.params]
    ordered = ordered[bool(owner and not is_decorated(function, "staticmethod")) :]
    callees = (function.name.value, owner.name.value if owner else "")
    default_at = place if context.flow.constant(param.default) == seed else None
    position = ordered.index(param) if param in ordered else None
    return _Parameter(param.name.value, position, callees, default_at)
