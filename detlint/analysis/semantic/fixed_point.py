"""Answers to questions that depend on each other in a circle, whichever is asked first.

    x = torch.zeros(3)
    for _ in steps:
        x = x + 1   # what `x` is depends on what `x + 1` is, and the reverse

A circle is found as it is first evaluated. It is then evaluated again from its first member in the
file, each round assuming the last round's answers, until the assumptions hold.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Subject = TypeVar("Subject")
Answer = TypeVar("Answer")

_MOST_ROUNDS = 12
_NO_CIRCLE = sys.maxsize


@dataclass(slots=True, eq=False)
class _Attempt:
    """One question about one subject, from when it is asked until its answer is final."""

    question: "Question[Any, Any]"
    subject: Any
    depth: int
    answer: Any  # the assumption, until it has been evaluated
    evaluated: bool = False
    assumed: bool = False  # the assumption was used, and is not yet known to hold

    @property
    def key(self) -> tuple[int, int]:
        return id(self.question), id(self.subject)


class Solver:
    """What the questions of one circle share. `position` puts their subjects in a fixed order."""

    def __init__(self, position: Callable[[Any], Any]) -> None:
        self._position = position
        self._open: list[_Attempt] = []
        self._assumptions: dict[tuple[int, int], Any] = {}
        self._shallowest = _NO_CIRCLE  # of the open attempts that the running one has leant on

    def lean_on(self, attempt: _Attempt) -> Any:
        self._shallowest = min(self._shallowest, attempt.depth)
        attempt.assumed |= not attempt.evaluated
        return attempt.answer

    def solve(self, question: "Question[Any, Any]", subject: Any, key: int) -> None:
        """Leaves the answer final, or open if it belongs to a circle that began further out."""
        depth, shallowest, assumptions = len(self._open), self._shallowest, self._assumptions
        try:
            root = self._evaluate(question, subject)
            if self._shallowest == _NO_CIRCLE and len(self._open) == depth + 1:  # nearly always
                del self._open[depth], question.open[key]
                question.final[key] = root.answer
                return
            if self._shallowest == depth:
                self._iterate(root)
            if self._shallowest < depth:
                shallowest = min(shallowest, self._shallowest)
            else:
                for each in self._close(depth):
                    each.question.final[id(each.subject)] = each.answer
        except BaseException:
            self._close(depth)
            raise
        finally:
            self._shallowest, self._assumptions = shallowest, assumptions

    def _evaluate(self, question: "Question[Any, Any]", subject: Any) -> _Attempt:
        assumption = question.start
        if self._assumptions:
            assumption = self._assumptions.get((id(question), id(subject)), assumption)
        attempt = _Attempt(question, subject, len(self._open), assumption)
        self._open.append(attempt)
        question.open[id(subject)], self._shallowest = attempt, _NO_CIRCLE
        answer = question.compute(subject)
        attempt.assumed = attempt.assumed and answer != assumption
        attempt.answer, attempt.evaluated = answer, True
        return attempt

    def _iterate(self, root: _Attempt) -> None:
        rounds = 0
        while self._shallowest == root.depth:
            circle = self._open[root.depth :]
            first = min(circle, key=self._rank)
            if first is root and not any(each.assumed for each in circle):
                return
            rounds = rounds + 1 if first is root else 0
            if rounds == _MOST_ROUNDS:
                for each in circle:
                    each.answer = each.question.unknown
                return
            self._assumptions = {each.key: each.answer for each in circle} if rounds else {}
            self._close(root.depth)
            root = self._evaluate(first.question, first.subject)

    def _rank(self, attempt: _Attempt) -> tuple[Any, str]:
        return self._position(attempt.subject), attempt.question.compute.__name__

    def _close(self, depth: int) -> list[_Attempt]:
        closed = self._open[depth:]
        del self._open[depth:]
        for each in closed:
            del each.question.open[id(each.subject)]
        return closed


class Question(Generic[Subject, Answer]):
    """A remembered function. A circle assumes `start` at first; if it never settles, `unknown`."""

    def __init__(
        self, solver: Solver, compute: Callable[[Subject], Answer], start: Answer, unknown: Answer
    ) -> None:
        self._solver, self.compute, self.start, self.unknown = solver, compute, start, unknown
        self.final: dict[int, Answer] = {}
        self.open: dict[int, _Attempt] = {}

    def __call__(self, subject: Subject) -> Answer:
        key, final = id(subject), self.final
        while key not in final:
            if key in self.open:
                return self._solver.lean_on(self.open[key])  # type: ignore[no-any-return]
            self._solver.solve(self, subject, key)
        return final[key]
