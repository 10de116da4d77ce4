"""A traced program does what it does under plain `python`, and ends as it would."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.runtime.helpers import DETLINT

pytestmark = pytest.mark.e2e
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def assert_same_output(project, *words):
    plain = project.python("train.py", *words)
    traced = project.detlint("trace", "-o", "trace", "train.py", *words)
    assert plain.stdout.rstrip().endswith("done"), plain.stderr  # two crashes would be equal too
    assert (traced.returncode, traced.stdout) == (0, plain.stdout), traced.stderr
    assert project.json("show", "trace")["unobserved"] == []


def test_numpy_and_random_behave_as_before(project):
    project.write("""
        import copy, glob, os, pickle, random, shutil, sys, numpy as np
        random.seed(0), np.random.seed(0)
        class Transform:
            draw, listing = random.random, os.listdir
        class Constant(random.Random):
            def random(self):
                return 0.25
        held = copy.deepcopy({"draw": random.random, "rand": np.random.rand})
        print(held["draw"](), random.random(), Transform().draw(), held["rand"](), np.random.rand())
        print(pickle.loads(pickle.dumps(random.random))(), Constant().randrange(100))
        print(pickle.loads(pickle.dumps(os.listdir)) is os.listdir)
        print("train.py" in Transform().listing())
        rng = np.random.default_rng(1)
        print(type(rng), rng.spawn(1)[0].random(), copy.deepcopy(rng).normal(size=2), rng.bytes(2))
        items = list(range(9))
        random.shuffle(x=items), rng.shuffle(x=items), np.random.shuffle(items)
        print(items, rng.choice(["a", "b"], 3), rng.choice([None, {}], 0), random.getrandbits(900))
        print(rng.bit_generator.state, glob.glob("*.py"), shutil.rmtree.avoids_symlink_attacks)
        print(sys.argv, sys.path, "done")
    """)
    assert_same_output(project, "-o", "--help")


def test_nothing_heavy_is_imported_for_the_program(project):
    project.write("import sys\nprint({'torch', 'numpy', 'typer'} & set(sys.modules), 'done')")
    assert_same_output(project)


def test_torch_behaves_as_before(project):
    project.torch("""
        import pickle
        torch.manual_seed(0)
        x = torch.ones(4)
        class Loud(torch.Tensor):
            @classmethod
            def __torch_function__(cls, function, types, args=(), kwargs=None):
                print(function.__name__)
                return super().__torch_function__(function, types, args, kwargs)
        print(torch.ones(1).as_subclass(Loud).normal_().item())
        drawn = torch.randn(2)
        print(drawn.resize_(100).shape, drawn._version, torch.rand(0), torch.rand(2).to_sparse())
        print(torch.rand(2, dtype=torch.complex64), torch.rand(2, 3).t().bfloat16().uniform_())
        print(torch.vmap(lambda x: x + torch.rand(()), randomness="different")(x))
        print(torch.func.grad(lambda x: nn.functional.dropout(x).sum())(x))
        print(torch.rand(2, device="meta"), nn.LazyLinear(2), type(torch.Generator()))
        print(torch.rand(1, generator=pickle.loads(pickle.dumps(torch.Generator().manual_seed(2)))))
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
        with torch.inference_mode():
            print(layer(torch.rand(1, 2, 8)).tolist())
        print("done")
    """)
    assert_same_output(project)


COMPILED = """
    from torch._dynamo.utils import counters
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
    optimizer, rng = torch.optim.SGD(model.parameters(), 0.1), np.random.default_rng(0)
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()
        return model(x).detach()
    functions = [
        lambda x: nn.functional.dropout(x) + torch.rand(4),
        lambda x: torch.rand(4) * random.random() + torch.rand(4),
        lambda x: x * 2 + random.randint(0, 9) + random.choice([1, 2]),
        lambda x: x + torch.from_numpy(np.random.rand(4)),
        lambda x: x * 2 + torch.from_numpy(rng.random(4)),
        lambda x: x * torch.rand(4).sum().item() + 1,
        step,
    ]
    for function in functions[: int(sys.argv[2])]:
        counters.clear()
        result = torch.compile(function, backend=sys.argv[1])(torch.ones(4))
        breaks = sum(counters["graph_break"].values())
        # From 2.14 our step hooks keep Dynamo out of the frame that calls them, which has no graph.
        counted = function is not step or torch.__version__ < (2, 14)
        print(result.tolist(), dict(counters["stats"]), counted and breaks)
    print("done")
