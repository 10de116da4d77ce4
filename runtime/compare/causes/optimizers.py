"""Weights that differ because an optimiser has other settings."""

from itertools import islice
from typing import Any

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.causes import catalogue, suspects
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.dataflow import forward_place, operands, writer_of
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.report import Evidence
from detlint.runtime.compare.source_facts import source_facts
from detlint.runtime.store.layout import Flag, Kind, Place
from detlint.runtime.store.trace import Event

# These choose a kernel, or are a scheduler's notes. They do not change what a step means.
_NOT_SETTINGS = ("capturable", "differentiable", "foreach", "fused", "initial_lr")
_MOST_SHOWN = 4
_MOST_OPERATORS = 100


def at_first_step(weights: Pair) -> Explanation | None:
    """An ordinary trace holds the first step's settings alone, and not the gradients."""
    if weights[0].kind != Kind.WEIGHT:
        return None
    for first, second in zip(*(_recorded_before(event) for event in weights), strict=False):
        if changes := _changes(first, second):
            words = {"changes": changes}
            reason, guess = Reason.OTHER_SETTING, Evidence.SUSPECTED
            return Explanation(reason, weights, second["built"], words, guess, settled=False)
    return None


def within_step(operators: Pair) -> Explanation | None:
    """For operators that part on equal inputs, if one of them is an optimiser's."""
    if not any(map(_is_optimizers, operators)):
        return None
    steps = [_next_step(operator) for operator in operators]
    recorded = [_recorded_before(step) if step else [] for step in steps]
    # A step may be made in several calls, each with one group's settings.
    side = 0 if _is_optimizers(operators[0]) else 1
    later_calls = len(recorded[side]) - len(_recorded_before(operators[side]))
    if len(recorded[0]) == len(recorded[1]):
        recorded = [facts[: len(facts) - later_calls] for facts in recorded]
    if not all(recorded) or not (changes := _changes(recorded[0][-1], recorded[1][-1])):
        return None
    origin = recorded[1][-1]["built"]
    schedules = source_facts().schedules(operators[1].process)
    was_equal = not _changes(recorded[0][0], recorded[1][0])
    if schedules and (was_equal or changes.startswith("lr:")) and operators[1].step:
        origin = schedules[0]
    found = suspects.behind_lines(operators[0].process, [*schedules, recorded[0][-1]["built"]])
    shown = steps[0], steps[1]
    return Explanation(Reason.OTHER_SETTING, shown, origin, {"changes": changes}, suspects=found)


def skipped_weight(update: Event, weights: Pair, words: dict[str, object]) -> Explanation | None:
    """For the one run's optimiser that writes a weight which the other's leaves alone."""
    if weights[0].kind != Kind.WEIGHT or not _is_optimizers(update):
        return None
    idle = next(weight for weight in weights if weight.process is not update.process)
    last = writer_of(idle)
    if last and last.step == idle.step and _is_optimizers(last):
        return None
    return Explanation(Reason.SKIPPED_WEIGHT, weights, _gradient_source(update, idle), words)


def _gradient_source(update: Event, idle: Event) -> Place | None:
    """The line that made, in this step, what the optimiser's operators read."""
    pending, rows = [update], idle.process.rows(Kind.OPERAND)
    read_by_other = set(idle.process.events["value"][rows[rows < idle.row]].tolist())
    for operator in islice(pending, _MOST_OPERATORS):
        read = operands(operator)
        if operator.form.operator.startswith(("_foreach", "_fused")):  # it has every weight's
            read = [operand for operand in read if operand["value"] not in read_by_other] or read
        for writer in filter(None, map(writer_of, read)):
            if writer.step != update.step:
                continue
            if _is_optimizers(writer):
                pending.append(writer)
            elif writer.has(Flag.BACKWARD) or update.step:  # step 0 also makes the weights
                return forward_place(writer)
    return None


def _recorded_before(event: Event) -> list[dict[str, Any]]:
    return [fact for fact in event.process.facts.get("optimizer", []) if fact["row"] <= event.row]


def _next_step(event: Event) -> Event | None:
    rows = event.process.rows(Kind.OPTIMIZER_STEP)
    later = rows[rows > event.row]
    return Event(event.process, int(later[0])) if len(later) else None


def _is_optimizers(operator: Event) -> bool:
    """A closure's forward and backward passes also run within the step."""
    end, begun = _next_step(operator), _recorded_before(operator)
    if not end or not begun or operator.has(Flag.BACKWARD):
        return False
    if _next_step(Event(operator.process, begun[-1]["row"] - 1)) != end:
        return False
    losses = operator.process.rows(Kind.LOSS)
    return not ((losses > operator.row) & (losses < end.row)).any()


def _changes(first: dict[str, Any], second: dict[str, Any]) -> str:
    a, b = (
        {k: v for k, v in fact["settings"].items() if k.split(" ")[0] not in _NOT_SETTINGS}
        for fact in (first, second)
    )
    if a.get("class") != b.get("class"):  # each then has settings that the other lacks
        a, b = ({k: v for k, v in own.items() if k in a and k in b} for own in (a, b))
    return "; ".join(catalogue.changes(a, b).split("; ")[:_MOST_SHOWN])
