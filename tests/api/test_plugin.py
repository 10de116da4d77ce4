"""`@pytest.mark.reproducible`, under a real pytest."""

import re
import xml.etree.ElementTree as ElementTree
from collections import Counter
from pathlib import Path

import pytest

from tests.api.helpers import command

SUITE = """
import os, random, unittest
import numpy as np, pytest, torch, detlint

def count(what):
    with open("calls", "a") as file:
        print(what, file=file)

def seeded():
    return torch.rand(2, generator=torch.Generator().manual_seed(0))

@pytest.fixture
def seed():
    count("setup")
    yield torch.manual_seed(0)
    count("teardown")

@pytest.fixture(scope="module")
def wide():
    count("wide")
    return np.random.default_rng().random()

@pytest.fixture(scope="module")
def wide_and_late():
    return np.random.default_rng().random()

@pytest.fixture
def broken_setup():
    raise KeyError("setup")

@pytest.fixture
def broken_teardown():
    yield
    raise KeyError("teardown")

@pytest.mark.reproducible
class TestPasses:
    def test_fixtures(self, seed, wide, tmp_path):
        count("call")
        assert not vars(self) and not os.listdir(tmp_path)
        self.used = (tmp_path / "file").touch()
        detlint.dump("x", torch.rand(2) + wide)

    def test_late_fixture(self, request):
        detlint.dump("x", request.getfixturevalue("wide_and_late"))

    @pytest.mark.parametrize("n", [1, 2])
    def test_parameters(self, n):
        random.Random(n).random()

    def test_patching_over_a_hook(self, monkeypatch):
        monkeypatch.setattr(os, "listdir", lambda path, real=os.listdir: real(path))
        seeded()

    @pytest.mark.reproducible(atol=1)
    def test_tolerance(self, values=[0.5, 1.0]):
        detlint.dump("x", values.pop())

@pytest.mark.reproducible
class TestUnittest(unittest.TestCase):
    def setUp(self):
        random.seed(0)

    def test_unittest_passes(self):
        random.random()

    def test_unittest_fails(self):
        self.assertEqual(random.random(), 2)

@pytest.mark.reproducible
class TestFails:
    def test_entropy(self):
        rng = np.random.default_rng()
        rng.normal(size=3)

    def test_no_seed(self):
        torch.rand(2)

    def test_nothing(self):
        pass

    def test_first_run(self):
        count("failing")
        assert seeded() is None

    def test_second_run(self, values=[2, 1]):
        assert values.pop() == 1

    def test_setup(self, broken_setup):
        seeded()

    def test_teardown(self, broken_teardown):
        seeded()

    @pytest.mark.reproducible(tolerance=1)
    def test_keyword(self):
        seeded()

@pytest.mark.reproducible
class TestNeither:
    def test_skips(self):
        pytest.skip()

    @pytest.mark.xfail(strict=True)
    def test_expected(self):
        np.random.default_rng().random()

def test_unmarked_and_last():
    count("unmarked")
    assert type(os.listdir) is type(len) and "DETLINT_RECORDING" not in os.environ
"""
PASS = ["fixtures", "late_fixture", "parameters[1]", "parameters[2]", "patching_over_a_hook"]
PASS += ["tolerance", "unittest_passes", "unmarked_and_last"]
OTHERS = {
    "unittest_fails": ("failure", "!= 2"),
    "entropy": ("failure", "Cause (unseeded)"),
    "no_seed": ("failure", "Cause (unseeded)"),
    "nothing": ("failure", "detlint.dump()"),
    "first_run": ("failure", "is None"),
    "second_run": ("failure", "assert 2 == 1"),
    "setup": ("error", "KeyError: 'setup'"),
    "teardown": ("error", "KeyError: 'teardown'"),
    "keyword": ("failure", "only the keywords compare, rtol, atol, threshold"),
    "skips": ("skipped", ""),
    "expected": ("skipped", ""),
}


def run_pytest(project, *words):
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": project.folder}
    options = ["-p", "detlint", "--strict-markers", "-W", "error", "--junitxml", "results.xml"]
    return project.python("-m", "pytest", *options, *words, env=environment)


@pytest.mark.parametrize(
    "words",
    [[], pytest.param(["-p", "xdist", "-n", "2"], marks=pytest.mark.e2e)],
    ids=["alone", "xdist"],
)
def test_a_suite(project, words):
    result = run_pytest(project, project.write(SUITE, "test_suite.py"), *words)

    assert result.returncode == 1, result.stdout + result.stderr
    assert "7 failed, 9 passed, 1 skipped, 1 xfailed, " in result.stdout, result.stdout
    cases = ElementTree.parse("results.xml").iter("testcase")
    problems = {case.get("name").removeprefix("test_"): list(case) for case in cases}
    assert {name for name, found in problems.items() if not found} == set(PASS), result.stdout
    for name, (kind, said) in OTHERS.items():
        assert problems[name][0].tag == kind and said in (problems[name][0].text or ""), name

    calls = Counter(Path("calls").read_text().split())
    assert calls == {"wide": 1, "setup": 2, "call": 2, "teardown": 2, "failing": 1, "unmarked": 1}
    explanation = problems["entropy"][0].text
    runs = re.findall(r"^Run \d: (.*)", explanation, re.MULTILINE)
    assert command("diff", *runs).stdout == f"{explanation}\n"
    assert "traceback entries" not in result.stdout and "pluggy" not in problems["no_seed"][0].text
    assert len(list(Path().glob("detlint-*"))) == 4  # of the comparisons that failed


def test_other_suites_load_the_plugin_and_nothing_more(project):
    project.write(
        """
        import sys
        def test_modules():
            ours = {name for name in sys.modules if name.startswith("detlint")}
            assert ours == {"detlint", "detlint.pytest_plugin"}
            assert not {"torch", "numpy", "libcst", "xxhash", "typer"} & set(sys.modules)
        """,
        "test_other.py",
    )
    result = run_pytest(project, "test_other.py")
    assert result.returncode == 0, result.stdout
