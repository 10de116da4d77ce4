"""Where this rank's part of a DTensor belongs.

To gather the whole would be a collective, which hangs unless every rank dumps at that moment.
"""

from typing import Any

from detlint.runtime.record import tensors
from detlint.runtime.store.layout import Shard, Split

_REDUCTIONS = ("sum", "avg", "product", "max", "min")


def shard_of(value: Any, number: int) -> Shard | None:
    """None for any other value, and for a placement that only torch can undo."""
    if not tensors.is_tensor(value) or type(value).__name__ != "DTensor":
        return None
    with tensors.Unobserved():
        spec = value._spec
        coordinate = spec.mesh.get_coordinate()
        if coordinate is None or not _is_sharded_left_to_right(spec):
            return None
        splits, group = [], []
        for placement, size, own in zip(spec.placements, spec.mesh.shape, coordinate, strict=True):
            is_copy = size == 1 or placement.is_replicate()
            group.append(own if is_copy else slice(None))
            splits += [] if is_copy else [_split(placement, size)]
        known = tuple(filter(None, splits))
        if len(known) < len(splits) or len({split.reduction for split in known} - {""}) > 1:
            return None
        ranks = tensors.torch._C.TensorBase.tolist(spec.mesh.mesh[tuple(group)].reshape(-1))
        shape = (*spec.shape, 2) if value.is_complex() else tuple(spec.shape)
    return Shard(number, shape, known, tuple(ranks))


def _split(placement: Any, ranks: int) -> Split | None:
    kind = type(placement).__name__
    if kind in ("Shard", "_StridedShard"):
        return Split(ranks, placement.dim, int(getattr(placement, "split_factor", 1)))
    if kind == "Partial" and placement.reduce_op in _REDUCTIONS:
        return Split(ranks, reduction=placement.reduce_op)
    return None


def _is_sharded_left_to_right(spec: Any) -> bool:
    orders = (list(entry.mesh_dims) for entry in getattr(spec, "shard_order", None) or ())
    return all(order == sorted(order) for order in orders)
