"""The weights after an optimiser's last step, if some steps did not hash them whole.

Only the optimiser's end shows which step was its last, and its model may be freed with it.
"""

import weakref
from typing import Any

from detlint.runtime.record import patching, tensors, unusual_tensors
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import Form, Kind

_Weights = list[tuple[str, Any]]

_waiting: dict[int, _Weights] = {}  # by the optimiser's id
_hashed: list[tuple[Form, int]] = []


def forget() -> None:
    _waiting.clear()
    _hashed.clear()


def watch(optimizer: Any, weights: _Weights) -> None:
    if RECORDER.options.results and weights:
        _waiting[id(optimizer)] = weights
        weakref.finalize(optimizer, _released, id(optimizer)).atexit = False


def _released(key: int) -> None:
    # The collector may call this in the middle of a record, so nothing is written yet.
    patching.guarded(_hash, _waiting.pop(key, []))


def _hash(weights: _Weights) -> None:
    for name, weight in weights:
        if not unusual_tensors.has_no_values(weight):
            _hashed.append(
                (tensors.form("last step", weight, name), unusual_tensors.digest(weight))
            )


def record() -> None:
    while _waiting:
        _hash(_waiting.popitem()[1])
    for form, value in _hashed:
        RECORDER.log.append(Kind.FINAL, RECORDER.site(None, None), RECORDER.form(form), value=value)
    _hashed.clear()
