"""A cause is observed, confirmed by reruns, or called a guess; and its words fit the mechanism."""

import ctypes
import re
import textwrap
from pathlib import Path

import pytest

from detlint.runtime.compare.report import Evidence
from tests.engine.helpers import commit_all
from tests.runtime.twin_format import PRELUDE

TRAINING = """\
torch.manual_seed(0)
model = mlp({dropout})
opt = torch.optim.SGD(model.parameters(), 0.1)
"""


def explain(forks, text, variant=False, dropout=None):
    """The divergence of a program that follows the twins' prelude, and has a model if asked."""
    start = "" if dropout is None else TRAINING.format(dropout=dropout)
    Path("train.py").write_text(PRELUDE + start + textwrap.dedent(text))
    return forks.verify(["train.py"], ["train.py", "variant"] if variant else None)[0]


def mark(place):
    return place and place.text.partition("  # ")[2]


def answer(found):
    return found.reason, found.evidence.value, mark(found.origin)


def size(found):
    return float(re.search(r"relative difference ([\d.e+-]*\d)", found.message)[1])


@pytest.mark.parametrize(
    ("dropout", "draw", "mode"),
    [
        (0.0, "torch.randint(64, (4,))", "torch.no_grad()"),
        (0.2, "torch.randint(64, (4,))", "torch.no_grad()"),
        (0.2, "torch.randint(64, (4,))", "torch.enable_grad()"),
        (0.0, "np.random.randint(64, size=4)", "torch.no_grad()"),
    ],
)
def test_an_evaluation_through_the_batch_helper_is_an_extra_draw(forks, dropout, draw, mode):
    text = f"""
        np.random.seed(0)
        data = torch.randn(64, 8)
        def batch():
            return data[{draw}]  # helper
        def evaluate():
            model.eval()
            with {mode}:
                for _ in range(3):
                    model(batch())  # evaluation
            model.train()
        x = batch()
        for step in range(5):
            if VARIANT and step == 2:
                evaluate()
            loss = model(x).pow(2).mean()
            x = batch()
            learn(opt, loss)
    """
    found = explain(forks, text, variant=True, dropout=dropout)
    assert (found.cause, found.evidence) == ("extra-draw", Evidence.OBSERVED)
    assert (mark(found.origin), mark(found.caller)) == ("helper", "evaluation")


def test_an_evaluation_that_both_runs_make_at_other_steps_is_shown_with_its_call(forks):
    text = """
        def batch():
            return torch.randn(4, 8)  # helper
        for step in range(6):
            if step % (2 if VARIANT else 5) == 1 and step > 1 or step == 0:
                model(batch())  # evaluation
            learn(opt, model(batch()).pow(2).mean())
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert (found.cause, found.step, mark(found.caller)) == ("extra-draw", 3, "evaluation")


SWEEP = """
    {stop}
    for trial in range(4):
        torch.manual_seed(trial)
        model = mlp()
        opt = torch.optim.SGD(model.parameters(), 0.1)
        for epoch in range(2 + next(stops) % 4):
            learn(opt, model(torch.ones(4, 8)).pow(2).mean())
"""


def test_a_sweep_whose_trials_stop_at_other_epochs_is_not_called_an_order(forks):
    stop = "stops = iter([1, 0, 0, 1] if VARIANT else [0, 1, 1, 0])"
    found = explain(forks, SWEEP.format(stop=stop), variant=True)
    assert (found.cause, found.reason, found.step) == ("other", "starts_over", 2)


def test_entropy_beneath_a_library_is_found_by_holding_it_fixed(forks):
    Path("site-packages").mkdir()
    Path("site-packages/tuner.py").write_text(
        "import uuid\ndef study():\n    return iter(uuid.uuid4().bytes * 20)\n"
    )
    text = """
        sys.path.append(os.path.abspath("site-packages"))
        tuner = __import__("tuner")
        label = tuner.study()
        stops = tuner.study()  # study
        print(torch.tensor([*stops]).tolist()[:0])
    """
    assert answer(explain(forks, text)) == ("system_entropy", "confirmed", "study")


REWRITE = """
    torch.manual_seed(0)
    x = torch.randn(300, 50)
    y = x / 3 if not VARIANT else x * {factor}
    torch.save(y, io.BytesIO())
