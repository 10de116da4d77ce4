"""Entropy from the operating system that reaches data or a seed, and not just a name or a port."""

from collections.abc import Iterator, Sequence

from detlint.runtime.compare.hazards.catalogue import Fault
from detlint.runtime.compare.hazards.source_questions import source_questions
from detlint.runtime.compare.hazards.training_draws import up_to_shared_function
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import EntropyRead, Kind, Place
from detlint.runtime.store.trace import Process

_ORDERS = ("shuffle", "sample")
# What these give is as often an identifier, which is handed to functions that also train.
_PLAIN_BITS = ("bytes", "getrandbits", "randbytes", "randint", "randrange")


def entropy_hazards(process: Process) -> Iterator[Hazard]:
    reads: list[EntropyRead] = process.facts.get("entropy", [])
    backward = {read.stack: read.backward for read in reads}  # a later fact adds the pass
    for read in (read for read in reads if read.stack and not read.backward):
        if _becomes_seed(process, read):
            yield Fault.ENTROPY_IN_SEED.at(read.stack[0], read.stack[0])
        elif _becomes_data(process, read, backward[read.stack]):
            yield Fault.ENTROPY_IN_DATA.at(read.stack[0], read.stack[0])


def _becomes_seed(process: Process, read: EntropyRead) -> bool:
    stacks = [
        [place for place in fact.stack if place.text] for fact in process.facts.get("seeding", [])
    ]
    numbers = set(process.events["site"][process.rows(Kind.SEED, Kind.CREATE)].tolist())
    # A line that leaves the seeding to a library, such as `trainer.fit()`, takes much else too.
    sites = (process.sites[number] for number in sorted(numbers))
    stacks += [[site.user] for site in sites if site.user and not site.library]
    return any(_reaches(process, read, stack, whole_way=True) for stack in stacks)


def _becomes_data(process: Process, read: EntropyRead, backward: Sequence[Place]) -> bool:
    if read.in_dataset:
        flows = source_questions().leads_to(process, read.stack, None, as_number=True)
    else:
        flows = _reaches(process, read, backward, whole_way=read.call in _PLAIN_BITS)
    return flows is not False if read.call in _ORDERS else bool(flows)


def _reaches(
    process: Process, read: EntropyRead, goal: Sequence[Place], whole_way: bool
) -> bool | None:
    """`goal` is a stack. Unless `whole_way`, it is enough to reach a call that leads there."""
    stack, end = up_to_shared_function(read.stack, goal)
    if whole_way and goal:
        end = goal[0] if goal[0].file == stack[-1].file else None
    return source_questions().leads_to(process, stack, end, as_number=True) if end else None
