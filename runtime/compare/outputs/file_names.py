"""Files that were paired under different paths. A name may be made up for the run, or be data."""

import os
import re
from collections import Counter
from enum import Enum, auto

from detlint.runtime.compare.outputs.file_pairs import FilePairs
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.outputs.labels import name_holds_a_result
from detlint.runtime.compare.outputs.left_files import LeftFile

_PART = re.compile(r"[^\W_]+")
_RANDOM = re.compile(r"[\da-f]{6,}|(?=.*\d)(?=.*[a-zA-Z]).{8,}")
_SHORTEST_MENTION = 6  # of a folder's name; `12` in a text is more likely a number
_MOST_ALIASES = 1_000
_VERSION = re.compile(r"v?\d+")


class Naming(Enum):
    """What another path says."""

    OWN = auto()  # a date, a random name, a count of earlier runs' files
    UNEXPLAINED = auto()
    OTHER_FOLDER = auto()  # both runs have both folders, as they have `train` and `val`


class FileNames:
    """For all the pairs of one comparison."""

    def __init__(self, paired: FilePairs, judge: Judge) -> None:
        self._judge = judge
        self._folders = [
            {os.path.dirname(file.path) for file in (*lone, *(pair[side] for pair in paired.pairs))}
            for side, lone in enumerate(paired.lone)
        ]
        renamed = [(a, b) for a, b in paired.pairs if _name(a) != _name(b)]
        self._counts = Counter(a.place for a, _ in renamed)
        # The second run's names for its files and folders, which a checkpoint or a log may mention.
        self._aliases = {_name(b): _name(a) for a, b in renamed if self.of(a, b) is Naming.OWN}
        for a, b in paired.pairs:
            if a.path != b.path and self.of(a, b) is not Naming.OTHER_FOLDER:
                folders = (os.path.dirname(file.path).split(os.sep)[::-1] for file in (b, a))
                own = ((y, x) for y, x in zip(*folders, strict=False) if x != y)
                self._aliases.update((y, x) for y, x in own if len(y) >= _SHORTEST_MENTION)
        longest_first = sorted(self._aliases, key=len, reverse=True)[:_MOST_ALIASES]
        self._mention = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, longest_first))})\b")

    def of(self, a: LeftFile, b: LeftFile) -> Naming:
        first, second = os.path.dirname(a.path), os.path.dirname(b.path)
        if first != second and (first in self._folders[1] or second in self._folders[0]):
            return Naming.OTHER_FOLDER
        parts = zip(*(file.path.split(os.sep)[::-1] for file in (a, b)), strict=False)
        if any(name_holds_a_result(x, y) and not self._judge.same_name(x, y) for x, y in parts):
            return Naming.UNEXPLAINED
        x, y = _name(a), _name(b)
        own = self._judge.same_name(x, y) or _are_made_up(x, y, self._counts[a.place])
        return Naming.OWN if own else Naming.UNEXPLAINED

    def as_in_first_run(self, text: str) -> str:
        if not self._aliases or self._judge.settings.strict:
            return text
        return self._mention.sub(lambda found: self._aliases[found[0]], text)


def _name(file: LeftFile) -> str:
    return os.path.basename(file.path)


def _are_made_up(first: str, second: str, count: int) -> bool:
    """`count` files come from their line, so a counter that goes on is that much further."""
    a, b = _PART.findall(first), _PART.findall(second)
    if len(a) != len(b):  # `last.ckpt` exists, so the next is `last-v1.ckpt`
        shorter, longer = sorted((Counter(a), Counter(b)), key=Counter.total)
        return not shorter - longer and all(map(_VERSION.fullmatch, longer - shorter))
    parts = [(x, y) for x, y in zip(a, b, strict=True) if x != y]
    if any(len(x) == len(y) and _RANDOM.fullmatch(x) and _RANDOM.fullmatch(y) for x, y in parts):
        return True
    numbers = [re.fullmatch(r"(\D*)(\d{1,18}) \1(\d{1,18})", f"{x} {y}") for x, y in parts]
    gaps = [int(found[3]) - int(found[2]) if found else 0 for found in numbers]
    return all(gap > 0 and (gap % count == 0 or gap == 1) for gap in gaps) and len(gaps) == 1
