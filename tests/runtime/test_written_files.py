"""Every file that a program leaves behind is a result, whoever wrote it and however."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import detlint
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import Project, assert_identical

# Each writes something else in the second run, and the report must hold the words beside it.
DIFFERENT = {
    "renamed into place": (
        """
        with open(f"tmp{os.getpid()}", "w") as file:
            json.dump({"test": {"accuracy": 0.5 + SECOND / 4}}, file)
        os.replace(file.name, "metrics.json")
        """,
        "`metrics.json` differs: `test.accuracy` is 0.5 in run 1 and 0.75 in run 2",
    ),
    "appended to": (
        """
        new = not os.path.exists("scores.csv")
        with open("scores.csv", "a") as file:
            file.write("epoch,score\\n" * new + f"0,1.5\\n1,{2.5 + SECOND}\\n")
        """,
        "`score` in row 2 is 2.5 in run 1 and 3.5 in run 2",
    ),
    "overwritten each epoch": (
        """
        for epoch in range(3):
            torch.save({"epoch": epoch, "labels": ["cat", "dog"][:: 1 - 2 * SECOND]}, "last.pt")
        """,
        "`labels.0` is 'cat' in run 1 and 'dog' in run 2",
    ),
    "in a dated folder": (
        """
        os.makedirs(folder := f"runs/{time.time_ns()}")
        np.savez(f"{folder}/split.npz", train=np.arange(3), test=np.array([3, 4 + SECOND]))
        """,
        "`test` at [1] is 4 in run 1 and 5 in run 2",
    ),
    "under a temporary name": (
        """
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as file:
            pickle.dump({"ids": [1, 2 + SECOND]}, file)
        """,
        "`ids.1` is 2 in run 1 and 3 in run 2",
    ),
    "by a forked child": (
        """
        if not os.fork():
            np.savetxt("fold.txt", [1 + SECOND], "%d")
            os._exit(0)
        os.wait()
        """,
        "`fold.txt` differs",
    ),
    "by a shell": (
        """os.system(f"echo {int(SECOND)} | tr 01 ab > letters")""",
        "`letters` differs",
    ),
    "by native code, under a computed name": (
        """
        libc = ctypes.CDLL(None)
        libc.write(libc.creat(b"raw" + b".bin", 0o644), bytes([0, SECOND]), 2)
        """,
        "`raw.bin` differs in its bytes",
    ),
    "by native code, outside the working folder": (
        """
        libc = ctypes.CDLL(None)
        libc.write(libc.creat(os.fsencode("../../elsewhere") + b"/x", 0o644), bytes([0, SECOND]), 2)
        """,
        "elsewhere/x` differs in its bytes",
    ),
    "through a mapping": (
        """np.memmap("tokens.bin", np.uint16, "w+", shape=4)[2] = 7 + SECOND""",
        "`tokens.bin` differs",
    ),
    "beneath the run's own folder": (
        """torch.save({"step": 3 + SECOND}, os.environ["DETLINT_RUN_DIR"] + "/state.pt")""",
        "`$DETLINT_RUN_DIR/state.pt` differs: `step` is 3 in run 1 and 4 in run 2",
    ),
    "by one run alone": (
        """
        for number in range(2 + SECOND):
            open(f"sample{number}.txt", "w").write("x")
        """,
        "Only run 2 writes `sample2.txt`",
    ),
    "with an empty line elsewhere": (
        """open("answers.txt", "w").write("yes\\n\\nno\\n" if SECOND else "yes\\nno\\n\\n")""",
        "`answers.txt` differs",
    ),
    "with its lines in another order": (
        """open("classes.txt", "w").write("cat\\ndog\\n" if SECOND else "dog\\ncat\\n")""",
        "`classes.txt` differs",
    ),
    "in another of two folders": (
        """
        for folder, name in zip(("train", "val"), "ba" if SECOND else "ab"):
            os.makedirs(folder, exist_ok=True)
            open(f"{folder}/{name}.txt", "w").write(name)
        """,
        "Run 1 writes `train/a.txt` where run 2 writes `val/a.txt`",
    ),
    "as a link": (
        """
        os.symlink("dog.pt" if SECOND else "cat.pt", "new")
        os.replace("new", "best")
        """,
        "`best` differs",
    ),
    "beside a time": (
        """
        began = time.time()
        json.dump({"runtime": time.time() - began, "f1": 0.25 + SECOND / 2}, open("out", "w"))
        """,
        "`f1` is 0.25 in run 1 and 0.75 in run 2",
    ),
    "as an archive of a folder": (
        """
        with tempfile.TemporaryDirectory() as scratch:
            json.dump({"seed": 1 + SECOND}, open(f"{scratch}/config.json", "w"))
            shutil.make_archive("model", "gztar", scratch)
        """,
        "config.json.seed` is 1 in run 1 and 2 in run 2",
    ),
}

# Each writes other bytes in the second run, and `set_aside` must hold the words beside it.
SAME = {
    "appended to, with a heading only at first": (
        """
        new = not os.path.exists("scores.csv")
        open("scores.csv", "a").write("epoch,score\\n" * new + "0,1.5\\n")
        """,
        None,
    ),
    "appended to by a script": (
        """
        open("note.sh", "w").write("echo 1 2 >> numbers")
        subprocess.run(["sh", "note.sh"])
        """,
        None,
    ),
    "by a profiler": (
        """
        import cProfile
        cProfile.run("pass", "calls.prof")
        """,
        "a tool's record of the run",
    ),
    "numbered after the last": (
        """
        os.makedirs("logs", exist_ok=True)
        os.mkdir(folder := f"logs/version_{len(os.listdir('logs'))}")
        for name in "ab":
            torch.save({name: torch.ones(2)}, f"{folder}/{name}.pt")
        """,
        "the name logs/version_0",
    ),
    "under a new version of its name, which another file mentions": (
        """
        name = "best-v1.pt" if os.path.exists("best.pt") else "best.pt"
        torch.save(torch.ones(1), name)
        json.dump({os.path.abspath(name): 0.5, "best": name}, open("state.json", "w"))
        """,
        "the name of one of its files",
    ),
    "in a folder with a random name, which it mentions": (
        """
        os.mkdir(folder := os.urandom(4).hex())
        json.dump({"output": folder}, open(f"{folder}/config.json", "w"))
        """,
        "output in",
    ),
    "overwritten": (
        """
        for status in (os.getpid(), "done"):
            open("status", "w").write(str(status))
        """,
        "earlier versions were overwritten",
    ),
    "removed again": (
        """
        open("lock", "w").write(str(os.getpid()))
        os.remove("lock")
        """,
        "removed before the run ended",
    ),
    "moved aside as a backup": (
        """
        if os.path.exists("out.txt"):
            os.rename("out.txt", "out.bak")
        open("out.txt", "w").write("1")
        """,
        "an older file, renamed",
    ),
    "made once and then read": (
        """
        if not os.path.exists("features.pt"):
            torch.save(torch.arange(4), "features.pt")
        print(torch.load("features.pt").tolist())
        """,
        "run 2 read what run 1 left",
    ),
    "with the states of unused generators": (
        """torch.save([random.getstate(), np.random.get_state(), torch.get_rng_state()], "rng")""",
        "a generator's state",
    ),
    "with a time in a tensor": (
        """
        began = time.perf_counter()
        weight = torch.ones(2)
        torch.save({"w": weight, "elapsed": torch.tensor(time.perf_counter() - began)}, "last.pt")
        """,
        "elapsed in last.pt",
    ),
    "in a hub's cache": (
        """
        os.environ["HF_HOME"] = "hub"
        os.makedirs("hub", exist_ok=True)
        open("hub/etag", "w").write(str(SECOND))
        """,
        "a cache",
    ),
    "by threads, under temporary names": (
        """
        def write(number):
            time.sleep(0.05 * (number == SECOND))
            os.write(tempfile.mkstemp(dir=".")[0], bytes([0, number]))
        threads = [threading.Thread(target=write, args=[n]) for n in (0, 1)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
        "paired by site and order",
    ),
}
IMPORTS = """\
import ctypes, json, pickle, shutil, subprocess, tempfile
random.Random(0).random()
"""


