"""Whether each rank, or each worker, takes its own share of what a line draws."""

from collections.abc import Sequence

from detlint.runtime.compare.hazards.source_questions import Slice, source_questions
from detlint.runtime.store.trace import Event


def later_slices(draw: Event) -> list[Slice]:
    return source_questions().slices(draw.process, draw.site.user) if draw.site.user else []


def is_sliced_by(role: str, draws: Sequence[Event]) -> bool:
    """`draws` are one line's, in several ranks or workers. A name stands for the number of the
    rank if it held that number in each of them, whatever it is called."""
    held = [
        {
            name
            for fact in draw.process.facts.get("numbered", [])
            if (fact.place, fact.role) == (draw.site.user, role)
            for name in fact.names
        }
        for draw in draws
    ]
    numbered = set.intersection(*held)
    return any(role in part.asks_for or part.names & numbered for part in later_slices(draws[0]))
