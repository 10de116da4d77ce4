"""Results that the recorder did not hash whole, because that would cost more than the job."""

from collections.abc import Iterator

from detlint.runtime.compare.align.keys import token
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.report import SetAside
from detlint.runtime.store.layout import HASH_REUSED, IN_PART, Form


def part_key(form: Form) -> int:
    """Hashes can be compared only if they are of the same part. 0 stands for the whole."""
    which = form.operator.partition(IN_PART)[2]
    return token(which) if which else 0


def reused_hashes(ranks: RankPair) -> Iterator[SetAside]:
    reason = "the tensor was hashed again when it was seen to change, and else at growing intervals"
    for process in (*ranks.first, *ranks.second):
        for site in process.facts.get(HASH_REUSED, []):
            if site < len(process.sites):
                yield SetAside(
                    "repeated reads of a large tensor", reason, process.sites[site].place
                )
