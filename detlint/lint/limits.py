"""Turns away, before parsing, the files that would cost the parser minutes or gigabytes."""

import re
from collections import Counter
from itertools import islice

from detlint.analysis.syntax.lexing import CLOSING, COMMENT, OPENING, STRING
from detlint.lint.source import Lines, UnreadableError

MOST_FILE_BYTES = 100_000_000  # a notebook's outputs can be large
_MOST_CHARACTERS = 5_000_000
_MOST_TOKENS = 500_000
_MOST_BRACKETS = 200  # as in Python
_LONGEST_CHAIN = 3_000

_TOKEN = re.compile(rf"{STRING}|{COMMENT}|\w+|\S|\n", re.DOTALL)
_BRANCH = re.compile(r"^([ \t]*)(if|elif)\b", re.MULTILINE)
_LINKS = frozenset([*"+-*/%@&|^~.<>([", "and", "await", "else", "lambda", "not", "or"])
_BREAKS = frozenset(",;=")


def too_large(measure: str) -> UnreadableError:
    return UnreadableError(f"too large to check: more than {measure}", "split or exclude the file")


def enforce_size(text: str) -> None:
    if len(text) > _MOST_CHARACTERS:
        raise too_large(f"{_MOST_CHARACTERS:,} characters of code")
    if len(text) > _MOST_TOKENS and any(islice(_TOKEN.finditer(text), _MOST_TOKENS, None)):
        raise too_large(f"{_MOST_TOKENS:,} tokens")


def enforce_nesting(text: str, logical_lines: list[tuple[int, int]]) -> None:
    for start, end in logical_lines:
        if end - start > _MOST_BRACKETS and _could_be_too_deep(text[start:end]):
            _enforce_in_statement(text, start, end)
    if text.count("elif") > _LONGEST_CHAIN:
        _enforce_in_branches(text)


def _could_be_too_deep(statement: str) -> bool:
    return len(statement) > _LONGEST_CHAIN or sum(map(statement.count, OPENING)) > _MOST_BRACKETS


def _too_deep(measure: str, text: str, offset: int) -> UnreadableError:
    return UnreadableError(
        f"too deeply nested to check: more than {measure}",
        "simplify this, or exclude the file",
        Lines(text).location(offset),
    )


def _enforce_in_statement(text: str, start: int, end: int) -> None:
    chains = [0]  # at each level of brackets, the operators of all that is unfinished so far
    for match in _TOKEN.finditer(text, start, end):
        token = match.group()
        outside = chains[-2] if len(chains) > 1 else 0
        chains[-1] = outside if token in _BREAKS else chains[-1] + (token in _LINKS)
        if chains[-1] > _LONGEST_CHAIN:
            raise _too_deep(f"{_LONGEST_CHAIN:,} operators in one expression", text, match.start())
        if token in OPENING:
            chains.append(chains[-1])
        elif token in CLOSING and len(chains) > 1:
            chains.pop()
        if len(chains) - 1 > _MOST_BRACKETS:
            raise _too_deep(f"{_MOST_BRACKETS} levels of brackets", text, match.start())


def _enforce_in_branches(text: str) -> None:
    lengths: Counter[str] = Counter()
    for match in _BRANCH.finditer(text):
        indent, keyword = match.groups()
        lengths[indent] = lengths[indent] + 1 if keyword == "elif" else 0
        if lengths[indent] > _LONGEST_CHAIN:
            raise _too_deep(f"{_LONGEST_CHAIN:,} `elif`s in a row", text, match.start(2))
