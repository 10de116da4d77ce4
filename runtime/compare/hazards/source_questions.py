"""What hazards ask of the source that a trace keeps. The static analysis answers."""

import importlib
from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, cast

from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Process

Part = Literal["head", "tail", "complement", "other"]


class Slice(NamedTuple):
    """A part that is taken of what a line draws."""

    part: Part
    names: frozenset[str]  # the variables and attributes from which its bounds are computed
    asks_for: frozenset[str]  # "rank" or "worker", if a library is asked for that number


class SourceQuestions(Protocol):
    """Each has "nothing" or "unknown" for its answer where the source is not at hand."""

    def slices(self, process: Process, place: Place | None) -> list[Slice]:
        """The parts that are later taken of what the line draws or shuffles."""

    def leads_to(
        self, process: Process, stack: Sequence[Place], end: Place | None, as_number: bool = False
    ) -> bool | None:
        """Whether what the first line makes is returned through each of its callers, and in the
        last of them reaches the line `end`. None if it goes where it cannot be followed.
        With `as_number`, a value that gets there as text does not count."""

    def seed_written_at(self, process: Process, stack: Sequence[Place], seed: int) -> Place | None:
        """The line of a seeding's stack at which `seed` is a constant, if it is one anywhere."""


def source_questions() -> SourceQuestions:
    """Loaded on first use, since most traces raise no question and libcst is slow to import."""
    module = importlib.import_module("detlint.diagnose.hazard_answers")
    return cast(SourceQuestions, module.StaticAnswers())
