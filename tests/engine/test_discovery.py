"""Which files are checked."""

import os

from tests.engine.helpers import git, refusal
from tests.static.helpers import DRAW, check, reported, write


def checked(folder, *args):
    return [filename for filename, _, _ in reported(folder, *args)]


def test_gitignore_is_read_as_git_reads_it(tmp_path):
    names = ["a.py", "gen_a.py", "gen_keep.py", "top.py", "build/b.py", "build/gen_keep.py"]
    names += ["src/top.py", "src/local.py", "src/gen_b.py", "src/gen_c.py", "src/mine.py"]
    git(tmp_path, "init")
    ignores = {
        ".gitignore": "\ufeffbuild/\r\ngen_*.py\r\n!gen_keep.py\r\n/top.py\r\n[\r\n[[]x]\r\n!\r\n",
        "src/.gitignore": "local.py\n!gen_c.py\n",
        ".git/info/exclude": "mine.py\n",
    }
    write(tmp_path, dict.fromkeys(names, DRAW) | ignores)
    by_git = git(tmp_path, "ls-files", "--others", "--exclude-standard", "*.py").stdout.split()

    assert checked(tmp_path) == by_git == ["a.py", "gen_keep.py", "src/gen_c.py", "src/top.py"]
    assert checked(tmp_path, "src") == ["src/gen_c.py", "src/top.py"]
    assert checked(tmp_path, "top.py", "build") == ["build/b.py", "build/gen_keep.py", "top.py"]
    write(tmp_path, {"detlint.toml": "respect-gitignore = false"})
    assert checked(tmp_path) == sorted(names)


def test_excludes_yield_to_a_named_path_unless_forced(tmp_path):
    names = ["a.py", "vendor/b.py", "vendor/.ipynb_checkpoints/b.py", "old/c.py", "src/old/d.py"]
    write(tmp_path, dict.fromkeys(names, DRAW))
    write(tmp_path, {"detlint.toml": "extend-exclude = ['vendor', './old']"})

    assert checked(tmp_path) == ["a.py", "src/old/d.py"]
    assert checked(tmp_path, "vendor", "old/c.py") == ["old/c.py", "vendor/b.py"]
    assert checked(tmp_path, "--force-exclude", "vendor", "old/c.py", "a.py") == ["a.py"]
    nothing = check(tmp_path, "--force-exclude", "old/c.py")
    assert (nothing.returncode, nothing.stdout) == (0, "No Python files to check.\n")


def test_environments_are_skipped_whatever_their_name(tmp_path):
    names = ["a.py", "notes.txt", "env3/b.py", "conda/c.py", ".tox/d.py"]
    write(tmp_path, dict.fromkeys(names, DRAW) | {"env3/pyvenv.cfg": "", "conda/conda-meta/x": ""})

    assert checked(tmp_path) == ["a.py"]


def test_a_project_inside_an_excluded_folder_can_still_be_checked(tmp_path):
    write(tmp_path, {"detlint.toml": "exclude = ['inner']", "inner/a.py": DRAW})

    assert checked(tmp_path / "inner") == ["a.py"]


def test_each_file_is_checked_once_and_links_cannot_loop(tmp_path):
    write(tmp_path, {"src/b.py": DRAW})
    (tmp_path / "a.py").symlink_to("src/b.py")
    (tmp_path / "src" / "up").symlink_to("..")
    (tmp_path / "dangling.py").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.py")

    assert checked(tmp_path, ".", "src", "src/b.py") == ["src/b.py"]
    assert refusal(check(tmp_path, "pipe.py")) == "pipe.py: not a regular file"


def test_a_missing_path_stops_no_other(tmp_path):
    write(tmp_path, {"a.py": DRAW})

    result = check(tmp_path, "gone.py", "a.py")

    assert refusal(result) == "gone.py: no such file or folder"
    assert result.stdout.startswith("a.py:3:12: DET101")
