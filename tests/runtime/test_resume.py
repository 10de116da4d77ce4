"""`verify --resume` tells apart each piece of state that a resume can lose."""

import pytest

from tests.runtime.helpers import HERE, Project, assert_identical, blame

PROGRAM = (HERE / "resumable.py").read_text()


def resume(project, *faults, options=()):
    command = " ".join(["train.py", "resume", *faults])
    return project.verify(*options, "--resume", command, "train.py", *faults)


def faults_of(report):
    return {row["name"]: row for row in report["state"] if row["status"] != "restored"}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write(PROGRAM)
    return project


def test_a_correct_resume_is_identical_after_two_short_runs(project):
    report = resume(project)
    assert_identical(report)
    assert [run["steps"] for run in report["runs"]] == [13, 5]
    assert report["compared"]["losses"] == 5 and report["leftovers"] == []
    assert {row["status"] for row in report["state"]} == {"restored"}
    assert {row["name"] for row in report["state"]} >= {
        *("weights of model", "buffers of model", "AdamW state", "AdamW settings", "LambdaLR"),
        *("GradScaler", "torch global", "numpy global", "numpy generator `own`"),
        *("position in the data", "Average.updates"),
    }
    assert "Meter.count" in [entry["what"] for entry in report["set_aside"]]


# The words that plant a fault; the row's name, status and origin; and words of its detail.
QUICK = [
    ("no-optimizer", "AdamW state", "lost", "save", "`exp_avg of 0.weight` is ["),
    ("evaluates", "torch global", "shifted", "save", "ahead, made by `estimate_loss`"),
    ("no-updates", "Average.updates", "lost", "save", "8 against 0"),
]
FAULTS = [
    ("model", "weights of model", "lost", "load", "`0.weight` is ["),
    ("optimizer", "AdamW state", "lost", "load", "against none"),
    ("no-scheduler", "LambdaLR.last_epoch", "lost", "save", "8 against 0"),
    ("late", "AdamW.lr", "lost", "scheduler", "0.045 against 0.005: LambdaLR is built after"),
    ("no-scaler", "GradScaler.scale", "lost", "save", "16 against 4"),
    ("no-torch", "torch global", "lost", "save", "starts again from its seed"),
    ("no-numpy", "numpy global", "lost", "save", "8 draws behind"),
    ("no-own", "numpy generator `own`", "lost", "save", "starts again from its seed"),
    ("reseeds", "torch global", "lost", "reseed", "then seeded again"),
    ("no-noise", "prefetched batch", "lost", "save", "`get_noise`"),
    ("epoch", "position in the data", "lost", "save", "batch 9 against 1 of its epoch"),
    ("ahead", "position in the data", "shifted", "save", "1 batch ahead"),
    ("repeats", "`step`", "shifted", "load", "8 against 7"),
]
# What follows from a fault, and so is in the table beside it.
BESIDE = {"model": {"buffers of model"}, "no-noise": {"numpy generator `own`"}}


@pytest.mark.parametrize(
    ("word", "name", "status", "origin", "detail"),
    [*QUICK, *(pytest.param(*fault, marks=pytest.mark.slow) for fault in FAULTS)],
    ids=[fault[0] for fault in QUICK + FAULTS],
)
def test_a_fault_gets_its_own_row_and_no_other(project, word, name, status, origin, detail):
    report = resume(project, word)
    faults = faults_of(report)
    assert faults.keys() - BESIDE.get(word, set()) == {name}, faults
    assert (faults[name]["status"], faults[name]["origin"]) == (status, project.at(origin))
    assert detail in faults[name]["detail"]
    assert blame(report) == ("state-not-restored", project.at(origin))


SMALL = """
    from safetensors.torch import load_file, save_file
    torch.manual_seed(0)
    model, start = nn.Linear(4, 1), 0
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    path = os.path.join(os.environ["DETLINT_RUN_DIR"], "last.safetensors")
    if "resume" in sys.argv:
        saved = load_file(path)  # load
        start = int(saved.pop("step"))
        model.load_state_dict(saved)
    for step in range(start, 20):
        optimizer.zero_grad()
        model(torch.full((4,), step / 20)).pow(2).sum().backward()
        optimizer.step()
        if step + 1 in SAVES:
            state = {k: v.to(DTYPE) for k, v in model.state_dict().items()}
            if os.path.exists(path):
                os.remove(path)
            save_file({**state, "step": torch.tensor(step + 1)}, path)  # save
"""


def small(project, saves, *options, resume="train.py resume", dtype="float32"):
    project.torch(SMALL.replace("SAVES", saves).replace("DTYPE", f"torch.{dtype}"))
    return project.verify(*options, "--resume", resume, "train.py")


