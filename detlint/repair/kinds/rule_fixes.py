"""A draw that should not come from a global generator at all: a seed would hide the fault."""

from collections.abc import Iterator

from detlint.repair.fresh_seeds import Case
from detlint.repair.observed import Stream
from detlint.repair.patch import Repair, changes
from detlint.rules.seeding.dropout_in_eval import DropoutInEval
from detlint.rules.seeding.dropped_generator import DroppedGenerator
from detlint.runtime.store.layout import Flag, is_global

_DROPOUT = DropoutInEval(), "dropout stays on in evaluation", "tied it to `self.training`"
_DROPPED = DroppedGenerator(), "this ignores the caller's generator", "passed the generator on"


def at_draw(stream: Stream, case: Case) -> Iterator[Repair]:
    draw = stream.first
    if not is_global(draw.form.name):
        return
    for rule, problem, action in (_DROPOUT, _DROPPED)[not draw.has(Flag.NO_GRAD) :]:
        for line in case.seen.stack(draw):
            file = case.program.file(line.file)
            for finding in rule.check(file.context) if file else ():
                if file and finding.fix and file.spans(finding.node, line.line):
                    yield Repair(
                        "unseeded", line, problem, action, changes(file, *finding.fix.edits)
                    )
