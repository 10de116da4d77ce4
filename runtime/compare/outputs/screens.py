"""The lines that a stream leaves on a terminal: of a progress bar, only its last state."""

import re
from typing import Generic, TypeVar

Origin = TypeVar("Origin")

_CONTROL = re.compile(r"(\r|\n|\x08+|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\))")
# What tqdm draws, up to the bracket that closes its times and figures.
_BAR = re.compile(r".*?\d\S* ?\[\d+:\d\d(?::\d\d)?[<,](?:[^\[\]]|\[[^\[\]]*\])*\] *")
_BAR_START = re.compile(r"(\D{0,80}?) {0,3}(\d{1,3})%[^|]{0,40}\|[# ]{3,}\|")
_WRAPPED = re.compile(r" {20}[^━]*")
_WORDS = re.compile(r"[A-Za-z]{3,}")


def redraws(text: str) -> bool:
    return bool(re.search(r"\r(?!\n)|\x1b\[\d*[AF]", text))


class Screen(Generic[Origin]):
    """Each row remembers the origin of the last text that was written to it."""

    def __init__(self) -> None:
        self._rows: list[list[tuple[str, Origin]]] = [[]]  # the last of a row is its present text
        self._row = 0
        self._returned = False  # the next text replaces the row's

    def write(self, text: str, origin: Origin) -> None:
        for index, part in enumerate(_CONTROL.split(text)):
            if index % 2:
                self._control(part)
            elif part:
                self._put(part, origin)

    def _control(self, code: str) -> None:
        row = self._rows[self._row]
        if code == "\n":
            self._move(1)
        elif code == "\r" or code[-1] == "G":
            self._returned = True
        elif code[0] == "\x08" and row:
            row[-1] = row[-1][0][: -len(code)], row[-1][1]
        elif re.fullmatch(r"\x1b\[\d{0,4}[AF]", code):
            self._move(-int(code[2:-1] or 1))
        elif code == "\x1b[2K":
            del row[-1:]
            self._returned = False

    def _move(self, rows: int) -> None:
        self._row = max(0, self._row + rows)
        self._rows += [[]] * (self._row == len(self._rows))
        self._returned = True

    def _put(self, text: str, origin: Origin) -> None:
        row = self._rows[self._row]
        if not self._returned and row:
            text = row.pop()[0] + text
        elif row and _is_earlier_state(row[-1][0], text):
            row.pop()
        self._returned = False
        # A line that is logged while a bar is up follows whichever state the bar was in.
        if "[" in text and (bar := _BAR.match(text)) and "%|" in bar[0] and text[bar.end() :]:
            text = text[bar.end() :]
        row.append((text, origin))

    def lines(self) -> list[tuple[str, Origin]]:
        lines: list[tuple[str, Origin]] = []
        for text, origin in (entry for row in self._rows for entry in row if entry[0].strip()):
            # rich wraps the figures beside a bar, at a place that depends on the times before them.
            if lines and "━━" in lines[-1][0] and _WRAPPED.fullmatch(text):
                text = f"{lines.pop()[0]} {text.lstrip()}"
            # Where it cannot redraw, a bar may print a line whenever its clock says so.
            if lines and _follows(lines[-1][0], text):
                lines.pop()
            lines.append((text.rstrip(), origin))
        return lines


def _follows(old: str, new: str) -> bool:
    before, after = _BAR_START.match(old), _BAR_START.match(new)
    if not before or not after or before[1] != after[1]:
        return False
    return int(before[2]) <= int(after[2]) and before[2] != "100"


def _is_earlier_state(old: str, new: str) -> bool:
    """A status line that other words cover stays: it may be the only place where a result shows."""
    return bool(_BAR.match(old)) or _WORDS.findall(old)[:1] in ([], _WORDS.findall(new)[:1])
