"""The program with another seed, to see that the seed still steers what a patch seeds."""

import re
from collections.abc import Iterator, Sequence

from detlint.analysis.syntax.nodes import literal
from detlint.repair import code as write
from detlint.repair.patch import Patch, Repair
from detlint.repair.seed_settings import Setting, seed_on_command_line
from detlint.runtime.store.layout import Place

_STRIDE = 7919  # more than any offset that a patch adds to a seed


def with_other_seed(
    patch: Patch, command: Sequence[str], settings: list[Setting]
) -> Iterator[tuple[Patch, list[str]]]:
    """Ways to change every seed at once. A later one is for when an earlier one fails."""
    words, options = list(command), [each for each in settings if each.argument]
    if (at := seed_on_command_line(words)) is not None:
        words[at] = re.sub(r"\d+$", lambda number: str(int(number[0]) + _STRIDE), words[at])
    elif options:
        # On the command line, as a user would: a seed that is read too early has its default.
        yield _with_other_defaults(patch, settings), [*words, options[0].argument.format(_STRIDE)]
    other = _with_other_defaults(patch, settings)
    if at is not None or len(other.repairs) > len(patch.repairs):
        yield other, words


def _with_other_defaults(patch: Patch, settings: list[Setting]) -> Patch:
    for setting in settings:
        value = literal(setting.default)
        if setting.default and type(value) is int and value >= 0:
            edit = write.replace(setting.default, setting.file, write.Code(str(value + _STRIDE)))
            more = Patch([*patch.repairs, Repair("", Place("", 0), "", "", edit)])
            patch = patch if more.overlaps else more
    return patch