@pytest.fixture
def verify(project):
    def run(program, *options):
        project.torch(IMPORTS + textwrap.dedent(program))
        return project.verify("--no-rerun", *options, "train.py")

    return run


def said(report):
    return " ".join([report["outcome"], *report["notes"], *report["unobserved"]])


def verify_together(programs, folder):
    """One program that runs each in a folder of its own, named after it."""
    if sys.platform != "linux":
        pytest.skip("uses fork, sh and libc")
    (folder / "elsewhere").mkdir()
    (folder / "project").mkdir()
    project = Project(folder / "project")
    parts = [IMPORTS, "home = os.getcwd()"]
    for name, (program, _) in programs.items():
        (project.folder / slug(name)).mkdir()
        parts += [f"os.chdir(home + '/{slug(name)}')", textwrap.dedent(program)]
    project.torch("\n".join(parts).replace("../../elsewhere", str(folder / "elsewhere")))
    return project, project.verify("--no-rerun", "train.py")


def slug(name):
    return re.sub(r"\W+", "-", name)


@pytest.fixture(scope="module")
def different(tmp_path_factory):
    project, report = verify_together(DIFFERENT, tmp_path_factory.mktemp("different"))
    return [read_trace(project.folder / run["trace"]) for run in report["runs"]]


@pytest.fixture(scope="module")
def same(tmp_path_factory):
    return verify_together(SAME, tmp_path_factory.mktemp("same"))[1]


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_file_that_differs_is_named(different, name):
    words, own = DIFFERENT[name][1], f"{slug(name)}/"
    wanted = next((place for place in ("elsewhere/", "RUN_DIR/") if place in words), own)
    others = re.compile(rf"^(?!.*{wanted})(?=.*/)")
    report = compare_runs(different, Settings(ignore_output=(others,)))
    assert report.verdict == "diverged"
    assert words in " ".join([report.outcome, *report.notes]).replace(own, "")


