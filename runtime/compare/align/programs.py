"""Whether two traces are runs of one program, which must agree in everything, or of two."""

import os

from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.trace import Trace


def same_program(first: Trace, second: Trace, settings: Settings) -> bool:
    """The same command on the same source, compared whole and from the same step."""
    if settings.scope != "all" or settings.step_offset:
        return False
    if _commands(first) != _commands(second):
        return False
    if _revision(first) != _revision(second):  # they may differ in files that no record points to
        return False
    a, b = _source(first), _source(second)
    return all(a[key] == b[key] for key in a.keys() & b.keys())


def _commands(trace: Trace) -> set[tuple[str, ...]]:
    """Another machine has the interpreter in another folder."""
    return {
        (launch.block, *map(os.path.basename, launch.command[:1]), *launch.command[1:])
        for launch in trace.launches
    }


def _revision(trace: Trace) -> str | None:
    """The commit, if the program was run from a scratch checkout of it."""
    return trace.launches[0].commit if trace.facts("checkout") else None


def _source(trace: Trace) -> dict[tuple[str, int], str]:
    """Each file's digest, under line 0, and each line's text, which is all that old traces hold."""
    places = (site.user for process in trace.processes for site in process.sites)
    lines = {(place.file, place.line): place.text for place in places if place}
    return {**lines, **{(file, 0): digest for file, digest in trace.facts("source")}}
