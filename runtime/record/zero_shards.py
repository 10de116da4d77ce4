"""DeepSpeed's ZeRO-3 empties each parameter between uses, and keeps a rank's share beside it."""

from typing import Any

from detlint.runtime.record import tensors


def share_of(emptied: Any) -> Any:
    """The values that this rank holds. None for any other tensor, or if they are on a disk."""
    held = vars(emptied)
    if not tensors.is_tensor(shard := held.get("ds_tensor")):
        return None
    with tensors.Unobserved():
        size = shard.numel()
        if size != vars(shard).get("ds_numel", size):
            return None
        distributed = tensors.torch.distributed
        is_split = distributed.is_available() and distributed.is_initialized()
        rank = distributed.get_rank(held.get("ds_process_group")) if is_split else 0
        # The last ranks' shards are padded with whatever was in memory.
        return shard.detach()[: max(0, held.get("ds_numel", size) - rank * size)]


def is_emptied(tensor: Any) -> bool:
    """Call it for a tensor of no elements."""
    return "ds_tensor" in vars(tensor)