def test_the_first_run_ends_before_it_deletes_the_checkpoint_of_stop_at(project):
    report = small(project, "range(0, 20, 2)", "--stop-at", "5")
    assert_identical(report)
    assert [run["steps"] for run in report["runs"]] == [8, 2]
    assert report["outcome"].endswith("for 2 steps from step 6.")


@pytest.mark.parametrize(
    ("saves", "options", "answer"),
    [
        ("[]", (), "saves no checkpoint in its 20 steps"),
        ("[20]", (), "saves only after its last step (train.py:"),
        ("[3]", ("--stop-at", "9"), "saves no checkpoint at or after step 9"),
    ],
)
def test_a_program_with_no_checkpoint_to_use_is_told_so(project, saves, options, answer):
    report = small(project, saves, *options)
    assert (report["verdict"], len(report["runs"])) == ("inconclusive", 1)
    assert answer in report["outcome"]


def test_a_resume_command_that_loads_nothing_is_told_so(project):
    report = small(project, "[3]", resume="train.py")
    assert (report["verdict"], report["outcome"]) == (
        "diverged",
        "The resume command loads no checkpoint.",
    )


@pytest.mark.slow
def test_a_resume_command_that_fails_is_quoted_with_the_files_that_it_could_read(project):
    report = small(project, "[3]", resume="python -c 'open(\"gone.pt\")'")
    assert report["outcome"] == "The resume command exited with status 1."
    notes = "\n".join(report["notes"])
    assert "No such file or directory: 'gone.pt'" in notes and "last.safetensors" in notes


@pytest.mark.slow
def test_weights_that_are_saved_in_half_precision_are_lost(project):
    (row,) = faults_of(small(project, "[3]", dtype="float16")).values()
    assert "trained as float32 and saved as float16" in row["detail"]
    assert row["origin"] == project.at("save")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--stop-at", "3"], "--stop-at needs --resume"),
        (["--resume", "train.py", "--against", "train.py"], "cannot be combined with --against"),
        (["--resume", "'train.py"], "--resume 'train.py: No closing quotation"),
    ],
)
def test_options_that_make_no_sense_are_refused(project, options, error):
    result = project.detlint("verify", *options, "train.py")
    assert (result.returncode, error in result.stderr) == (2, True), result.stderr


@pytest.mark.slow
def test_diff_notices_a_resume_and_gives_the_same_table_as_text_and_as_a_page(project):
    expected = resume(project, "no-scheduler", "no-numpy")["state"]
    project.trace("--max-steps", "12", "train.py", "no-scheduler", "no-numpy", to="whole")
    project.trace("--max-steps", "4", "train.py", "resume", to="resumed")
    assert project.json("diff", "whole", "resumed")["state"] == expected
    assert faults_of(project.json("diff", "resumed", "whole")).keys() == {
        *("LambdaLR.last_epoch", "numpy global")
    }
    text = project.detlint("diff", "--html", "page.html", "whole", "resumed").stdout
    assert text.startswith("The resumed run parts at step 8.\n\nrestored  weights of model, ")
    assert "\nlost      LambdaLR.last_epoch: 8 against 0" in text
    page = (project.folder / "page.html").read_text()
    assert '<span class="badge different">lost</span></td><td>LambdaLR.last_epoch' in page


RESTARTS_ITSELF = """
    def train(epochs, path):
        torch.manual_seed(0)
        saved = torch.load(path) if os.path.exists(path) else None
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        if saved and "late" in sys.argv:
            optimizer.load_state_dict(saved["optimizer"])
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 0.5**n)  # scheduler
        if saved:
            model.load_state_dict(saved["model"])
            scheduler.load_state_dict(saved["scheduler"])
        if saved and "late" not in sys.argv:
            optimizer.load_state_dict(saved["optimizer"])
        while scheduler.last_epoch < epochs:
            optimizer.zero_grad()
            model(torch.ones(4)).pow(2).sum().backward()
            optimizer.step()
            scheduler.step()
        parts = dict(model=model, optimizer=optimizer, scheduler=scheduler)
        torch.save({name: part.state_dict() for name, part in parts.items()}, path)

    for epochs in [2, 5] if "restart" in sys.argv else [5]:
        train(epochs, os.path.join(os.environ["DETLINT_RUN_DIR"], "last.pt"))
"""


def restarting(project, *words):
    project.torch(RESTARTS_ITSELF)
    other = " ".join(["train.py", "restart", *words])
    return project.verify("--compare", "results", "--against", other, "train.py")


def test_a_late_scheduler_is_named_in_a_process_that_restarts_itself(project):
    report = restarting(project, "late")
    assert faults_of(report).keys() == {"SGD.lr"}
    assert faults_of(report)["SGD.lr"]["detail"].startswith("0.025 against 0.1: LambdaLR")
    assert blame(report) == ("state-not-restored", project.at("scheduler"))


