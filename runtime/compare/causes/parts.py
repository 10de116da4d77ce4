"""A result that the runs compute in other numbers of parts, as with another batch size."""

import math
from collections import deque

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.dataflow import arguments, operands, writer_of
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.store.trace import Event

JOINS = ("cat", "stack")
_STATISTICS = ("linalg_vector_norm", "mean", "median", "std", "std_mean", "var", "var_mean")
_REDUCTIONS = (*_STATISTICS, "amax", "amin", "logsumexp", "max", "min", "prod", "sum")
_MOST_VISITED = 2_000


def explain(writers: Pair, size: str, is_rounding: bool) -> Explanation | None:
    """Joining changes no value, so the join itself is never the cause."""
    a, b = (_parts(writer) for writer in writers)
    x, y = writers
    if len(a) == len(b) or math.prod(x.form.shape) != math.prod(y.form.shape):
        return None
    is_same_code = a[0] and b[0] and a[0].form.operator == b[0].form.operator
    if x.form.operator != y.form.operator and not is_same_code:
        return None
    words: dict[str, object] = {"first": len(a), "second": len(b), "size": size}
    if is_rounding:
        return Explanation(Reason.PARTS_ROUND, writers, x.place, words)
    if a[0] and b[0] and (found := _reduction_over_more((a[0], b[0]))):
        counts = {"here": _combined(found[0]), "there": _combined(found[1])}
        words |= {"operator": found[0].form.operator, **counts}
        return Explanation(Reason.MIXES_ITEMS, writers, found[0].place, words)
    return Explanation(Reason.OTHER_PARTS, writers, None, words)


def _parts(writer: Event) -> list[Event | None]:
    is_join = writer.form.operator in JOINS
    return [writer_of(operand) for operand in operands(writer)] if is_join else [writer]


def _reduction_over_more(start: Pair) -> Pair | None:
    """The nearest operator that combines another number of values into each of its results."""
    pending, seen = deque([start]), {start}
    while pending and len(seen) < _MOST_VISITED:
        x, y = pending.popleft()
        if x.form.operator != y.form.operator:
            continue
        if _combined(x) != _combined(y):
            return x, y
        for a, b in zip(map(writer_of, operands(x)), map(writer_of, operands(y)), strict=False):
            if a and b and (a, b) not in seen:
                seen.add((a, b))
                pending.append((a, b))
    return None


def _combined(operator: Event) -> int:
    name, inputs = operator.form.operator, operands(operator)
    if name in _REDUCTIONS and len(inputs) == 1:
        return math.prod(inputs[0].form.shape) // max(math.prod(operator.form.shape), 1)
    shape = operator.form.shape
    if "batch_norm" in name and arguments(operator).get("training") == "True":
        return math.prod(shape) // max(shape[1], 1)
    return 0
