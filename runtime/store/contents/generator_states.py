"""Recognising a random generator's saved state by its structure.

Checkpoints hold the states of generators that nothing seeds because nothing uses them.
"""

import struct
from typing import Any

TORCH_STATE_BYTES = 5056
TWISTER_WORDS = 624
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def is_torch_state(data: bytes) -> bool:
    """A seed, two counters, a position, and the twister's 32-bit words in 64 bits each."""
    if len(data) != TORCH_STATE_BYTES:
        return False
    left, seeded, position, *words = struct.unpack_from(f"<8xiiQ{TWISTER_WORDS}Q", data)
    counts = 0 < left <= TWISTER_WORDS and position <= TWISTER_WORDS
    return bool(counts and seeded == 1 and max(words) < 2**32)


def is_python_or_numpy_state(value: Any) -> bool:
    """What `random.getstate()`, `np.random.get_state()` or a bit generator's `state` gives."""
    if isinstance(value, dict):
        name = value.get("bit_generator")
        return isinstance(name, str) and name in _BIT_GENERATORS and "state" in value
    if not isinstance(value, (tuple, list)):
        return False
    if len(value) == 5:
        return isinstance(value[0], str) and value[0] == "MT19937"
    if len(value) != 3 or value[0] != 3 or not isinstance(value[1], (tuple, list)):
        return False
    return len(value[1]) == TWISTER_WORDS + 1 and all(type(word) is int for word in value[1])
