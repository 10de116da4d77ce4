"""The statement at which data parts, from two runs that hashed what each one read and made."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.report import Divergence, Evidence
from detlint.runtime.compare.source_facts import Varying, source_facts
from detlint.runtime.store.layout import Place, Statement
from detlint.runtime.store.trace import Process, Trace

_OPEN = {reason.name.lower() for reason in (Reason.FROM_OUTSIDE, Reason.REORDERED)}
# A line with one of these differs in every run, and the probes have already tried it.
_TRIED = {Varying.CLOCK, Varying.PROCESS_ID, Varying.ENTROPY}
_MOST_TRIED = 20


def lacks_a_line(found: Divergence) -> bool:
    is_file = found.cause == "other" and not found.reason and found.site is not None
    by_hashes = found.reason == Reason.STRING_HASHES.name.lower()
    return found.origin is None and (found.reason in _OPEN or is_file or by_hashes)


def with_line(found: Divergence, first: Trace, second: Trace) -> Divergence:
    """`found`, with the first statement that parts the runs and is seen to lead to its site."""
    at_site = next((each for each in first.processes if each.name == found.process), None)
    if at_site is None or found.site is None:
        return found
    facts, others = source_facts(), {process.name: process for process in second.processes}
    for process in (each for each in first.processes if each.name in others):
        runs = list(_paired(process, others[process.name]))
        for place, start in list(_sources(runs).items())[:_MOST_TRIED]:
            leads = _flows_to(found.site, runs[start:]) or facts.reaches(at_site, place, found.site)
            suspects = facts.origins(process, place) if leads else []
            if leads and not any(s.kind in _TRIED and s.place == place for s in suspects):
                return _blaming(found, place, next(iter(runs[start].differing)))
    return found


class _Run(NamedTuple):
    """One run of a statement in the first process, beside the second's."""

    statement: Statement
    read_the_same: bool
    differing: dict[str, int]  # of what it made


def _paired(first: Process, second: Process) -> Iterator[_Run]:
    others = {(each.place, each.number): each for each in second.facts.get("statement", [])}
    for each in first.facts.get("statement", []):
        if other := others.get((each.place, each.number)):
            differing = {name: h for name, h in each.made.items() if other.made.get(name, h) != h}
            yield _Run(each, each.read == other.read, differing)


def _sources(runs: list[_Run]) -> dict[Place, int]:
    """The lines that read equal values and made others, with the first run in which each did."""
    found: dict[Place, int] = {}
    for position, run in enumerate(runs):
        if run.statement.place and run.read_the_same and run.differing:
            found.setdefault(run.statement.place, position)
    return found


def _flows_to(site: Place, runs: list[_Run]) -> bool:
    """Whether what the first of these made is handed from statement to statement, to `site`."""
    carried = set(runs[0].differing.values())
    for run in runs:
        if carried.intersection(run.statement.read.values()):
            if run.statement.place == site:
                return True
            carried.update(run.differing.values())
    return False


def _blaming(found: Divergence, place: Place, name: str) -> Divergence:
    message = f"{found.message} {catalogue.FIRST_VALUE.format(name=name)}"
    if found.evidence is Evidence.CONFIRMED:
        return replace(found, message=message, origin=place, help=catalogue.SORT_BENEATH)
    # An object that was not hashed may have brought the difference there.
    guess = replace(found, evidence=Evidence.SUSPECTED, known=found)
    return replace(guess, message=message, origin=place, help=catalogue.LOOK_BENEATH)
