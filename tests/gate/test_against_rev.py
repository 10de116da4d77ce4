"""`verify --against-rev`"""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests import support
from tests.gate.helpers import (
    DRAWS,
    MODEL,
    TANH,
    TRAIN,
    UNSEEDED,
    History,
    error_of,
    printed_losses,
)
from tests.runtime.helpers import DETLINT, TWO_RANKS

QUICK = ("--no-rerun", "draws.py")


def test_a_comment_a_rename_and_a_move_pass(repo):
    save = "torch.save(net.state_dict(), 'last.pt')\n"
    repo.commit({"train.py": TRAIN + save})
    renamed = "# A comment.\n" + MODEL.replace("first", "stem").replace("Net", "Mlp")
    train = (TRAIN + save).replace("model import Net", "nets.mlp import Mlp").replace("Net", "Mlp")
    repo.put({"model.py": None, "nets/mlp.py": renamed, "train.py": train})

    assert repo.against()["verdict"] == "identical"


def test_a_changed_activation_fails_with_its_line_and_both_losses(repo):
    repo.put({"model.py": "# A comment.\n" + TANH})
    state, runs = repo.state(), repo.scratch / "runs"

    result = repo.detlint(
        "verify", "--against-rev=main", "--output-format=github", "-o", runs, "train.py"
    )

    after, before = (printed_losses(runs / run)[0] for run in ("run1", "run2"))
    line = repo.at("activation", "model.py")["line"]
    (mark,) = (text for text in result.stdout.splitlines() if text.startswith("::error"))
    assert result.returncode == 1
    assert f",file=model.py,line={line}::" in mark
    assert f"is {after} in run 1 and {before} in run 2" in mark
    assert "was  hidden = torch.relu(" in mark and "A comment" not in mark
    assert repo.state() == state
    assert not list(repo.scratch.glob("detlint-checkout-*"))


@pytest.mark.slow
def test_another_option_or_another_line_of_logging_passes(repo):
    options = "import argparse\nprint(argparse.Namespace(data='a', lr=0.1))\nimport log\n"
    repo.commit({"draws.py": DRAWS + options, "size.py": "SIZE = 2", "log.py": ""})
    repo.put({"log.py": "print('ready')"})
    assert repo.against(*QUICK)["verdict"] == "identical"

    repo.put({"draws.py": DRAWS + options.replace("lr=", "kinds=['b', 'c'], lr=")})
    report = repo.against(*QUICK)
    assert report["verdict"] == "identical"
    assert "`kinds` in the printed text" in [entry["what"] for entry in report["set_aside"]]

    repo.put({"draws.py": DRAWS + options.replace("'a', lr=", "'b', kind='c', lr=")})
    assert repo.against(*QUICK)["verdict"] == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("where", ["the working tree", "commit"])
def test_a_program_that_does_not_repeat_itself_is_no_regression(repo, where):
    repo.commit({"train.py": UNSEEDED if where == "commit" else TRAIN})
    repo.put({"train.py": TRAIN if where == "commit" else UNSEEDED})

    report = repo.against("--no-rerun", "train.py")

    assert (report["verdict"], report["divergence"]["cause"]) == ("inconclusive", "unseeded")
    assert report["outcome"].startswith(f"The program does not repeat itself in {where}")


def test_untracked_data_is_read_and_never_overwritten(repo):
    program = """\
import os, shutil
import numpy as np
assert sorted(len(names) for _, _, names in os.walk("data")) == [0, 2]
assert open("../beside.txt").read() == "near" and open("data/a/small").read() == "old"
for name in ("data/a/small", "data/a/large"):
    open(name, "a").write("more")
assert os.path.getsize("data/a/large") == 2**24 + 4
import torch
torch.save(torch.ones(2), "out/last.pt")
assert not os.path.exists("out/done")
open("out/done", "w").close()
"""
    repo.commit({"draws.py": program, ".gitignore": "out\n"})
    repo.put(
        {"data/a/small": "old", "data/a/large": "", "out/last.pt": "", "../beside.txt": "near"}
    )
    for name in ("data/a/large", "out/last.pt"):
        os.truncate(repo.folder / name, 2**24)
    state = repo.state()

    report = repo.against(*QUICK)

    assert report["verdict"] == "identical"
    assert "Every revision read the same untracked files: `data/a/small`." in report["notes"]
    assert repo.state() == state


@pytest.mark.slow
def test_a_write_into_a_large_data_set_stays_in_the_checkout(repo):
    program = (
        "import os\nopen('data/a/cache', 'x')\nSIZE = sum(len(n) for *_, n in os.walk('data'))"
    )
    repo.commit({"draws.py": DRAWS + "assert SIZE == 10_002", "size.py": program})
    repo.put({"data/a/0": ""})
    for number in range(1, 10_001):
        os.link(repo.folder / "data/a/0", repo.folder / f"data/a/{number}")

    report = repo.against(*QUICK)

    assert (report["verdict"], report["compared"]["files"]) == ("identical", 1)
    assert not (repo.folder / "data/a/cache").exists()


