"""A draw from a population is which items were chosen, and not what they hold."""

import pytest

from tests.runtime.helpers import assert_identical, blame, draws_at

EVERY_WAY_TO_CHOOSE = """
    import collections, dataclasses, random, time, uuid, numpy as np
    random.seed(0), np.random.seed(0)
    rng = np.random.default_rng(0)
    Step = collections.namedtuple("Step", "number stored_at")
    Record = dataclasses.make_dataclass("Record", ["number", "stored_at"])
    for make in (Step, Record, lambda n, t: {"n": n, "t": t, "id": str(uuid.uuid4())}):
        items = [make(n, time.time_ns()) for n in range(9)]
        random.choice(items), random.choices(items, k=3), random.sample(population=items, k=3)
        random.sample(collections.deque(items), 3), random.shuffle(items), rng.shuffle(items)
        boxed = np.empty(9, object)
        boxed[:] = items
        rng.choice(boxed), np.random.choice(boxed, 2), rng.permutation(boxed)
    rows = np.array([[n, time.time()] for n in range(9)])
    rng.choice(rows), rng.permutation(rows), np.random.shuffle(rows), rng.permuted(rows, axis=0)
    random.choice(rows), rng.choice(rows.tolist(), 2)
    rng.choice(np.array(list(map(tuple, rows)), "f8,f8"), 2)
"""


def test_times_inside_the_items_are_no_difference(project):
    project.write(EVERY_WAY_TO_CHOOSE)
    report = project.verify()
    assert_identical(report)
    assert report["compared"]["draws"] == 34


@pytest.mark.parametrize(
    "draw", ["random.sample(names, 9)", "rng.choice(names, 9)", "rng.shuffle(names)"]
)
def test_chosen_names_are_still_compared(project, draw):
    project.write(f"""
        import random, numpy as np
        random.seed(0)
        rng = np.random.default_rng(0)
        names = list({{f"name{{i}}" for i in range(40)}})  # set
        {draw}
    """)
    assert blame(project.verify()) == ("order", project.at("set"))


DATASET = """
    import random, sys, numpy as np
    random.seed(0), np.random.seed(0)
    rng = np.random.default_rng(None if "unseeded" in sys.argv else 0)  # created
    class Data:
        def __len__(self):
            return 4
        def __getitem__(self, i):
            if i >= 4:
                raise IndexError
            return i + {beneath}  # beneath
    def weights():
        yield from (Data()[i] for i in range(4))
    random.choice(Data()), random.choices(Data(), k=2)  # chosen
    random.choices(range(4), weights())
    np.random.choice(Data(), 2), np.random.permutation(Data())
    print(random.random(), np.random.rand(), rng.random())
"""


@pytest.mark.parametrize("beneath", ["random.random()", "np.random.rand()", "rng.random()"])
def test_a_draw_beneath_a_choice_is_recorded_at_its_own_line(project, beneath):
    project.write(DATASET.format(beneath=beneath))
    assert project.trace().stdout == project.python("train.py").stdout != ""
    summary = project.json("show", "trace")
    assert summary["hazards"] == []  # so there is no gap
    assert draws_at(summary, project.at("beneath")) >= 3 + 4 + 2 * 4
    assert draws_at(summary, project.at("chosen")) >= 2


def test_an_unseeded_draw_beneath_a_choice_is_named(project):
    project.write(DATASET.format(beneath="rng.random()"))
    assert_identical(project.verify())
    report = project.verify("train.py", "unseeded")
    assert blame(report) == ("unseeded", project.at("created"))
    assert report["divergence"]["site"] == project.at("beneath")
