"""The plain values of two checkpoints that do not count. No tensor is ever among them.

There is no trace to say what the clocks read, so this goes by names, and each reason says so.
"""

import os
import re
from pathlib import Path

from detlint.runtime.compare.checkpoints.items import Item
from detlint.runtime.compare.outputs.labels import (
    Meaning,
    meaning,
    measures_work,
    names_the_clock,
    words,
)

_MEASURED = {
    Meaning.TIME: "a time, by its name",
    Meaning.RATE: "a rate, by its name",
    Meaning.MEMORY: "memory, by its name",
}
_DATE = re.compile(
    r"\d{4}-\d\d-\d\d[T _]\d\d[:-]\d\d([:-]\d\d([.,]\d+)?)?|\d{8}[-_T]\d{6}"
    r"|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d"  # TensorBoard's, in the Trainer's logging_dir
)
_PATH_WORDS = {"dir", "dirpath", "directory", "folder", "path", "file", "filename", "checkpoint"}
_DATE_WORDS = {"time", "timestamp", "date", "created", "saved"}
_SETTINGS = {"args", "cfg", "config", "hparams", "hyper", "options", "param", "settings"}
_TIMESTAMPS = (1e9, 4e9)  # in seconds: from 2001 on
_SEPARATOR = re.compile(r"[/\\]")


class Excuses:
    def __init__(self, first: Path, second: Path) -> None:
        a, b = (Path(os.path.abspath(path)).parts for path in (first, second))
        self._folders = {*zip(a, b, strict=False), *zip(a[::-1], b[::-1], strict=False)}
        self._folders.add((first.stem, second.stem))

    def without_own_path(self, item: Item, side: int) -> str:
        """Its name, for a key that is a path, as in Lightning's table of its best checkpoints."""
        own = {pair[side] for pair in self._folders if pair[0] != pair[1]}
        *folders, rest = _SEPARATOR.split(item.name)
        holder, dot, first = folders[0].rpartition(".") if folders else ("", "", "")
        names = [first, *folders[1:]]
        return holder + dot + "/".join([*("\0" if name in own else name for name in names), rest])

    def reason(self, first: Item, second: Item) -> str | None:
        """Why two values that differ do not count."""
        x, y = first.value, second.value
        labels = _labels(first)
        label = labels[0] if labels else ""
        if isinstance(x, str) and isinstance(y, str):
            return self._for_text(label, x, y, is_setting(first))
        numbers = _numbers(first, second)
        if not numbers:
            return None
        if meaning(label) is Meaning.PROCESS and type(x) is type(y) is int:
            return "a process id, by its name"
        if is_setting(first):
            return None
        low, high = _TIMESTAMPS
        if _DATE_WORDS.intersection(words(label)) and all(low < n < high for n in numbers):
            return "a date"
        if not any(number % 1 for number in numbers):
            return None
        if meaning(label) is Meaning.NOTHING and len(labels) > 1:  # as in `time_elapsed.train`
            label = labels[1]
        # A setting such as `step_time` is a round number, and a measurement is not.
        has_digits = any(map(_has_many_digits, numbers))
        is_measured = names_the_clock(label) or (has_digits and measures_work(label))
        return _MEASURED.get(meaning(label)) if is_measured else None

    def _for_text(self, label: str, x: str, y: str, is_chosen: bool) -> str | None:
        undated = _DATE.sub("\0", x), _DATE.sub("\0", y)
        a, b = (_SEPARATOR.split(text) for text in undated)
        is_path = len(a) > 1 or label == "run_name" or _PATH_WORDS.intersection(words(label)[-1:])
        if is_path and a != b and len(a) == len(b):
            own = all(p == q or (p, q) in self._folders for p, q in zip(a, b, strict=True))
            return "the checkpoint's own path" if own else None
        if is_chosen and not is_path:  # such as the day on which the training data ends
            return None
        return "a date" if a == b and _DATE.search(x) and undated[0] == undated[1] else None


def may_be_measured(first: Item, second: Item) -> bool:
    """`time` may be the clock's or a simulation's. Nothing is made of letters such as `dt`."""
    spelt = [word for label in _labels(first)[:2] for word in words(label) if len(word) > 3]
    is_named = any(meaning(word) in _MEASURED for word in spelt)
    is_metric = any(meaning(label) is Meaning.METRIC for label in _labels(first)[:1])
    has_digits = any(map(_has_many_digits, _numbers(first, second)))
    return is_named and has_digits and not is_metric and not is_setting(first)


def _labels(item: Item) -> list[str]:
    """Its keys from the inside out, without the places in lists."""
    return [key for key in reversed(item.name.split(".")) if not key.isdigit()]


def _numbers(first: Item, second: Item) -> list[float]:
    """Those of both, if they are plain numbers and as many."""
    a, b = (x.value if isinstance(x.value, list) else [x.value] for x in (first, second))
    numbers = [number for number in (*a, *b) if isinstance(number, (int, float))]
    return numbers if len(numbers) == 2 * len(a) == 2 * len(b) else []


def is_setting(item: Item) -> bool:
    """Whether it lies beneath a name such as `config`, `hyper_parameters` or `param_groups`."""
    holders = f"{Path(item.part.name).stem} {item.name.rpartition('.')[0]}"
    return not item.is_tensor and bool(_SETTINGS.intersection(words(holders)))


def _has_many_digits(number: float) -> bool:
    return isinstance(number, float) and float(f"{number:.2g}") != number and number % 1 != 0