FINDER = """\
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "size":
            return importlib.util.spec_from_file_location(name, {!r})
sys.meta_path.append(Finder())
"""


@pytest.mark.slow
@pytest.mark.parametrize("install", ["path", "finder", "copy"])
def test_a_revision_imports_its_own_code_however_the_project_is_installed(repo, install):
    source, installed = repo.folder / "src", repo.folder.parent / "site-packages"
    head = {
        "path": f"import sys\nsys.path.append({str(source)!r})\n",
        "finder": FINDER.format(str(source / "size/__init__.py")),
        "copy": f"import sys\nsys.path.append({str(installed)!r})\n",
    }[install]
    repo.commit({"draws.py": head + DRAWS, "src/size/__init__.py": "SIZE = 2"})
    repo.put({"src/size/__init__.py": "SIZE = 3"})
    shutil.copytree(source, installed)

    assert repo.against(*QUICK)["verdict"] == "diverged"


@pytest.mark.slow
def test_a_package_that_is_not_yet_added_does_not_hide_the_old_module(repo):
    repo.commit({"draws.py": DRAWS, "size.py": "SIZE = 2"})
    repo.put({"size.py": None, "size/__init__.py": "SIZE = 3"})

    assert repo.against(*QUICK)["verdict"] == "diverged"


@pytest.fixture(params=["its own name", "a link"])
def root(request, repo):
    """An absolute path to the repository."""
    (link := repo.folder.parent / "link").symlink_to(repo.folder)
    return link if request.param == "a link" else repo.folder


@pytest.mark.slow
def test_a_script_named_by_its_absolute_path_is_the_revisions_own(repo, root):
    repo.commit({"draws.py": DRAWS, "size.py": "SIZE = 2"})
    repo.put({"draws.py": DRAWS + "np.random.rand()\n"})

    assert repo.against("--no-rerun", root / "draws.py")["verdict"] == "diverged"


@pytest.mark.slow
def test_a_changed_file_that_is_read_by_its_absolute_path_prevents_identical(repo, root):
    size = f"SIZE = int(open({str(root / 'size.txt')!r}).read())"
    repo.commit({"draws.py": DRAWS, "size.py": size, "size.txt": "2"})
    repo.put({"size.txt": "3"})

    report = repo.against(*QUICK)

    assert report["verdict"] == "inconclusive"
    assert "read `size.txt` from the working tree" in report["unobserved"][0]


@pytest.mark.slow
def test_a_program_of_another_project_proves_nothing(repo):
    repo.put({"model.py": TANH, "../other/draws.py": DRAWS, "../other/size.py": "SIZE = 2"})

    report = repo.against("../other/draws.py")

    assert report["verdict"] == "inconclusive"
    assert "read no file that git tracks" in report["unobserved"][0]


@pytest.mark.slow
def test_a_program_that_logs_its_commit_and_folder_passes(repo):
    asks = "import os, subprocess\nSIZE = 2\nhead = subprocess.check_output(['git', 'log', '-1'])\n"
    repo.commit(
        {"draws.py": DRAWS, "size.py": asks + "print(head, os.getcwd(), file=open('a', 'w'))"}
    )
    repo.commit({"README": "words"})

    assert repo.against(*QUICK, revision="HEAD~")["verdict"] == "identical"


@pytest.mark.slow
def test_from_a_subfolder_places_are_the_users_own(repo):
    train = "import sys\nsys.path.append('..')\n" + TRAIN
    repo.commit({"jobs/train.py": train})
    repo.put({"model.py": TANH})
    inner = History(repo.folder / "jobs")
    inner.scratch = repo.scratch

    result = inner.detlint("verify", "--against-rev=HEAD", "--output-format=github", "train.py")

    assert f",file=model.py,line={repo.at('activation', 'model.py')['line']}::" in result.stdout
    assert "detlint-checkout" not in result.stdout


