"""What the package imports, and the ways in which people install it."""

import os
import sys
import zipfile

import pytest

from tests.engine.helpers import commit_all, copy_of_checkout, git, notebook
from tests.static.helpers import CAST, CAST_FIXED, DRAW, write
from tests.support import run


def imported_by(*arguments, cwd=None):
    result = run(sys.executable, "-X", "importtime", *arguments, cwd=cwd)
    lines = [line for line in result.stderr.splitlines() if line.startswith("import time:")]
    return {line.split("|")[-1].strip().partition(".")[0] for line in lines}


@pytest.mark.parametrize(
    "arguments",
    [("-c", "import detlint"), ("-m", "detlint", "--help"), ("-m", "detlint", "check", "--help")],
)
def test_importing_and_help_load_nothing_heavy(arguments):
    imported = imported_by(*arguments)

    assert "detlint" in imported
    assert not imported & {"torch", "libcst", "pygls"}


def test_checking_one_file_loads_nothing_that_only_other_runs_need(tmp_path):
    write(tmp_path, {"a.py": DRAW})

    imported = imported_by("-m", "detlint", "check", "a.py", cwd=tmp_path)

    assert "libcst" in imported
    assert not imported & {"pathspec", "numpy", "matplotlib", "pygls"}


def test_check_imports_no_torch_and_runs_no_code_of_the_user(tmp_path):
    # Workers inherit these decoys, so an import there would leave its mark too.
    trap = "open(__file__ + '.ran', 'w')\n"
    decoys = {f"decoys/{name}.py": trap for name in ("torch", "numpy", "pygls")}
    project = {f"project/{name}.py": trap for name in ("random", "libcst", "conftest", "setup")}
    write(tmp_path, decoys | project | {"project/a.py": f"import setup\n{trap}{CAST}"})
    env = {"PYTHONPATH": tmp_path / "decoys"}

    result = run("detlint", "check", "--fix", cwd=tmp_path / "project", env=env)

    assert result.stdout.startswith("Fixed 1 finding.")
    assert not list(tmp_path.rglob("*.ran"))
    run(sys.executable, "-c", "import torch", env=env)
    assert (tmp_path / "decoys" / "torch.py.ran").exists()


def must(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def assert_checks_without_torch(requirement, folder):
    programs = folder / "environment" / "bin"
    must(sys.executable, "-m", "venv", programs.parent)
    must(programs / "pip", "install", "--no-compile", requirement)
    write(folder, {"project/a.py": CAST, "project/b.ipynb": notebook(DRAW)})

    result = run(programs / "detlint", "check", "--fix", cwd=folder / "project")

    assert "No module named 'torch'" in run(programs / "python", "-c", "import torch").stderr
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.startswith("b.ipynb:cell 1:3:12: DET101")
    assert (folder / "project" / "a.py").read_text() == CAST_FIXED


def built_wheel(folder, *, symlinks):
    checkout = copy_of_checkout(folder, symlinks=symlinks)
    must(sys.executable, "-m", "build", "--wheel", cwd=checkout)
    [wheel] = (checkout / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        return wheel, {name for name in archive.namelist() if ".dist-info/" not in name}


@pytest.mark.slow
def test_the_wheel_holds_every_module_under_one_name_and_works_alone(tmp_path):
    _, with_links = built_wheel(tmp_path / "linked", symlinks=True)
    wheel, names = built_wheel(tmp_path / "plain", symlinks=False)
    modules = {
        "detlint/" + path.relative_to(tmp_path / "plain").as_posix().removeprefix("detlint/")
        for top in ("detlint", "rules", "runtime")
        for path in (tmp_path / "plain" / top).rglob("*")
        if path.suffix in (".py", ".css")
    }

    assert {name.partition("/")[0] for name in names} == {"detlint"}
    assert {name for name in names if name.endswith((".py", ".css"))} == modules
    assert with_links == names
    assert_checks_without_torch(wheel, tmp_path)


@pytest.mark.slow
def test_it_installs_from_a_git_url(tmp_path):
    clone = copy_of_checkout(tmp_path / "clone")
    commit_all(clone)

    assert_checks_without_torch(f"git+{clone.as_uri()}", tmp_path)


@pytest.mark.slow
def test_the_hooks_under_real_pre_commit(tmp_path):
    clone, project = copy_of_checkout(tmp_path / "clone"), tmp_path / "project"
    commit_all(clone)
    revision = git(clone, "rev-parse", "HEAD").stdout.strip()
    env = {"PRE_COMMIT_HOME": tmp_path / "hooks"}
    config = f"""
repos:
  - repo: {clone.as_uri()}
    rev: {revision}
    hooks:
      - id: detlint
        args: [--baseline, known.json]
      - id: detlint-fix
        args: [--baseline, known.json]
        stages: [manual]
"""
    settings = {".pre-commit-config.yaml": config, "detlint.toml": "extend-exclude = ['vendor']"}
    write(project, settings | {"old.py": DRAW, "untouched.py": DRAW})
    must("detlint", "check", "--baseline", "known.json", "--update-baseline", cwd=project)
    commit_all(project)
    must("pre-commit", "install", cwd=project, env=env)

    def commit(files):
        write(project, files)
        git(project, "add", "--all")
        result = git(project, "commit", "--message", "Change", must_pass=False, env=env)
        return result.returncode, result.stderr

    status, said = commit({"notes.txt": "no Python here"})
    assert status == 0 and "(no files to check)" in said
    status, said = commit({"vendor/theirs.py": DRAW})
    assert status == 0 and "Passed" in said
    status, said = commit({"old.py": "\n" + DRAW})
    assert status == 0 and "Passed" in said

    status, said = commit({"new file.py": CAST, "new.ipynb": notebook(CAST)})
    assert status == 1
    assert "new file.py:5:12: DET301" in said and "new.ipynb:cell 1:5:12: DET301" in said
    assert (project / "new file.py").read_text() == CAST

    fixing = run("pre-commit", "run", "--hook-stage", "manual", "detlint-fix", cwd=project, env=env)
    assert "files were modified by this hook" in fixing.stdout
    assert (project / "new file.py").read_text() == CAST_FIXED
    assert (project / "new.ipynb").read_text() == notebook(CAST_FIXED)
    assert commit({})[0] == 0
    (site,) = (tmp_path / "hooks").glob("*/py_env-*/lib/*/site-packages")
    assert (site / "libcst").exists() and not {"matplotlib", "numpy"} & set(os.listdir(site))
    refused = run(site.parents[2] / "bin" / "detlint", "check", "--nothing")
    assert refused.returncode == 2 and "No such option" in refused.stderr
    empty = must("pre-commit", "run", "--hook-stage", "manual", cwd=project, env=env)
    assert empty.stdout.count("(no files to check)") == 2
