"""Which written file of one run stands for which of the other."""

import os
import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from detlint.runtime.compare.align.processes import site_identity
from detlint.runtime.compare.outputs.left_files import LeftFile

_NUMBERS = re.compile(r"\d+")

Label = Callable[[LeftFile], Hashable]


@dataclass
class FilePairs:
    """The pairs, in the order in which the first run wrote them, and each run's other files."""

    lone: tuple[list[LeftFile], list[LeftFile]]
    pairs: list[tuple[LeftFile, LeftFile]] = field(default_factory=list)

    def match(self, label: Label, *, evenly: bool) -> None:
        """The nth file of a label with its nth. If `evenly`, only where both runs have as many."""
        a, b = (_grouped(files, label) for files in self.lone)
        for key, group in a.items():
            others = b.get(key, [])
            if key is not None and (len(group) == len(others) or not evenly):
                self.pairs += zip(group, others, strict=False)
        taken = {file for pair in self.pairs for file in pair}
        for files in self.lone:
            files[:] = [file for file in files if file not in taken]


def pair_files(first: list[LeftFile], second: list[LeftFile], *, one_program: bool) -> FilePairs:
    """By path, and else by site and order of writing, since run folders hold dates."""
    found = FilePairs((list(first), list(second)))
    found.match(lambda file: (file.path, _rank(file)), evenly=False)
    found.match(lambda file: file.path, evenly=False)
    found.match(lambda file: (_site(file), _within_run_folder(file)), evenly=True)
    found.match(lambda file: (_site(file), os.path.basename(file.path)), evenly=True)
    found.match(_content_if_order_is_chance, evenly=False)
    found.match(lambda file: (_site(file), _rank(file), _pattern(file)), evenly=not one_program)
    if one_program:
        found.match(lambda file: (_site(file), _rank(file)), evenly=False)
    found.match(lambda file: os.path.basename(file.path), evenly=True)
    order = {file: position for position, file in enumerate(first)}
    found.pairs.sort(key=lambda pair: order[pair[0]])
    return found


def _grouped(files: list[LeftFile], label: Label) -> dict[Hashable, list[LeftFile]]:
    groups: dict[Hashable, list[LeftFile]] = {}
    for file in files:
        groups.setdefault(label(file), []).append(file)
    return groups


def _site(file: LeftFile) -> int | None:
    return site_identity(file.author.site) if file.author else None


def _rank(file: LeftFile) -> int | None:
    return file.author.process.leader.rank if file.author else None


def _within_run_folder(file: LeftFile) -> tuple[str, ...]:
    return tuple(file.path.split(os.sep)[-2:])


def _pattern(file: LeftFile) -> str:
    return _NUMBERS.sub("0", os.path.basename(file.path))


def _content_if_order_is_chance(file: LeftFile) -> Hashable:
    """Threads, workers and unknown writers finish in any order."""
    author = file.author
    if author and not author.site.thread and author.process is author.process.leader:
        return None
    return _site(file), file.stored.hash
