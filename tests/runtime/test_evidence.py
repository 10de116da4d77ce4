"""No "identical" without evidence, and one clear line for bad input."""

import json
import sys

import pytest

UNSEEDED = "import random\nrandom.random()\n"
SEEDED = "import os, random, subprocess, sys\nrandom.Random(0).random()\n"


def test_an_isolated_interpreter_is_inconclusive(project):
    project.write(UNSEEDED)
    report = project.verify("--", sys.executable, "-I", "train.py")
    assert report["verdict"] == "inconclusive"
    assert "python -I" in report["unobserved"][0]


@pytest.mark.parametrize(
    "escape",
    [
        "os.execve(sys.executable, [sys.executable, 'child.py'], {})",
        "subprocess.run([sys.executable, '-I', 'child.py'])",
        "subprocess.run([sys.executable, 'child.py'], env={})",
        "subprocess.run(f'{sys.executable} -E child.py; true', shell=True)",
        "subprocess.run([sys.executable, '-I', 'child.py'], preexec_fn=os.getpid)",
        "os.system(f'{sys.executable} -I child.py')",
    ],
)
def test_an_untraced_child_is_inconclusive(project, escape):
    project.write(UNSEEDED, "child.py")
    project.write(SEEDED + escape)
    report = project.verify()
    assert report["verdict"] == "inconclusive"
    assert "was not traced" in report["unobserved"][0]


@pytest.mark.parametrize(
    "start",
    [
        "os.execv(sys.executable, [sys.executable, 'child.py'])",
        "subprocess.run([sys.executable, 'child.py'])",
        "subprocess.run(f'{sys.executable} child.py; true', shell=True)",
        "os.system(f'{sys.executable} child.py')",
    ],
)
def test_a_child_is_followed(project, start):
    project.write(SEEDED + "subprocess.run(['true'])\n" + start)
    project.write(SEEDED, "child.py")
    report = project.verify()
    assert (report["verdict"], report["compared"]["draws"]) == ("identical", 2)
    project.write(UNSEEDED, "child.py")
    assert project.verify()["divergence"]["site"] == {"file": "child.py", "line": 2}


@pytest.mark.parametrize("folder", ["a:b", "with space", "ünï"])
def test_any_name_for_the_traces_folder_works(project, folder):
    project.write(UNSEEDED)
    assert project.verify("-o", folder, "train.py")["verdict"] == "diverged"


def test_an_interpreter_with_no_packages_is_traced(project):
    project.python("-m", "venv", "--without-pip", "bare")
    project.write(UNSEEDED)
    assert project.verify("--", "bare/bin/python", "train.py")["verdict"] == "diverged"


def test_a_program_with_nothing_to_compare_is_inconclusive(project):
    project.write("import random, time\nrandom.seed(0)\nprint(time.time())")
    assert project.verify()["verdict"] == "inconclusive"


def test_traces_that_share_nothing_are_inconclusive(project):
    project.write(SEEDED)
    report = project.verify("--compare", "results", "train.py")
    assert report["outcome"] == "The runs share no result to compare."


def test_a_crash_is_inconclusive_and_names_the_run(project):
    project.write(SEEDED + "sys.exit(3 if 'run2' in os.environ['DETLINT_RUN_DIR'] else 0)")
    report = project.verify()
    assert report["verdict"] == "inconclusive"
    assert report["outcome"].startswith("Run 2 exited with status 3.")
    assert report["compared"]["draws"] == 1


def test_a_torch_with_other_private_hooks_says_so_at_once(project):
    (project.folder / "torch").mkdir()
    project.write("__version__ = '9.0'", "torch/__init__.py")
    project.write(SEEDED + "import torch\nprint('trained', file=sys.stderr)")
    first, second = project.trace().stderr.splitlines()[:2]
    assert first.startswith("detlint: cannot record anything in torch on torch 9.0")
    assert second == "trained"
    assert project.json("diff", "trace", "trace")["verdict"] == "inconclusive"


def _cut(file):
    file.write_bytes(file.read_bytes()[:-48])


def _flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("pattern", "damage", "words"),
    [
        ("*/*.events", _cut, "has changed"),
        ("*/*.events", _flip, "has changed"),
        ("*/*.events", lambda file: file.unlink(), "is missing"),
        ("*/*.facts", _flip, "has changed"),
        ("*/launch.json", _cut, "cannot be parsed"),
        ("*/launch.json", lambda file: file.unlink(), "No such file"),
        ("*.json", lambda file: file.write_text(json.dumps({"format": 2})), "upgrade detlint"),
        ("*.json", lambda file: file.unlink(), "not a detlint trace"),
    ],
)
def test_a_damaged_or_newer_trace_gets_one_line(project, pattern, damage, words):
    project.write(SEEDED)
    project.trace()
    (file,) = (project.folder / "trace").glob(pattern)
    damage(file)
    result = project.detlint("diff", "trace", "trace")
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: trace") and words in line


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trace", "absent.py"], "absent.py: no such file"),
        (["trace"], "no program given"),
        (["trace", "-o", "train.py/x", "train.py"], "train.py/x: cannot write a trace here"),
        (["trace", "--max-size", "big", "train.py"], "--max-size big: not a size"),
        (["verify", "--against", "'open", "train.py"], "No closing quotation"),
        (["verify", "--perturb", "moon", "train.py"], "--perturb moon: choose from"),
        (["verify", "--before-each", "exit 4", "train.py"], "exited with status 4"),
        (["show", "absent"], "absent: no such trace"),
        (["diff", ".", "."], ".: not a detlint trace"),
    ],
)
def test_bad_input_gets_one_line(project, words, message):
    project.write(SEEDED)
    result = project.detlint(*words)
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


def test_source_cannot_act_on_the_terminal(project):
    project.write("import random\nrandom.random()  # \x1b[2J\n")
    for command in ("trace", "verify"):
        result = project.detlint(command, "train.py")
        assert "[2J" in result.stdout + result.stderr
        assert "\x1b" not in result.stdout + result.stderr


def test_equal_draws_do_not_vouch_for_output_that_differs(project):
    project.write("""
        import os, random
        random.seed(0)
        print("picked", random.random(), os.path.basename(os.environ["DETLINT_RUN_DIR"])[:4])
    """)
    result = project.detlint("verify", "train.py")
    assert result.returncode == 2
    assert "the runs print different text" in result.stdout
    assert "run 2   picked 0.8444218515250481 run2" in result.stdout
    assert project.verify("--compare", "draws", "train.py")["verdict"] == "identical"