"""


@pytest.mark.parametrize(
    ("factor", "cause", "least", "most"),
    [("(1 / 3)", "arithmetic", 1e-8, 1e-7), ("(1.03 / 3)", "other", 0.015, 0.06)],
)
def test_only_a_difference_within_rounding_is_arithmetic(forks, factor, cause, least, most):
    found = explain(forks, REWRITE.format(factor=factor), variant=True)
    assert found.cause == cause and ("round" in found.message) == (cause == "arithmetic")
    assert least <= size(found) <= most


def test_integers_do_not_round(forks):
    text = """
        x = torch.arange(8) + 10**9
        print((x - 1 if VARIANT else x + 1).tolist())
    """
    found = explain(forks, text, variant=True)
    assert found.cause == "other" and "round" not in found.message + found.help


def test_rounding_in_the_loss_does_not_hide_a_fault_in_the_gradients(forks):
    text = """
        x = torch.randn(64, 8)
        for step in range(2):
            y = model(x).pow(2).double()
            opt.zero_grad()
            ((y * (1 / 7)).sum() if VARIANT else y.div(7).flip(0).cumsum(0)[-1, 0]).backward()
            nn.utils.clip_grad_value_(model.parameters(), 0.01 if VARIANT else 0.02)  # clip
            opt.step()
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("other_argument", "observed", "clip")
    assert re.search(r"0\.02 against -?0\.01", found.message)


@pytest.mark.parametrize(
    ("optimizer", "change"),
    [
        ("AdamW(weights, 0.1, weight_decay=0.1 if VARIANT else 0.01)", "decay: 0.01 against 0.1)"),
        ("SGD(weights, 0.1, momentum=0.9 * VARIANT)", "momentum: 0.0 against 0.9)"),
    ],
)
def test_a_changed_setting_is_given_with_both_values(forks, optimizer, change):
    text = f"""
        weights = model.parameters()
        opt = torch.optim.{optimizer}  # built
        for step in range(3):
            learn(opt, model(torch.randn(4, 8)).pow(2).mean())
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("other_setting", "observed", "built") and change in found.message


def test_an_argument_that_one_run_leaves_at_its_default_is_given_with_both_values(forks):
    text = """
        options = {"approximate": "tanh"} if VARIANT else {}
        print(F.gelu(torch.linspace(-2, 2, 9), **options).tolist())  # call
    """
    found = explain(forks, text, variant=True)
    assert answer(found) == ("other_argument", "observed", "call")
    assert "approximate: none against tanh" in found.message


def test_a_mean_of_means_is_no_rounding(forks):
    text = """
        x = torch.randn(8, 8)
        for part in x.split([2, 6]) if VARIANT else [x]:
            (model(part).pow(2).mean() / (1 + VARIANT)).backward()  # backward
        opt.step()
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("accumulated_gradient", "observed", "backward")


BATCHES = """
    loader = DataLoader(torch.randn(8, 8), {options})  # loader
    for x in loader:
        (model(x).pow(2).{reduction}).backward()  # backward
    opt.step()
"""


@pytest.mark.parametrize(
    ("options", "reduction", "reason", "origin"),
    [
        ("3 if VARIANT else 8", "mean()", "accumulated_gradient", "backward"),
        ("3 if VARIANT else 8", "sum()", "operators_round", "backward"),
        ("8, shuffle=VARIANT", "cumsum(0).sum()", "extra_shuffle", "loader"),
    ],
)
def test_other_batches_are_blamed_only_if_they_matter(forks, options, reduction, reason, origin):
    text = BATCHES.format(options=options, reduction=reduction)
    found = explain(forks, text, variant=True, dropout=0.0)
    assert (found.reason, mark(found.origin)) == (reason, origin)


