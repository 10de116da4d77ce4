"""What a comparison asks about the user's source. The static analysis answers.

An answer says what may be so. It chooses a line to show or an experiment to make, and never settles
a cause; that something is absent from it shows nothing.
"""

import functools
import importlib
from enum import Enum
from typing import NamedTuple, Protocol

from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Process


class Varying(Enum):
    """Something that can differ between two runs of one program."""

    LISTING = "listing"
    COMPLETION = "completion"  # the order in which tasks finish
    SET = "set"
    CLOCK = "clock"
    PROCESS_ID = "process id"
    ENTROPY = "entropy"
    HASH = "hash"
    ADDRESS = "address"
    NUMBA = "numba"  # a draw from Numba's own generator
    THREAD = "thread"  # a container that threads or processes add to
    RELOAD = "reload"  # a file that the run has saved is loaded again
    UNFILLED_ARRAY = "unfilled array"  # memory that is allocated and not cleared
    UNFILLED_TENSOR = "unfilled tensor"


UNFILLED = (Varying.UNFILLED_ARRAY, Varying.UNFILLED_TENSOR)


class Suspect(NamedTuple):
    """A line that may be behind a difference."""

    kind: Varying
    place: Place | None
    resolved: bool = True  # known through its import, rather than by how a method is spelled


class LoopEnd(NamedTuple):
    """A comparison that ends a loop, or the `range` of one with its variable as the first name."""

    place: Place
    names: tuple[str, ...]
    is_test: bool


class SourceFacts(Protocol):
    """Each question is about the files as `process` ran them."""

    def origins(self, process: Process, line: Place) -> list[Suspect]:
        """What varies among all that the line is computed from, nearest first."""

    def deciders(self, process: Process, line: Place) -> list[Suspect]:
        """What varies among all that decides whether the line runs, and how often."""

    def reaches(self, process: Process, source: Place, line: Place) -> bool:
        """Whether `line` is seen to be computed from a call at `source`."""

    def reloads(self, process: Process, save: Place) -> list[Place]:
        """The lines that load the path which this one saves to."""

    def changes_while_fetching(self, process: Process, loader: Place) -> list[Place]:
        """The lines at which this loader's dataset changes itself as it hands out an item."""

    def schedules(self, process: Process) -> list[Place]:
        """The lines that change an optimiser's settings, or build a scheduler that does."""

    def conditional_seedings(self, process: Process, generator: str) -> list[Place]:
        """The seedings of this global generator that run only if a condition holds."""

    def loop_ends(self, process: Process, line: Place) -> list[LoopEnd]:
        """What ends the loops of the line's own function that are around it."""

    def decides(self, process: Process, attribute: str) -> bool:
        """Whether an attribute of this name is tested, to do something other than print."""

    def feeds(self, process: Process, name: str, line: Place) -> bool:
        """Whether the line is seen to be computed from a variable or attribute of this name."""

    def runs_at_definition(self, process: Process, line: Place) -> bool:
        """Whether the line is in no function's body, and so runs as its module is imported."""


@functools.cache
def source_facts() -> SourceFacts:
    # By name: the analysis sits in a layer above this one, and most comparisons never load it.
    facts: SourceFacts = importlib.import_module("detlint.diagnose.source_facts").StaticFacts()
    return facts
