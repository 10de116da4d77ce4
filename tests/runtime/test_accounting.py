"""Whatever a run recorded is paired and equal, or is listed, or keeps it from "identical"."""

import shutil
import textwrap

import pytest

from detlint.runtime.store.layout import Kind
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import HERE, Project, assert_identical

START = """\
torch.manual_seed(0)
torch.rand(1)
x = torch.tensor([[1.0, 0.0], [0.0, 2.0 + SECOND]])
z = torch.tensor([1j, 2j])
"""
# What a loader yields, with no file to give it away.
BATCHES = {
    "sparse": "x.to_sparse()",
    "compressed rows": "x.to_sparse_csr()",
    "nested": "torch.nested.nested_tensor(list(x))",
    "jagged": "torch.nested.nested_tensor(list(x), layout=torch.jagged)",
    "subclass": "TwoTensor(x.floor(), x.ceil())",
    "quantised": "torch.quantize_per_tensor(x * 0 + 1 + SECOND, 1 + SECOND, 0, torch.qint8)",
    "conjugate": "z.conj() if SECOND else z",
    "negative": "(z.conj() if SECOND else z).imag[:1]",
    "path": "f'/data/class{SECOND}/1.png'",
    "object": "[1, type('Box', (), {'__init__': lambda self: vars(self).update(x=x)})()]",
}


def loading(batches):
    return f"list(DataLoader([{batches}], batch_size=None, collate_fn=lambda item: [item]))"


def verify(project, program, *options):
    project.torch(START + textwrap.dedent(program))
    return project.verify("--no-rerun", *options, "train.py")


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """Both runs' hashes of each batch, then of each again where the runs agree."""
    project = Project(tmp_path_factory.mktemp("batches"))
    every = loading(", ".join(BATCHES.values()))
    own_folder = "import tempfile\nwith tempfile.TemporaryDirectory() as tmp:\n    "
    steady = f"x[1, 1] = SECOND = 1\n{every}\n{own_folder}" + loading("tmp + '/cat/1.png'")
    subclass = "from torch.testing._internal.two_tensor import TwoTensor"
    report = verify(project, f"{subclass}\n{every}\n{steady}")
    assert (report["outcome"], report["unobserved"]) == ("Batches differ from step 0.", [])
    runs = (read_trace(project.folder / run["trace"]).processes[0] for run in report["runs"])
    return [run.events[run.rows(Kind.BATCH)][["value", "before"]].tolist() for run in runs]


@pytest.mark.parametrize("name", BATCHES)
def test_every_kind_of_value_is_read(batches, name):
    at = list(BATCHES).index(name)
    assert batches[0][at] != batches[1][at]
    assert batches[0][at + len(BATCHES)] == batches[1][at + len(BATCHES)]


def test_a_path_counts_by_its_folders_unless_they_are_the_runs_own(project, batches):
    assert batches[0][-1] == batches[1][-1]
    assert verify(project, loading(BATCHES["path"]))["verdict"] == "diverged"


def test_a_value_that_cannot_be_read_is_inconclusive(project):
    report = verify(project, loading("[1, threading.Lock()]"))
    assert report["verdict"] == "inconclusive"
    assert "lock" in " ".join(report["unobserved"])


@pytest.mark.parametrize(
    ("program", "outcome"),
    [
        ("[torch.ones(1).item() for _ in range(2 + SECOND)]", "Run 1 has 2 and run 2 has 3"),
        ("torch.save(torch.ones(2 + SECOND), io.BytesIO())", "float32[2] in run 1 and float32[3]"),
        ("model = nn.BatchNorm1d(2 + SECOND)", "float32[2] in run 1"),
    ],
)
def test_another_count_or_shape_in_one_program_is_a_divergence(project, program, outcome):
    report = verify(project, f"import io\n{program}")
    assert report["verdict"] == "diverged"
    assert outcome in report["outcome"]


def test_what_only_one_of_two_programs_has_is_listed_by_name(project):
    shared = "torch.manual_seed(0)\nmodel = nn.Linear(1, 1)\nmodel.bias.sum().backward()\n"
    project.torch(shared, "a.py")
    project.torch(shared + "model.bias.item()  # here", "b.py")
    report = project.verify("--against", "b.py", "a.py")
    assert_identical(report)
    assert f"value read back at b.py:{project.at('here', 'b.py')['line']}" in report["notes"][0]


def test_a_prefetching_thread_may_get_further_in_one_run(project):
    program = """
        done = threading.Event()
        def prefetch():
            list(DataLoader(range(3 + SECOND), generator=torch.Generator()))
            done.set()
        threading.Thread(target=prefetch, daemon=True).start()
        done.wait()
        """
    report = verify(project, program)
    assert_identical(report)
    assert report["set_aside"]


def test_a_worker_may_write_and_save_further_ahead_in_one_run(project):
    program = """
        class Caching(Dataset):
            def __len__(self):
                return 9
            def __getitem__(self, index):
                torch.save(torch.tensor(index), f"{os.environ['DETLINT_RUN_DIR']}/{index}.pt")
                return index
        batches = iter(DataLoader(Caching(), num_workers=1, prefetch_factor=1 + SECOND))
        next(batches)
        while len(os.listdir(os.environ["DETLINT_RUN_DIR"])) < 2 + SECOND:
            time.sleep(0.01)
        del batches
        """
    report = verify(project, program)
    assert_identical(report)
    assert "fetched further ahead" in str(report["set_aside"])


@pytest.mark.parametrize("options", [(), ("--max-steps", "3")])
def test_the_last_step_counts_under_every(project, options):
    program = """
        def main():
            model = nn.Linear(1, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            for step in range(3):
                model.bias.sum().backward()
                model.bias.grad += step == 2 and SECOND
                optimizer.step()
        main()
        """
    assert verify(project, program, "--every", "2", *options)["verdict"] == "diverged"


def test_an_empty_tensor_may_be_filled_through_numpy(project):
    assert_identical(verify(project, "x.numpy()[:] = 1"))
    assert verify(project, "x.numpy()[0] = 1")["verdict"] == "diverged"


def test_an_old_trace_against_a_new_one_compares_what_both_hold(project):
    shutil.copy(HERE / "format1" / "draws.py", project.folder)
    with (project.folder / "draws.py").open("a") as script:
        script.write("open('new.txt', 'w').write('1')\n")
    project.trace("draws.py")
    report = project.json("diff", str(HERE / "format1" / "draws"), "trace")
    assert_identical(report)
    assert "the trace of run 1 holds no files" in str(report["set_aside"])