def test_zeros_that_both_runs_have_are_no_sign_of_another_order(forks):
    text = """
        opt = torch.optim.Adam(model.parameters())
        if VARIANT:
            nn.init.zeros_(model[0].bias)  # cleared
        learn(opt, model(torch.ones(8)).sum())
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("one_sided_write", "observed", "cleared")


def test_a_sum_in_the_order_of_a_set_is_traced_to_the_set(forks):
    text = """
        scales = list({str(i) for i in range(1, 20)})  # set
        parts = {k: model(torch.ones(8) / int(k)).sum() for k in sorted(scales)}
        learn(opt, sum(parts[k] * 3**i for i, k in enumerate(scales)))
    """
    assert answer(explain(forks, text, dropout=0.0)) == ("set_order", "confirmed", "set")


@pytest.mark.slow
def test_a_set_is_found_though_the_operator_passes_round_alike(forks):
    text = """
        def scale():
            names = {str(n) for n in range(1, 20)}  # set
            parts = [torch.ones(()) * int(name) for name in names]
            hashed = "operators" in os.environ["DETLINT_RUN_DIR"]
            model[0].bias.grad *= sum(parts) if hashed else sum(parts[:9]) * parts[0]
        for step in range(2):
            model(torch.ones(8)).sum().backward()
            scale()
            opt.step()
    """
    assert answer(explain(forks, text, dropout=0.0)) == ("set_order", "confirmed", "set")


def test_a_saved_array_that_differs_is_followed_to_where_it_is_loaded(forks):
    text = """
        path = os.path.join(os.environ["DETLINT_RUN_DIR"], "features.npy")
        np.save(path, np.full(8, 1 + VARIANT, "f"))
        x = torch.from_numpy(np.load(path))  # loaded
        learn(opt, model(x).sum())
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("read_back", "suspected", "loaded")


def test_a_samplers_last_draw_may_fall_in_another_step(forks):
    text = """
        data = torch.arange(128.0).reshape(16, 8) / 100
        loader = DataLoader(
            data, 4, shuffle=True, num_workers=int(VARIANT), generator=torch.Generator()
        )
        for epoch in range(3):
            for x in loader:
                scale = 2 if VARIANT and epoch == 2 else 3
                learn(opt, (model(x) * scale).pow(2).mean())  # scaled
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("other_argument", "observed", "scaled")


def test_a_sampler_that_runs_ahead_of_a_broken_loop_is_named(forks):
    text = """
        data = torch.arange(128.0).reshape(16, 8) / 100
        g = torch.Generator()
        loader = DataLoader(data, 4, True, num_workers=int(VARIANT), generator=g)  # loader
        for epoch in range(2):
            for _, x in zip(range(3), loader):
                learn(opt, model(x).pow(2).mean())
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("sampler_runs_ahead", "observed", "loader")


def test_an_extra_draw_long_after_a_sound_resume_is_not_blamed_on_the_resume(forks):
    text = """
        for step in range(6):
            if VARIANT and step == 2:
                model.load_state_dict(copy.deepcopy(model.state_dict()))
                opt = torch.optim.SGD(model.parameters(), 0.1)
            if VARIANT and step == 4:
                torch.rand(1)  # extra
            learn(opt, model(torch.randn(4, 8)).pow(2).mean())
    """
    found = explain(forks, text, variant=True, dropout=0.0)
    assert answer(found) == ("extra_draw", "observed", "extra")


def test_one_seed_for_two_kinds_of_generator_is_said_to_be_that(forks):
    text = """
        rng = np.random.default_rng(0) if VARIANT else np.random.RandomState(0)  # built
        print(torch.from_numpy(rng.normal(size=4)).tolist())
    """
    assert answer(explain(forks, text, variant=True)) == ("other_algorithm", "observed", "built")


@pytest.mark.parametrize("clock", ["time.time_ns() % 10**9", "datetime.now().microsecond"])
def test_of_several_suspects_the_one_that_matters_is_confirmed(forks, clock):
    text = f"""
        from datetime import datetime
        offset = {clock}  # clock
        late = len(list(set("abc"))[0]) + (time.monotonic() < 0)
        torch.tensor([late, offset], dtype=torch.float64, requires_grad=True).sum().backward()
    """
    assert answer(explain(forks, text)) == ("clock", "confirmed", "clock")


@pytest.mark.parametrize("library", ["random", "np.random"])
@pytest.mark.parametrize("matters", [False, True])
def test_an_unseeded_draw_is_blamed_only_if_it_reaches_the_results(forks, library, matters):
    text = f"""
        os.environ["NAME"] = str({library}.random())
        words = list(set("abcdefgh"))  # set
        x = [float(os.environ["NAME"])] * 8 if {matters} else [ord(w) / 99 for w in words]
        learn(opt, model(torch.tensor(x)).sum())
    """
    expected = ("never_seeded", "observed", None) if matters else ("set_order", "confirmed", "set")
    assert answer(explain(forks, text, dropout=0.0)) == expected


