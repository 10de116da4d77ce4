"""`detlint diff` on what torch.save and safetensors write."""

import argparse
import enum
import json
import os
import pickle
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from detlint.runtime.compare.checkpoints import rows
from detlint.runtime.store.contents import pickles
from tests.api.helpers import command, diff_json, record, refusal

CODES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.int64: "I64"}


class Schedule(enum.Enum):
    COSINE = "cosine"
    LINEAR = "linear"


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def save_safetensors(tensors, file, **metadata):
    header, data = {"__metadata__": {"format": "pt", **metadata}}, b""
    for name, tensor in tensors.items():
        raw = tensor.contiguous().view(-1).view(torch.uint8).numpy().tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {
            "dtype": CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
        data += raw
    text = json.dumps(header).encode()
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_bytes(len(text).to_bytes(8, "little") + text + data)


def save_shards(tensors, folder, count, index=True):
    files = {
        n: f"model-{i % count + 1:05}-of-{count:05}.safetensors" for i, n in enumerate(tensors)
    }
    for file in set(files.values()):
        save_safetensors({n: t for n, t in tensors.items() if files[n] == file}, f"{folder}/{file}")
    if index:
        Path(folder, "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def weights():
    return {f"layer{n}.weight": torch.arange(6.0).reshape(2, 3) + n for n in range(4)}


def compare(first, second, *options):
    torch.save(first, "a.pt")
    torch.save(second, "b.pt")
    return diff_json("a.pt", "b.pt", *options)


def unequal(report):
    return {row["name"]: row["status"] for row in report["tensors"] if row["status"] != "identical"}


def trained(lr):
    model = torch.nn.Linear(3, 2)
    model.load_state_dict({"weight": torch.ones(2, 3), "bias": torch.zeros(2)})
    optimizer = torch.optim.AdamW(model.parameters(), lr)
    model(torch.ones(3)).square().sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": 1}


def test_weights_optimiser_state_and_plain_values_are_measured():
    same = compare(trained(0.1), trained(0.1))
    assert same["verdict"] == "identical"
    assert {"optimizer.state.0.exp_avg", "step"} <= {row["name"] for row in same["tensors"]}
    a, b = trained(0.1), trained(0.2)
    report = compare(a, b)
    rows = {row["name"]: row for row in report["tensors"]}
    assert set(unequal(report)) == {"model.weight", "model.bias", "optimizer.param_groups.0.lr"}
    gap = (a["model"]["weight"].double() - b["model"]["weight"].double()).abs().max().item()
    assert rows["model.weight"]["max_abs_diff"] == gap
    assert rows["optimizer.param_groups.0.lr"]["values"] == [0.1, 0.2]
    assert "lr` is 0.1 in run 1 and 0.2 in run 2" in report["divergence"]["message"]
    shown = command("diff", "a.pt", "b.pt", "--html", "page.html")
    assert shown.status == 1
    assert shown.stdout.startswith("The checkpoints differ in 2 of 8 tensors and 1 other value.\n")
    assert "Both tensors, and where they differ" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.tensor([0.0]), torch.tensor([-0.0])),
        (torch.ones(1, 4), torch.ones(4)),
        (torch.tensor([1 + 1j]), torch.tensor([1 + 2j])),
        (torch.tensor([1 + 2j]), torch.tensor([[1.0, 2.0]])),
        (torch.eye(3).to_sparse(), torch.eye(3).flip(0).to_sparse()),
        (torch.arange(4.0).reshape(2, 2), torch.arange(4.0).reshape(2, 2).T),
        (np.array(["ab"]), np.array(["ac"])),
        (2**70, 2**70 + 1),
        (2**53, 2**53 + 1),
        ([1, 2, 3], [1, 2]),
        ([1, 2, "a"], [1, 2, "b"]),
        (None, "None"),
        ("1", 1),
        (b"\x00\x01", b"\x00\x02"),
        ({"a.b": 1, "a": {"b": 2}}, {"a.b": 1, "a": {"b": 3}}),
        ({"kept": 1, "lost": torch.ones(1)}, {"kept": 1}),
        (Schedule.COSINE, Schedule.LINEAR),
        (argparse.Namespace(lr=0.1), argparse.Namespace(lr=0.2)),
        (torch.nn.Dropout(0.1), torch.nn.Dropout(0.2)),
        (random.Random(0).getstate(), random.Random(1).getstate()),
        tuple(torch.Generator().manual_seed(seed).get_state() for seed in (0, 1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_value_equals_itself_and_no_other(first, second):
    assert compare({"x": first}, {"x": first})["verdict"] == "identical"
    assert compare({"x": first}, {"x": second})["verdict"] == "diverged"
    assert command("diff", "a.pt", "b.pt").status == 1


def test_a_tolerance_accepts_rounding_and_never_a_count():
    a, b = ({"w": torch.full((3,), x), "loss": x, "step": 1000} for x in (1.0, 1.001))
    report = compare(a, b, "--rtol", "0.01")
    assert (report["verdict"], unequal(report)) == ("identical", {"w": "close", "loss": "close"})
    assert unequal(compare(a, {**a, "step": 1001}, "--rtol", "0.01")) == {"step": "different"}
    assert compare(a, b, "--filter", "step")["verdict"] == "identical"
    assert compare(a, b, "--filter", "absent")["verdict"] == "inconclusive"
    assert compare(a, b, "--ignore-output", "^(w|loss)$")["verdict"] == "identical"


@pytest.mark.parametrize(
    "call",
    [
        (os.system, ("touch ran",)),
        (subprocess.Popen, (["touch", "ran"],)),
        (open, ("ran", "w")),
        (Path("ran").touch, ()),
        (torch.load, ("other.pt",)),
    ],
    ids=["system", "Popen", "open", "method", "load"],
)
def test_what_would_have_to_run_is_listed_and_not_run(call):
    content = {**weights(), "extra": Runs(*call)}
    report = compare(content, content)
    assert not Path("ran").exists()
    assert (report["verdict"], report["compared"]["tensors"]) == ("inconclusive", 4)
    assert "`extra` was skipped: loading it would run" in report["unobserved"][0]
    assert compare(content, {**content, "layer0.weight": torch.ones(2, 3)})["verdict"] == "diverged"


def test_layouts_of_one_model_agree():
    state = weights()
    save_shards(state, "two", 2)
    save_shards(state, "unindexed", 3, index=False)
    save_safetensors(state, "one/model.safetensors")
    for number, (name, tensor) in enumerate(state.items()):
        save_safetensors({name: tensor}, f"loose/part{number}.safetensors")
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, "wrapped.pt")
    torch.save(state, "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({**state, "head.weight": state["layer0.weight"]}, "tied.pt")
    np.savez_compressed("arrays.npz", **{name: tensor.numpy() for name, tensor in state.items()})
    save_shards({**state, "layer3.weight": torch.zeros(2, 3)}, "changed", 3)
    index = "two/model.safetensors.index.json"
    for other in (
        "unindexed",
        "one",
        "loose",
        "wrapped.pt",
        "legacy.pt",
        "tied.pt",
        "arrays.npz",
        index,
    ):
        report = diff_json("two", other)
        assert (report["verdict"], report["compared"]["tensors"]) == ("identical", 4), report
        ((name, status),) = unequal(diff_json("changed", other)).items()
        assert (name.removeprefix("model.safetensors:"), status) == ("layer3.weight", "different")


def test_a_copy_is_not_taken_for_a_tied_weight():
    state = weights()
    save_safetensors(state, "a.safetensors")
    torch.save({**state, "head.weight": state["layer0.weight"].clone()}, "b.pt")
    report = diff_json("a.safetensors", "b.pt")
    assert (report["verdict"], unequal(report)) == ("diverged", {"head.weight": "skipped"})


def test_a_bare_state_dict_pairs_with_one_beneath_a_key():
    report = compare(weights(), {"state_dict": weights(), "epoch": 3})
    assert (report["compared"]["tensors"], unequal(report)) == (4, {"epoch": "skipped"})
    assert compare({"a": torch.ones(1)}, {"b": torch.ones(1)})["verdict"] == "inconclusive"


def test_shards_that_each_hold_a_slice_are_joined():
    whole = torch.arange(12.0).reshape(3, 4)
    for rank, columns in enumerate((0, 2), 1):
        where = json.dumps({"w": {"saved_offsets": [0, columns]}})
        file = f"sliced/shard-{rank:05}-model-00001-of-00001.safetensors"
        save_safetensors({"w": whole[:, columns : columns + 2]}, file, DCP_SHARDING_INFO=where)
    torch.save({"w": whole}, "whole.pt")
    assert diff_json("sliced", "whole.pt")["verdict"] == "identical"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda file: file.unlink(), "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:-5]), "cut short"),
        (lambda file: file.write_bytes(b""), "it is empty"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda file: (file.unlink(), os.mkfifo(file)), "not a file"),
        (lambda file: save_safetensors({}, file), "which no shard holds"),
    ],
)
def test_a_damaged_shard_is_named_and_proves_nothing(damage, cause):
    for folder in ("sound", "damaged"):
        save_shards(weights(), folder, 2)
    damage(Path("damaged/model-00002-of-00002.safetensors"))
    for other in ("sound", "damaged"):
        report = diff_json("damaged", other)
        assert (report["verdict"], report["compared"]["tensors"]) == ("inconclusive", 2)
        assert cause in report["unobserved"][0]


def test_shards_without_an_index_are_counted():
    save_shards(weights(), "a", 3, index=False)
    Path("a/model-00002-of-00003.safetensors").unlink()
    assert "it has 2 of its 3 shards" in diff_json("a", "a")["unobserved"][0]


def trainer_folder(name, seconds, loss=1.5, line_end="\n", **config):
    save_safetensors(weights(), f"{name}/last/model.safetensors")
    best = {"best": {f"/runs/{name}/last/model.ckpt": loss}, "output_dir": name}
    times = {"time_elapsed": {"train": seconds}, "saved_at": f"2025-01-01 10:00:0{int(seconds)}"}
    torch.save({**best, **times, "config": {"dt": 0.125, **config}}, f"{name}/last/state.pt")
    log = {"history": [{"loss": loss, "eval_runtime": seconds, "steps_per_second": 1 / seconds}]}
    Path(name, "last/trainer_state.json").write_text(json.dumps(log))
    Path(name, "last/notes.txt").write_bytes(f"first{line_end}second{line_end}".encode())
    return f"{name}/last"


def test_times_and_a_checkpoints_own_paths_are_set_aside_and_listed():
    a, b = trainer_folder("a", 1.234), trainer_folder("b", 2.345, line_end="\r\n")
    report = diff_json(a, b)
    assert report["verdict"] == "identical"
    listed = {entry["what"].rpartition(":")[2] for entry in report["set_aside"]}
    assert listed >= {"output_dir", "time_elapsed.train", "saved_at", "history.0.eval_runtime"}
    assert diff_json(a, b, "--strict")["verdict"] == "diverged"
    assert len(unequal(diff_json(a, trainer_folder("c", 1.234, loss=1.25)))) == 2
    assert unequal(diff_json(a, trainer_folder("d", 1.234, dt=0.375))) == {
        "state.pt:config.dt": "different"
    }
    Path(b, "notes.txt").write_text("first\nthird\n")
    assert diff_json(a, b)["unobserved"] == [
        "Line 2 of notes.txt is 'second' in run 1 and 'third' in run 2."
    ]
    Path(b, "state.pt").unlink()
    assert diff_json(a, b)["verdict"] == "diverged"


@pytest.mark.parametrize(
    ("key", "verdict"),
    [
        *((key, "diverged") for key in ("eta_min", "eta", "dt", "s", "s.train", "pid")),
        *((key, "diverged") for key in ("config.step_time", "time.loss", "reward_per_second")),
        *((key, "inconclusive") for key in ("env.time", "second", "runtime.scale", "max_time")),
        *((key, "identical") for key in ("time_elapsed.validate", "epoch_time", "total_seconds")),
    ],
)
def test_only_a_name_that_plainly_means_a_measurement_excuses_a_number(key, verdict):
    first, second = ({**weights(), key: value} for value in (0.125, 0.375))
    report = compare(first, second)
    assert report["verdict"] == verdict
    assert verdict != "inconclusive" or "0.125 in run 1 and 0.375" in report["unobserved"][0]
    assert compare(first, second, "--strict")["verdict"] == "diverged"


def test_a_date_among_the_settings_counts():
    first, second = ({"config": {"until": f"{year}-01-01 00:00"}} for year in (2020, 2021))
    assert compare(first, second)["verdict"] == "diverged"


def test_every_save_to_one_open_file_is_read():
    for name, value in ("a.pt", 1), ("b.pt", 2):
        with open(name, "wb") as file:
            for content in ({"x": 0}, {"x": value}, weights()):
                torch.save(content, file)
    assert unequal(diff_json("a.pt", "b.pt")) == {"1.x": "different"}


def test_a_link_to_a_folder_counts_by_where_it_points():
    for run, best in ("a", "first"), ("b", "second"):
        for folder in ("first", "second"):
            save_safetensors(weights(), f"{run}/{folder}/model.safetensors")
        Path(run, "best").symlink_to(best)
    assert unequal(diff_json("a", "b")) == {"best": "different"}


def test_repeated_keys_pair_across_files_with_other_names():
    for run in "ab":
        save_safetensors(weights(), f"{run}/model.safetensors")
        torch.save({"a.b": 1, "a": {"b": 2}}, f"{run}/log-{run}.pt")
    assert diff_json("a", "b")["verdict"] == "identical"


@pytest.mark.parametrize("protocol", ["torch", 2, 4, 5])
def test_arrays_may_make_a_pickle_of_any_size(protocol, monkeypatch):
    def save(name, last):
        array = np.linspace(-1, 1, 50_000)
        array[-1] = last
        content = {"text": "é" * 70_000, "buffer": array, "tensor": torch.tensor(array), "step": 1}
        if protocol == "torch":
            torch.save(content, name)
        else:
            Path(name).write_bytes(pickle.dumps(content, protocol))

    save("a.pt", 1.0)
    save("b.pt", 2.0)
    expected = diff_json("a.pt", "b.pt")
    assert unequal(expected) == {"buffer": "different", "tensor": "different"}
    monkeypatch.setattr(pickles, "LARGEST", 10_000)
    assert diff_json("a.pt", "b.pt") == expected


def test_many_equal_values_are_counted_without_a_row_each(monkeypatch):
    monkeypatch.setattr(rows, "_MOST_EQUAL_ROWS", 5)
    first, second = ([{"loss": 0.5}] * 50 + [{"loss": last}] for last in (0.0, -0.0))
    report = compare(first, second)
    assert (len(report["tensors"]), report["compared"]) == (6, {"other_values": 51})
    assert unequal(report) == {"50.loss": "different"}
    assert compare(first, second, "--filter", "^40")["compared"] == {"other_values": 1}


def test_bad_input_gets_a_clear_error():
    torch.save(weights(), "a.pt")
    Path("notes.txt").write_text("hello\n")
    Path("cut.pt").write_bytes(Path("a.pt").read_bytes()[:-100])
    record("trace", x=1)
    assert "b.pt: no such" in refusal(command("diff", "a.pt", "b.pt"))
    assert "notes.txt: not a checkpoint" in refusal(command("diff", "a.pt", "notes.txt"))
    assert "a.pt is a checkpoint and trace is not" in refusal(command("diff", "trace", "a.pt"))
    assert "has no steps" in refusal(command("diff", "a.pt", "a.pt", "--end-step", "1"))
    Path("__0_0.distcp").write_bytes(Path("a.pt").read_bytes())
    assert "give its folder" in refusal(command("diff", "a.pt", "__0_0.distcp"))
    os.mkdir("empty")
    assert "nor a checkpoint" in refusal(command("diff", "a.pt", "empty"))
    report = diff_json("a.pt", "cut.pt")
    assert report["verdict"] == "inconclusive"
    assert report["unobserved"] == ["cut.pt cannot be read: it is cut short or damaged."]


def test_keys_stay_text_in_the_terminal_and_on_the_page():
    compare({"<script>\x1b[2J": "<b>"}, {"<script>\x1b[2J": "<i>"})
    assert "\x1b" not in command("diff", "a.pt", "b.pt", "--html", "page.html").stdout
    assert "<script>" not in Path("page.html").read_text()


def test_memory_does_not_grow_with_the_checkpoint():
    for file, value in (("a.pt", 1.0), ("b.pt", 2.0)):
        torch.save([torch.full((1 << 20,), value) for _ in range(5)], file)
    diff_json("a.pt", "b.pt", "--filter", "0")  # so that nothing is imported below
    tracemalloc.start()
    try:
        assert len(unequal(diff_json("a.pt", "b.pt"))) == 5
        assert tracemalloc.get_traced_memory()[1] < 2 * 4 * (1 << 20)  # one pair
    finally:
        tracemalloc.stop()


def test_reading_needs_no_torch():
    torch.save(trained(0.1), "a.pt")
    code = "import sys; sys.modules['torch'] = None; from detlint.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "diff", "a.pt", "a.pt"], capture_output=True)
    assert (done.returncode, done.stdout[:10]) == (0, b"Identical.")
