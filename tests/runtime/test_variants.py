"""Two programs, or two settings of one: `--against`, `--compare` and `--step-offset`."""

import pytest

from tests.runtime.helpers import assert_identical, blame

ORIGINAL = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.Linear(4, 6)
            self.decoder = nn.Linear(6, 4)
        def forward(self, x):
            return self.decoder(nn.functional.dropout(self.encoder(x)))
    torch.manual_seed(0), np.random.seed(0)
    model, total = Net(), 0
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, y in DataLoader([(torch.ones(4) * i, torch.zeros(4)) for i in range(12)], 2, True):
        scale = np.random.rand()
        noise = torch.randn(2, 4)  # noise
        loss = (model(x + scale * noise) - y).pow(2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
"""
PORT = """
    change = sys.argv[1]
    np.random.seed(0), torch.manual_seed(0)
    if change == "swap":
        down = nn.Linear(6, 4)  # swapped
    up = nn.Linear(4, 6)
    if change != "swap":
        down = nn.Linear(6, 4)
    opt = torch.optim.SGD([*down.parameters(), *up.parameters()], 0.1)
    rows = [{"target": torch.zeros(4), "input": torch.ones(4) * i} for i in range(12)]
    losses = []
    for step, batch in enumerate(DataLoader(rows, batch_size=2, shuffle=True)):
        if change == "extra" and step == 3:
            torch.rand(5)  # extra
        shape = (1, 4) if change == "shape" and step == 2 else (2, 4)
        eps = torch.empty(shape).normal_()  # eps
        hidden = torch.dropout(up(batch["input"] + np.random.random_sample() * eps), 0.5, True)
        error = (down(hidden) - batch["target"]).pow(2).mean()
        opt.zero_grad(), error.backward(), opt.step()
        losses.append(error.detach())
    print(torch.stack(losses).sum().item())
"""


def test_a_port_is_identical_and_each_slip_in_it_is_one_finding(project):
    project.torch(ORIGINAL)
    project.torch(PORT, "port.py")
    project.trace(to="original")

    def compare(change):
        project.trace("port.py", change, to="port")
        return project.json("diff", "original", "port")

    faithful = compare("none")
    assert_identical(faithful)
    assert faithful["compared"]["weights"] == 4 * 7
    assert faithful["compared"]["batch_fields"] == 12

    extra = compare("extra")
    assert blame(extra) == ("extra-draw", project.at("extra", "port.py"))
    assert (extra["divergence"]["site"], extra["divergence"]["step"]) == (project.at("noise"), 3)

    assert blame(compare("shape")) == ("different-draw", project.at("noise"))
    text = project.detlint("diff", "original", "port").stdout
    assert f"port.py:{project.at('eps', 'port.py')['line']}" in text

    assert blame(compare("swap")) == ("order", project.at("swapped", "port.py"))


def test_one_extra_draw_among_many_like_it_is_found(project):
    project.write("""
        import sys, numpy as np
        rng = np.random.default_rng(0)
        for i in range(20000):
            rng.random(2)
            if i == 12345 and "extra" in sys.argv:
                rng.random(2).sum()  # extra
    """)
    report = project.verify("--against", "train.py extra", "train.py")
    assert blame(report) == ("extra-draw", project.at("extra"))


def test_long_runs_of_scalar_draws_agree_however_they_are_cut(project):
    project.write("import random\nrandom.seed(0)\nfor _ in range(1000): random.random()\n")
    halves = """
        import random, sys
        random.seed(0)
        [random.random() for _ in range(300)]
        [random.random() for _ in range(int(sys.argv[1]))]
    """
    project.write(halves, "halves.py")
    assert_identical(project.verify("--against", "halves.py 700", "train.py"))
    assert blame(project.verify("--against", "halves.py 701", "train.py"))[0] == "extra-draw"


def test_the_same_seeds_in_another_order_are_not_identical(project):
    project.write("""
        import random, sys
        for seed in sys.argv[1:]:
            random.seed(seed)
            random.random()
    """)
    assert blame(project.verify("--against", "train.py b a", "train.py", "a", "b"))[0] == "order"


def test_compare_draws_ignores_what_is_computed_from_them(project):
    project.torch("print((torch.rand(3, generator=torch.Generator()) * len(sys.argv)).tolist())")
    against = ("--no-rerun", "--against", "train.py more", "train.py")
    assert_identical(project.verify("--compare", "draws", *against))
    assert project.verify(*against)["verdict"] == "diverged"


RESUMABLE = """
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    optimizer, start = torch.optim.SGD(model.parameters(), 0.1, 0.9), 0
    if "resume" in sys.argv:
        saved, start = torch.load("saved.pt"), 3  # read
        model.load_state_dict(saved["model"])
        if "forget momentum" not in sys.argv:
            optimizer.load_state_dict(saved["optimizer"])
        if "forget rng" not in sys.argv:
            torch.set_rng_state(saved["rng"])
    for step in range(start, 6):
        optimizer.zero_grad()
        model(torch.randn(4)).pow(2).sum().backward()
        optimizer.step()
        if step == 2:
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**states, "rng": torch.get_rng_state()}, "saved.pt")
"""


def test_a_resumed_process_lines_up_with_an_unbroken_one(project):
    project.torch(RESUMABLE)
    project.trace(to="whole")
    project.trace("train.py", "resume", to="good")
    project.trace("train.py", "resume", "forget rng", to="bad")
    project.trace("train.py", "resume", "forget momentum", to="slow")
    for options in (["--step-offset", "3"], ["--compare", "results"], []):
        good = project.json("diff", *options, "whole", "good")
        assert_identical(good)
        assert good["compared"]["losses"] == 3
        bad = project.json("diff", *options, "whole", "bad")
        assert blame(bad) == ("state-not-restored", project.at("read"))
        assert (bad["divergence"]["step"], bad["divergence"]["rule"]) == (3, "DET511")
        slow = project.json("diff", *options, "whole", "slow")
        assert blame(slow) == ("state-not-restored", project.at("read"))
        assert "SGD state is lost" in slow["divergence"]["message"]


def test_results_walk_back_to_the_difference_that_matters(project):
    project.torch("""
        torch.manual_seed(0)
        model, previews = nn.Linear(4, 1), torch.Generator().manual_seed(1)
        for step in range(6):
            if "log" in sys.argv:
                torch.rand(3, generator=previews)
                with torch.random.fork_rng():
                    torch.randn(4)
            if "harm" in sys.argv and step == 4:
                torch.randperm(9)  # harm
            update(model, model(torch.randn(4)).sum())
    """)
    project.trace(to="plain")
    project.trace("train.py", "log", to="logged")
    project.trace("train.py", "log", "harm", to="harmed")
    assert_identical(project.json("diff", "--compare", "results", "plain", "logged"))
    assert blame(project.json("diff", "plain", "logged"))[0] == "extra-draw"
    report = project.json("diff", "--compare", "results", "plain", "harmed")
    assert blame(report) == ("extra-draw", project.at("harm"))


def test_a_validation_loader_is_blamed_for_what_training_workers_draw(project):
    project.torch("""
        class Data(Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, i):
                return torch.randn(2)
        torch.manual_seed(0)
        model = nn.Linear(2, 1)
        training = DataLoader(Data(), 2, num_workers=1, multiprocessing_context="fork")
        validation = DataLoader(Data(), 2, num_workers=1, multiprocessing_context="fork")  # loader
        for epoch in range(3):
            for x in training:
                update(model, model(x).sum())
            if epoch % int(sys.argv[1]) == 1 % int(sys.argv[1]):
                list(validation)
    """)
    report = project.verify("--compare", "results", "--against", "train.py 2", "train.py", "1")
    assert blame(report) == ("extra-draw", project.at("loader"))
    assert "iterating a DataLoader takes a number" in report["divergence"]["message"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_that_replays_its_draws_changes_nothing(project, reentrant):
    project.torch(f"""
        from torch.utils.checkpoint import checkpoint
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))
        for step in range(3):
            x = torch.randn(4, requires_grad=True)
            y = checkpoint(model, x, use_reentrant={reentrant}) if sys.argv[1:] else model(x)
            update(model, y.sum())
    """)
    report = project.verify("--against", "train.py checkpoint", "train.py")
    assert_identical(report)
    assert report["runs"][1]["draws"] == report["runs"][0]["draws"] + 3


def test_a_shorter_run_is_not_identical(project):
    project.torch("""
        model = nn.Linear(1, 1)
        model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.ones(1)})
        for step in range(int(sys.argv[1])):
            update(model, model(torch.ones(1)).sum())
    """)
    found = project.verify("--against", "train.py 3", "train.py", "5")["divergence"]
    assert found["message"] == "one run takes 5 steps, and the other 3."


def test_explicit_generators_agree_between_cpu_and_lazy_whatever_the_global_seed(project):
    project.torch("""
        device = sys.argv[1]
        if device == "lazy":
            import torch._lazy.ts_backend
            torch._lazy.ts_backend.init()
        torch.manual_seed(len(device))
        g = torch.Generator().manual_seed(1)
        for draw in (
            lambda: torch.randn(3, 4, generator=g).to(device),
            lambda: torch.randn(3, 4, generator=g, device=device),
            lambda: torch.randint(9, (4,), generator=g, device=device),
            lambda: torch.randperm(3, generator=g, device=device),
            lambda: torch.empty(4, device=device).bernoulli_(0.5, generator=g),
        ):
            draw().cpu()  # a lazy draw happens only once it is needed
    """)
    report = project.verify("--compare", "draws", "--against", "train.py lazy", "train.py", "cpu")
    assert_identical(report)
    assert report["compared"]["draws"] == 5
