"""Distributed checkpoints and dumps of DTensors, from real ranks, compare as whole tensors."""

import shutil

import pytest

from tests.api.helpers import diff_json
from tests.runtime.helpers import Project

PROGRAM = """
    import importlib.util, math, sys, torch, detlint
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
    from torch.distributed.tensor import distribute_tensor, init_device_mesh
    from torch.distributed.tensor.placement_types import _StridedShard

    name, grid = sys.argv[1], tuple(map(int, sys.argv[2:]))
    WHOLE = {
        "uneven": torch.arange(35.0).reshape(5, 7),
        "strided": torch.arange(16.0).reshape(8, 2).bfloat16(),
        "fewer_rows_than_ranks": torch.arange(3.0).reshape(1, 3),
        "replicated": torch.arange(4),
    }
    PLACEMENTS = {
        (2,): [[Shard(1)], [Shard(0)], [Shard(0)], [Replicate()]],
        (2, 2): [
            [Shard(0), Shard(1)],
            [_StridedShard(0, split_factor=2), Shard(0)],
            [Shard(0), Shard(0)],
            [Replicate(), Shard(0)],
        ],
    }
    REST = {"optimizer": {"groups": [{"lr": 0.1, "betas": (0.9, 0.99)}]}, "step": torch.tensor(3)}
    REST["scaler"] = {}

    def dump(state, total):
        for key, tensor in state.items():
            detlint.dump(key, tensor)
        detlint.dump("total", total)

    def work(rank):
        store = dist.FileStore(f"{name}.store", math.prod(grid))
        dist.init_process_group("gloo", store=store, rank=rank, world_size=math.prod(grid))
        mesh = init_device_mesh("cpu", grid)
        def split(whole):
            placed = zip(whole.items(), PLACEMENTS[grid])
            return {k: distribute_tensor(t, mesh, p, src_data_rank=None) for (k, t), p in placed}
        state = split(WHOLE)
        share = torch.full((3,), {2: [5.0, 7.0], 4: [1.0, 2.0, 4.0, 5.0]}[mesh.size()][rank])
        dump(state, DTensor.from_local(share, mesh, [Partial()] * len(grid)))
        dcp.save({"model": state, **REST}, checkpoint_id=f"{name}.dcp")
        if grid == (2,):
            if importlib.util.find_spec("safetensors"):
                kind = dcp.filesystem.SerializationFormat.SAFETENSORS
                writer = dcp.FileSystemWriter("safetensors.dcp", serialization_format=kind)
                dcp.save({"model": state, **REST}, storage_writer=writer)
            torch.save({"replicated": state["replicated"]}, f"rank{rank}.pt")
            changed = WHOLE["uneven"].clone()
            changed[4, 6] += 0.5
            state = split({**WHOLE, "uneven": changed})
            dcp.save({"model": state, **REST}, checkpoint_id="changed.dcp")
            dcp.save({"model": state, "rank": rank}, checkpoint_id="apart.dcp",
                     use_collectives=False)
            detlint.dump("changed", state["uneven"])
            if rank == 0:
                detlint.dump("only_rank_0", state["uneven"])
        dist.destroy_process_group()

    if grid:
        torch.multiprocessing.start_processes(work, nprocs=math.prod(grid), start_method="fork")
    else:
        dump(WHOLE, torch.full((3,), 12.0))
        detlint.dump("changed", WHOLE["uneven"])
        torch.save({"model": WHOLE, **REST}, "whole.pt")
"""
NAMES = ["uneven", "strided", "fewer_rows_than_ranks", "replicated", "total"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sharded"))
    project.write(PROGRAM)
    for name, *grid in (["one"], ["two", "2"], ["four", "2", "2"]):
        project.trace("train.py", name, *grid, to=name)
    return project.folder


@pytest.fixture(autouse=True)
def _in_folder(jobs, monkeypatch):
    monkeypatch.chdir(jobs)


def unequal(report):
    return {row["name"]: row for row in report["tensors"] if row["status"] != "identical"}


@pytest.mark.parametrize("other", ["two.dcp", "whole.pt"])
def test_checkpoints_from_different_numbers_of_ranks_agree(other):
    report = diff_json("four.dcp", other)
    assert (report["verdict"], report["compared"]) == (
        "identical",
        {"tensors": 5, "other_values": 2},
    )
    (row,) = unequal(diff_json("changed.dcp", other)).values()
    assert (row["name"], row["max_at"], row["values"]) == ("model.uneven", [4, 6], [34.5, 34])


def test_a_distributed_checkpoint_may_hold_safetensors():
    pytest.importorskip("safetensors")
    assert diff_json("four.dcp", "safetensors.dcp")["verdict"] == "identical"
    assert set(unequal(diff_json("changed.dcp", "safetensors.dcp"))) == {"model.uneven"}


def test_a_dtensor_from_torch_save_is_the_part_that_its_rank_held():
    report = diff_json("rank0.pt", "rank1.pt")
    assert (report["verdict"], report["compared"]) == ("identical", {"tensors": 1})


def test_ranks_that_saved_without_collectives_keep_what_they_disagree_on():
    report = diff_json("apart.dcp", "changed.dcp", "--filter", "model")
    assert (report["verdict"], report["compared"]) == ("identical", {"tensors": 4})
    assert diff_json("apart.dcp", "apart.dcp", "--filter", "^rank")["compared"] == {
        "other_values": 2
    }


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("__3_0.distcp", None, "__3_0.distcp is missing"),
        ("__3_0.distcp", b"PK", "cut short"),
        (".metadata", None, "the save did not finish"),
        (".metadata", b"\x80\x02K\x01.", "not a checkpoint's metadata"),
    ],
)
def test_a_damaged_checkpoint_proves_nothing(tmp_path, file, content, cause):
    copy = shutil.copytree("four.dcp", tmp_path / "copy")
    (copy / file).unlink()
    if content:
        (copy / file).write_bytes(content)
    for other in (copy, "two.dcp"):
        report = diff_json(copy, other)
        assert report["verdict"] == "inconclusive"
        assert cause in report["unobserved"][0]


@pytest.mark.parametrize("runs", [("one", "two"), ("four", "one"), ("two", "four")])
def test_dumps_of_dtensors_are_whole_however_they_were_split(runs):
    report = diff_json(*runs, "--filter", "|".join(NAMES))
    first_rank = [row for row in report["tensors"] if row["process"] == "rank0"]
    assert [(row["name"], row["status"]) for row in first_rank] == [(n, "identical") for n in NAMES]
    assert first_rank[0]["shapes"] == [[5, 7], [5, 7]]
    assert {row["status"] for row in report["tensors"]} <= {"identical", "skipped"}


def test_a_difference_in_another_ranks_part_has_its_place_in_the_whole():
    report = diff_json("one", "two", "--filter", "changed")
    (row,) = report["tensors"]
    assert (report["verdict"], row["max_at"], row["values"]) == ("diverged", [4, 6], [34, 34.5])


def test_a_part_that_a_rank_never_dumped_keeps_the_verdict_from_identical():
    report = diff_json("two", "two")
    assert report["verdict"] == "inconclusive"
    assert "rank 1 did not dump its part" in report["unobserved"][0]
    assert [row["name"] for row in report["tensors"]].count("uneven") == 1
