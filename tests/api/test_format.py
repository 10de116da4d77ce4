"""Dumps of format 1 open in every release, and damaged ones get a message and never "identical".

The folders in format1/ were written by the first release. Never record them again.
"""

import json
import os
import random
import shutil
import struct
from pathlib import Path

import pytest
import torch

import detlint
from tests.api.helpers import command, record, refusal
from tests.runtime.test_format import damage_bytes, damage_json

SAMPLES = Path(__file__).parent / "format1"


def test_stored_dumps_are_compared_without_torch(project):
    project.write("raise ImportError", "torch.py")
    rows = project.json("diff", SAMPLES / "a", SAMPLES / "b")["tensors"]
    assert [(r["name"], r["step"], r["status"], r["dtypes"][0], r["values"]) for r in rows] == [
        ("float32", 0, "identical", "float32", None),
        ("float32", 1, "different", "float32", [4, 5]),
        ("others.0", 2, "different", "bfloat16", [4, 5]),
        ("others.1", 2, "identical", "bool", None),
        ("others.2", 2, "identical", "int64", None),
        ("others.3", 2, "identical", "float32", None),
        ("others.4", 2, "identical", "text", None),
        ("unsaved", 2, "skipped", None, None),
    ]


def test_stored_dumps_equal_new_ones(project):
    project.trace(SAMPLES / "dump.py")
    report = project.json("diff", SAMPLES / "a", "trace")
    assert (report["verdict"], report["compared"]["dumps"]) == ("identical", 7)


@pytest.mark.slow
def test_safetensors_opens_a_dump():
    from safetensors import safe_open

    x = torch.arange(6.0).view(2, 3)
    dtypes = [torch.bool, torch.uint16, torch.int64, torch.float8_e4m3fn, torch.bfloat16]
    tensors = {str(dtype): x.to(dtype) for dtype in dtypes} | {"one": x[1, 1], "none": x[:0]}
    for file in Path(record("a", tensors)).glob("*/dumps/*"):
        with safe_open(file, "pt") as opened:
            read, written = opened.get_tensor("value"), tensors.pop(opened.metadata()["name"])
        assert (read.dtype, read.tolist()) == (written.dtype, written.tolist())
    assert not tensors


@pytest.fixture
def files():
    """Those of a copy of a sample."""
    return sorted(Path(shutil.copytree(SAMPLES / "a", "copy")).glob("*/dumps/*"))


def with_header(content, change):
    end = 8 + struct.unpack_from("<Q", content)[0]
    text = json.dumps(change(json.loads(content[8:end]))).encode()
    return struct.pack("<Q", len(text)) + text + content[end:]


def test_a_newer_format_asks_for_an_upgrade(files):
    newer = {"__metadata__": {"detlint_format": "2"}}
    files[0].write_bytes(with_header(files[0].read_bytes(), lambda _: newer))
    said = refusal(command("diff", SAMPLES / "a", "copy"))
    assert f"{files[0].name}: the dump has format 2" in said and "upgrade detlint" in said


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda file: file.unlink(), "the file is missing"),
        (lambda file: file.write_bytes(b""), "cut short"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1]), "cut short"),
        (lambda file: file.write_bytes(file.read_bytes() + b"\0"), "too long"),
        (lambda file: file.write_bytes(file.read_bytes()[:-1] + b"x"), "has changed"),
        (lambda file: file.write_bytes(b"\xff" * 64), "cut short"),
        (lambda file: torch.save(torch.ones(3), file), "cut short"),
        (lambda file: (file.unlink(), os.mkfifo(file)), "not a file"),
    ],
)
def test_damage_is_named_even_if_both_sides_share_it(files, harm, said):
    harm(files[0])
    line = refusal(command("diff", "copy", "copy"))
    assert f"{files[0].name}: the dump of `float32` is damaged" in line and said in line


def test_damage_shows_in_a_dump_that_has_no_partner(files):
    files[2].write_bytes(files[2].read_bytes()[:-1])
    assert "others.0" in refusal(command("diff", "copy", record("other", float32=[1.0])))


def test_any_damage_is_refused(files):
    rng, refused = random.Random(0), 0
    for _ in range(400):
        file = rng.choice(files)
        content = file.read_bytes()
        if rng.random() < 0.5:
            damaged = damage_bytes(content, rng)
        else:
            damaged = with_header(content, lambda header: damage_json(header, rng))
        file.write_bytes(damaged)
        try:
            detlint.diff(*rng.sample(["copy", SAMPLES / rng.choice("ab")], 2))
        except detlint.DetlintError as error:
            assert file.name in str(error)
            refused += 1
        else:  # a field was replaced by its own value
            assert with_header(damaged, dict) == with_header(content, dict)
        file.write_bytes(content)
    assert refused > 380
