"""What one run shows. Each program has a faulty and a correct form, which differ in one line."""

import pytest

from tests.runtime.helpers import TWO_RANKS

WORKERS = """
    class Data(Dataset):
        rng = np.random.default_rng(0)  # cloned
        def __len__(self):
            return 16
        def __getitem__(self, i):
            return torch.tensor([{draw}], dtype=torch.float32)  # drawn
    def by_worker(worker):
        np.random.seed(worker)  # by worker
    torch.manual_seed(0)
    model = nn.Linear(1, 1)
    loader = DataLoader(Data(), 4, num_workers=2, multiprocessing_context="fork", {options})
    for epoch in range(3):
        for x in loader:
            update(model, model(x).sum())
"""


def hazards(summary):
    return [(hazard["kind"], hazard["origin"]) for hazard in summary["hazards"]]


@pytest.mark.parametrize(
    ("draw", "options", "marker"),
    [
        ("self.rng.random()", "", "cloned"),
        ("np.random.rand()", "worker_init_fn=by_worker", "by worker"),
        ("np.random.default_rng(0).random()", "", "drawn"),
        ("np.random.rand()", "", None),
        ("np.random.rand()", "worker_init_fn=by_worker, persistent_workers=True", None),
        ("np.random.default_rng(i).random()", "", None),  # a fixed synthetic dataset
    ],
)
def test_workers(project, draw, options, marker):
    project.torch(WORKERS.format(draw=draw, options=options))
    expected = [("duplicate-stream", project.at(marker))] if marker else []
    assert hazards(project.show()) == expected


def test_iterable_workers_may_share_an_order_only_if_they_slice_it(project):
    project.torch("""
        class Stream(IterableDataset):
            def __iter__(self):
                order = np.random.default_rng(self.seed).permutation(16)  # seeded
                yield from order[get_worker_info().id :: 2] if "slice" in sys.argv else order
        torch.manual_seed(0)
        model, data = nn.Linear(4, 1), Stream()
        for data.seed in range(2):
            for x in DataLoader(data, 4, num_workers=2, multiprocessing_context="fork"):
                update(model, model(x.float()).sum())
    """)
    assert hazards(project.show()) == [("duplicate-stream", project.at("seeded"))]
    assert hazards(project.show("train.py", "slice")) == []


def test_each_way_of_restarting_a_training_stream_is_named_once(project):
    project.torch("""
        @torch.no_grad()
        def corrupt(x):
            rng = torch.Generator().manual_seed(3)  # every step
            return x + torch.randn(x.shape, generator=rng)
        torch.manual_seed(0)
        model, data = nn.Linear(2, 1), torch.randn(16, 2)
        for epoch in range(3):
            order = np.random.RandomState(1).permutation(16)  # every epoch
            random.seed(5)  # global
            for rows in order.reshape(4, 4):
                x = corrupt(data[rows]) * random.random() + random.gauss(0, 1)
                update(model, model(x).sum())
    """)
    found = hazards(project.show())
    assert len(found) == 3
    for marker in ("every step", "every epoch", "global"):
        assert ("duplicate-stream", project.at(marker)) in found


def test_repeats_that_are_meant_stay_quiet(project):
    project.torch("""
        from torch.utils.checkpoint import checkpoint
        class Held(Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, i):
                return torch.randn(2, generator=torch.Generator().manual_seed(0))
        def evaluate(model):
            return model(torch.randn(2, generator=torch.Generator().manual_seed(7)))
        def train():
            torch.manual_seed(0)
            model = nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 1))
            loader = DataLoader(torch.randn(16, 2), 4, shuffle=True)
            for epoch in range(3):
                for x in loader:
                    update(model, checkpoint(model, x, use_reentrant=False).sum())
                    evaluate(model)
                    with torch.no_grad():
                        model[0](torch.rand(2, generator=torch.Generator()))
                with torch.random.fork_rng():
                    torch.manual_seed(1)
                    model(torch.randn(2))
                    for x in DataLoader(Held(), 2, shuffle=True):
                        model(x)
        train(), train()  # a sweep starts each of its runs from one seed
    """)
    summary = project.show()
    assert (summary["steps"], summary["hazards"]) == (24, [])


def test_a_forked_pool_that_copies_the_global_generator(project):
    project.write("""
        import multiprocessing, numpy as np
        np.random.seed(0)  # seeded
        both = multiprocessing.Barrier(2)
        def task(i):
            both.wait()
            return np.random.rand()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(task, range(2), 1)
    """)
    assert hazards(project.show()) == [("duplicate-stream", project.at("seeded"))]


RANKS = """
    torch.distributed.init_process_group("gloo")
    rank, wrong = torch.distributed.get_rank(), "wrong" in sys.argv
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.Dropout(), nn.Linear(8, 1))
    data = torch.randn(32, 2)
    shuffler = np.random.default_rng(rank if wrong else 0)  # shuffler
    noise = torch.Generator().manual_seed(0 if wrong else rank)  # noise
    own = random.Random(rank)
    mask = np.random.RandomState(rank if wrong else 0).rand(32) < 0.2  # mask
    held_out, kept = data[mask], data[~mask]
    for epoch in range(2):
        order = shuffler.permutation(32)
        mine = order[rank::2].tolist()
        own.shuffle(mine)
        for x in data[mine].split(4):
            scale = torch.rand(())
            everyone = torch.randn(8, 2)
            x = scale * x + everyone[rank::2] + torch.randn(x.shape, generator=noise)
            update(model, model(x).sum())
    torch.distributed.destroy_process_group()
"""


def test_ranks(project):
    project.torch(RANKS)
    assert hazards(project.show(*TWO_RANKS, "train.py")) == []
    assert hazards(project.show(*TWO_RANKS, "train.py", "wrong")) == [
        ("ranks-disagree", project.at("mask")),
        ("ranks-disagree", project.at("shuffler")),
        ("duplicate-stream", project.at("noise")),
    ]


UNSEEN_DRAW = """
    import sys, numpy as np
    rng = np.random.default_rng(0)
    rng.random()
    raw = rng.bit_generator.ctypes
    for _ in range(int(sys.argv[1])):
        raw.next_double(raw.state)
    if "again" in sys.argv:
        rng.random()  # after
"""


def test_a_draw_that_we_cannot_see_is_a_gap_and_fails_show(project):
    project.write(UNSEEN_DRAW)
    (hazard,) = project.show("train.py", "1", "again")["hazards"]
    assert (hazard["kind"], hazard["site"]) == ("gap", project.at("after"))
    assert project.detlint("show", "trace").returncode == 1


def test_a_gap_agrees_only_if_both_runs_leave_it_in_one_state(project):
    project.write(UNSEEN_DRAW)
    assert project.verify("train.py", "1")["verdict"] == "identical"
    assert project.verify("--against", "train.py 2", "train.py", "1")["verdict"] == "diverged"