@pytest.mark.parametrize("name", SAME)
def test_an_ordinary_way_of_writing_is_no_alarm(same, name):
    assert_identical(same)
    own = f"{slug(name)}/"
    listed = [entry for entry in same["set_aside"] if own in entry["what"]]
    words = SAME[name][1]
    assert words in str(listed).replace(own, "") if words else not listed


def test_the_site_is_the_line_that_wrote_the_file(verify, project):
    report = verify(
        """
        model = nn.Linear(1, 1)
        nn.init.ones_(model.weight), nn.init.ones_(model.bias)
        for _ in range(2):
            update(model, model(torch.ones(1)).sum())
        torch.save({"best": 1 + SECOND}, "out")  # here
        """,
        "--compare=results",
    )
    assert (report["divergence"]["site"], report["divergence"]["step"]) == (project.at("here"), 2)


def test_a_log_that_differs_is_inconclusive(verify):
    program = """
        import logging
        logging.basicConfig(filename="notes", level="INFO", format="%(asctime)s %(message)s")
        logging.info("accuracy %d", 80 + SECOND)
        """
    report = verify(program)
    assert report["verdict"] == "inconclusive"
    assert "accuracy 81" in said(report)


def test_an_ignored_checkpoint_takes_its_tensors_with_it(verify):
    report = verify("""torch.save(torch.tensor([SECOND]), "debug.pt")""", "--ignore-output=debug")
    assert_identical(report)
    assert [entry["what"] for entry in report["set_aside"]] == ["debug.pt"]


def test_a_file_that_the_second_run_skips_is_no_proof_either_way(verify):
    report = verify("""os.path.exists("done") or open("done", "w").write("1")""")
    assert report["verdict"] == "inconclusive"
    assert "--before-each" in said(report)