"""


def test_compilation_makes_the_same_graphs_and_numbers(project):
    project.torch(COMPILED)
    assert_same_output(project, "aot_eager", "7")


@pytest.mark.slow
def test_inductor_makes_the_same_numbers_and_a_cold_cache_is_no_divergence(project):
    project.torch(COMPILED)
    cache = {"TORCHINDUCTOR_CACHE_DIR": project.folder / "cache"}
    report = project.verify("-o", "runs", "train.py", "inductor", "2", env=cache)
    assert (report["verdict"], report["hazards"], report["leftovers"]) == ("identical", [], [])
    plain = project.python("train.py", "inductor", "2", env=cache).stdout
    (log,) = project.folder.glob("runs/run2/*/output.log")
    assert plain.endswith("done\n")
    assert set(plain.splitlines()) <= set(log.read_text().splitlines())


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 puts a frame back on a bare raise")
@pytest.mark.parametrize(
    "line", ["random.choice([])", "np.random.choice(0)", "os.listdir('absent')", "random.random(1)"]
)
def test_a_traceback_holds_none_of_our_frames(project, line):
    project.write(f"import os, random, numpy as np\n{line}\n")
    plain, traced = project.python("train.py"), project.detlint("trace", "train.py")
    assert (plain.returncode, traced.returncode) == (1, 1)
    assert re.findall('File ".*', traced.stderr) == re.findall('File ".*', plain.stderr)


def test_input_and_exit_status_pass_through(project):
    project.write("import sys\nprint(sys.stdin.read().upper())\nsys.exit(7)")
    traced = project.detlint("trace", "train.py", input="abc")
    assert (traced.returncode, traced.stdout) == (7, "ABC\n")


def test_a_module_gets_its_own_arguments(project):
    project.write("import random, sys\nrandom.Random(0).random()  # drawn\nprint(sys.argv[1:])")
    assert project.trace("-m", "train", "-o", "x", "--", "-m").stdout == "['-o', 'x', '--', '-m']\n"
    assert project.json("show", "trace")["draws"] == 1


def test_the_programs_own_sitecustomize_still_runs(project):
    project.write("import builtins\nbuiltins.MARK = 'done'", "sitecustomize.py")
    project.write("print(MARK)")
    assert project.trace(env={"PYTHONPATH": project.folder}).stdout == "done\n"


def test_an_exception_from_a_signal_handler_reaches_the_program(project):
    """The handler is made to run inside the recorder, as it reads a line of source."""
    project.write("""
        import linecache, random, signal
        class Preempted(Exception):
            pass
        def handler(*_, getline=linecache.getline):
            linecache.getline = getline
            raise Preempted
        signal.signal(signal.SIGTERM, handler)
        linecache.getline = lambda *_: signal.raise_signal(signal.SIGTERM)
        try:
            random.random()
        except Preempted:
            print("saved")
    """)
    assert project.trace().stdout == "saved\n"


SAVES_ON_SIGNAL = """
    import random, signal, time
    received = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.append(number))
    random.Random(0).random()
    print("ready", flush=True)
    while not received:
        time.sleep(0.01)
    time.sleep(0.5)  # the checkpoint, during which no second signal may come
    print("saved", received)
