"""Turns a notebook cell, which may hold IPython's syntax, into Python with the same rows."""

import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from detlint.analysis.syntax.lexing import logical_line_end, logical_lines

_RUNS_PYTHON = re.compile(r"%%(capture|debug|prun|time|timeit)\b")
_ESCAPE = re.compile(r"[%!?/,;]|[\w.*\[\]]+\?{1,2}[ \t]*$", re.MULTILINE)
_CAPTURE = re.compile(r"""(?:[\w.,:()\[\] \t]|\[(['"])[^'"\n]*\1\])+?=[ \t]*(?=!|%[A-Za-z])""")
_TIMED = re.compile(r"%time(it)?[ \t]+(?!-|(async|class|def|for|if|try|while|with)\b)(?=[\w(\[])")
# IPython runs these without a `%` when the cell has one line.
_AUTOMAGIC = re.compile(
    r"\s*(cat|cd|conda|cp|env|load_ext|ls|mamba|matplotlib|mkdir|mv|pip|rm|run|time|timeit|uv)"
    r"[ \t]+(?![-+*/|&:]?=|[,(\[:])\S[^\n]*\s*"
)
_MARGIN = re.compile(r"(?:[ \t]*\n)*([ \t]*(?:>>> )?)")
_OUTERMOST = re.compile(r"(?!(?:elif|else|except|finally)\b)[^\s#]")
_INDENT = re.compile(r"[ \t]*")
_CONTINUED_LINE = re.compile(r"(?:[^\n]*\\\n)*[^\n]*")


@dataclass
class PythonCell:
    """A cell as Python reads it."""

    text: str = ""
    dedented: int = 0  # IPython removes the first line's indentation and prompt from every line
    altered_rows: set[int] = field(default_factory=set)  # no fix may touch these


def as_python(source: str) -> PythonCell:
    """`source` has plain newlines."""
    margin = _match(_MARGIN, source, 0, group=1)
    lines = [_without_margin(line, margin) for line in source.split("\n")]
    if lines[-1].endswith("\\") and lines[-1].lstrip().startswith(("%", "!")):
        lines[-1] = lines[-1].rstrip("\\")
    python = _masked("\n".join(lines))
    pairs = zip(source.split("\n"), python.split("\n"), strict=True)
    altered = {row for row, (old, new) in enumerate(pairs, 1) if old != new}
    return PythonCell(python, len(margin), altered)


def mask_statements(cell: PythonCell, is_broken: Callable[[str], bool]) -> None:
    """Treats as magics the cell's outermost statements, each with its body, that are broken."""
    starts, decorated = [0], False
    for start, _ in logical_lines(cell.text):
        if _OUTERMOST.match(cell.text, start):
            starts += [start] * (start > 0 and not decorated)
            decorated = cell.text.startswith("@", start)
    statements = (cell.text[a:b] for a, b in pairwise([*starts, len(cell.text)]))
    cell.text = "".join(_stand_in(each) if is_broken(each + "\n") else each for each in statements)


def _without_margin(line: str, margin: str) -> str:
    margins = margin, margin.replace(">>>", "...")
    return line[len(margin) :] if f"{line} ".startswith(margins) else line


def _match(pattern: re.Pattern[str], text: str, start: int, group: int = 0) -> str:
    found = pattern.match(text, start)
    return found[group] if found else ""


def _masked(text: str) -> str:
    if _AUTOMAGIC.fullmatch(text):
        return _stand_in(text)
    pieces, start = [], 0
    while start <= len(text):
        indent = _match(_INDENT, text, start)
        statement, end = _next_statement(text, start + len(indent))
        pieces.append(indent + statement)
        start = end + 1
    return "\n".join(pieces)


def _next_statement(text: str, start: int) -> tuple[str, int]:
    """The Python for the logical line at `start`, and where that line ends."""
    if text.startswith("%%", start) and not _RUNS_PYTHON.match(text, start):
        return _stand_in(text[start:]), len(text)
    if timer := _match(_TIMED, text, start):
        end = logical_line_end(text, start)
        return "0;".ljust(len(timer)) + text[start + len(timer) : end], end
    target = _match(_CAPTURE, text, start)
    if target.count("(") == target.count(")") and (target or _ESCAPE.match(text, start)):
        magic = _match(_CONTINUED_LINE, text, start + len(target))
        return target + _stand_in(magic), start + len(target) + len(magic)
    end = logical_line_end(text, start)
    return text[start:end], end


def _stand_in(magic: str) -> str:
    """A call with the magic's words, since it may read or change any variable that it names."""
    words = dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*", magic, re.ASCII))
    names = ", ".join(word for word in words if not keyword.iskeyword(word))
    return f"__magic__({names})" + "\n" * magic.count("\n")
