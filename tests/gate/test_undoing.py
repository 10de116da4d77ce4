"""Which of several edits changes the numbers."""

import pytest

from detlint.runtime.launch.revisions.edit_groups import beyond_renames, grouped_hunks
from detlint.runtime.launch.revisions.edits import ChangedFile, hunks_of
from detlint.runtime.launch.revisions.undoing import search
from tests.gate.helpers import DRAWS, MODEL, TANH, TRAIN


def changed(before, after, name="a.py"):
    return ChangedFile(
        name, name, name, *(t if type(t) is bytes else t.encode() for t in (before, after))
    )


def edits(*texts):
    found = (edit for hunk in hunks_of(changed(*texts)) for edit in hunk.edits)
    return [(edit.place.line, edit.before, edit.place.text) for edit in found]


def test_comments_docstrings_and_layout_are_no_edits():
    after = '\ufeff"""About."""\r\n# why\r\nx = f(\r\n    1,2\r\n)  # so\r\n'

    assert edits("x = f(1, 2)", after) == []


def test_an_edit_is_the_row_that_differs_within_its_statement():
    before = "f(\n    a=1,\n    b=2,\n)\ng()\nh()\n"

    assert edits(before, before.replace("b=2", "b=3")) == [(3, "b=2,", "b=3,")]
    assert edits(before, before.replace("g()\n", "")) == [(5, "g()", "")]
    assert edits("if a:\n  b\nc\n", "if a:\n  b\n  c\n") == [(3, "c", "c")]


def test_a_hash_sign_starts_a_comment_only_in_settings():
    assert edits("a: 1", "# why\na: 1", "a.yaml") == []
    assert edits("a", "#tag\na", "words.txt") == [(1, None, "#tag")]


def test_a_binary_file_is_one_edit():
    assert edits(b"\0\0", b"\0\1", "a.npy") == [(1, "(2 bytes of data)", "(2 bytes of data)")]
    assert changed(b"\0\r", b"\0\1", "a.npy").with_undone([]) == b"\0\r"


def test_each_hunk_can_be_undone_alone():
    file = changed("a = 1\nb = 2\nc = 3\nd = 4", "new()\na = 1\nb = 5\nc = 6\n# why\nd = 4")
    hunks = list(hunks_of(file))

    assert file.with_undone(hunks[1:2]) == b"new()\na = 1\nb = 2\nc = 6\n# why\nd = 4\n"
    assert file.with_undone(hunks) == b"a = 1\nb = 2\nc = 3\n# why\nd = 4\n"


def test_a_rename_and_a_move_are_each_undone_as_a_whole():
    before = "rate = 1\nsize = 2\nfirst()\nkeep()\nkept()\nuse(rate)\n"
    after = "speed = 1\nsize = 3\nkeep()\nkept()\nuse(speed)\nstay()\nfirst()\n"
    before += "stay()\n"
    hunks = list(
        hunks_of(
            changed(
                before.replace("first()", "pass\nfirst()"), after.replace("keep()", "pass\nkeep()")
            )
        )
    )

    groups = [
        [edit.place.text or edit.before for h in group for edit in h.edits]
        for group in grouped_hunks(hunks)
    ]

    assert groups == [["speed = 1", "use(speed)"], ["size = 3"], ["first()", "first()"]]


@pytest.mark.parametrize("change", [("2 * ", ""), ("relu", "tanh")])
def test_the_line_that_does_more_than_a_rename_comes_first(change):
    before = "last = 0\nkeep()\nlast = 2 * relu(last)\nuse(last)"
    hunks = list(hunks_of(changed(before, before.replace("last", "total").replace(*change))))

    assert [hunk.edits[0].place.line for hunk in beyond_renames(hunks)] == [3]


@pytest.mark.parametrize("count", [1, 2, 7, 300])
def test_the_search_finds_any_one_change_in_few_runs(count):
    for guilty in range(count):
        runs = []
        found = search(count, lambda undone, n=guilty, runs=runs: runs.append(0) or n in undone)

        assert found == (range(guilty, guilty + 1), True)
        assert len(runs) <= (1 if guilty == 0 else 2 + count.bit_length())


def test_the_search_claims_no_more_than_it_saw():
    def needs_its_neighbour(undone):
        return None if (2 in undone) != (3 in undone) else 3 in undone

    assert search(8, lambda undone: {1, 5} <= set(undone)) == (range(5, 6), False)
    assert search(8, needs_its_neighbour) == (range(2, 4), True)
    assert search(8, lambda undone: False) is None
    assert search(8, lambda undone: None) is None


SETTINGS = "import json\nSIZE = json.load(open('settings.json'))['size']\n"


def test_a_setting_is_found_among_a_rename_and_other_edits(repo):
    settings = '{\n"name": "a",\n"size": 2\n}'
    repo.commit({"draws.py": DRAWS, "size.py": SETTINGS, "settings.json": settings})
    repo.put(
        {
            "draws.py": DRAWS.replace("SIZE", "COUNT") + "unused = 1\n",
            "size.py": SETTINGS.replace("SIZE", "COUNT"),
            "settings.json": settings.replace('"a"', '"b"').replace("2", "3"),
        }
    )

    found = repo.against("draws.py")["divergence"]

    assert (found["origin"], found["evidence"]) == (
        {"file": "settings.json", "line": 3},
        "confirmed",
    )
    assert found["site"] == {"file": "draws.py", "line": 4}


@pytest.mark.slow
def test_a_removed_file_is_not_blamed_on_an_innocent_edit(repo):
    size = "import os\nSIZE = int(open('size').read()) if os.path.exists('size') else 2\n"
    repo.commit({"draws.py": DRAWS, "size.py": size, "size": "3"})
    repo.put({"size": None, "size.py": size + "unused = 1\n"})

    found = repo.against("draws.py")["divergence"]

    assert (found["origin"]["file"], found["evidence"]) == ("draws.py", "observed")


@pytest.mark.slow
def test_two_edits_that_each_change_the_numbers(repo):
    repo.put({"model.py": TANH, "train.py": TRAIN.replace("lr=0.1", "lr=0.2")})

    said = repo.detlint("verify", "--against-rev", "HEAD", "train.py").stdout

    assert "and that others do too:\ntrain.py:6" in said
    assert "model.py:11  hidden = torch.tanh" in said


@pytest.mark.slow
def test_an_edit_to_a_file_that_has_moved_in_a_long_run(repo):
    train = TRAIN.replace("range(3)", "range(100)")
    repo.commit(
        {"train.py": train, "model.py": MODEL.replace("(x))", "(x) / SCALE)") + "SCALE = 1\n"}
    )
    moved = MODEL.replace("(x))", "(x) / SCALE)") + "SCALE = 2  # scale\n"
    repo.put({"model.py": None, "net.py": moved, "train.py": train.replace("model", "net")})

    found = repo.against()["divergence"]

    assert found["origin"] == repo.at("scale", "net.py")
    assert "is gone through step 4" in found["message"]
