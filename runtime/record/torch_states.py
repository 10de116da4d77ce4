"""The hash of a torch generator's state, and where the native core can read that state itself."""

import functools
import struct
from typing import Any

from detlint.runtime.record import native, tensors
from detlint.runtime.record.hashing import hash_memory, memory

_SEARCHED = 128  # bytes at the start of a host generator, among which its engine begins
# As get_state() has it: a seed, counters, the twister's words, and two spare normal samples.
_STATE = struct.Struct("QiiQ624Q8xd8xi4xf?3x")
_SEED = 0x6465746C696E7421


def read(generator: Any) -> int:
    # On an accelerator this copies a seed and an offset that live on the host: there is no sync.
    state = generator.get_state()
    if not tensors.torch._C._is_torch_function_mode_enabled():
        return hash_memory(state.data_ptr(), state.nbytes)
    with tensors.torch._C.DisableTorchFunction():
        return hash_memory(state.data_ptr(), state.nbytes)


def engine_address(generator: Any) -> int:
    """0 if the state must be read through get_state()."""
    offset = _engine_offset() if native.CORE and generator.device.type == "cpu" else None
    return 0 if offset is None else int(generator._cdata + offset)


@functools.cache
def _engine_offset() -> int | None:
    """None unless this torch lays a generator out as the core expects."""
    with tensors.Unobserved():
        probe = tensors.torch.Generator()
        state = probe.get_state()
        if state.nbytes != _STATE.size:
            return None
        held = memory(state.data_ptr(), state.nbytes)
        for has_double, has_float in ((True, False), (False, True)):
            spares = 0.25, has_double, 0.5, has_float
            _STATE.pack_into(held, 0, _SEED, 600, 1, 25, *range(1000, 1624), *spares)
            probe.set_state(state)
            offset = memory(probe._cdata, _SEARCHED).tobytes().find(struct.pack("Q", _SEED))
            if offset < 0 or native.CORE.engine_hash(probe._cdata + offset) != read(probe):
                return None
    return offset
