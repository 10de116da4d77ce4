"""The arguments in which two variants differ, and whether a text only repeats them."""

import re
from typing import NamedTuple

from detlint.runtime.compare.outputs.labels import Meaning, meaning, words
from detlint.runtime.store.trace import Trace

_ATOM = re.compile(r"[A-Za-z]+|\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_SWITCHES = frozenset(("true", "false", "on", "off", "yes", "no", "enabled", "disabled"))
_SAY_NOTHING = ("no", "num", "n", "use", "max", "")


class _Argument(NamedTuple):
    """A flag has no value, and a positional argument no option."""

    option: str
    value: str


class Arguments:
    """Those of two runs."""

    def __init__(self, first: Trace, second: Trace) -> None:
        a, b = _arguments(first), _arguments(second)
        self._own = a - b, b - a
        self._in_both = {x.option for x in a} & {y.option for y in b}

    def echo(self, first: str, second: str, label: str) -> bool:
        """Whether two texts that stand after `label` are each run's own arguments."""
        if not any(self._own):
            return False
        texts = first, second
        # For each text that says anything, the options of its run that hold it.
        holders = [
            [option for option, value in own if atoms <= _atoms(f"{option} {value}")]
            for own, text in zip(self._own, texts, strict=True)
            if (atoms := _atoms(text))
        ]
        named = {option for options in holders for option in options if _names(option, label)}
        if named - self._in_both or (named and all(holders)):  # the other run has a default
            return True
        if {first.lower(), second.lower()} <= _SWITCHES:
            return any(_names(x.option, label) for own in self._own for x in own if not x.value)
        # `--seed 0` against `--seed 1` does not excuse `mistakes: 0` against `mistakes: 1`.
        distinctive = not all(re.fullmatch(r"[0-2](\.0*)?", text) for text in texts)
        distinctive = distinctive or all("" in options for options in holders)
        return bool(holders) and all(holders) and distinctive and meaning(label) != Meaning.METRIC


def _arguments(trace: Trace) -> set[_Argument]:
    found = set()
    for launch in trace.launches:
        option = ""
        for word in launch.command[1:]:
            name, assigns, value = word.partition("=")
            is_option = bool(re.match(r"--?[A-Za-z]", word))
            if assigns:
                found.add(_Argument(name, value))
            elif is_option:
                found.add(_Argument(word, ""))
            else:
                found.discard(_Argument(option, ""))
                found.add(_Argument(option, word))
            option = word if is_option and not assigns else ""
    return found


def _names(option: str, label: str) -> bool:
    """`--workers` goes with `num_workers`, and `--lr` with `learning rate`."""
    said = [word.removesuffix("s") for word in words(label)]
    initials = "".join(word[0] for word in words(label))
    return any(
        word.removesuffix("s") in said or (len(word) > 1 and initials.endswith(word))
        for word in words(option)
        if word not in _SAY_NOTHING
    )


def _atoms(text: str) -> set[str | float]:
    return {float(atom) if atom[0].isdigit() else atom.lower() for atom in _ATOM.findall(text)}
