"""Plain `verify` takes one source of difference away at a time, to confirm it."""

import pytest

from tests.runtime.helpers import Project

pytestmark = pytest.mark.slow


def test_two_causes_of_one_difference_are_both_confirmed(tmp_path):
    project = Project(tmp_path)
    project.torch("""\
        names = [ord(name) for name in set("abcdefgh")]  # set
        jitter = time.time() % 1  # clock
        print(torch.tensor([jitter, *names]).tolist())
    """)

    found = project.verify()["divergence"]

    lines = {project.at(marker)["line"] for marker in ("set", "clock")}
    (other,) = lines - {found["origin"]["line"]}
    assert found["evidence"] == "confirmed"
    assert f"another cause, at train.py:{other}" in found["message"]


@pytest.mark.parametrize("depends_on_threads", [True, False])
def test_one_thread_is_blamed_only_if_it_takes_the_difference_away(tmp_path, depends_on_threads):
    project = Project(tmp_path)
    # Stands in for compiled code whose sum depends on which thread comes first.
    project.torch(f"""\
        is_racing = {not depends_on_threads} or not torch.are_deterministic_algorithms_enabled()
        print(torch.tensor([1.0 + SECOND * is_racing]).item())
    """)

    found = project.verify()["divergence"]

    is_blamed = found["evidence"] == "confirmed" and "one thread" in found["message"]
    assert is_blamed == depends_on_threads
