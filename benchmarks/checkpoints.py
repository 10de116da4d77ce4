"""The memory of comparing two checkpoints, which should stay near one pair of tensors."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import DETLINT, Cost, Figure, cost_of

_TENSORS, _ROWS, _COLUMNS = 3, 6000, 4096
_PAIR_MEGABYTES = 2 * 4 * _ROWS * _COLUMNS / 1e6

_WRITER = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
count, rows, columns = map(int, sys.argv[1:])

def state(last):
    weight = torch.linspace(1, 2, rows * columns).reshape(rows, columns)
    changed = weight.clone()
    changed[-1, -1] = last
    return {f"w{n}": changed if n == count - 1 else weight.clone() for n in range(count)}

def save_sharded(rank, name, ranks, last):
    store = dist.FileStore(f"{name}.store", ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    mesh = init_device_mesh("cpu", (ranks,))
    split = lambda whole: distribute_tensor(whole, mesh, [Shard(0)], src_data_rank=None)
    dcp.save({key: split(whole) for key, whole in state(last).items()}, checkpoint_id=name)
    dist.destroy_process_group()

torch.set_num_threads(1)
for name, ranks, last in ("a", 2, 3.0), ("b", 3, 4.0):
    torch.multiprocessing.start_processes(
        save_sharded, (f"{name}.dcp", ranks, last), nprocs=ranks, start_method="fork"
    )
    torch.save(state(last), f"{name}.pt")
    torch.save({key: whole.numpy() for key, whole in state(last).items()}, f"{name}.arrays")
    torch.save({"w": torch.full((2,), last)}, f"{name}.tiny")
"""
_KINDS = {"torch.save": "pt", "pickled arrays": "arrays", "2 ranks against 3": "dcp"}


def figures(scratch: Path) -> Iterator[Figure]:
    """Beyond what the same command needs for tensors of two elements."""
    cost_of([sys.executable, "-c", _WRITER, *map(str, (_TENSORS, _ROWS, _COLUMNS))], cwd=scratch)
    cases: list[tuple[str, str, tuple[str, ...]]]
    cases = [(kind, suffix, ()) for kind, suffix in _KINDS.items()]
    for kind, suffix, options in [*cases, ("2 against 3, --html", "dcp", ("--html", "page.html"))]:
        floor, large = _diff("tiny", options, scratch), _diff(suffix, options, scratch)
        detail = (
            f"{large.megabytes:.0f} MB less {floor.megabytes:.0f} MB, "
            f"{_TENSORS} pairs of {_PAIR_MEGABYTES:.0f} MB, {large.cpu_seconds:.1f} s of CPU"
        )
        ratio = (large.megabytes - floor.megabytes) / _PAIR_MEGABYTES
        yield Figure(f"diff: memory over one pair, {kind}", ratio, at_most=1.25, detail=detail)


def _diff(suffix: str, options: tuple[str, ...], folder: Path) -> Cost:
    command = [DETLINT, "diff", "--output-format=json", *options, f"a.{suffix}", f"b.{suffix}"]
    cost = cost_of(command, cwd=folder, exit_codes=(1,))
    if json.loads(cost.stdout)["tensors"][-1]["values"] != [3, 4]:
        raise RuntimeError(f"the changed value was not found:\n{cost.stdout}")
    return cost
