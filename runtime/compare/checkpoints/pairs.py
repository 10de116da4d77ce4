"""Which part, and which item, of one checkpoint stands for which of the other."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest

from detlint.runtime.compare.checkpoints.excuses import Excuses
from detlint.runtime.compare.checkpoints.items import Item
from detlint.runtime.store.checkpoints.reading import Checkpoint, Part

PartPair = tuple[Part | None, Part | None]
ItemPair = tuple[Item | None, Item | None]

# What data parallelism, torch.compile, FSDP and activation checkpointing add to a weight's name.
_WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)


def pair_parts(first: Checkpoint, second: Checkpoint) -> tuple[list[PartPair], bool]:
    """By name. If both have a model then those come first, whatever they are called: say if so."""
    a, b = dict(first.parts), dict(second.parts)
    models = first.model, second.model
    single = [side.model for side in (first, second) if not side.is_folder]
    for name in (*single, *models):
        if name in a and name in b:
            models = name, name
            break
    pairs: list[PartPair] = []
    if models[0] is not None and models[1] is not None:
        pairs.append((a.pop(models[0]), b.pop(models[1])))
    rest = [(a.get(name), b.get(name)) for name in sorted({*a, *b})]
    rest.sort(key=lambda pair: not any(part and part.holds_tensors for part in pair))
    return pairs + rest, bool(pairs)


class ItemPairs:
    """Items pair by their names within a pair of parts. `notes` tells of every other way."""

    def __init__(
        self, parts: Sequence[tuple[list[Item], list[Item]]], excuses: Excuses | None
    ) -> None:
        self.notes: dict[str, None] = {}
        self._partners: dict[Item, Item] = {}
        self._taken: set[Item] = set()
        self._parts = parts
        for first, second in parts:
            self._match(first, second, lambda item: item.name)
            if self._match(first, second, _unwrapped):
                self.notes["Names were paired without wrappers such as `module.`."] = None
            if excuses:
                self._match_paths(first, second, excuses)
            self._match_beneath_a_prefix(first, second)
        self._match_across_files()

    def in_order(self) -> list[ItemPair]:
        pairs: list[ItemPair] = []
        for first, second in self._parts:
            pairs += [(item, self._partners.get(item)) for item in first]
            pairs += [(None, item) for item in self._free(second)]
        return pairs

    def _free(self, items: Sequence[Item]) -> list[Item]:
        return [item for item in items if item not in self._taken]

    def _match(
        self, first: Sequence[Item], second: Sequence[Item], key: Callable[[Item], Hashable]
    ) -> list[tuple[Item, Item]]:
        groups: dict[Hashable, tuple[list[Item], list[Item]]] = {}
        for side, items in enumerate((first, second)):
            for item in self._free(items):
                groups.setdefault(key(item), ([], []))[side].append(item)
        matched = [(x, y) for group in groups.values() for x, y in zip_longest(*group) if x and y]
        self._partners.update(matched)
        self._taken.update(item for pair in matched for item in pair)
        return matched

    def _match_paths(self, first: list[Item], second: list[Item], excuses: Excuses) -> None:
        names = {
            item: excuses.without_own_path(item, side)
            for side, items in enumerate((first, second))
            for item in self._free(items)
        }
        if self._match(first, second, names.__getitem__):
            self.notes["Keys that hold each checkpoint's own path were paired."] = None

    def _match_beneath_a_prefix(self, first: list[Item], second: list[Item]) -> None:
        """For a bare state dict, against a checkpoint that holds one under a key."""
        a, b = ([item for item in items if item.is_tensor] for items in (first, second))
        if any(item in self._taken for item in a):
            return
        prefixes = [_prefixes(a, b), _prefixes(b, a)]
        side = max((0, 1), key=lambda side: max(prefixes[side].values(), default=0))
        for prefix, count in prefixes[side].most_common(1):
            if 2 * count > len((b, a)[side]):
                own = {
                    item for item in (first, second)[side] if _unwrapped(item).startswith(prefix)
                }
                sides = [first, second]
                sides[side] = [item for item in sides[side] if item in own]
                names = {item: _unwrapped(item) for item in (*sides[0], *sides[1])}
                names.update((item, names[item].removeprefix(prefix)) for item in own)
                self._match(sides[0], sides[1], names.__getitem__)
                self.notes[f"Names were paired without run {side + 1}'s `{prefix}`."] = None

    def _match_across_files(self) -> None:
        """A file's name may hold a date, or tensors may be dealt out to files in another way."""
        sides = []
        for side in (0, 1):
            free = self._free([item for items in self._parts for item in items[side]])
            files = Counter(name for name, _ in {(item.name, item.part.name) for item in free})
            sides.append([item for item in free if files[item.name] == 1])
        for x, y in self._match(sides[0], sides[1], lambda item: item.name):
            self.notes[f"Keys of {x.part.name} were paired with those of {y.part.name}."] = None


def _unwrapped(item: Item) -> str:
    return _WRAPPERS.sub("", item.name)


def _prefixes(longer: list[Item], shorter: list[Item]) -> Counter[str]:
    """For each prefix, how many names of `longer` are names of `shorter` without it."""
    names = set(map(_unwrapped, shorter))
    return Counter(
        name[: dot.end()]
        for name in map(_unwrapped, longer)
        for dot in re.finditer(r"\.", name)
        if name[dot.end() :] in names
    )
