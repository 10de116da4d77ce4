"""Eleven numbers for each tensor of an operator pass, from which its distance to another follows.

A sketch is the tensor's norm, and its sums under fixed patterns of signs. Sums are linear, so two
sketches differ by about as much as their tensors do: exactly, if those have ten items at most.
"""

import functools
from typing import Any

from detlint.runtime.record import devices, tensors
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import SKETCH_SUMS, Kind, float_to_bits

_WIDTH = 4096
_ROWS_AT_ONCE = 256  # bounds the copy in double precision

_sketched: set[int] = set()


def forget() -> None:
    _sketched.clear()


def record(tensor: Any, hashed: int) -> None:
    """Once for each hash. A tensor that cannot be read as numbers gets no sketch."""
    if hashed in _sketched:
        return
    _sketched.add(hashed)
    try:
        with tensors.Unobserved(), devices.waiting_unnoticed(devices.accelerator()):
            dense = tensors.plain(tensor)
            numbers = None if dense is None else _sketch(dense.detach())
    except (RuntimeError, TypeError):  # a dtype with no conversion, or storage that was freed
        return
    if numbers is None:
        return
    site, form = RECORDER.site(None, None), RECORDER.form(tensors.form("sketch", tensor, ""))
    words = [hashed, *map(float_to_bits, numbers)]
    with RECORDER.log.lock:
        for at in range(0, len(words), 3):
            first, second, third = words[at : at + 3]
            RECORDER.log.append(Kind.SKETCH, site, form, first, second, third, at)


@functools.cache
def _signs(device: Any) -> Any:
    import hashlib  # our own code never draws; and other runs are spared this import

    torch = tensors.torch
    noise = bytearray(hashlib.shake_128(b"detlint").digest(2 * _WIDTH * SKETCH_SUMS))
    bits = torch.frombuffer(noise, dtype=torch.uint8).bitwise_and(1)
    return (bits.double() * 2 - 1).reshape(2, SKETCH_SUMS, _WIDTH).to(device)


def _sketch(tensor: Any) -> list[float]:
    torch = tensors.torch
    flat = (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(
        -1
    )
    if len(flat) <= SKETCH_SUMS:
        items = _doubles(flat)
        return _floats(items.norm().reshape(1), items) + [0.0] * (SKETCH_SUMS - len(flat))
    sums = squares = 0
    for number, part in enumerate(flat.split(_WIDTH * _ROWS_AT_ONCE)):
        items, width = _doubles(part), min(_WIDTH, len(part))
        by_column, by_row = _signs(items.device)
        rows = torch.nn.functional.pad(items, (0, -len(items) % width)).reshape(-1, width)
        start = number * _ROWS_AT_ONCE % _WIDTH
        signed = (by_column[:, :width] @ rows.T) * by_row[:, start : start + len(rows)]
        sums, squares = sums + signed.sum(1), squares + items.dot(items)
    return _floats(torch.sqrt(squares).reshape(1), sums / SKETCH_SUMS**0.5)


def _doubles(flat: Any) -> Any:
    """A mask's infinities would hide every other item."""
    readable = flat.cpu() if flat.is_mps else flat  # which has no doubles
    return readable.double().nan_to_num(0.0, 0.0, 0.0)


def _floats(*parts: Any) -> list[float]:
    numbers: list[float] = tensors.torch._C.TensorBase.tolist(tensors.torch.cat(parts))
    return numbers