def test_a_suspect_that_reruns_clear_is_not_blamed(forks):
    text = """
        scale = time.time() > 0
        torch.tensor([scale * (1.0 + SECOND)], requires_grad=True).sum().backward()
    """
    found = explain(forks, text)
    assert (found.cause, *answer(found)) == ("other", "from_outside", "observed", None)
    assert size(found) == 0.5


def test_tasks_that_land_on_other_processes_are_a_race(forks):
    text = """
        import multiprocessing
        def work(number, tasks, results):
            np.random.seed(number)
            for task in tasks:
                results.put((task, np.random.normal(size=8)))  # draw
        results = multiprocessing.Queue()
        for number, tasks in enumerate(np.split(np.arange(6), [2 + SECOND])):
            multiprocessing.Process(target=work, args=(number, tasks, results)).start()
        for _, x in sorted(results.get() for _ in range(6)):
            learn(opt, model(torch.from_numpy(x).float()).sum())
    """
    assert answer(explain(forks, text, dropout=0.0)) == ("tasks_land_anywhere", "observed", "draw")


@pytest.mark.slow
def test_a_clock_that_picks_one_of_two_ways_is_confirmed(forks):
    text = """
        def timed(way, x):
            way(x)
            return time.time_ns() // 1000  # clock
        ways = (lambda x: x / 3, lambda x: x * (1 / 3))
        for step in range(24):
            x = torch.randn(64, 8)
            way = ways[sum(timed(way, x) for way in ways) // 7 % 2]
            learn(opt, model(way(x)).pow(2).mean())
    """
    assert answer(explain(forks, text, dropout=0.0)) == ("clock", "confirmed", "clock")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "reason", "origin"),
    [
        (
            """
            x, parts = torch.randn(64, 300), 1 + 63 * VARIANT
            w = torch.randn(300, 40)
            print(torch.cat([part @ w for part in x.chunk(parts)]).tolist()[:0])  # join
            """,
            "parts_round",
            "join",
        ),
        (
            """
            x = torch.randn(8, 4)
            print((torch.cat([x[:4], x[4:] * 3]) if VARIANT else x * 2).tolist())
            """,
            "not_followed",
            None,
        ),
        (
            """
            average = torch.zeros(4)
            for _ in range(2 + VARIANT):
                average.lerp_(torch.ones(4), 0.5)  # again
            print(average.tolist())
            """,
            "repeated_write",
            "again",
        ),
        (
            """
            class Rows(IterableDataset):
                def __iter__(self):
                    info = get_worker_info()
                    rows = torch.arange(64.0).reshape(8, 8) / 64
                    return iter(rows[info.id :: info.num_workers])
            loader = DataLoader(Rows(), 2, num_workers=1 + VARIANT)  # loader
            for x in loader:
                learn(opt, model(x).pow(2).mean())
            """,
            "workers_take_turns",
            "loader",
        ),
    ],
    ids=["parts", "join", "repeat", "turns"],
)
def test_work_that_is_divided_otherwise_is_said_to_be_that(forks, text, reason, origin):
    found = explain(forks, text, variant=True, dropout=0.0)
    assert (found.reason, mark(found.origin)) == (reason, origin)


def test_a_native_generator_is_found_by_hashing_statements(forks):
    text = """
        native = ctypes.CDLL(None)
        def jitter(row):
            shift = native.arc4random()  # native
            return [value + shift / 2**32 for value in row]
        began = time.time()
        unused = native.arc4random()
        rows = {"first": jitter([0.5] * 8)}
        learn(opt, model(torch.tensor(rows["first"])).sum())
    """
    if not hasattr(ctypes.CDLL(None), "arc4random"):
        pytest.skip("this C library has no arc4random")
    assert answer(explain(forks, text, dropout=0.0)) == ("from_outside", "suspected", "native")


@pytest.mark.slow
def test_numbas_generator_is_confirmed_at_the_call_that_seeds_it(forks):
    pytest.importorskip("numba")
    text = """
        import numba
        @numba.njit
        def noise():
            return np.random.random()
        np.random.seed(0)
        x = torch.full((8,), noise())  # call
        learn(opt, model(x).sum())
    """
    found = explain(forks, text, dropout=0.0)
    assert answer(found) == ("numba_generator", "confirmed", "call")


