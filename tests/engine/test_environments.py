"""scripts/setup, the oldest libraries that pyproject.toml allows, and a Python that is too old."""

import json
import shutil
import sys

import pytest
import yaml
from packaging.requirements import Requirement

from tests.engine.helpers import copy_of_checkout
from tests.static.helpers import CAST, CAST_FIXED, write
from tests.support import REPOSITORY, run

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
NEEDED = {each.name: each for each in map(Requirement, PROJECT["dependencies"])}


def test_the_hooks_and_the_demo_ask_for_what_the_project_does():
    hooks = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    extras = PROJECT["optional-dependencies"]

    for hook in hooks:
        own = {each.name: each for each in map(Requirement, hook["additional_dependencies"][1:])}
        (pin,) = own.pop("typer").specifier
        assert pin.version in NEEDED["typer"].specifier
        assert all(own[name] == NEEDED[name] for name in own.keys() & NEEDED.keys())
    assert set(extras["demo"]) < set(extras["dev"])


# Stands in for an interpreter. Its environments hold a copy of it, and a pip that only takes notes.
PYTHON = """\
#!/bin/sh
case "$*" in
    --version) echo "Python {version}" ;;
    *version_info*) exit {too_old} ;;
    *base_prefix*) echo {version} ;;
    *_base_executable*) echo "$0" ;;
    "-m venv --clear .venv")
        rm -rf .venv && mkdir -p .venv/bin && cp "$0" .venv/bin/python
        printf '#!/bin/sh\\necho "$4" >> "%s/.venv/installs"\\n' "$PWD" > .venv/bin/pip
        chmod +x .venv/bin/pip ;;
esac
"""


def test_setup_keeps_an_environment_only_for_the_same_python_and_folder(tmp_path):
    def setup(version, *extras, clone="clone"):
        python = tmp_path / version
        python.write_text(PYTHON.format(version=version, too_old=int(version == "3.9")))
        python.chmod(0o755)
        result = run(tmp_path / clone / "scripts/setup", *extras, env={"PYTHON": python})
        return (
            result.stderr
            if result.returncode
            else (tmp_path / clone / ".venv/installs").read_text().split()
        )

    (tmp_path / "clone/scripts").mkdir(parents=True)
    shutil.copy(REPOSITORY / "scripts/setup", tmp_path / "clone/scripts")
    shutil.copy2(REPOSITORY / "pyproject.toml", tmp_path / "clone")

    assert setup("3.11", "demo") == [".[demo]"]
    assert setup("3.11", "dev,stacks") == setup("3.11") == [".[demo]", ".[dev,stacks]"]
    assert "needs Python 3.10 or later, and" in (said := setup("3.9")) and "is Python 3.9" in said
    assert setup("3.12") == [".[dev]"]
    (tmp_path / "clone").rename(tmp_path / "moved")
    assert setup("3.12", "demo", clone="moved") == [".[demo]"]


@pytest.mark.e2e
def test_a_python_that_is_too_old_is_named_as_the_cause(project):
    """It is ours, told that it is older, since few machines have both."""
    boot = "import runpy, os, sys; sys.version_info = (3, 9); sys.version = '3.9.1 old'\n"
    boot += "runpy.run_path(os.environ['PYTHONPATH'].split(os.pathsep)[0] + '/sitecustomize.py')"

    report = project.verify("-o", "runs", "--", sys.executable, "-S", "-c", boot)

    assert report["verdict"] == "inconclusive"
    assert report["unobserved"][0].endswith("is Python 3.9.1, and tracing needs 3.10 or later).")


def lowest(requirement):
    (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={bound}"


def message(**fields):
    body = json.dumps({"jsonrpc": "2.0", **fields})
    return f"Content-Length: {len(body)}\r\n\r\n{body}"


STEPS = """\
import detlint, ml_dtypes, numpy as np
for step in range(9):
    noise = np.random.rand(3)
    np.save("noise.npy", noise)
    detlint.dump("noise", noise.astype(ml_dtypes.bfloat16))
    detlint.step()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest releases have no wheels for it")
def test_every_command_works_with_the_lowest_bounds(tmp_path):
    """What those depend on, such as click, is as new as it may be."""
    programs = tmp_path / "environment" / "bin"
    assert run(sys.executable, "-m", "venv", programs.parent).returncode == 0
    pins = [lowest(each) for each in NEEDED.values() if not each.marker or each.marker.evaluate()]
    installed = run(
        programs / "pip", "install", "--no-compile", copy_of_checkout(tmp_path / "clone"), *pins
    )
    assert installed.returncode == 0, installed.stderr
    folder = tmp_path / "project"
    write(folder, {"a.py": CAST, "steps.py": STEPS, ".gitignore": "b.py", "b.py": CAST})
    run("git", "init", cwd=folder)

    def detlint(*words, **options):
        path = f"{programs}:/usr/bin:/bin"
        result = run(programs / "detlint", *words, cwd=folder, env={"PATH": path}, **options)
        assert "Traceback" not in result.stderr, result.stderr
        return result.returncode, result.stdout + result.stderr

    for words in (["bisect"], ["diff", "a"], ["verify", "--runs=0"], ["check", "--select"], []):
        assert detlint(*words)[0] == 2
    for command in ("check", "verify", "bisect"):
        assert detlint(command, "--help")[1].startswith(f"Usage: detlint {command}")
    detlint("check", "--fix")
    assert [(folder / name).read_text() for name in ("a.py", "b.py")] == [CAST_FIXED, CAST]
    status, said = detlint("verify", "--max-steps=3", "--html=page.html", "-o", "runs", "steps.py")
    assert status == 1 and "Cause (unseeded)" in said and "bfloat16" in said
    assert "<svg" in (folder / "page.html").read_text()
    assert detlint("show", "runs/run1")[0] == 1
    hello = message(id=1, method="initialize", params={"capabilities": {}, "processId": None})
    assert "codeActionProvider" in detlint("server", input=hello + message(method="exit"))[1]
