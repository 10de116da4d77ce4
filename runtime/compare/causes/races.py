"""Results that depend on which thread or process came first."""

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.keys import match, token
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.causes import catalogue
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.report import Evidence
from detlint.runtime.store.layout import Kind, Place
from detlint.runtime.store.trace import Array, Event, Process


def over_generator(draws: Pair, intruder: Event) -> Explanation:
    words = {"generator": catalogue.generator_name(intruder.form.name)}
    return Explanation(Reason.THREADS_SHARE_GENERATOR, draws, intruder.place, words)


def uneven_shares(draws: Pair, ranks: RankPair) -> Explanation | None:
    """Processes with seeds of their own, which take their tasks from one queue."""
    x, line = draws[0], draws[0].site.user
    if not ranks.one_program or x.process.role not in ("pool", "process") or line is None:
        return None
    first, second = (
        {
            process.key: int(process.events["count"][rows].sum())
            for process in lane
            if process.role == x.process.role and len(rows := _draws_at(process, line))
        }
        for lane in ranks.both
    )
    if first == second or sum(first.values()) != sum(second.values()):
        return None
    return Explanation(Reason.TASKS_LAND_ANYWHERE, draws, line)


def _draws_at(process: Process, line: Place) -> Array:
    rows = process.rows(Kind.DRAW)
    own: Array = rows[process.by_site(rows, lambda site: site.user == line)]
    return own


def loader_out_of_order(pair: Pair) -> Explanation | None:
    x, y = pair
    if x.kind != Kind.BATCH or not x.loader or x.loader.in_order:
        return None
    comes_later = x["value"] in y.process.events["value"][y.process.rows(Kind.BATCH)].tolist()
    evidence = Evidence.OBSERVED if comes_later else Evidence.SUSPECTED
    return Explanation(Reason.LOADER_OUT_OF_ORDER, pair, x.loader.place, evidence=evidence)


def shared_generator(pair: Pair) -> Explanation | None:
    """Threads that make like draws from one generator leave equal draws, in other hands."""
    first, second = (Table([(event.process, event.process.rows(Kind.DRAW))]) for event in pair)
    at_a, at_b = match(first["before"], second["before"])
    threads = [table.by_site(lambda site: token(site.thread)) for table in (first, second)]
    generators = first["generator"]
    moved = (threads[0][at_a] != threads[1][at_b]) & (first["time"][at_a] <= pair[0]["time"])
    for generator in np.unique(generators[at_a[moved]])[:100]:
        own = generators == generator
        seedings = pair[0].process.rows(Kind.SEED)
        reseeded = (pair[0].process.events["generator"][seedings] == generator).sum() > 1
        if len(np.unique(threads[0][own])) > 1 and not reseeded:
            at = np.flatnonzero(moved & own[at_a])[0]
            x, y = first.event(at_a[at]), second.event(at_b[at])
            return over_generator((x, y), x if x.site.thread else y)
    return None


def training_threads(pair: Pair) -> Explanation | None:
    process = pair[0].process
    rows = process.rows(Kind.LOSS)
    threads = process.by_site(rows, lambda site: site.thread, object)
    if len(set(threads)) < 2:
        return None
    return Explanation(
        Reason.THREADS_TRAIN, pair, Event(process, int(rows[threads != ""][0])).place
    )


def training_processes(pair: Pair) -> Explanation | None:
    process = pair[0].process
    losses = process.rows(Kind.LOSS)
    if "shared-weights" not in process.facts or process.role != "process" or not len(losses):
        return None
    return Explanation(Reason.PROCESSES_SHARE_WEIGHTS, pair, Event(process, int(losses[0])).place)


def saving_thread(differences: list[Pair]) -> Explanation | None:
    """Training agrees at every step, and what a side thread saves of it does not."""
    if any(x.kind != Kind.SAVED or not x.site.thread for x, _ in differences):
        return None
    saved = differences[0][0]
    process = saved.process
    later = process.rows(Kind.WEIGHT)
    if saved.site.thread == process.lead_thread or not (later > saved.row).any():
        return None
    return Explanation(Reason.SAVED_WHILE_TRAINING, differences[0], saved.place)