@pytest.mark.e2e
def test_a_draw_in_a_task_that_joblib_pickles_keeps_its_line(project):
    project.write("""
        import random, joblib
        def fold(number):
            return number + random.random()  # draw
        random.seed(0)
        print(joblib.Parallel(2)(joblib.delayed(fold)(n) for n in range(4)))
    """)
    found = project.verify("--no-rerun", "train.py")["divergence"]
    assert (found["cause"], found["site"]) == ("unseeded", project.at("draw"))


def test_memory_that_numpy_has_filled_is_not_said_to_be_unfilled(forks):
    text = """
        x = torch.empty(4)
        np.from_dlpack(x)[:] = time.time_ns() % 10**6
        (x * torch.ones(4, requires_grad=True)).sum().backward()
    """
    assert explain(forks, text).reason != "unfilled_read"


def test_a_guess_is_headed_as_one(project):
    project.write("""
        import random
        random.Random(0).shuffle(list({f"name{i}" for i in range(40)}))
    """)
    guessed = project.detlint("verify", "--no-rerun", "train.py").stdout
    assert "Possible cause (order): " in guessed and "It may be that" in guessed
    assert project.verify("--no-rerun", "train.py")["divergence"]["evidence"] == "suspected"
    assert project.verify()["divergence"]["evidence"] == "confirmed"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("seed = 0\nif seed:\n    random.seed(seed)\nrandom.random()", "train.py:4 did not run"),
        ("import helper\nrandom.seed(0)", "as its module is imported"),
        ("random.random()\nrandom.seed(0)", "move the seeding ahead"),
        (
            "import subprocess, sys\nrandom.seed(0)\nsubprocess.run([sys.executable, 'helper.py'])",
            "inside the task or the child",
        ),
    ],
)
def test_the_help_for_an_unseeded_draw_fits_its_mechanism(project, text, words):
    project.write("import random\ndef blur(sigma=random.random()): ...", "helper.py")
    (project.folder / "train.py").write_text(f"import random\n{text}\n")
    assert words in project.verify()["divergence"]["help"]


def test_a_crash_shows_its_exception_without_colours_and_is_not_run_again(project):
    project.write("""
        import json
        open("runs.txt", "a").write("x")
        print("an earlier line")
        try:
            json.loads("{")
        except ValueError:
            raise KeyError("no such setting") from None
    """)
    done = project.detlint("verify", "train.py")
    assert done.returncode == 2 and (project.folder / "runs.txt").read_text() == "x"
    assert "KeyError: 'no such setting'" in done.stdout and 'train.py", line 8' in done.stdout
    assert "an earlier line" not in done.stdout

    project.write('import sys\nsys.exit("\\x1b[31mno data\\x1b[0m")')
    assert "    no data" in project.verify()["notes"]


def test_uncommitted_edits_are_mentioned_and_tell_two_traces_apart(project):
    def trace(name, seed):
        project.write(f"import random\nrandom.Random({seed}).random()")
        project.trace(to=name)

    trace("committed", 0)
    commit_all(project.folder)
    assert "uncommitted" not in project.detlint("verify", "train.py").stdout
    trace("first", 1), trace("second", 2)
    assert "The working tree has uncommitted edits" in project.detlint("verify", "train.py").stdout
    first, second = project.json("diff", "first", "second")["environment"]["commit"]
    assert first != second and "with uncommitted edits" in first


@pytest.mark.e2e
def test_another_cpu_capability_is_not_blamed_on_arguments(project):
    project.torch("""
        torch.manual_seed(0)
        print(torch.randn(64, 64).tolist()[:0])
    """)
    report = project.verify(
        "--against", "env ATEN_CPU_CAPABILITY=default python train.py", "train.py"
    )
    if "cpu capability" not in report["environment"] or report["verdict"] == "identical":
        pytest.skip("this processor has one kernel for the draw")
    found = report["divergence"]
    assert (found["cause"], found["evidence"]) == ("arithmetic", "observed")
    assert re.search(r"relative difference .*cpu capability: \w+ against DEFAULT", found["message"])
