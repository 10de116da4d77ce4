"""The recorder's shortcuts for large tensors and many models lose no difference."""

import numpy as np
import pytest
import torch
import xxhash

from detlint.runtime.record import pieces, tensors, values
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import Project, assert_identical


@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (5, 3), (2, 3, 4), (3, 1, 40)])
@pytest.mark.parametrize("most", [1, 8, 100, 10_000])
def test_pieces_join_to_the_whole(shape, most):
    whole = np.arange(int(np.prod(shape)), dtype=np.int32).reshape(shape)
    parts = [whole[index] for index in pieces.row_major(shape, 4, most)]
    assert b"".join(part.tobytes() for part in parts) == whole.tobytes()
    assert all(part.nbytes <= max(most, 4) for part in parts)
    assert whole[pieces.head(shape, 5)].ravel()[:5].tolist() == whole.ravel()[:5].tolist()


def test_a_hash_in_pieces_is_that_of_the_bytes():
    tensors.attach(torch)
    grid = torch.arange(1_500_000.0).reshape(1000, 1500)
    for view in (grid, grid.T, grid[0].expand(2, 500, -1), torch.complex(grid, grid).conj()):
        array = view.resolve_conj().numpy()
        expected = xxhash.xxh3_64_intdigest(array.tobytes())
        assert (tensors.digest(view), values.digest(array)) == (expected, expected)
        if not view.is_complex():
            assert tensors.first_numbers(view, 3) == array.ravel()[:3].tolist()


READS = {
    "torch writes a value, and takes it back": "if i in (20, 21): data[50, 1] = SECOND * (i == 20)",
    "all is written past the version counter": "data.data.fill_(SECOND * (i == 20))",
    "NumPy writes a value": "if i == 20: shared[50, 1] = SECOND",
    "NumPy writes a value just before the end": "if i == 39: shared[50, 1] = SECOND",
    "nothing is written": "pass",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("large"))
    loops = "".join(
        f"data = torch.zeros(100, 256); shared = data.numpy(); kept.append(data)\n"
        f"for i in range(40):\n    {write}\n    data.detach().numpy()[i]  # {name}\n"
        for name, write in READS.items()
    )
    project.torch(f"""\
kept = []
{loops}
mask = torch.ones(1024, 1024); mask[500, 500] = SECOND
repr(mask.expand(10**6, -1, -1))  # mask

def train():
    torch.manual_seed(0)
    table = nn.Embedding(20_000, 16, sparse=True)
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    for step in range(4):
        table.zero_grad()
        (table(torch.tensor([step, 7, 7])).sum() * (1 + (step == 2 and SECOND))).backward()
        optimizer.step()  # table
        table.weight.data[7], table.weight.data[2], table.weight.data[9] = 0, 0, SECOND
train()
""")
    report = project.verify("--no-rerun", "train.py")
    return project, [read_trace(project.folder / run["trace"]) for run in report["runs"]]


def hashes(runs, kind, marker=None):
    """Whether each result of the line is equal in both runs."""
    project, traces = runs
    line = marker and project.at(marker)["line"]
    first, second = (
        [e["value"] for e in p.each(p.rows(kind)) if not line or e.place.line == line]
        for p in (trace.processes[0] for trace in traces)
    )
    return [a == b for a, b in zip(first, second, strict=True)]


@pytest.mark.parametrize(("name", "seen_at"), [*zip(READS, [20, 20, 31, 39, None], strict=True)])
def test_a_change_between_repeated_reads_is_seen(runs, name, seen_at):
    equal = hashes(runs, Kind.READBACK, name)
    assert len(equal) == 40
    assert (None if all(equal) else equal.index(False)) == seen_at


def test_a_view_of_four_terabytes_is_hashed_by_what_it_repeats(runs):
    assert hashes(runs, Kind.READBACK, "mask") == [False]


def test_a_sparse_table_is_hashed_by_its_rows_and_whole_at_the_end(runs):
    assert hashes(runs, Kind.WEIGHT, "table") == [True, True, False, True]
    assert hashes(runs, Kind.FINAL) == [False]


def test_a_part_is_not_compared_with_a_whole(project):
    project.torch("""
        torch.manual_seed(0)
        is_sparse = len(sys.argv) > 1
        table = nn.Embedding(20_000, 16, sparse=is_sparse)
        optimizer = torch.optim.SGD(table.parameters(), 0.5)
        table(torch.tensor([1, 7])).sum().backward()
        optimizer.step()
        mask = torch.ones(1024, 1024).expand(5, -1, -1)
        repr(mask if is_sparse else mask.contiguous())
        for row in range(10):
            table.weight.detach().numpy()[row]  # rows
    """)
    report = project.verify("--against", "train.py sparse", "train.py")
    assert_identical(report)
    assert "weight `weight`" in str(report["notes"])
    assert project.at("rows") in [entry["site"] for entry in report["set_aside"]]


def test_the_last_of_many_models_is_named_like_the_first(project):
    project.torch("""
        torch.manual_seed(0)
        apart, together = [], nn.ModuleList()
        for population in (apart, together):
            for _ in range(70):
                model = nn.Sequential(nn.BatchNorm1d(2), nn.Sequential())
                model[1]._modules["drop"] = nn.Dropout()
                population.append(model.double())
                model[0].weight.data.normal_()
                model(torch.ones(3, 2).double()).sum().backward()
                torch.optim.SGD(model.parameters(), 0.1).step()
    """)
    project.trace()
    (process,) = read_trace(project.folder / "trace").processes
    draws = process.each(process.rows(Kind.DRAW))
    paths = ["1.drop"] * 70 + [f"{number}.1.drop" for number in range(70)]
    assert [draw.site.module for draw in draws[1::2]] == paths
    assert all(draw.has(Flag.INIT) for draw in draws[::2])
    weights = process.each(process.rows(Kind.WEIGHT))
    names = [[w.form.name for w in weights if w.step == step] for step in (0, 69, 139)]
    assert names[0] == names[1] == [f"0.{name}" for name in names[2]]  # not all 70 members'
    assert "0.running_mean" in names[0]
