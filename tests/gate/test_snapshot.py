"""`verify --snapshot`"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from detlint.errors import DetlintError
from detlint.runtime.store.snapshot import Entry, read_snapshot, snapshot_text
from tests.gate.helpers import (
    DRAWS,
    MODEL,
    TANH,
    TRAIN,
    UNSEEDED,
    History,
    error_of,
    printed_losses,
)

SAMPLES = Path(__file__).parent / "samples"
CHECK = ("--snapshot", "numbers.toml")
UPDATE = (*CHECK, "--update-snapshot")


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    history = History(tmp_path_factory.mktemp("snapshot"))
    history.put({"train.py": TRAIN, "model.py": MODEL})
    assert history.verify(*UPDATE, "-o", "runs", "train.py")["verdict"] == "identical"
    return history.folder


@pytest.fixture
def first_snapshot(first_runs):
    return (first_runs / "numbers.toml").read_text()


@pytest.fixture
def recorded(repo, first_snapshot):
    repo.commit({"numbers.toml": first_snapshot}, "Record")
    return repo


def edit_snapshot(repo, pattern, text):
    file = repo.folder / "numbers.toml"
    file.write_text(re.sub(pattern, text, file.read_text()))


def test_it_holds_the_losses_in_full(first_runs, first_snapshot):
    printed = printed_losses(first_runs / "runs/run1")

    assert re.findall(r"^\d = \{ loss = ([^,]+),", first_snapshot, re.MULTILINE) == printed
    assert len(printed) == 3


def test_a_comment_a_rename_and_a_move_pass_in_one_run(recorded):
    renamed = "# A comment.\n" + MODEL.replace("first", "stem").replace("Net", "Mlp")
    train = TRAIN.replace("model import Net", "nets.mlp import Mlp").replace("Net", "Mlp")
    recorded.put({"model.py": None, "nets/mlp.py": renamed, "train.py": train})

    report = recorded.verify(*CHECK, "train.py")

    assert (report["verdict"], len(report["runs"])) == ("identical", 1)


def test_a_change_fails_with_both_losses(recorded, first_snapshot):
    recorded.put({"model.py": TANH})

    report = recorded.verify(*CHECK, "--no-rerun", "train.py")

    assert report["verdict"] == "diverged"
    assert re.search(r"loss = ([^,]+)", first_snapshot)[1] in report["divergence"]["message"]
    assert (recorded.folder / "numbers.toml").read_text() == first_snapshot


@pytest.mark.slow
@pytest.mark.parametrize("threads", ["the same", "others"])
def test_history_gives_the_line_and_clears_the_machine(recorded, threads):
    if threads == "others":
        edit_snapshot(recorded, r'threads = "\d+"', 'threads = "999"')
    recorded.commit({"README": "words"})
    recorded.commit({"model.py": TANH})

    report = recorded.verify(*CHECK, "train.py")

    assert report["verdict"] == "diverged"
    assert report["divergence"]["origin"] == recorded.at("activation", "model.py")


@pytest.mark.slow
def test_another_machine_is_no_regression(recorded):
    edit_snapshot(recorded, r'threads = "\d+"', 'threads = "999"')
    edit_snapshot(recorded, r"loss = 0\.", "loss = 1.")
    recorded.commit({})

    report = recorded.verify(*CHECK, "--html", "page.html", "train.py")

    assert "does not give its numbers" in (recorded.folder / "page.html").read_text()
    assert (report["verdict"], report["environment"]["threads"][1]) == ("inconclusive", "999")
    assert "does not give its numbers here either" in report["notes"][0]


@pytest.mark.slow
def test_a_tolerance_applies_to_the_losses(recorded):
    recorded.put({"train.py": TRAIN.replace("lr=0.1", "lr=0.1000001")})

    assert recorded.verify(*CHECK, "--rtol=1e-3", "train.py")["verdict"] == "identical"
    assert (
        recorded.verify(*CHECK, "--rtol=1e-12", "--no-rerun", "train.py")["verdict"] == "diverged"
    )


@pytest.mark.slow
def test_a_program_that_does_not_repeat_itself_is_reported_as_that(recorded, first_snapshot):
    recorded.put({"train.py": UNSEEDED})

    assert "does not repeat itself" in recorded.verify(*CHECK, "train.py")["outcome"]
    assert recorded.verify(*UPDATE, "train.py")["verdict"] == "diverged"
    assert (recorded.folder / "numbers.toml").read_text() == first_snapshot


@pytest.mark.slow
def test_an_unknown_platform_gets_the_command_that_adds_it(recorded, first_snapshot):
    recorded.put({"draws.py": DRAWS, "size.py": "SIZE = 2"})

    report = recorded.verify(*CHECK, "--ignore-output", "a b", "draws.py")

    assert report["verdict"] == "inconclusive"
    command = shlex.split(report["unobserved"][-1].partition("run: ")[2])
    assert "a b" in command and recorded.detlint(*command[1:]).returncode == 0
    assert recorded.verify(*CHECK, "draws.py")["verdict"] == "identical"
    assert (recorded.folder / "numbers.toml").read_text().startswith(first_snapshot)


@pytest.mark.slow
def test_every_written_file_is_compared_or_listed(repo):
    writes = "SIZE = 2\nopen({!r}, 'w').write({!r})"
    repo.put({"draws.py": DRAWS, "size.py": writes.format("a.txt", "cat")})
    repo.verify(*UPDATE, "draws.py")

    repo.put({"size.py": writes.format("a.txt", "zebra")})
    assert "`a.txt` differs" in repo.verify(*CHECK, "draws.py")["unobserved"][0]
    repo.put({"size.py": writes.format("b.txt", "cat")})
    assert [each["what"] for each in repo.verify(*CHECK, "draws.py")["set_aside"]] == [
        "a.txt",
        "b.txt",
    ]


@pytest.mark.slow
def test_a_metric_counts_though_it_stands_beside_a_time_in_a_dated_folder(repo):
    program = (SAMPLES / "metrics.py").read_text()
    repo.put({"metrics.py": program})
    repo.verify(*UPDATE, "metrics.py")
    written, stored = (
        read_snapshot(path)["without torch"].numbers
        for path in (repo.folder / "numbers.toml", SAMPLES / "format-1-numbers.toml")
    )
    assert written == stored and len(stored) == 2

    def verdict(*edit):
        repo.put({"metrics.py": program.replace(*edit)})
        return repo.verify(*CHECK, "metrics.py")

    assert verdict("range(2)", "range(3)")["verdict"] == "identical"
    assert verdict("epoch / 4", "epoch / 2")["verdict"] == "inconclusive"
    found = verdict("1 / 3", "2 / 3")["divergence"]
    assert "`metrics.json: kappa` is 0.6666666666666666, and 0.3333333333333333" in found["message"]
    assert found["site"] == repo.at("dump", "metrics.py")


@pytest.mark.slow
def test_a_long_run_stays_small_and_a_late_change_is_seen(repo):
    train = TRAIN.replace("range(3)", "range(300)")
    repo.put({"train.py": train})
    repo.verify(*UPDATE, "train.py")
    repo.put({"train.py": train + "    net.second.bias.data += (step == 290) * 1e-3\n"})

    report = repo.verify(*CHECK, "--no-rerun", "train.py")

    assert len((repo.folder / "numbers.toml").read_text().splitlines()) < 290
    assert "at steps 288 to 295" in report["outcome"]
    other = repo.verify(*CHECK, "--max-steps=2", "train.py")
    assert "recorded with another --max-steps" in other["outcome"]


def test_a_stored_snapshot_of_format_1_still_passes(repo, first_snapshot):
    """Users have committed such files, so neither the format nor a hash may change."""
    sample = SAMPLES / "format-1.toml"
    assert snapshot_text(read_snapshot(sample)) == sample.read_text()
    shutil.copy(SAMPLES / "exact.py", repo.folder)
    shutil.copy(sample, repo.folder / "numbers.toml")
    edit_snapshot(repo, r'\["torch [^"]*"', re.search(r'\["torch [^"]*"', first_snapshot)[0])

    report = repo.verify(*CHECK, "--no-rerun", "exact.py")

    assert (report["verdict"], report["notes"]) == ("identical", [])
    assert report["compared"] == {"losses": 3, "readbacks": 1, "hashes": 13}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_snapshot_opens_however_it_was_saved(tmp_path, encoding):
    sample = SAMPLES / "format-1.toml"
    (tmp_path / "a").write_bytes(sample.read_text().replace("\n", "\r\n").encode(encoding))

    assert read_snapshot(tmp_path / "a") == read_snapshot(sample)


def test_odd_names_and_numbers_survive(tmp_path):
    row = {"loss": [float("inf"), 1e-300, -0.0], "read": ["varies"]}
    snapshot = {'a "b"\n': Entry({"command": "é\\\t"}, {}, {"rank 0": {"8-15": row}}, {"a.b": "1"})}
    (tmp_path / "a").write_text(snapshot_text(snapshot), "utf-8")

    assert read_snapshot(tmp_path / "a") == snapshot


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("detlint-snapshot = 2", "has format 2, and this detlint reads up to 1"),
        ("[project]", "not a snapshot"),
        ("<<<<<<< HEAD\n", "merge conflict"),
        ("detlint-snapshot = 1\ncpu = 3", "the entry for `cpu` is damaged"),
        ("detlint-snapshot = 1\ncpu = {run = {}, environment = {}, steps.a.x = {}}", "is damaged"),
    ],
)
def test_a_damaged_snapshot_is_named(tmp_path, text, said):
    (tmp_path / "numbers.toml").write_text(text)

    with pytest.raises(DetlintError, match=rf"numbers\.toml: .*{said}"):
        read_snapshot(tmp_path / "numbers.toml")


def test_another_file_is_never_overwritten_and_a_missing_one_is_no_pass(repo):
    assert "not a readable snapshot" in error_of(
        repo.detlint("verify", "--snapshot=model.py", "--update-snapshot", "train.py")
    )
    assert (repo.folder / "model.py").read_text() == MODEL
    assert "to make it, run: detlint" in error_of(repo.detlint("verify", *CHECK, "train.py"))
