"""What stands for the values of a draw on an accelerator, where they cannot be read at once."""

import sys
from typing import Any

from detlint.runtime.record import device_hashes, frames
from detlint.runtime.record.hashing import hash_bytes
from detlint.runtime.record.patching import Arguments
from detlint.runtime.store.layout import UNKNOWN, Form


def identify(
    operator: Any, form: Form, args: Arguments, result: Any
) -> tuple[int, device_hashes.Snapshot | None]:
    """The record's value, or a snapshot from which that is filled in later.

    Arguments stand in for a draw that is too large to copy, for a scalar one, whose record may be
    shared, and for a fused kernel's, such as dropout's, whose output depends on its input as well.
    """
    is_copied = form.shape and type(result) is not tuple and not device_hashes.is_large(result)
    if (
        is_copied
        and not _is_in_graph_pool()
        and (taken := device_hashes.snapshot(result, summed=False))
    ):
        return UNKNOWN, taken
    given = {
        each.name: value for each, value in zip(operator._schema.arguments, args, strict=False)
    }
    # The other arguments of attention, and of an RNN, have no part in what is drawn.
    rates = [value for name, value in given.items() if name.startswith("dropout")]
    numbers = [value for value in rates or given.values() if type(value) in (int, float)]
    return hash_bytes(repr((form.operator, numbers)).encode()), None


def _is_in_graph_pool() -> bool:
    """Inductor warms a graph up in a pool of memory, and raises if it then finds ours there."""
    is_possible = "torch._inductor.cudagraph_trees" in sys.modules
    return is_possible and frames.is_beneath("run_eager", "cudagraph_trees.py")
