"""One step that is made in several calls of `step()`, each on other parameters, as in ZeRO."""

import math
import weakref
from typing import Any

from detlint.runtime.record.frames import identity
from detlint.runtime.record.patching import Arguments
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import SPLIT_STEPS

_groups_built: dict[int, int] = {}  # by the optimiser's id


def note_group(token: object, args: Arguments, result: None) -> None:
    """Call it after `add_param_group`."""
    optimizer = args[0]
    if id(optimizer) not in _groups_built:
        weakref.finalize(optimizer, _groups_built.pop, id(optimizer), None)
    _groups_built[id(optimizer)] = _groups_in_use(optimizer)


def _groups_in_use(optimizer: Any) -> int:
    return sum(bool(group["params"]) for group in optimizer.param_groups)


class Calls:
    """Joins one optimiser's calls into steps.

    The first step is expected to cover the groups that the optimiser was built with, and each
    later one to take as many calls as the last.
    """

    __slots__ = ("_expected", "_firsts", "_parameters", "_passes")

    def __init__(self, optimizer: Any) -> None:
        built, in_use = _groups_built.get(id(optimizer), 0), _groups_in_use(optimizer)
        self._expected = math.ceil(built / in_use) if 0 < in_use < built else 1
        self._passes = -1  # backward passes before the last call
        self._firsts: list[int] = []  # for each call of this step, its first parameter
        self._parameters: list[Any] = []  # of those calls, until the step ends

    @property
    def are_whole_steps(self) -> bool:
        return self._expected == 1

    def steps_ended(self, parameters: list[Any], passes: int) -> list[list[Any]]:
        """The parameters of each step that a call on these shows to be complete."""
        first, ended = identity(parameters[0]) if parameters else 0, []
        if passes != self._passes or first in self._firsts:
            if self._parameters:  # the last step took fewer calls than expected
                ended.append(self._parameters)
                self._expected = len(self._firsts)
            self._passes, self._firsts, self._parameters = passes, [], []
        self._firsts.append(first)
        if len(self._firsts) == 2:
            RECORDER.say_once(SPLIT_STEPS, True)
        if len(self._firsts) > self._expected:  # it belongs to a step that has been counted
            self._expected += 1
        elif len(self._firsts) < self._expected:
            self._parameters += parameters
        else:
            ended.append(self._parameters + parameters)
            self._parameters = []
        return ended