def test_a_process_that_restarts_itself_correctly_is_identical(project):
    assert restarting(project)["verdict"] == "identical"


LOOP = """
    {before}
    torch.manual_seed(0)
    model, start, saved = nn.Linear(4, 1), 0, {{}}
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    {set_up}
    if "resume" in sys.argv:
        saved = torch.load("last.pt", weights_only=False)
        model.load_state_dict(saved["model"])
        torch.set_rng_state(saved["rng"])
        start = saved["step"]
        {restore}
    for step in range(start, 30):
        model({batch}).pow(2).mean().backward()
        if {steps}:
            optimizer.step()
            optimizer.zero_grad()
        {after}
        if step == 8:
            state = dict(model=model.state_dict(), rng=torch.get_rng_state(), step=9, {save})
            torch.save(state, "last.pt")
"""
STREAM = """
    class Stream(IterableDataset):
        def __init__(self):
            self.position, self.rng = 0, random.Random(0)
        def __iter__(self):
            waiting = []
            while True:
                while len(waiting) < 8:
                    waiting.append(self.position)
                    self.position += 1
                row = self.rng.randrange(8)
                yield torch.full((4,), waiting[row] / 100)
                del waiting[row]
"""
WORKERS = """
    class Augmented(Dataset):
        def __len__(self): return 40
        def __getitem__(self, index): return torch.rand(4)
    def batches(done):
        rest = range(done, 40)
        yield from DataLoader(Augmented(), sampler=rest, num_workers=1, generator=torch.Generator())
"""
TARGET = """
    class Agent:
        def __init__(self):
            self.target, self.updates = nn.Linear(4, 1), 0
        def update(self):
            self.updates += 1
            if self.updates % 20 == 0:
                self.target.load_state_dict(model.state_dict())
"""
SHADOW = """
    class Average:
        def __init__(self):
            self.shadow = {k: v.clone() for k, v in model.state_dict().items()}
        def update(self):
            for key, value in model.state_dict().items():
                self.shadow[key].lerp_(value, 0.1)
"""
PARTS = {"before": "", "set_up": "", "restore": "", "after": "", "save": ""}
PARTS |= {"batch": "torch.randn(4)", "steps": "True"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "verdict", "name"),
    [
        (
            {"before": STREAM, "set_up": "stream = Stream(); rows = iter(stream)"}
            | {"batch": "next(rows)", "save": "at=stream.position, own=stream.rng.getstate()"}
            | {"restore": "stream.position = saved['at']; stream.rng.setstate(saved['own'])"},
            "diverged",
            "shuffle buffer",
        ),
        (
            {"before": WORKERS, "set_up": "rows = batches(0)", "batch": "next(rows)"}
            | {"restore": "rows = batches(start)"},
            "diverged",
            "generators of the loader's workers",
        ),
        ({"steps": "step % 2"}, "diverged", "accumulated gradients"),
        (
            {"set_up": "rows = iter(torch.randn(30, 4))", "batch": "next(rows)"},
            "diverged",
            "position in the data",
        ),
        (
            {"before": SHADOW, "set_up": "average = Average()", "after": "average.update()"},
            "diverged",
            "Average.shadow",
        ),
        (
            {"before": TARGET, "set_up": "agent = Agent()", "after": "agent.update()"},
            "inconclusive",
            "Agent.updates",
        ),
        (
            {"set_up": "mean = {'w': model.weight.data.clone()}"}
            | {"after": "mean['w'].lerp_(model.weight.data, 0.1)"},
            "diverged",
            "`mean`",
        ),
        (
            {"set_up": "mean, count = model.weight.data.clone(), 0", "save": "mean=mean"}
            | {"after": "count += 1; mean.lerp_(model.weight.data, 1 / count)"}
            | {"restore": "mean = saved['mean']"},
            "diverged",
            "what updates `mean`; `count`",
        ),
        ({"restore": "start = 0"}, "diverged", "`step`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_state_that_no_state_dict_holds(project, parts, verdict, name):
    project.torch(LOOP.format_map(PARTS | parts))
    report = project.verify("--resume", "train.py resume", "train.py")
    assert (report["verdict"], "; ".join(faults_of(report))) == (verdict, name)


@pytest.mark.slow
def test_a_checkpoint_that_a_thread_writes_is_found(project):
    save = 'torch.save(state, "last.pt")'
    in_thread = 'saver = threading.Thread(target=torch.save, args=(state, "last.pt"))'
    project.torch(LOOP.format_map(PARTS).replace(save, f"{in_thread}; saver.start(); saver.join()"))
    assert_identical(project.verify("--resume", "train.py resume", "train.py"))
