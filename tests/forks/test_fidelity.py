"""What the other tests rest on: a fork behaves as a real process does."""

import pytest

from tests.runtime.helpers import Project, assert_identical

PROGRAM = """
    import atexit
    atexit.register(print, "at exit")
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    model = nn.Linear(2, 1)
    for x in DataLoader(torch.randn(8, 2), 4, shuffle=True):
        update(model, model(x).sum() * np.random.rand() * random.random())
    print(sys.argv, __name__, os.path.basename(__file__), sys.stdin.read(), model.bias.item())
    unclosed = open("written.txt", "w")
    unclosed.write("flushed at exit")
"""


@pytest.mark.e2e
def test_a_forked_run_equals_a_real_one(project):
    forked = Project(project.folder)
    project.torch(PROGRAM)

    real = project.trace("train.py", "-x", to="real", input="typed")
    (project.folder / "written.txt").unlink()

    assert forked.trace("train.py", "-x", to="forked", input="typed").stdout == real.stdout
    assert real.stdout.endswith("at exit\n")
    assert (project.folder / "written.txt").read_text() == "flushed at exit"
    assert_identical(project.json("diff", "real", "forked"))


def test_forks_differ_as_new_processes_do(project):
    project.torch("print(torch.rand(2).tolist(), np.random.rand(), random.random(), hash('a'))")

    first, second = (project.python("train.py").stdout.split() for _ in range(2))

    assert len(first) == 5 and all(a != b for a, b in zip(first, second, strict=True))
