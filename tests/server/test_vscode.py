"""The VS Code extension's build, and how it finds detlint. editors/vscode/try.js runs the rest."""

import json
import sys
import zipfile

import pytest

from detlint import __version__
from tests.engine.helpers import DETLINT, client, copy_of_checkout, first_example
from tests.support import REPOSITORY, run

EXTENSION = REPOSITORY / "editors" / "vscode"
FIND = """
const [, locate, python, PATH] = process.argv;
require(locate).findServer(python, { PATH }).then((found) => {
  console.log(JSON.stringify(found ? [found.command, ...found.args] : null));
});
"""


def test_the_lock_file_names_no_registry():
    packages = json.loads((EXTENSION / "package-lock.json").read_text(encoding="utf-8"))["packages"]

    assert "node_modules/vscode-languageclient" in packages
    assert [name for name, package in packages.items() if "resolved" in package] == []


@pytest.mark.slow
def test_it_prefers_the_selected_environment_and_falls_back_on_path(tmp_path):
    node = client("node", "node")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    bare = tmp_path / "bin" / "python"

    def found(python, folder):
        return json.loads(run(node, "-e", FIND, EXTENSION / "locate.js", python, folder).stdout)

    assert found(sys.executable, DETLINT.parent) == [sys.executable, "-m", "detlint", "server"]
    assert found(bare, DETLINT.parent) == found("", DETLINT.parent) == ["detlint", "server"]
    assert found(bare, bare.parent) is None


@pytest.mark.slow
def test_the_command_in_the_manual_builds_the_vsix(tmp_path):
    client("npm", "npm")
    build, install = first_example("editors.md", "sh").splitlines()

    result = run("sh", "-c", build, cwd=copy_of_checkout(tmp_path))

    assert result.returncode == 0, result.stdout + result.stderr
    with zipfile.ZipFile(tmp_path / install.split()[-1]) as archive:
        manifest = json.loads(archive.read("extension/package.json"))
        program = archive.read("extension/" + manifest["main"].removeprefix("./")).decode()
    assert manifest["version"] == __version__
    assert "textDocument/codeAction" in program  # the client library is inside
