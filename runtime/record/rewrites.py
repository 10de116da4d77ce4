"""Unseeded initial weights that the program changes before it uses them, as `copy_` does."""

import weakref
from typing import Any, NamedTuple

from detlint.runtime.record import tensors
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import UNKNOWN


class _Drawn(NamedTuple):
    number: int
    owner: "weakref.ref[Any]"
    weight: "weakref.ref[Any]"
    dtype: str
    value: int


_watched: list[_Drawn] = []
_unchecked: list[_Drawn] = []


def forget() -> None:
    _watched.clear()
    _unchecked.clear()


def watch(number: int, owner: Any, weight: Any, dtype: str, value: int) -> None:
    if owner is not None and value != UNKNOWN and type(weight) is tensors.torch.nn.Parameter:
        _unchecked.append(_Drawn(number, weakref.ref(owner), weakref.ref(weight), dtype, value))


def check(training: bool) -> None:
    """Call it before a result. Each weight is hashed at the first one, and as training starts."""
    if not _unchecked and not (training and _watched):
        return
    due = [*_unchecked, *(_watched if training else ())]
    rewritten = {drawn.number for drawn in due if _is_rewritten(drawn)}
    _unchecked.clear()
    if training:
        _watched.clear()
    else:
        _watched.extend(drawn for drawn in due if drawn.number not in rewritten)
    if rewritten:
        RECORDER.log.fact("rewritten", sorted(rewritten))


def _is_rewritten(drawn: _Drawn) -> bool:
    weight = drawn.weight()
    if weight is None:
        return drawn.owner() is not None
    form, value = tensors.form_and_digest("", weight, "")
    return form.dtype == drawn.dtype and value not in (UNKNOWN, drawn.value)
