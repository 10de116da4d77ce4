"""Folders in the layout of SGLang's dumper."""

import os
import pickle
import random
from pathlib import Path

import pytest
import torch

import detlint
from tests.api.helpers import command, record, refusal, statuses
from tests.runtime.test_format import damage_bytes

X = torch.arange(6.0).view(2, 3)


def save(folder, name, content, step=0, rank=0, index=1, **tags):
    tags = {"step": step, "rank": rank, "dump_index": index, "name": name, **tags}
    file = Path(folder, "___".join(f"{key}={tag}" for key, tag in tags.items()) + ".pt")
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content, file)
    return file


def test_files_pair_by_name_step_and_rank_and_come_in_execution_order():
    for folder, first_index in ("a", 9), ("b", 50):
        for rank in 0, 1:
            save(folder, "z", X + rank, step=2, rank=rank, index=first_index)
            wrong = X.where((X != 5) | (folder == "a") | (rank == 0), 7)
            save(folder, "y", {"value": wrong, "meta": {"id": folder}}, 2, rank, first_index + 1)
        save(folder, "y", X if folder == "a" else {"value": X[None], "meta": {}}, step=10)
    save("b", "extra", X, step=10, index=2)

    report = detlint.diff("a", "b")

    assert [(r.name, r.step, r.process, r.status, r.max_at) for r in report.tensors] == [
        ("z", 2, "rank0", "identical", None),
        ("z", 2, "rank1", "identical", None),
        ("y", 2, "rank0", "identical", None),
        ("y", 2, "rank1", "different", (1, 2)),
        ("y", 10, "rank0", "identical", None),
        ("extra", 10, "rank0", "skipped", None),
    ]
    assert (report.divergence.process, report.divergence.step) == ("rank1", 2)
    options = [
        [],
        ["--atol", 2],
        ["--start-step", 3],
        ["--filter", "extra"],
        ["--compare", "draws"],
    ]
    assert [command("diff", "a", "b", *words).status for words in options] == [1, 0, 0, 2, 2]
    assert command("diff", "a", "b", "--html", "page.html").status == 1
    assert "rank1" in Path("page.html").read_text(encoding="utf-8")


def test_other_tags_and_the_older_name_for_a_step():
    for folder, layers in ("a", [0, 1]), ("b", [1]):
        Path(folder).mkdir()
        for layer in layers:
            name = f"forward_pass_id=3___rank=0___name=attn__out___dump_index={layer}"
            torch.save(X + layer, f"{folder}/{name}___layer_id={layer}.pt")
    found = [(row.name, row.step, row.status) for row in detlint.diff("a", "b").tensors]
    assert found == [
        ("attn__out layer_id=0", 3, "skipped"),
        ("attn__out layer_id=1", 3, "identical"),
    ]


def test_a_folder_is_compared_with_a_trace():
    contents = {
        "bfloat16": X.bfloat16(),
        "transposed": X.t(),
        "expanded": X[0].expand(4, 3),
        "sparse": X.to_sparse(),
        "complex": X * 1j,
        "bool": X > 2,
        "scalar": X[1, 1],
        "empty": X[:0],
        "list": [1, 2],
        "number": 0.1,
        "text": "é",
    }
    for index, (name, content) in enumerate(contents.items()):
        save("a", name, content, index=index)
    assert statuses(detlint.diff("a", record("b", contents))) == dict.fromkeys(
        contents, "identical"
    )
    assert detlint.diff(record("b", transposed=X.t() + 1), "a").verdict == "diverged"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize("bare", [False, True])
