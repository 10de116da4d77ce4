"""Parses text with libcst, which accepts newer syntax than the running Python does."""

import ast
import re
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import libcst as cst

from detlint.analysis.syntax.layout import REJECTIONS
from detlint.analysis.syntax.lexing import COMMENT, STRING
from detlint.lint.diagnostic import Location
from detlint.lint.source import UnreadableError

Result = TypeVar("Result")

_STACK_BYTES = 128 * 2**20
_RECURSION_LIMIT = 100_000
_DEEP_THREAD = "detlint-deep-stack"
_BRACKETED_TARGET = re.compile(
    rf"{STRING}|{COMMENT}|^([ \t]*)\(+ *([\w.]+(?:\[[^]\n]*\])?) *\)+(?= *:)",
    re.DOTALL | re.MULTILINE,
)


def on_deep_stack(work: Callable[[], Result]) -> Result:
    """Runs `work` where long chains of calls or `elif`s overflow neither the parser nor us."""
    if threading.current_thread().name == _DEEP_THREAD:
        return work()
    results: list[Result] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    thread = threading.Thread(target=run, name=_DEEP_THREAD, daemon=True)
    previous = threading.stack_size(_STACK_BYTES)
    try:
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    if errors:
        raise errors[0]
    return results[0]


def parse(text: str) -> cst.Module:
    try:
        return cst.parse_module(text)
    except REJECTIONS as error:
        rejection = error
    if (plainer := _without_bracketed_targets(text)) != text:
        with suppress(*REJECTIONS):
            return cst.parse_module(plainer)
    raise _explained(rejection, text)


def syntax_error(text: str) -> UnreadableError | None:
    try:
        if _objection(text, ast.PyCF_ONLY_AST):
            parse(text)
    except UnreadableError as error:
        return error
    return None


def _without_bracketed_targets(text: str) -> str:
    """libcst rejects `(x): int = 1`. Positions are looked up in the real text, so they hold."""
    return _BRACKETED_TARGET.sub(lambda m: m[1] + m[2] if m[2] else m[0], text)


def _explained(rejection: Exception, text: str) -> UnreadableError:
    """Python's own account of a syntax error is clearer than libcst's, and better placed."""
    cause, location = str(rejection), Location(1, 1)
    if isinstance(rejection, cst.ParserSyntaxError):
        cause = re.sub(r"^\w+ error: (error at \d+:\d+: )?", "", rejection.message)
        location = Location(max(rejection.raw_line, 1), rejection.raw_column + 1)
    cause = cause.partition(" one of")[0]
    objection = _objection(text, ast.PyCF_ONLY_AST)
    if objection is None:
        return UnreadableError(
            "Python accepts this code, but detlint's parser (libcst) does not",
            "write it another way, or exclude the file",
            location,
        )
    if isinstance(objection, SyntaxError):
        cause = objection.msg
        location = Location(max(objection.lineno or 1, 1), max(objection.offset or 1, 1))
    return UnreadableError(
        f"syntax error: {cause}", "correct it; the file was not checked", location
    )


def compiles(text: str) -> bool:
    """Stricter than `parse`: a repeated parameter or keyword fails. Nothing is run."""
    return on_deep_stack(lambda: _objection(text, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) is None)


def _objection(text: str, flags: int) -> Exception | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(text, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None
