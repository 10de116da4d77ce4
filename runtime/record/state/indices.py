"""Which items of its data set each pass of a DataLoader has lately asked for."""

import weakref
from collections import deque
from typing import Any

from detlint.runtime.record import patching
from detlint.runtime.record.patching import Arguments, Keywords

_MOST_ITEMS = 64  # of one batch
_KEPT = 512  # batches; more than workers fetch ahead


class _Pass:
    def __init__(self) -> None:
        self.asked = 0
        self.latest: deque[list[int] | None] = deque(maxlen=_KEPT)


_passes: "weakref.WeakKeyDictionary[Any, _Pass]" = weakref.WeakKeyDictionary()


def install(torch: Any) -> None:
    iterators = torch.utils.data.dataloader._BaseDataLoaderIter
    patching.on_undo(_passes.clear)
    patching.wrap(iterators, "_next_index", None, _asked)
    patching.wrap(iterators, "_reset", _begun_again)


def _asked(token: object, args: Arguments, items: Any) -> None:
    current = _passes.get(args[0]) or _passes.setdefault(args[0], _Pass())
    current.asked += 1
    items = items[:_MOST_ITEMS] if type(items) is list else [items]
    current.latest.append(items if items and type(items[0]) is int else None)


def _begun_again(args: Arguments, kwargs: Keywords) -> None:
    _passes.pop(args[0], None)


def of(iterator: Any, batch: Any) -> list[int] | None:
    """The items of that batch of the pass, counted from one. None if they are no numbers."""
    current = _passes.get(iterator)
    if current is None or type(batch) is not int:
        return None
    if not 0 <= (ahead := current.asked - batch) < len(current.latest):
        return None
    return current.latest[-1 - ahead]
