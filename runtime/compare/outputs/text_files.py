"""Written text that is no table: a log, which is read as printed text is, or data."""

import copy
from itertools import zip_longest

from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.outputs.left_files import LeftFile
from detlint.runtime.compare.outputs.lines import TextComparison, compare_text

_SAMPLE = 2_000  # lines


def compare_log(judge: Judge, file: LeftFile, first: str, second: str) -> TextComparison:
    in_order = all(len(trace.processes) == 1 for trace in judge.traces)  # else they take turns
    return compare_text(judge, file.path, first, second, file.place, in_order)


def compare_data(judge: Judge, file: LeftFile, first: str, second: str) -> TextComparison:
    """Any doubt is a difference. Order counts, and an empty line or a space may be a value."""
    a, b = lines_that_count(judge, first), lines_that_count(judge, second)
    if len(a) == len(b):  # even two programs' lines then stand for each other
        judge = copy.copy(judge)
        judge.same_program = True
        start = next((at for at, (x, y) in enumerate(zip(a, b, strict=True)) if x != y), 0)
        if len(a) > _SAMPLE:  # most often the first lines that differ settle it
            x, y = ("\n".join([*lines[:1], *lines[start:][:_SAMPLE]]) for lines in (a, b))
            if (found := compare_text(judge, file.path, x, y, file.place)).doubts:
                return found
    found = compare_text(judge, file.path, first, second, file.place)
    if judge.same_program and not found.doubts:
        found.doubts = _other_layout(judge, file.path, a, b)
    return found


def lines_that_count(judge: Judge, text: str) -> list[str]:
    lines = text.split("\n")
    return [x for x in lines if not judge.ignores(x)] if judge.settings.ignore_output else lines


def _other_layout(judge: Judge, path: str, first: list[str], second: list[str]) -> list[str]:
    for number, lines in enumerate(zip_longest(first, second), 1):
        x, y = ((line or "").split() for line in lines)
        if lines[0] != lines[1] and (x == y or not x or not y):
            shown = ("(no such line)" if line is None else repr(line[:100]) for line in lines)
            runs = zip(judge.settings.numbers, shown, strict=True)
            return [f"Line {number} of {path}:", *(f"    run {run}   {text}" for run, text in runs)]
    return []
