"""How the records of an operator pass refer to each other."""

from detlint.runtime.store.layout import Flag, Place
from detlint.runtime.store.trace import Event


def operands(operator: Event) -> list[Event]:
    start = operator.row + 1
    end = min(start + operator["generator"], len(operator.process.events))
    return operator.process.each(range(start, end))


def writer_of(value: Event) -> Event | None:
    return Event(value.process, value["after"] - 1) if value["after"] else None


def forward_place(operator: Event) -> Place | None:
    if operator.has(Flag.BACKWARD) and operator["after"]:
        return operator.process.sites[operator["after"] - 1].place
    return operator.place


def arguments(operator: Event) -> dict[str, str]:
    recorded = operator.process.facts.get("arguments", [])
    return next((texts for hashed, texts in recorded if hashed == operator["before"]), {})
