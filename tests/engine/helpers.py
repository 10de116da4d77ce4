"""Small projects to check, and ways to disturb the command while it runs."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.forks.commands import MAIN, run
from tests.static.helpers import check
from tests.support import REPOSITORY

DETLINT = Path(sys.executable).with_name("detlint")
SHUFFLE = "import random\ndef mix(items):\n    random.shuffle(items)\n"
# The limits do not look inside strings, so this reaches the parser.
PARSER_KILLER = "x = f'{" + "[" * 100_000 + "]" * 100_000 + "}'\n"


def findings_in(folder, *args, **options):
    result = check(folder, "--output-format", "json", *args, **options)
    assert result.stderr == ""
    return json.loads(result.stdout)


def refusal(result):
    """The one line with which the command turned bad input away."""
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line.removeprefix("error: ")


def check_bytes(folder, *args, input=b""):
    command = [DETLINT, "check", *args]
    return subprocess.run(command, cwd=folder, input=input, capture_output=True, timeout=600)


def _command_after(prelude):
    return [sys.executable, "-c", prelude + MAIN]


def check_after(prelude, folder, *args):
    """Runs the command in a process that has first run `prelude`."""
    return run(*_command_after(prelude), "check", *args, cwd=folder)


def start_check(folder, *args, prelude=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*(_command_after(prelude) if prelude else [DETLINT]), "check", *args]
    return subprocess.Popen(command, cwd=folder, text=True, start_new_session=True, **pipes)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def children(pid, states="RSDT"):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        state, parent = _status(stat)
        if parent == pid and state in states:
            found.append(int(stat.parent.name))
    return found


def is_running(pid):
    return _status(Path(f"/proc/{pid}/stat"))[0] not in ("Z", None)


def _status(stat):
    try:
        state, parent = stat.read_text(errors="replace").rpartition(")")[2].split()[:2]
    except (OSError, ValueError):
        return None, None
    return state, int(parent)


def git(folder, *args, must_pass=True, env=None):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull, **(env or {})}
    result = run("git", *identity, *args, cwd=folder, env=isolated)
    assert result.returncode == 0 or not must_pass, result.stdout + result.stderr
    return result


def commit_all(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Snapshot")


def copy_of_checkout(target, *, symlinks=True):
    """The files that git would give a new user, so that a build writes nothing here."""
    listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=REPOSITORY)
    assert listed.returncode == 0, listed.stderr
    for name in filter(None, listed.stdout.split("\0")):
        source, copy = REPOSITORY / name, target / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and not symlinks:  # as git checks them out on Windows
            copy.write_text(os.readlink(source))
        elif os.path.lexists(source):
            shutil.copy(source, copy, follow_symlinks=False)
    return target


def client(name, program=None):
    """Something that scripts/install-clients provides. In CI its absence is a failure."""
    installed = REPOSITORY / ".clients" / name
    if found := installed if installed.exists() else program and shutil.which(program):
        return Path(found)
    stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop(f"{name} is missing; run scripts/install-clients")


def manual_page(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


def first_example(name, language):
    return re.search(rf"```{language}\n(.*?)```", manual_page(name), re.DOTALL)[1]


def code_cell(source, **extra):
    lines = source.splitlines(keepends=True)
    blank = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    return {**blank, "source": lines, **extra}


def notebook(*cells, metadata=None, **layout):
    """As Jupyter saves one. A string stands for a code cell."""
    cells = [code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    document = {"cells": cells, "metadata": metadata or {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(document, **{"indent": 1, "ensure_ascii": False, **layout}) + "\n"
