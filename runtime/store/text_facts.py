"""The facts about printed text and clocks, as the reader hands them on."""

from typing import NamedTuple

from detlint.runtime.store.layout import Place

# The end of an output log that lacks the rest.
OUTPUT_CUT = "\ndetlint: the output reached --max-size\n"


class Printed(NamedTuple):
    """Text up to the end of a line, or of one state of a progress bar."""

    at: int  # on the clock of the events
    site: int
    thread: int
    stream: str
    author: str  # program, warning or tool
    pieces: tuple[str, ...]  # one for each write


class ClockCall(NamedTuple):
    """One call of a clock in the source, as reached from one caller."""

    clock: str
    by_user: bool
    place: Place | None
    caller: Place | None


class Reading(NamedTuple):
    """What a clock returned."""

    call: int  # the number of its ClockCall
    ordinal: int  # how many readings that call had made before
    at: int
    seconds: float
