"""`verify --fix` and `verify --diff`: what they print, and what they do to the user's files."""

import json
import re
import shutil
import subprocess
import sys
import time

import pytest

from tests.runtime.helpers import DETLINT, Project
from tests.support import REPOSITORY

EXAMPLE = REPOSITORY / "examples" / "three_causes"
UNSEEDED = "import random\nprint(random.random())\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def texts(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.py")}


@pytest.mark.slow
def test_the_manual_shows_real_output_and_the_patched_example_is_left_alone(project):
    shutil.copytree(EXAMPLE, project.folder, dirs_exist_ok=True)
    page = (REPOSITORY / "docs" / "repair.md").read_text()
    shown = re.search(r"\$ detlint verify --fix train.py\n(.*?)```", page, re.DOTALL)[1]

    result = project.detlint("verify", "--fix", "train.py")
    patched = texts(project.folder)
    again = project.verify("--fix", "train.py")

    assert (result.returncode, result.stdout) == (0, shown)
    assert (again["verdict"], again["repairs"], again["patch"]) == ("identical", [], None)
    assert texts(project.folder) == patched != texts(EXAMPLE)


@pytest.mark.e2e
def test_diff_prints_a_patch_that_git_applies_in_the_file_s_own_encoding(project):
    source = (
        "# coding: latin-1\nimport random\ndef go():\n\tprint(random.Random().random())  # é\ngo()"
    )
    original = source.replace("\n", "\r\n").encode("latin-1")
    (project.folder / "train.py").write_bytes(original)

    command = [*DETLINT, "verify", "--diff", "train.py"]
    result = subprocess.run(command, cwd=project.folder, capture_output=True)

    assert result.returncode == 1 and b"1 cause, confirmed by a rerun." in result.stderr
    assert (project.folder / "train.py").read_bytes() == original
    subprocess.run(["git", "apply", "-p0"], input=result.stdout, cwd=project.folder, check=True)
    wanted = source.replace("Random()", "Random(SEED)").replace("def", "\nSEED = 42\n\ndef")
    assert (project.folder / "train.py").read_bytes() == wanted.replace("\n", "\r\n").encode(
        "latin-1"
    )


@pytest.mark.slow
def test_the_patch_is_in_the_json_and_on_the_page(project):
    project.write(UNSEEDED.replace("())", "(), '<b>')"))

    report = project.verify("--fix", "--html", "page.html", "train.py")

    (repair,) = report["repairs"]
    assert report["verdict"] == "identical" and len(report["runs"]) == 3
    assert (repair["cause"], repair["origin"]) == ("unseeded", {"file": "train.py", "line": 2})
    assert "+random.seed(SEED)\n" in repair["patch"] == report["patch"]
    page = (project.folder / "page.html").read_text()
    assert '<div class="added"><code>+random.seed(SEED)' in page and "&lt;b&gt;" in page


def test_a_file_that_changes_meanwhile_is_left_alone_and_so_are_the_others(project):
    project.write("import random\nRNG = random.Random()\n", "other.py")
    project.write("""\
        import os, random, other
        print(random.random(), other.RNG.random())
        if os.path.basename(os.environ["DETLINT_RUN_DIR"]).startswith("run3"):
            os.system("echo '# edited' >> other.py")
    """)
    before = texts(project.folder)

    result = project.detlint("verify", "--fix", "--ignore-output", "other.py", "train.py")

    assert result.returncode == 2 and "other.py: the file changed" in result.stderr
    assert texts(project.folder) == {**before, "other.py": before["other.py"] + b"# edited\n"}
    assert "+random.seed(" in result.stdout  # the patch is not lost


def test_an_installed_package_is_never_edited(project):
    (site := project.folder / "site-packages").mkdir()
    (site / "noise.py").write_text(library := "import random\ndraw = random.Random().random\n")
    project.write("import sys\nsys.path.append('site-packages')\nimport noise\nprint(noise.draw())")

    result = project.detlint("verify", "--fix", "train.py")

    assert result.returncode == 1 and "No repair was found" in result.stdout
    assert (site / "noise.py").read_text() == library


@pytest.mark.slow
def test_what_has_no_repair_is_said_beside_what_was_repaired(project):
    project.torch("""\
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        update(model, model(torch.tensor([random.random(), time.time() % 1])).sum())
    """)

    report = project.verify("--fix", "train.py")

    assert [repair["cause"] for repair in report["repairs"]] == ["unseeded"]
    assert "random.seed(0)" in (project.folder / "train.py").read_text()
    assert "clock" in report["divergence"]["message"]


@pytest.mark.slow
def test_no_value_is_offered_for_memory_that_was_never_filled(project):
    project.torch("""\
        torch.manual_seed(0)
        junk = [torch.full((64,), float(os.getpid())) for _ in range(99)]
        del junk
        model = nn.Linear(64, 1)
        update(model, model(torch.empty(64)).sum())
    """)
    before = texts(project.folder)

    result = project.detlint("verify", "--fix", "train.py")

    assert result.returncode == 1 and "Only the author knows" in result.stdout
    assert texts(project.folder) == before


@pytest.mark.slow
def test_a_cache_is_refilled_for_each_candidate_and_an_older_file_is_not_moved(project):
    project.write("""\
        import json, os, random
        if not os.path.exists("cache.json"):
            json.dump(random.Random().random(), open("cache.json", "w"))
        kept = open("kept.txt").read()
        open("kept.txt", "w").write(kept)
        print(json.load(open("cache.json")), random.Random(0).random())
    """)
    project.write("mine", "kept.txt")

    report = project.verify("--fix", "train.py")

    assert "Random(SEED" in report["patch"] and (project.folder / "kept.txt").read_text() == "mine"
    printed = project.python("train.py").stdout
    (project.folder / "cache.json").unlink()
    assert project.python("train.py").stdout == printed


@pytest.mark.parametrize("other", ["--diff", "--no-rerun", "--against-rev=HEAD"])
def test_options_that_cannot_go_together(project, other):
    project.write(UNSEEDED)
    result = project.detlint("verify", "--fix", other, "train.py")
    assert result.returncode == 2 and "cannot be combined" in result.stderr


@pytest.mark.e2e
def test_a_kill_between_two_files_leaves_all_of_them_new(tmp_path):
    paths = [tmp_path / f"{number:03}.py" for number in range(300)]
    for path in paths:
        path.write_text("old")
    saving = f"""if True:
        from pathlib import Path
        from detlint.lint.writing import Change
        from detlint.repair.saving import save
        save([Change(Path(name), b"old", b"new") for name in {json.dumps(list(map(str, paths)))}])
    """
    with subprocess.Popen([sys.executable, "-c", saving]) as detlint:
        while paths[0].read_text() == "old":
            assert detlint.poll() in (None, 0)
        detlint.kill()

    deadline = time.monotonic() + 60
    while {path.read_text() for path in tmp_path.glob("*.py")} != {"new"}:
        assert time.monotonic() < deadline
