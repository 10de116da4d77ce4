"""Files are written by the real libraries, and must be told apart by content without them."""

import base64
import contextlib
import datetime
import functools
import glob
import gzip
import json
import os
import pickle
import random
import sqlite3
import tracemalloc
import zipfile

import joblib
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from detlint.runtime.compare.outputs.files import compare_files
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.settings import Settings, Tolerance
from detlint.runtime.launch.written import keeping
from detlint.runtime.launch.written.watch import Watch
from detlint.runtime.record.options import Options
from detlint.runtime.store import folder
from detlint.runtime.store.contents.reading import open_entries
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dumps import Values
from detlint.runtime.store.reader import read_trace

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Call `write(0)` in one run and `write(1)` in another."""
    monkeypatch.chdir(tmp_path)

    def run(write, number):
        trace = tmp_path / f"trace{number}"
        launch = folder.begin_launch(trace, {"command": ["x"], "root": "", "commit": None})
        watch = Watch(Options(folder=str(launch), root=str(tmp_path)))
        write(number)
        for file in filter(os.path.isfile, os.listdir()):
            os.utime(file, ns=(number, number))  # both may fall within one tick of the clock
        folder.seal(launch, 0, watch.collect())
        return read_trace(trace)

    def both(write, **settings):
        return compare_files(Judge(run(write, 0), run(write, 1), Settings(**settings)), 0, True)

    return both


@pytest.mark.parametrize(("has_neighbours", "kept"), [(False, ["theirs"]), (True, [])])
def test_beside_other_test_workers_a_file_that_nobody_announced_is_set_aside(
    tmp_path, has_neighbours, kept
):
    started = {"command": ["x"], "root": "", "commit": None}
    options = Options(
        folder=str(folder.begin_launch(tmp_path / "trace", started)), root=str(tmp_path)
    )
    watch = Watch(options, has_neighbours=has_neighbours)
    (tmp_path / "theirs").write_text("1")

    outputs = watch.collect()

    assert [file.path for file in outputs.files] == kept
    assert ("theirs" in [each.path for each in outputs.skipped]) == has_neighbours


def saved(make, **options):
    return lambda n: torch.save(make(n), "out", **options)


def pickled(make, protocol=None):
    def write(n):
        with open("out", "wb") as file:
            pickle.dump(make(n), file, protocol)

    return write


def written(make, name="out"):
    def write(n):
        with open(name, "wb") as file:
            file.write(content.encode() if isinstance(content := make(n), str) else content)

    return write


def grid(n, dtype=torch.float32):
    return torch.tensor([[1, 2, 3], [4, 5 + n, 6]], dtype=dtype)


def model(n):
    net = nn.Sequential(nn.ReLU(), nn.Linear(3, 2, bias=False))
    net[1].weight.data = grid(n)
    return net


def optimiser(n):
    adam = torch.optim.Adam([nn.Parameter(torch.ones(1))], lr=0.25 * (1 + n))
    return {"opt": adam.state_dict()}


def records(n, padding=0):
    kind = np.dtype([("label", "u1"), ("score", "f8")], align=True)
    rows = np.full(2 * kind.itemsize, padding, np.uint8).view(kind)
    rows["label"], rows["score"] = 1, [0.5, n]
    return rows


def zipped(text, year):
    with zipfile.ZipFile("out.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("a.json", (year, 1, 1, 0, 0, 0)), text, 8)


def database(n):
    with contextlib.closing(sqlite3.connect("out", isolation_level=None)) as connection:
        connection.executescript(
            f"""
            DROP TABLE IF EXISTS trials;
            CREATE TABLE trials (id, score);
            INSERT INTO trials VALUES (1, 0.5), (2, {n});
            CREATE VIEW IF NOT EXISTS chance AS SELECT random();
            """
        )


AT = "at [1, 1] is 5.0 in run 1 and 6.0 in run 2; 1 of its 6 values differ"
DIFFERENT = {
    "whole module": (saved(model), f"`1.weight` {AT}"),
    "state dict": (saved(lambda n: model(n).state_dict()), f"`1.weight` {AT}"),
    "old format": (saved(model, _use_new_zipfile_serialization=False), f"`1.weight` {AT}"),
    "optimiser": (saved(optimiser), "`opt.param_groups.0.lr` is 0.25 in run 1 and 0.5 in run 2"),
    "bfloat16": (saved(lambda n: grid(n, torch.bfloat16)), "at [1, 1] is 5 in run 1 and 6"),
    "uint16": (saved(lambda n: grid(n, torch.uint16)), "at [1, 1] is 5 in run 1 and 6"),
    "transposed": (saved(lambda n: grid(n)[:, 1:].T), "at [0, 1] is 5.0 in run 1 and 6.0"),
    "conjugate": (
        saved(lambda n: torch.tensor([1j]).conj() if n else torch.tensor([1j])),
        "is 1j in run 1 and -1j in run 2",
    ),
    "sparse": (saved(lambda n: grid(n).to_sparse()), "is 5.0 in run 1 and 6.0"),
    "nested": (saved(lambda n: torch.nested.nested_tensor(list(grid(n)))), "5.0 in run 1 and 6.0"),
    "subclass": (saved(lambda n: {"w": TwoTensor(grid(0), grid(n))}), f"`w.b` {AT}"),
    "shape": (saved(lambda n: torch.ones(2 + n)), "is float32[2] in run 1 and float32[3] in run 2"),
    "dtype": (saved(lambda n: torch.zeros(1, dtype=[torch.int32, torch.float32][n])), "int32[1]"),
    "key": (saved(lambda n: {"ab"[n]: 1}), "only run 1 has `a`, which is 1"),
    "array in a checkpoint": (saved(lambda n: {"a": grid(n).numpy()}), f"`a` {AT}"),
    "NumPy scalar": (saved(lambda n: {"a": np.float64(n)}), "`a` is 0.0 in run 1 and 1.0"),
    "pickled tensor": (pickled(grid), AT),
    "pickled array": (pickled(lambda n: grid(n).numpy(), 5), AT),
    "joblib": (lambda n: joblib.dump({"a": np.ones(3), "b": grid(n).numpy()}, "out"), f"`b` {AT}"),
    "joblib's objects": (lambda n: joblib.dump(np.array([None, n]), "out"), "0 in run 1 and 1"),
    "pickled set": (pickled(lambda n: {"ids": {1, 2 + n}}), "`ids.1` is 2 in run 1 and 3 in run 2"),
    "old date": (pickled(lambda n: datetime.datetime(2001 + n, 1, 1)), "2001-01-01T00:00:00"),
    "pickle of protocol 0": (pickled(lambda n: [n], 0), "`out` differs"),
    "Fortran order": (lambda n: np.save("out", np.asfortranarray(grid(n).numpy())), AT),
    "object array": (lambda n: np.save("out", {"a": [n]}), "`a.0` is 0 in run 1 and 1 in run 2"),
    "records": (lambda n: np.save("out", records(n)), "`score` at [1] is 0.0 in run 1 and 1.0"),
    "strings": (lambda n: np.save("out", ["cat", ["dog", "owl"][n]]), "is dog in run 1 and owl"),
    "npz": (lambda n: np.savez_compressed("out", a=grid(0), b=grid(n)), f"`b` {AT}"),
    "zip": (lambda n: zipped(f'{{"k": {n}}}', 2000), "`a.json.k` is 0 in run 1 and 1 in run 2"),
    "gzip": (written(lambda n: gzip.compress(b"a,b\n1,%d\n" % n)), "is 0 in run 1 and 1 in run 2"),
    "JSON lines": (written(lambda n: f'{{"a": 1}}\n{{"a": {n}}}\n'), "`2.a` is 0 in run 1 and 1"),
    "JSON's true": (written(lambda n: json.dumps([[1, True][n]])), "is 1 in run 1 and True"),
    "JSON's zero": (written(lambda n: json.dumps([[0.0, -0.0][n]])), "is 0.0 in run 1 and -0.0"),
    "CSV": (written(lambda n: f"id,name\n1,{'ab'[n]}\n"), "`name` in row 1 is 'a' in run 1"),
    "CSV's columns": (written(lambda n: ["a,b\n1,2\n", "b,a\n1,2\n"][n]), "`a` in row 1 is 1"),
    "pickle in JSON": (
        written(lambda n: json.dumps({"k": base64.b64encode(pickle.dumps([n], 5)).decode()})),
        "`k.0` is 0 in run 1 and 1 in run 2",
    ),
    "SQLite": (database, "`trials.2.score` is 0 in run 1 and 1 in run 2"),
    "long text": (written(lambda n: "0\n" * 3000 + f"{n}\n"), "`out` differs"),
    "broken JSON": (written(lambda n: f'{{"a": {n}'), "`out` differs"),
    "broken zip": (written(lambda n: b"PK\x03\x04" + bytes([n])), "`out` differs in its bytes"),
    "unknown": (written(lambda n: bytes(4 + n)), "it has 4 bytes in run 1 and 5 in run 2"),
}
SAME = {
    "padding": (lambda n: np.save("out", records(0, padding=n)), "padding"),
    "zip's dates": (lambda n: zipped("[1]", 2000 + n), "timestamps"),
    "gzip's date": (written(lambda n: gzip.compress(b"x", mtime=n)), "timestamps"),
    "order of keys": (written(lambda n: ['{"a":1,"b":2}', '{"b":2,"a":1}'][n]), "order"),
    "order of a set": (pickled(lambda n: set([0, 8][:: 1 - 2 * n])), "written down"),
    "memory beside a view": (saved(lambda n: grid(n)[0]), "layout"),
    "generator": (saved(lambda n: torch.Generator().manual_seed(n).get_state()), "generator"),
    "MATLAB's date": (written(lambda n: b"MATLAB 5.0 MAT-file %-100d" % n + bytes(9)), "date"),
    "PDF's date": (written(lambda n: b"%%PDF-1.4 /CreationDate (D:202%d) x" % n), "date"),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_the_difference_is_named_with_both_values(compare, name):
    write, words = DIFFERENT[name]
    (sentence,) = compare(write).differences
    assert words in sentence


@pytest.mark.parametrize("name", SAME)
def test_packaging_is_set_aside_unless_strict(compare, name):
    write, words = SAME[name]
    found = compare(write)
    assert (found.differences, found.doubts) == ([], [])
    assert [words in entry.reason for entry in found.set_aside] == [True]
    assert compare(write, strict=True).differences


def test_torchscripts_constants_may_come_in_any_order(compare):
    def write(n, width=8):
        constants = [f"  rows : Final[int] = {width}\n", "  columns : Final[int] = 2\n"]
        with zipfile.ZipFile("out", "w") as archive:
            archive.writestr("m/data.pkl", pickle.dumps({}))
            archive.writestr("m/version", "3")
            archive.writestr("m/code/net.py", "".join(constants[:: 1 - 2 * n]))

    assert not compare(write).differences
    assert compare(lambda n: write(n, 8 + n)).differences


def test_safetensors_names_the_tensor(compare):
    safetensors = pytest.importorskip("safetensors.torch")
    found = compare(lambda n: safetensors.save_file({"a": grid(0), "b": grid(n)}, "out"))
    assert found.differences == [f"`out` differs: `b` {AT}."]


@pytest.mark.slow
def test_tensorboard_names_the_tag_and_step(compare):
    from torch.utils.tensorboard import SummaryWriter

    def write(n, change=1):
        for earlier in glob.glob("events.*"):  # or the fixture would date it to this run
            os.remove(earlier)
        with SummaryWriter(".", filename_suffix=f".{n}{change}") as writer:
            writer.add_text("settings", "lr=0.1")
            writer.add_histogram("weights", grid(0), 0)
            writer.add_scalar("a", 1.5, 0, new_style=True)
            writer.add_scalar("train/loss", 0.5 + n * change, 7)

    (sentence,) = compare(write).differences
    assert "`train/loss` at step 7 is 0.5 in run 1 and 1.5 in run 2" in sentence
    assert not compare(lambda n: write(n, change=0)).differences


@pytest.mark.parametrize("suffix", ["pdf", "svg"])
def test_a_figure_is_compared_without_its_date(compare, monkeypatch, suffix):
    from matplotlib.figure import Figure

    def draw(n, height=1):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(n * 10**6))
        figure = Figure()
        axes = figure.add_subplot()
        axes.axis("off")
        axes.scatter([0, 1, 2], [0, height, 4])
        figure.savefig(f"plot.{suffix}")

    found = compare(draw)
    assert (found.differences, len(found.set_aside)) == ([], 1)
    assert compare(lambda n: draw(n, 1 + n)).differences


def test_a_tolerance_applies_to_the_values_that_were_kept(compare):
    write = saved(lambda n: {"w": grid(0) + n / 1000, "best": 1 + n / 1000})
    assert not compare(write, tolerance=Tolerance(atol=0.01)).differences
    assert compare(write, tolerance=Tolerance(atol=0.0001)).differences


def test_a_large_file_is_outlined_without_being_held_in_memory(compare, monkeypatch, tmp_path):
    monkeypatch.setattr(keeping, "_LARGEST_COPY", 1000)
    weight = torch.zeros(8_000_000)
    tracemalloc.start()
    try:
        found = compare(
            saved(lambda n: {"step": 3, "w": weight.index_fill_(0, torch.tensor(9), n)})
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.differences == ["`out` differs: `w` (float32[8000000]) holds other values."]
    assert peak < weight.nbytes / 3
    assert sum(file.stat().st_size for file in tmp_path.glob("trace*/*/*")) < 10_000


def test_an_outline_keeps_plain_values_and_a_tensors_first(compare, monkeypatch):
    monkeypatch.setattr(keeping, "_LARGEST_COPY", 0)
    (sentence,) = compare(saved(lambda n: {"w": torch.arange(900.0) * (1 + n)})).differences
    assert sentence == "`out` differs: `w` at [1] is 1.0 in run 1 and 2.0 in run 2."
    assert "is 0.25 in run 1 and 0.5 in run 2" in compare(saved(optimiser)).differences[0]


def test_files_that_an_interruption_leaves_unread_are_a_doubt(compare, monkeypatch):
    monkeypatch.setattr(Watch, "collect", functools.partialmethod(Watch.collect, lambda: True))
    found = compare(written(lambda n: "same"))
    assert (found.compared, len(found.doubts)) == (0, 2)


def test_nothing_in_a_pickle_is_run(compare, tmp_path):
    class MakesFolder:
        def __init__(self, n):
            self.n = n

        def __reduce__(self):
            return os.mkdir, (f"made{self.n}",)

    for write in (pickled(MakesFolder), saved(MakesFolder), lambda n: np.save("a", MakesFolder(n))):
        assert "'made0' in run 1 and 'made1' in run 2" in compare(write).differences[0]
    assert not list(tmp_path.glob("made*"))


def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, refused = random.Random(0), 0
    for write in (saved(model), pickled(lambda n: records(n)), DIFFERENT["gzip"][0]):
        write(0)
        whole = (tmp_path / "out").read_bytes()
        for _ in range(60):
            damaged = bytearray(whole)
            damaged[chance.randrange(len(whole))] = chance.randrange(256)
            (tmp_path / "out").write_bytes(damaged)
            try:
                with open_entries(tmp_path / "out", "out") as entries:
                    for _, value in entries:
                        list(value.pieces()) if isinstance(value, Values) else None
            except Unparsable:
                refused += 1
    assert 20 < refused < 180