"""


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_a_signal_reaches_the_program_once_and_lets_it_save(project, number, send):
    project.write(SAVES_ON_SIGNAL)
    with subprocess.Popen(
        [*DETLINT, "trace", "-o", "trace", "train.py"],
        cwd=project.folder,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as launcher:
        assert launcher.stdout.readline() == "ready\n"
        getattr(os, send)(launcher.pid, number)
        assert launcher.stdout.read() == f"saved [{int(number)}]\n"
    assert launcher.returncode == 0


@posix_only
def test_a_killed_program_leaves_every_draw_and_its_signal(project):
    project.write("""
        import os, random, signal
        rng = random.Random(0)
        for _ in range(5000):
            rng.random(), rng.randrange(9)
        os.kill(os.getpid(), signal.SIGKILL)
    """)
    assert project.detlint("trace", "-o", "trace", "train.py").returncode == -signal.SIGKILL
    assert project.json("show", "trace")["draws"] == 10000
    assert project.json("diff", "trace", "trace")["verdict"] == "inconclusive"


@posix_only
def test_a_trace_whose_launcher_was_killed_can_be_read(project):
    project.write("import os, random\nrandom.Random(0).random()\nos.kill(os.getppid(), 9)")
    project.detlint("trace", "-o", "trace", "train.py")
    assert project.json("show", "trace")["draws"] == 1
    assert project.json("diff", "trace", "trace")["verdict"] == "inconclusive"


MANY_DRAWS = """
    import random
    rng = random.Random(0)
    print(sum(rng.random() + rng.randrange(9) for _ in range(5000)))
"""


@posix_only
def test_a_full_disk_stops_the_recording_and_not_the_program(project):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))\n"
    project.write(MANY_DRAWS, prelude=limit)
    traced = project.trace()
    assert traced.stdout == project.python("train.py").stdout != ""
    assert traced.stderr.count("recording stopped, and the program goes on") == 1
    assert 0 < project.json("show", "trace")["draws"] < 10000
    assert project.json("diff", "trace", "trace")["verdict"] == "inconclusive"


def test_max_size_stops_the_recording_and_not_the_program(project):
    project.write(MANY_DRAWS)
    traced = project.trace("--max-size", "100kB", "train.py")
    assert traced.stdout == project.python("train.py").stdout != ""
    assert "--max-size" in traced.stderr
    assert (
        50_000 < sum(f.stat().st_size for f in project.folder.glob("trace/*/*.events")) <= 100_000
    )
    assert project.json("diff", "trace", "trace")["verdict"] == "inconclusive"


def test_only_our_own_files_are_replaced(project):
    project.write("import random\nrandom.Random(0).random()")
    project.trace()
    (launch,) = project.folder.glob("trace/launch-*")
    theirs = [launch / "notes.events", launch.parent / "1-2.facts", launch.parent / "launch-day"]
    for file in theirs:
        file.write_text("mine")
    project.trace()
    assert [file.read_text() for file in theirs] == ["mine"] * 3
    assert project.json("show", "trace")["draws"] == 1


def test_a_program_may_end_in_a_folder_that_is_gone(project):
    project.write("""
        import os, random
        os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
        random.Random(0).random()
    """)
    assert "Traceback" not in project.trace().stderr
    assert project.json("show", "trace")["draws"] == 1


def test_the_default_folder_keeps_itself_out_of_git(project):
    project.write("pass")
    project.run("git", "init")
    project.detlint("trace", "train.py")
    assert list(project.folder.glob(".detlint/trace-*"))
    assert project.run("git", "status", "--porcelain").stdout == "?? train.py\n"


def test_the_environment_keeps_no_secret(project):
    """What is printed is kept, so the key is printed backwards."""
    project.write("import os, random\nprint(os.urandom(16).hex()[::-1])\nrandom.Random(0).random()")
    key = project.trace(env={"API_TOKEN": "hunter2"}).stdout.strip()[::-1]
    stored = b"".join(f.read_bytes() for f in project.folder.glob("trace/**/*") if f.is_file())
    assert b"os.urandom" in stored
    assert not any(secret in stored for secret in (b"hunter2", key.encode(), bytes.fromhex(key)))