def test_a_name_that_may_be_a_result_is_inconclusive(verify):
    report = verify("""open(f"best-{'dog' if SECOND else 'cat'}.txt", "w").close()""")
    assert report["verdict"] == "inconclusive"
    assert "`best-cat.txt` where run 2 writes `best-dog.txt`" in said(report)


@pytest.mark.parametrize("name", ["checkpoint-{}/state", "model_acc_{}.txt"])
def test_a_step_or_a_score_in_a_name_is_no_counter(project, name):
    project.write(f"""
        import os, random
        random.Random(0).random()
        path = "out/{name}".format(91 + ("run2" in os.environ["DETLINT_RUN_DIR"]))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, "w").close()
    """)
    assert "the name may be a result" in said(project.verify("--no-rerun", "train.py"))


def test_an_older_file_that_is_renamed_is_listed(project):
    project.write("", "a"), project.write("", "b")
    project.write("""
        import os, random
        random.Random(0).random()
        os.replace("a" if os.path.exists("a") else "b", "best")
    """)
    (entry,) = project.verify()["set_aside"]
    assert (entry["what"], entry["reason"]) == ("best", "an older file, renamed")


def test_the_api_and_the_page_show_files(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for number in range(2):
        with detlint.trace(f"run{number}"):
            Path("scratch").touch()
            Path("scratch").unlink()
            Path("out").write_text(f'{{"<b>": {number}}}')
    assert "`<b>` is 0 in run 1 and 1 in run 2" in str(detlint.diff("run0", "run1"))
    project.detlint("diff", "--html", "page.html", "run0", "run1")
    page = Path("page.html").read_text()
    assert "<code>&lt;b&gt;</code> is 0 in run 1" in page
    assert "removed before the run ended" in page


@pytest.mark.skipif(sys.platform != "linux", reason="asks /proc")
def test_a_file_that_another_program_is_writing_is_not_the_runs(verify, project):
    chatter = "while :; do echo $((n += 1)); sleep 0.01; done"
    with (project.folder / "other-job.txt").open("w") as output:
        other = subprocess.Popen(["sh", "-c", chatter], stdout=output)
    try:
        report = verify("time.sleep(0.2)")
    finally:
        other.kill()
        other.wait()
    assert_identical(report)
    assert "another program writes it" in str(report["set_aside"])


def test_traces_can_be_compared_once_the_files_are_gone(verify, project):
    runs = verify("""json.dump({"k": 1 + SECOND}, open("out", "w"))""")["runs"]
    for number, run in enumerate(runs):
        shutil.move(project.folder / run["trace"], project.folder / f"kept{number}")
    (project.folder / "out").unlink()
    assert "`k` is 1 in run 1 and 2 in run 2" in project.json("diff", "kept0", "kept1")["outcome"]

    (copy,) = project.folder.glob("kept1/*/*.written")
    copy.write_text('{"k": 1}')
    damaged = project.detlint("diff", "kept0", "kept1")
    assert (damaged.returncode, "the trace is damaged" in damaged.stderr) == (2, True)


def test_between_two_programs_shared_metrics_must_agree_and_others_are_named(project):
    def program(name, rows):
        project.torch(f"open('metrics.csv', 'w').write({rows!r})", name)

    program("a.py", "step,loss\n0,1.5\n1,0.5\n")
    program("b.py", "step,loss,norm\n0,1.5,\n0,,3\n1,0.5,\n")
    program("c.py", "step,loss\n1,0.75\n")
    report = project.verify("--against", "b.py", "a.py")
    assert_identical(report)
    assert "only run 2 has `norm`" in said(report)
    report = project.verify("--no-rerun", "--against", "c.py", "a.py")
    assert "loss` is 0.5 in run 1 and 0.75 in run 2" in report["outcome"]


def test_between_two_programs_other_labels_are_a_difference(project):
    for name, label in (("a.py", "cat"), ("b.py", "dog")):
        project.torch(f"open('predicted.txt', 'w').write('img1.png {label}')", name)
    assert project.verify("--no-rerun", "--against", "b.py", "a.py")["verdict"] == "diverged"
