"""The static analysis's answers to what hazards ask about the source."""

from collections.abc import Sequence

from detlint.diagnose import drawn_values, written_seeds
from detlint.lint.parsing import on_deep_stack
from detlint.runtime.compare.hazards.source_questions import Slice
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Process


class StaticAnswers:
    """Implements `SourceQuestions`, which describes each question."""

    def slices(self, process: Process, place: Place | None) -> list[Slice]:
        return on_deep_stack(lambda: drawn_values.slices(process, place))

    def leads_to(
        self, process: Process, stack: Sequence[Place], end: Place | None, as_number: bool = False
    ) -> bool | None:
        return on_deep_stack(lambda: drawn_values.leads_to(process, stack, end, as_number))

    def seed_written_at(self, process: Process, stack: Sequence[Place], seed: int) -> Place | None:
        return on_deep_stack(lambda: written_seeds.seed_written_at(process, stack, seed))
