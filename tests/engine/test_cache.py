"""The cache saves work and is never stale; the number of processes changes nothing."""

import os
import shutil
import sys

from tests.engine.helpers import SHUFFLE, check_after, findings_in, git, notebook
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, reported, write
from tests.support import REPOSITORY, run

NO_WORKERS = "import os\ndel os.fork"


def entries(folder):
    return [path for path in (folder / ".detlint_cache").iterdir() if path.name != ".gitignore"]


def test_a_second_run_checks_nothing_and_says_the_same(tmp_path):
    git(tmp_path, "init")
    write(tmp_path, {"a.py": CAST, "b.ipynb": notebook(DRAW), "c.py": ""})

    for output_format in ("full", "json", "gitlab"):
        cold = check(tmp_path, "--output-format", output_format, "--no-cache")
        check(tmp_path)
        warm = check_after(NO_WORKERS, tmp_path, "--output-format", output_format)
        assert (warm.stdout, warm.stderr) == (cold.stdout, "")

    assert "cache" not in git(tmp_path, "status", "--short").stdout
    assert "fork" in check_after(NO_WORKERS, tmp_path, "--no-cache").stderr


def test_no_cache_writes_nothing(tmp_path):
    write(tmp_path, {"a.py": DRAW})

    assert reported(tmp_path, "--no-cache") == [("a.py", 3, "DET101")]
    assert os.listdir(tmp_path) == ["a.py"]


def test_an_edit_is_seen_even_with_the_same_size_and_time(tmp_path):
    write(tmp_path, {"a.py": DRAW})
    before = (tmp_path / "a.py").stat()
    assert reported(tmp_path) == [("a.py", 3, "DET101")]

    write(tmp_path, {"a.py": DRAW.replace("randn", "zeros")})
    os.utime(tmp_path / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert reported(tmp_path) == []


def test_a_change_of_selection_or_a_fix_is_seen(tmp_path):
    write(tmp_path, {"a.py": CAST})

    assert reported(tmp_path, "--ignore", "DET301") == []
    assert reported(tmp_path) == [("a.py", 5, "DET301")]
    assert reported(tmp_path, "--fix") == []
    assert (tmp_path / "a.py").read_text() == CAST_FIXED
    write(tmp_path, {"a.py": CAST})
    assert reported(tmp_path) == [("a.py", 5, "DET301")]


def test_a_change_to_detlint_itself_is_seen(tmp_path):
    copy, project = tmp_path / "copy", tmp_path / "project"
    shutil.copytree(REPOSITORY / "detlint", copy / "detlint")
    write(project, {"a.py": "size = 3  # detlint: ignore[DET101]\n"})
    command = (sys.executable, "-m", "detlint", "check")
    assert "DET002" in run(*command, cwd=project, env={"PYTHONPATH": copy}).stdout

    rule = copy / "detlint" / "rules" / "files" / "unused_suppression.py"
    rule.write_text(rule.read_text() + "\nUnusedSuppression.severity = 'error'\n")

    assert "(1 error)" in run(*command, cwd=project, env={"PYTHONPATH": copy}).stdout


def test_a_damaged_or_unwritable_cache_is_only_a_miss(tmp_path):
    write(tmp_path, dict.fromkeys(["a.py", "b.py", "c.py"], DRAW))
    expected = findings_in(tmp_path)
    altered, cut, emptied = (e for e in entries(tmp_path) if b"DET101" in e.read_bytes())
    altered.write_bytes(altered.read_bytes().replace(b"DET101", b"DET102"))
    cut.write_bytes(cut.read_bytes()[:100])
    emptied.write_bytes(b"")

    assert findings_in(tmp_path) == expected

    shutil.rmtree(tmp_path / ".detlint_cache")
    (tmp_path / ".detlint_cache").touch()
    assert findings_in(tmp_path) == expected


def test_any_number_of_processes_gives_the_same_report(tmp_path):
    sources = [DRAW, CAST, SHUFFLE, "def ("] * 5
    write(tmp_path, {f"m{number}.py": "\n" * number + each for number, each in enumerate(sources)})

    alone, together = (findings_in(tmp_path, "--no-cache", "--jobs", jobs) for jobs in "14")

    assert len(alone) == 20
    assert alone == together


def test_workers_that_are_spawned_as_on_macos_run_nothing_from_the_folder(tmp_path):
    trap = "open(__file__ + '.ran', 'w')\n"
    write(tmp_path, {"a.py": DRAW, "pickle.py": trap, "signal.py": trap, "struct.py": trap})
    threaded = (
        "import sys\nsys.path.remove('')\nimport os, threading\ndel os.fork\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()"
    )

    result = check_after(threaded, tmp_path, "--jobs", "2")

    assert result.stdout.startswith("a.py:3:12: DET101") and result.stderr == ""
    assert not list(tmp_path.glob("*.ran"))
