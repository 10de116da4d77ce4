"""Our readers, on seeded damage to good files: a result or a clear refusal, and nothing else."""

import json
import os
import random
from contextlib import suppress
from pathlib import Path

import pytest

from detlint.errors import DetlintError
from detlint.lint.baseline import Baseline
from detlint.lint.discovery import Discovery
from detlint.lint.selection import default_codes
from detlint.lint.settings import Profile, SettingsFinder
from detlint.lint.source import Source, UnreadableError
from detlint.output import ci_reports, findings
from detlint.output.terminal import Painter
from tests.engine.helpers import code_cell, notebook
from tests.static.helpers import CAST, DRAW
from tests.static.in_process import check_text, fix_text

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
SCRIPT = f"# coding: utf-8\n{CAST}{DRAW}size = 3  # noqa: E501, DET101\n"
CELLS = ("!ls \\\n -l\n%time x = 1\ny = %pwd", "%%time\n" + SCRIPT, "  a = 1\n  b?", "%%bash\nls")
SETTINGS = """select = ["DET1"]\nexclude = ["a/**", "./[b-c]"]\ntorch-version = "2.4"
[per-file-ignores]\n"!src/*.py" = ["DET101"]\n"""
PIECES = [
    *"\0\t\n\f\r \"'\\#%!?()[]{},:=*-/é😀\u2028\ufeff",
    *("\r\n", "\\\n", '"""', "%%", "null", "[]", "{}", "\\ud800", "\\u0000", "9" * 5000),
    *("# detlint: ignore", "utf-16", "idna", "unicode_escape", "punycode"),
]
VALUES = [None, True, 0, 1.5, "", "code", "\0", "\ud800", [], [""], [None], {}, {"source": 1}]


def damaged(text, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 0, 1, 5, 40, 10_000])
        text = text[:start] + rng.choice([*PIECES, "", text[start:end] * 2]) + text[end:]
    return text


def damaged_bytes(text, rng):
    raw = bytearray(damaged(text, rng).encode())
    if raw and rng.random() < 0.2:
        raw[rng.randrange(len(raw))] = rng.randrange(256)
    return bytes(raw)


def with_a_wrong_value(value, rng):
    if not isinstance(value, (dict, list)) or not value or rng.random() < 0.15:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy = value.copy()
    copy[key] = with_a_wrong_value(value[key], rng)
    return copy


def damaged_json(text, rng):
    if rng.random() < 0.5:
        return damaged_bytes(text, rng)
    return json.dumps(with_a_wrong_value(json.loads(text), rng)).encode()


def damaged_cells(rng):
    cells = list(CELLS)
    at = rng.randrange(len(cells))
    cells[at] = code_cell(damaged(cells[at], rng))
    return notebook(*cells).encode()


@pytest.mark.parametrize(
    ("filename", "damage"),
    [
        ("a.py", lambda rng: damaged_bytes(SCRIPT, rng)),
        ("a.ipynb", lambda rng: damaged_json(notebook(*CELLS), rng)),
        ("a.ipynb", damaged_cells),
    ],
    ids=["script", "notebook", "cells"],
)
def test_source(filename, damage):
    outcomes = set()
    for seed in range(ROUNDS):
        with suppress(UnreadableError):
            source = Source.decode(damage(random.Random(seed)))
            fixed = fix_text(source.text, filename, Profile(default_codes()), unsafe=False)

            before = check_text(source.text, filename, Profile(default_codes())).diagnostics
            assert fixed.remaining.errors == [], seed
            for each in before:
                assert (1, 1) <= each.location <= each.end_location, seed
                findings.full(each, Painter())
            json.loads(ci_reports.sarif(before, []))
            outcomes.add((fixed.remaining.readable, fixed.count > 0))
    assert outcomes >= {(True, True), (False, False)}


def accepted_and_refused(path, damage, read):
    refused = 0
    for seed in range(ROUNDS):
        path.write_bytes(damage(random.Random(seed)))
        try:
            read()
        except DetlintError as error:
            assert path.name in str(error), seed
            refused += 1
    return 0 < refused < ROUNDS


def test_settings(tmp_path):
    def read():
        SettingsFinder().for_folder(tmp_path).profile_for(tmp_path / "a.py")

    path = tmp_path / "detlint.toml"
    assert accepted_and_refused(path, lambda rng: damaged_bytes(SETTINGS, rng), read)


def test_baseline(tmp_path):
    good = (Path(__file__).with_name("data") / "baseline-format-1.json").read_text()
    path = tmp_path / "known.json"

    def read():
        Baseline(path, must_exist=True).update([])

    assert accepted_and_refused(path, lambda rng: damaged_json(good, rng), read)


def test_gitignore(tmp_path):
    (tmp_path / "a.py").touch()
    for seed in range(ROUNDS):
        patterns = damaged_bytes("build/\n*.py[cod]\n!/x/**/y\n\\#z\n", random.Random(seed))
        (tmp_path / ".gitignore").write_bytes(patterns + b"\n!a.py\n")

        assert Discovery(SettingsFinder()).files([tmp_path]) == [tmp_path / "a.py"], seed