def test_what_a_file_holds_is_never_executed(bare, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    save("a", "fine", X)
    file = save("a", "x", {"value": X, "meta": MakesAFolder()})
    if bare:
        file.write_bytes(pickle.dumps(MakesAFolder(), protocol=2))

    result = command("diff", "a", "a")

    assert not Path("executed").exists()
    assert result.status == 2 and f"{file} would run code to load" in result.stdout
    pickle.loads(pickle.dumps(MakesAFolder()))
    assert Path("executed").exists()  # so the check above could have failed


def test_a_torch_that_could_execute_it_is_refused(monkeypatch):
    save("a", "x", X)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1"))
    assert "torch before 2.6" in refusal(command("diff", "a", "a"))


def test_without_torch_it_says_so(project):
    save("a", "x", X)
    project.write("raise ImportError", "torch.py")
    result = project.detlint("diff", "a", "a")
    assert result.returncode == 2 and result.stderr.endswith("needs torch; install it\n")


def test_wrong_folders_and_names():
    save("dumps/run_1", "x", X)
    assert "did you mean dumps/run_1?" in refusal(command("diff", "dumps", "dumps"))
    assert "nowhere" in refusal(command("diff", "dumps/run_1", "nowhere"))
    file = save("a", "x", X, step="first")
    assert f"{file}: its step" in refusal(command("diff", "a", "a"))


HALF, IDS = torch.ones(2, 3, dtype=torch.bfloat16), torch.tensor([2**62, 1])
CONTAINERS = {
    "tuple of bfloat16": ((HALF, HALF), (HALF, HALF * 2)),
    "ragged": ([HALF, HALF[0]], [HALF, HALF[0] * 2]),
    "mixed dtypes": ((HALF, HALF.double()), (HALF, HALF.double() + 1e-12)),
    "with None": ((HALF, None), (HALF * 2, None)),
    "nested": ({"k": [(HALF,)], "n": 1}, {"k": [(HALF * 2,)], "n": 1}),
    "integers beside floats": ((HALF, IDS), (HALF, IDS + 1)),
    "integers alone": ({"ids": IDS}, {"ids": IDS + 1}),
    "a number beside them": ((HALF, 1), (HALF, 2)),
    "shapes": ((HALF, HALF[0]), (HALF.t(), HALF[0])),
    "keys": ({"k": HALF}, {"v": HALF}),
    "no tensor": ({"layers": 2}, {"layers": 3}),
    "nothing": (None, HALF),
}


@pytest.mark.parametrize(("first", "second"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_container_is_compared_whole(first, second):
    for folder, content in {"a": first, "same": first, "other": second}.items():
        save(folder, "fine", X), save(folder, "x", content)
    same = detlint.diff("a", "same")
    assert (same.verdict, statuses(same)["x"]) == ("identical", "identical")
    assert detlint.diff("a", "other", atol=1e-15).verdict == "diverged"


def test_a_tolerance_applies_to_the_floats_of_a_container_and_keys_have_no_order():
    save("a", "x", {"k": HALF.float(), "v": HALF[0], "ids": IDS})
    save("b", "x", {"ids": IDS, "v": HALF[0], "k": HALF.float() + 1e-4})
    assert detlint.diff("a", "b").verdict == "diverged"
    assert statuses(detlint.diff("a", "b", atol=1e-3)) == {"x": "close"}


def test_a_truncated_file_is_never_identical():
    save("a", "fine", X)
    file = save("a", "x", X)
    content = file.read_bytes()
    for length in range(0, len(content), 37):
        file.write_bytes(content[:length])
        report = detlint.diff("a", "a")
        assert report.verdict == "inconclusive" and f"{file} is damaged" in str(report)


def test_damage_that_both_sides_share_is_never_identical():
    file = save("a", "x", X)
    file.write_bytes(file.read_bytes().replace(X.numpy().tobytes(), bytes(X.nbytes)))
    assert detlint.diff("a", "a").verdict == "inconclusive"


def test_files_without_checksums_are_read():
    torch.serialization.set_crc32_options(False)
    try:
        file = save("a", "x", X)
    finally:
        torch.serialization.set_crc32_options(True)
    torch.save(X, save("b", "x", X), _use_new_zipfile_serialization=False)
    assert detlint.diff(file.parent, "b").verdict == "identical"


def test_any_damage_gets_an_answer():
    rng, verdicts = random.Random(0), []
    for folder in "ab":
        save(folder, "fine", X)
        file = save(folder, "x", {"value": X, "meta": {}})
    content = file.read_bytes()
    for _ in range(300):
        file.write_bytes(damage_bytes(content, rng))
        verdicts.append(detlint.diff("a", "b").verdict)
        if verdicts[-1] == "identical":  # it fell on padding
            assert torch.equal(torch.load(file, weights_only=True)["value"], X)
    assert verdicts.count("inconclusive") > 200 and "diverged" not in verdicts
