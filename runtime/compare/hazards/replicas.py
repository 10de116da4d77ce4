"""Weights that differ between ranks which train copies of one model."""

from collections.abc import Iterator

import numpy as np

from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Flag, Kind, ReplicaWeight
from detlint.runtime.store.trace import Event, Process


def replica_hazards(ranks: list[Process], provenance: Provenance) -> Iterator[Hazard]:
    """The recorder lists a rank's weights only if it saw that the job is data-parallel."""
    if len(ranks) < 2 or not all("replica" in rank.facts for rank in ranks):
        return
    leader, may_drift = ranks[0], any("exchanges-between-steps" in rank.facts for rank in ranks)
    own: dict[str, ReplicaWeight] = {weight.key: weight for weight in leader.facts["replica"][0]}
    trained_from = {weight.before for weight in own.values() if weight.is_trained}
    reported = set()
    for rank, theirs in ((r, w) for r in ranks[1:] for w in r.facts["replica"][0]):
        ours = own.get(theirs.key)
        fault = ours and _judge(ours, theirs, may_drift, trained_from)
        if not ours or not fault or fault in reported:
            continue
        reported.add(fault)
        blanks = {"weight": ours.name, "first": leader.name, "second": rank.name}
        if fault is Fault.REPLICAS_DRIFT:
            losses = leader.each(leader.rows(Kind.LOSS)[:1])
            yield fault.at(losses[0].place if losses else None, None, **blanks)
        else:
            draw = _initialisation(leader, ours)
            origin = provenance.origin(draw).place if draw else None
            yield fault.at(draw.place if draw else None, origin, **blanks)


def _judge(
    ours: ReplicaWeight, theirs: ReplicaWeight, may_drift: bool, trained_from: set[int]
) -> Fault | None:
    if ours.after == theirs.after:
        return None
    if ours.is_trained and theirs.is_trained:
        began_equal = ours.before == theirs.before
        return None if may_drift else Fault.REPLICAS_DRIFT if began_equal else Fault.REPLICAS_DIFFER
    if (ours.before, theirs.before) != (ours.after, theirs.after):
        return None  # statistics, or an average that one rank keeps
    is_template = ours.site is not None and ours.before in trained_from  # a copy of it is trained
    return None if is_template else Fault.REPLICAS_DIFFER


def _initialisation(rank: Process, weight: ReplicaWeight) -> Event | None:
    """The draw that made the weight, or for a copy the first that made any."""
    rows = rank.rows(Kind.DRAW)
    rows = rows[rank.flagged(rows, Flag.INIT)]
    own = rows[rank.events["site"][rows] == weight.site]
    return next(iter(rank.each(np.concatenate([own[:1], rows[:1]]))), None)
