"""`--fix`, `--diff` and standard input, on files as people save them."""

import os

import pytest

from tests.engine.helpers import check_after, check_bytes, findings_in, refusal
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, reported, write
from tests.support import run

SAVED_AS = {
    "bom": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("def ", "\fdef ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "blank tail": lambda text: f"{text}\n\n   ".encode(),
    "odd spacing": lambda text: f"{text}try: pass\nexcept OSError : pass\n".encode(),
    "newer syntax": lambda text: f"{text}type A[T = int] = T\nb = t'{{c['d']}}'\n".encode(),
    "bracketed target": lambda text: text.replace("\n", "\n(x): int = 1; ", 1).encode(),
    "line separator": lambda text: text.replace("np\n", "np  # \u2028\x85\x0b\n").encode(),
    "ünï cödé 名前": str.encode,
}
DECLARED = {"latin-1": ("latin-1", "é"), "utf-8-unix": ("utf-8", "é"), "sjis": ("sjis", "表")}


def as_saved(text):
    files = {f"{name}.py": save(text) for name, save in SAVED_AS.items()}
    for name, (codec, letter) in DECLARED.items():
        files[f"{name}.py"] = f"# -*- coding: {name} -*- {letter}\n{text}".encode(codec)
    return files


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.py")}


def test_every_way_of_saving_gives_the_same_finding_and_only_the_fix_changes(tmp_path):
    write(tmp_path, as_saved(CAST))

    rows = {name: row for name, row, code in reported(tmp_path) if code == "DET301"}
    result = check(tmp_path, "--fix")

    assert rows == {name: 5 + (name[:-3] in DECLARED) for name in as_saved(CAST)}
    assert (result.returncode, result.stderr) == (0, "")
    assert contents(tmp_path) == as_saved(CAST_FIXED)


def test_the_diff_changes_no_file_and_git_applies_it_exactly(tmp_path):
    write(tmp_path, as_saved(CAST))

    result = check_bytes(tmp_path, "--diff")

    assert result.returncode == 1
    assert result.stderr.decode() == f"Would fix {len(as_saved(CAST))} findings.\n"
    assert contents(tmp_path) == as_saved(CAST)
    (tmp_path / "fixes.patch").write_bytes(result.stdout)
    assert run("git", "apply", "-p0", "fixes.patch", cwd=tmp_path).returncode == 0
    assert contents(tmp_path) == as_saved(CAST_FIXED)
    assert check(tmp_path, "--diff").returncode == 0


def test_unsafe_fixes_wait_to_be_asked_for_and_new_lines_match_the_file(tmp_path):
    given = DRAW.replace("noise()", "noise(generator=None)")
    source = given.replace("(3)", "(\n        3,\n    )").replace("\n", "\r\n").encode()
    write(tmp_path, {"a.py": source})

    assert check(tmp_path, "--fix").returncode == 1
    assert check(tmp_path, "--unsafe-fixes").returncode == 1
    assert contents(tmp_path) == {"a.py": source}

    result = check(tmp_path, "--fix", "--unsafe-fixes")

    assert result.stdout == "Fixed 1 finding. No findings left in 1 file.\n"
    assert b"3,\r\n        generator=generator,\r\n" in contents(tmp_path)["a.py"]


def test_what_remains_is_reported_at_its_new_place(tmp_path):
    write(tmp_path, {"a.py": "# detlint: ignore[DET301]\n" + DRAW})

    assert reported(tmp_path, "--fix") == [("a.py", 3, "DET101")]


def test_a_fix_keeps_the_mode_and_goes_through_a_link(tmp_path):
    write(tmp_path, {"real/a.py": CAST})
    target, link = tmp_path / "real" / "a.py", tmp_path / "link.py"
    target.chmod(0o750)
    link.symlink_to(target)

    assert check(tmp_path, "--fix", "link.py").returncode == 0

    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == (CAST_FIXED, 0o750)
    assert os.listdir(target.parent) == ["a.py"]


def test_a_read_only_file_stays_read_only(tmp_path):
    write(tmp_path, {"a.py": CAST})
    (tmp_path / "a.py").chmod(0o444)

    result = check(tmp_path, "--fix")

    if os.access(tmp_path / "a.py", os.W_OK):  # root may write to anything
        assert (tmp_path / "a.py").read_text() == CAST_FIXED
    else:
        assert refusal(result) == "a.py: not fixed: the file is read-only"
        assert (tmp_path / "a.py").read_text() == CAST
    assert (tmp_path / "a.py").stat().st_mode & 0o777 == 0o444


@pytest.mark.parametrize(
    "source",
    [
        b"# coding: cp932\n# \x87\x90\n" + CAST.encode(),  # this letter has two spellings
        "# detlint: ignore\n#\n# coding: latin-1\nname = 'é'\n".encode(),  # line 3 would count
    ],
)
def test_a_fix_that_would_change_how_other_bytes_read_is_withheld(tmp_path, source):
    write(tmp_path, {"a.py": source})

    result = check(tmp_path, "--fix")

    assert refusal(result).startswith("a.py: not fixed: other bytes would change")
    assert contents(tmp_path) == {"a.py": source}


@pytest.mark.parametrize("ending", ["(", "; f(a=1, a=2)"])
def test_a_fix_that_would_break_the_code_is_withheld(tmp_path, ending):
    write(tmp_path, {"a.py": CAST})
    faulty = (
        "from detlint.analysis.edits import Editor\nappend = Editor.append\n"
        f"Editor.append = lambda self, node, text: append(self, node, text + {ending!r})"
    )

    result = check_after(faulty, tmp_path, "--fix")

    assert refusal(result).startswith("a.py: not fixed: the result would not be valid")
    assert (tmp_path / "a.py").read_text() == CAST


def test_stdin_takes_the_settings_of_its_name(tmp_path):
    settings = "exclude = ['old']\n[per-file-ignores]\n'demo.py' = ['DET101']"
    write(tmp_path, {"detlint.toml": settings, "a.py": ""})

    def name_set(*args):
        return [each["filename"] for each in findings_in(tmp_path, *args, input=DRAW)]

    assert name_set("-") == ["-"]
    assert name_set("--stdin-filename", "a.py") == ["a.py"]
    assert name_set("--stdin-filename", "demo.py", "-") == []
    assert name_set("--stdin-filename", "old/a.py", "--force-exclude") == []


@pytest.mark.parametrize(
    ("name", "given", "returned", "status"),
    [
        ("a.py", SAVED_AS["crlf"](CAST), SAVED_AS["crlf"](CAST_FIXED), 0),
        ("a.py", b"def (\xff", b"def (\xff", 1),
        ("venv/a.py", CAST.encode(), CAST.encode(), 0),
        ("broken/a.py", CAST.encode(), CAST.encode(), 2),
    ],
    ids=["fixed", "unreadable", "excluded", "broken settings"],
)
def test_fixing_stdin_always_returns_the_whole_file(tmp_path, name, given, returned, status):
    write(tmp_path, {"a.py": "on disk", "broken/detlint.toml": "["})

    result = check_bytes(
        tmp_path, "--fix", "--force-exclude", "--stdin-filename", name, input=given
    )

    assert (result.stdout, result.returncode) == (returned, status)
    assert (tmp_path / "a.py").read_text() == "on disk"
