"""Every result of two runs: those that were hashed, stored numbers, and dumps."""

from dataclasses import dataclass, field

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.results import Results, compare_results
from detlint.runtime.compare.align.tolerance import compare_numbers
from detlint.runtime.compare.dumps.pairs import compare_dumps, recorded_dumps
from detlint.runtime.compare.report import TensorRow
from detlint.runtime.store.dumps import RecordedDump
from detlint.runtime.store.layout import Kind


@dataclass
class Judged(Results):
    """How the results of one pair of ranks compare."""

    tensors: list[TensorRow] = field(default_factory=list)
    close: int = 0  # how many numbers and dumps needed the tolerance
    set_aside: int = 0  # how many results it left out, for being only hashed
    hashes_differ: bool = False


def judge_results(ranks: RankPair) -> Judged:
    exact, tolerance = compare_results(ranks), ranks.settings.tolerance
    stored, close = compare_numbers(ranks, tolerance) if tolerance else (exact, 0)
    judged = Judged(**vars(stored), close=close, hashes_differ=bool(exact.differences))
    judged.lone, judged.excused = exact.lone, exact.excused
    judged.set_aside = max(0, exact.compared.total() - stored.compared.total())
    judged.tensors = compare_dumps(*recorded_dumps(ranks), ranks.settings)
    judged.compared[Kind.DUMP] = sum(row.status != "skipped" for row in judged.tensors)
    judged.close += sum(row.status == "close" for row in judged.tensors)
    if first := next((row for row in judged.tensors if row.differs), None):
        judged.differences.append(_events(first))
    judged.differences.sort(key=lambda pair: pair[0]["time"])
    return judged


def _events(row: TensorRow) -> Pair:
    first, second = (dump.event for dump in row.dumps if isinstance(dump, RecordedDump))
    return first, second
