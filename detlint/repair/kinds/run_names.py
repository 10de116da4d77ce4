"""A draw that only names a run's folder. With a seed, each run would overwrite the last one's."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.conventions import looks_like_no_result
from detlint.analysis.libraries.random_apis import STDLIB_DRAWS
from detlint.repair import code as write
from detlint.repair.code import code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Repair
from detlint.runtime.store.layout import Place

_METHODS = {
    **{name: name.removeprefix("random.") for name in STDLIB_DRAWS},
    "numpy.random.randint": "randrange",
}


def repairs(case: Case) -> Iterator[tuple[Place, Repair]]:
    """Only if the unpatched runs did write to other paths."""
    if not case.original.writes_to_other_paths:
        return
    for line in case.seen.unseeded_draw_lines():
        for file, call in case.program.calls_at(line):
            method = _METHODS.get(file.context.names.callee(call))
            tree, statement = file.context.tree, write.statement_of(call, file)
            targets = tree.within(statement, cst.AssignTarget)
            is_named = any(looks_like_no_result(*tree.labels(each)) for each in targets)
            if method and (is_named or tree.enclosing(call, cst.FormattedString)):
                new = code("{}.SystemRandom().{}", write.module("random", file, call), method)
                action = "drew it from the system, so that it stays unique"
                changes = write.replace(call.func, file, new)
                yield line, Repair("unseeded", line, "this draw names the run", action, changes)
