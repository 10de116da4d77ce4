"""Parses text with libcst, which accepts newer syntax than the running Python does."""

import ast
import re
import sys
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import libcst as cst

from detlint.lint.diagnostic import Location
from detlint.lint.source import UnreadableError

Result = TypeVar("Result")

_STACK_BYTES = 512 * 2**20
_RECURSION_LIMIT = 100_000


def on_deep_stack(work: Callable[[], Result]) -> Result:
    """Runs `work` where long chains of calls or `elif`s overflow neither the parser nor us."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    previous = threading.stack_size(_STACK_BYTES)
    try:
        threading.Thread(target=run, daemon=True).start()
    finally:
        threading.stack_size(previous)
    return outcome.result()


def parse(text: str) -> cst.Module:
    try:
        return cst.parse_module(text)
    except cst.ParserSyntaxError as error:
        cause = re.sub(r"^\w+ error: (error at \d+:\d+: )?", "", error.message)
        location = Location(max(error.raw_line, 1), error.raw_column + 1)
    except (cst.CSTValidationError, cst.CSTLogicError, SyntaxError, ValueError) as error:
        cause, location = str(error), Location(1, 1)
    cause, location = _as_python_says(text) or (cause.partition(" one of")[0], location)
    raise UnreadableError(
        f"syntax error: {cause}", "correct it; the file was not checked", location
    )


def _as_python_says(text: str) -> tuple[str, Location] | None:
    """Python's own account of a syntax error, which is clearer than libcst's and better placed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(text)
    except SyntaxError as error:
        return error.msg, Location(error.lineno or 1, max(error.offset or 1, 1))
    except (ValueError, RecursionError, MemoryError):
        pass
    return None
