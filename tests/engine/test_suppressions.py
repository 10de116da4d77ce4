"""Ignore comments, DET002, and sharing a file with ruff."""

from tests.engine.helpers import findings_in
from tests.static.helpers import DRAW, check, reported, write
from tests.support import run


def commented(comments):
    return {f"{name}.py": DRAW.rstrip() + f"  {comment}\n" for name, comment in comments.items()}


def test_comments_that_hide_a_finding(tmp_path):
    comments = [
        "# detlint: ignore[DET101]",
        "#detlint:ignore [ det101 ] because it is a demo",
        "# detlint: ignore[global-torch-draw]",
        "# detlint: ignore",
        "# noqa: E501, DET101",
        "# type: ignore  # NOQA:DET101",
    ]
    write(tmp_path, commented(dict(enumerate(comments))) | {"plain.py": DRAW})

    assert reported(tmp_path) == [("plain.py", 3, "DET101")]


def test_comments_that_do_not(tmp_path):
    comments = {
        "bare": "# noqa",
        "other": "# detlint: ignore[DET103]",
        "prefix": "# detlint: ignore[DET1]",
        "prose": "# write `# detlint: ignore[DET101]` to hide it",
        "string": ", '# detlint: ignore[DET101]'",
        "unclosed": "# detlint: ignore[DET101",
    }
    write(tmp_path, commented(comments))

    found = findings_in(tmp_path)

    assert [f["filename"] for f in found if f["code"] == "DET101"] == list(commented(comments))
    assert {f["filename"]: f["message"] for f in found if f["code"] == "DET002"} == {
        "other.py": "this line has no DET103 finding to ignore, "
        "so the comment could hide a future one",
        "prefix.py": "`DET1` is not the code or name of a rule, so it hides nothing",
    }


def test_a_comment_reaches_neither_the_next_line_nor_a_body(tmp_path):
    source = (
        "import torch\ndef noise():  # detlint: ignore[DET101]\n"
        "    # detlint: ignore[DET101]\n    return torch.randn(3)\n"
    )
    write(tmp_path, {"a.py": source})

    assert [each[1:] for each in reported(tmp_path)] == [
        (2, "DET002"),
        (3, "DET002"),
        (4, "DET101"),
    ]


def test_only_the_rules_that_ran_are_judged_and_the_fix_keeps_the_rest(tmp_path):
    write(tmp_path, commented({"a": "# detlint: ignore[DET103, DET101]  # a demo"}))

    assert reported(tmp_path, "--ignore", "DET103") == []
    assert check(tmp_path, "--fix").returncode == 0
    assert (tmp_path / "a.py").read_text().endswith("(3)  # detlint: ignore[DET101]  # a demo\n")


def test_a_comment_still_holds_after_ruff_splits_its_line(tmp_path):
    line = "    return combine(first_argument, torch.randn(3), third)  # detlint: ignore[DET101]\n"
    write(tmp_path, {"a.py": "import torch\ndef noise():\n" + line})

    run("ruff", "format", "--isolated", "--line-length", "60", cwd=tmp_path)

    assert "\n    )  # detlint: ignore[DET101]\n" in (tmp_path / "a.py").read_text()
    assert reported(tmp_path) == []


def test_ruff_accepts_our_comment_as_it_is_and_our_noqa_codes_once_told(tmp_path):
    write(tmp_path, commented({"own": "# detlint: ignore[DET101]", "shared": "# noqa: DET101"}))
    ruff = ("ruff", "check", "--no-cache", "--select", "RUF100,RUF102")

    objection = run(*ruff, cwd=tmp_path).stdout
    write(tmp_path, {"pyproject.toml": '[tool.ruff.lint]\nexternal = ["DET"]\n'})

    assert "shared.py" in objection and "own.py" not in objection
    assert run(*ruff, cwd=tmp_path).returncode == 0
    assert reported(tmp_path) == []