@pytest.mark.slow
def test_each_revision_has_its_own_commit_of_a_submodule(repo):
    (repo.folder.parent / "library").mkdir()
    library = History(repo.folder.parent / "library")
    library.git("init", "--quiet")
    library.commit({"__init__.py": "SIZE = 2"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library.folder, "size")
    repo.commit({"draws.py": DRAWS})
    assert repo.against(*QUICK)["verdict"] == "identical"

    repo.put({"size/__init__.py": "SIZE = 3"})
    state = repo.state()
    assert repo.against(*QUICK)["verdict"] == "diverged"
    assert repo.state() == state

    repo.git("update-index", "--cacheinfo", f"160000,{'1' * 40},size")
    repo.git("commit", "--quiet", "--message", "A commit that was never fetched")
    said = error_of(repo.detlint("verify", "--against-rev", "HEAD", *QUICK))
    assert "the submodule size lacks the commit 1111111111" in said


@pytest.mark.slow
def test_a_shallow_clone_works_as_far_as_it_goes(repo):
    repo.commit({"draws.py": DRAWS, "size.py": "SIZE = 2"})
    repo.git("clone", "--quiet", "--depth=1", repo.folder.as_uri(), "../shallow")
    clone = History(repo.folder.parent / "shallow")

    assert clone.against(*QUICK)["verdict"] == "identical"
    assert "fetch-depth: 0" in error_of(clone.detlint("verify", "--against-rev", "HEAD~", *QUICK))


@pytest.mark.slow
def test_a_revision_that_crashes_is_named_with_its_error(repo):
    repo.commit({"draws.py": DRAWS, "size.py": "raise ValueError('too old')"}, "Broken")
    repo.put({"size.py": "SIZE = 2"})

    report = repo.against(*QUICK)

    assert report["verdict"] == "inconclusive"
    assert all(word in json.dumps(report["notes"]) for word in ("(Broken)", "ValueError: too old"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--against-rev", "nothing"], "nothing: no such commit"),
        (["--against-rev", "HEAD~..HEAD"], "no such commit"),
        (["--against-rev=--all"], "--all: no such commit"),
        (["--against-rev", "HEAD", "--against", "train.py"], "cannot be combined with --against"),
        (["--against-rev", "HEAD", "--fix"], "cannot be combined with"),
        (["--snapshot", "a", "--diff"], "cannot be combined with"),
        (["--update-snapshot"], "needs --snapshot"),
    ],
)
def test_bad_options_are_refused(repo, words, said):
    assert said in error_of(repo.detlint("verify", *words, "train.py"))


def test_outside_a_repository(project):
    project.write("", "train.py")
    ceiling = {"GIT_CEILING_DIRECTORIES": project.folder.parent}

    result = project.detlint("verify", "--against-rev", "HEAD", "train.py", env=ceiling)

    assert "revisions need a git repository" in error_of(result)


@pytest.mark.e2e
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_no_checkout_behind(repo, tmp_path, ending):
    os.mkfifo(started := tmp_path / "started")
    waits = "import sys, time\nopen(sys.argv[1], 'w').close()\ntime.sleep(600)"
    first = repo.commit({"waits.py": waits})
    repo.commit({})
    state = repo.state()
    with subprocess.Popen(
        [*DETLINT, "bisect", f"{first}..", "waits.py", started],
        cwd=repo.folder,
        env=support.environment({"TMPDIR": repo.scratch}),
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),
    ) as command:
        started.read_text()
        assert list(repo.scratch.glob("detlint-checkout-*"))
        os.killpg(command.pid, ending)
        said = command.communicate()[1]

    assert (command.returncode, b"interrupted" in said) == (2, True)
    assert not list(repo.scratch.glob("detlint-checkout-*"))
    assert repo.state() == state


@pytest.mark.slow
def test_a_change_to_one_rank_is_found_from_a_snapshot(repo):
    ranks = "import os\ntorch.distributed.init_process_group('gloo')\nnet = Net()"
    train = TRAIN.replace("net = Net()", ranks) + "torch.distributed.destroy_process_group()\n"
    repo.put({"train.py": train})
    words = ("--snapshot", "numbers.toml", *TWO_RANKS, "train.py")
    assert repo.verify("--update-snapshot", *words)["verdict"] == "identical"
    repo.commit({})
    repo.put({"train.py": train.replace("lr=0.1)", "lr=0.1 + int(os.environ['RANK']))  # rate")})

    found = repo.verify(*words)["divergence"]

    assert (found["origin"], found["process"]) == (repo.at("rate"), "rank1")


@pytest.mark.slow
def test_a_real_editable_install(repo):
    settings = '[project]\nname = "size"\nversion = "1"\n[tool.setuptools]\npackages = ["size"]\n'
    program = "import random\nfrom size import SIZE\nrandom.seed(0)\nrandom.randbytes(SIZE)"
    files = {"pyproject.toml": settings, "size/__init__.py": "SIZE = 2", "jobs/draws.py": program}
    repo.commit(files)
    python = repo.folder / ".venv/bin/python"
    support.run(sys.executable, "-m", "venv", python.parents[1])
    assert support.run(python, "-m", "pip", "install", "--editable", repo.folder).returncode == 0

    assert repo.against("--", python, "jobs/draws.py")["verdict"] == "identical"
    repo.put({"size/__init__.py": "SIZE = 3"})
    assert repo.against("--", python, "jobs/draws.py")["verdict"] == "diverged"
