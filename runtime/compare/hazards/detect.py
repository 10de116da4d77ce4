"""What one run shows to be wrong with its randomness."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.align.draws import NOT_IN_THEMSELVES
from detlint.runtime.compare.align.overwritten import possibly_overwritten
from detlint.runtime.compare.causes import catalogue, seeds
from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.copies import copy_hazards
from detlint.runtime.compare.hazards.entropy import entropy_hazards
from detlint.runtime.compare.hazards.ranks import rank_hazards
from detlint.runtime.compare.hazards.repeats import repeat_hazards
from detlint.runtime.compare.hazards.replicas import replica_hazards
from detlint.runtime.compare.hazards.reseeds import reseed_hazards
from detlint.runtime.compare.hazards.training_draws import Usage
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Event, Process, Trace


def find_hazards(trace: Trace, provenance: Provenance) -> list[Hazard]:
    """One hazard for each line to change."""
    usages = [Usage(lane) for lane in trace.lanes().values()]
    found = [hazard for usage in usages for hazard in repeat_hazards(usage, provenance)]
    ranks = [usage for usage in usages if usage.leader.role == "rank"]
    ranks.sort(key=lambda usage: usage.leader.rank or 0)  # they start in any order
    found += rank_hazards(ranks, provenance)
    found += replica_hazards([usage.leader for usage in ranks], provenance)
    found += [hazard for usage in usages for hazard in copy_hazards(usage, provenance)]
    # Rank 0 speaks for all: the seeds of the others are as a rule derived from its own.
    unranked = (usage for usage in usages if not usage.leader.rank)
    found += [hazard for usage in unranked for hazard in reseed_hazards(usage, provenance)]
    found += [hazard for process in trace.processes for hazard in entropy_hazards(process)]
    found += [hazard for process in trace.processes for hazard in _gaps(process)]
    unseeded = [hazard for p in trace.processes for hazard in _unseeded(p, provenance)]
    unique: dict[object, Hazard] = {}
    for hazard in unseeded:  # one line may seed several generators too late; the message names one
        unique.setdefault((hazard.message, hazard.origin), hazard)
    for hazard in found:
        unique.setdefault((hazard.kind, hazard.origin or hazard.message), hazard)
    return list(unique.values())


def _unseeded(process: Process, provenance: Provenance) -> Iterator[Hazard]:
    rows = process.rows(Kind.DRAW)
    rows = rows[~process.flagged(rows, NOT_IN_THEMSELVES)]
    rows = rows[~np.isin(rows, possibly_overwritten(process))]
    seen = set()
    for draw in process.each(provenance.first_of_each_stream(process, rows)):
        origin = provenance.origin(draw)
        if origin.is_random and (key := (origin.place, draw.form.name)) not in seen:
            seen.add(key)
            said = seeds.unseeded(draw, origin)
            yield Hazard("unseeded", said.message, said.help, draw.place, said.origin, said.rule)


def _gaps(process: Process) -> Iterator[Hazard]:
    rows = process.rows(Kind.GAP)
    _, firsts = np.unique(process.events["form"][rows], return_index=True)
    for row in np.sort(rows[firsts]):
        gap = Event(process, int(row))
        moment = "this line" if gap.place else "the program ended"
        yield Fault.GAP.at(
            gap.place, generator=catalogue.generator_name(gap.form.name), moment=moment
        )
