"""Batches that depend on how many workers load them, where no draw is involved."""

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.causes.extra_draws import workers_behind
from detlint.runtime.compare.source_facts import source_facts
from detlint.runtime.store.layout import Kind


def other_workers(batches: Pair, ranks: RankPair) -> Explanation | None:
    x = batches[0]
    if x.kind != Kind.BATCH or not x.loader or not x.loader.place:
        return None
    first, second = (workers_behind(batch, ranks) for batch in batches)
    if first == second or x.form.shape != batches[1].form.shape:
        return None
    words, line = {"first": first, "second": second}, x.loader.place
    if x.loader.iterable and max(first, second) > 1:
        return Explanation(Reason.WORKERS_TAKE_TURNS, batches, line, words)
    if changes := source_facts().changes_while_fetching(x.process, line):
        return Explanation(Reason.DATASET_CHANGES, batches, changes[0], words)
    return None
