"""Keeps a question that many findings ask from costing the size of the file each time."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Question = TypeVar("Question", bound=Callable[..., Any])


def once_per_file(question: Question) -> Question:
    """For a function of positional arguments that end in the `Context`."""

    @wraps(question)
    def remembered(*arguments: Any) -> Any:
        answers, key = arguments[-1].answers, (question, *arguments[:-1])
        if key not in answers:
            answers[key] = question(*arguments)
        return answers[key]

    return cast(Question, remembered)
