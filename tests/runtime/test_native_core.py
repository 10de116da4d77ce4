"""The shortcuts change no record: neither the native core, nor looking a stack up by its trail."""

import json
import shutil

import pytest

from detlint.runtime.record import native
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.reader import read_trace

needs_core = pytest.mark.skipif(
    native.CORE is None and not shutil.which("cc"), reason="there is no compiler"
)

# Everything happens often enough to be taken for the usual case, and then changes.
PROGRAM = """
    from torch.utils.checkpoint import checkpoint
    from detlint.runtime.record.recorder import RECORDER
    from detlint.runtime.record.steps import STEPS

    class Forgetful(dict):
        def __setitem__(self, key, value):
            pass

    RECORDER.resolved = Forgetful() if os.environ.get("FORGET") else RECORDER.resolved
    RECORDER.options = RECORDER.options._replace(samples=int(sys.argv[1]))
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    own, other = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2)

    def noise(*shape, **options):
        return torch.randn(shape, **options)

    def fill(tensor):
        return tensor.normal_()

    def deep(levels):
        return deep(levels - 1) if levels else noise(2)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(
                nn.Linear(4, 4), nn.Dropout(), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 4)
            )
            self.register_buffer("start", noise(3))

        def forward(self, x):
            return checkpoint(self.layers, x + noise(*x.shape), use_reentrant=False)

    class Plain:
        def __init__(self):
            noise(3)

    class Data(Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, i):
            return (noise(4) + random.random() + np.random.rand(2).item(0)).tolist()

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            print(function.__name__)
            return function(*args, **(kwargs or {}))

    def odd_draws(turn):
        noise(3), noise(turn % 3), noise(1, dtype=torch.float64)  # these leave a spare sample
        for generator in (own, other, None):
            noise(5, generator=generator)
            torch.multinomial(torch.ones(4), 2, generator=generator)
        for dtype in (torch.bfloat16, torch.float16, torch.complex64):
            noise(2, 2, dtype=dtype)
        for tensor in (torch.empty(3, 2), torch.empty(2, 3).T, torch.empty(4, 3, 2)[1]):
            fill(tensor)
        with torch.no_grad():
            fill(nn.Parameter(torch.empty(3, 2)) if turn % 2 else torch.empty(3, 2))
        for _ in range(70):
            torch.rand(())
        torch.native_dropout(torch.ones(4), 0.5, True), torch.randperm(5), deep(300 * (turn % 2))
        same = [torch.ones(1, 2, 2)] * 3
        nn.functional.scaled_dot_product_attention(*same, dropout_p=turn % 2 / 2)
        torch.vmap(fill, randomness="different")(torch.empty(2, 2)), noise(2, device="meta")
        with Mode():
            noise(3)
        try:
            torch.empty(2).bernoulli_(2 if turn % 2 else 0.5)
        except RuntimeError as error:
            print(error)
        Plain(), Model(), nn.RReLU()(torch.ones(3).neg())
        if turn == 6:
            torch.ops.aten.manual_seed(5)  # a gap

    def odd_results():
        numbers = torch.arange(6.0).view(2, 3)
        for tensor in (numbers, numbers.T, numbers[1], numbers[:0], numbers._neg_view()):
            repr(tensor)
        for tensor in (numbers.to_sparse(), numbers.to(torch.complex64).conj(), numbers.bool()):
            repr(tensor)
        for dtype in (torch.float32, torch.float64, torch.int64, torch.bfloat16):
            numbers.sum().to(dtype).item()

    class Outer(torch.optim.SGD):
        def step(self):
            super().step()

    def odd_steps(turn):
        for step in range(6):
            loss = small(torch.ones(2)).sum()
            if step == 2:
                torch.autograd.grad(loss, small.bias, retain_graph=True)
            (scaler.scale(loss) if step == 4 else loss.double() if turn == 3 else loss).backward()
            for _ in range(1 + (turn == 8 and step == 3)):
                plain.step()
        if turn == 2:
            plain.add_param_group({"params": [small.bias]})
        if turn == 4:
            small.weight.data = small.weight.data.clone()
        print(STEPS.backward, STEPS.optimizer)

    small, scaler = nn.Linear(2, 2), torch.amp.GradScaler("cpu")
    plain = torch.optim.SGD([small.weight], 0.1)  # which gives SGD's own step its hooks
    model = Model()
    optimizer = Outer(model.parameters(), 0.1)
    for turn in range(10):
        for items in DataLoader(Data(), 4, True, num_workers=int(turn == 5), collate_fn=list):
            x = torch.tensor(items)
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        with torch.no_grad():
            model(x)
        odd_draws(turn), odd_steps(turn), odd_results()
        if turn == 7:
            model.layers[0].weight.data = model.layers[0].weight.data.T
        if turn == 8:
            for generator in (own, torch.Generator()):
                draw = lambda: [noise(2, generator=generator) for _ in range(9)]
                thread = threading.Thread(target=draw)
                thread.start(), thread.join()
"""


def records(project, samples, **env):
    """All that the run printed and recorded, without the times and the states from entropy."""
    found = project.trace("train.py", str(samples), env=env).stdout.splitlines()
    for process in read_trace(project.folder / "trace").processes:
        assert "stopped" not in process.facts
        found += [sorted(process.facts), *map(process.facts.get, ("use", "overwritten"))]
        from_entropy = set()
        for *hashes, _, site, form, generator, count, flags, kind in process.events.tolist():
            if kind in (Kind.CREATE, Kind.RESEED) or flags & Flag.BACKGROUND:
                from_entropy |= set(hashes)
            known = [0 if number in from_entropy else number for number in hashes]
            described = process.sites[site], process.forms[form]
            found.append((Kind(kind), *known, generator, count, flags, *described))
    return found


@needs_core
@pytest.mark.parametrize(
    "samples", [0, pytest.param(2, marks=pytest.mark.slow)], ids=["as trace", "as verify"]
)
def test_the_records_are_the_same_with_and_without_shortcuts(project, samples):
    assert native.CORE, "pip did not build the native core"
    project.torch(PROGRAM)
    reference = records(project, samples, FORGET="1", **{native.SWITCH: "1"})
    kinds = {record[0] for record in reference if type(record) is tuple}
    assert kinds >= {Kind.DRAW, Kind.GAP, Kind.LOSS, Kind.WEIGHT, Kind.READBACK, Kind.BATCH}

    assert records(project, samples) == reference
    assert records(project, samples, **{native.SWITCH: "1"}) == reference


def calls_in_a_plain_step(project, *command, **env):
    """Each as its caller's name and its own."""
    project.torch("""
        import json
        def note(frame, event, _):
            if event == "call":
                calls.add((frame.f_back.f_code.co_name, frame.f_code.co_name))

        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout())
        optimizer, calls = torch.optim.SGD(model.parameters(), 0.1), set()
        for step in range(50):
            sys.setprofile(note if step == 49 else None)
            model(torch.randn(2, 4)).sum().backward()
            optimizer.step()
        sys.setprofile(None)
        if not SECOND:
            with open("calls.json", "w") as file:
                json.dump(sorted(calls), file)
    """)
    assert project.detlint(*command, "train.py", env=env).returncode == 0
    return json.loads((project.folder / "calls.json").read_text())


@needs_core
@pytest.mark.parametrize("command", ["trace", "verify --ignore-output=calls.json"])
def test_the_core_takes_the_whole_of_a_plain_step(project, command):
    called = {name for _, name in calls_in_a_plain_step(project, *command.split())}

    assert "_before_step" in called
    assert not called & {"leave", "append", "trail", "_before_backward", "_after_step"}


def test_the_core_knows_of_all_that_python_does_in_a_plain_step(project):
    """If this fails, make core/steps.c do the new work too, or decline while there is any."""
    known = {
        "_before_backward": "autograd_flags note_caller is_tensor unscaled _backward_pass",
        "_backward_pass": "at_backward check here record_tensor",
        "_after_step": "_is_no_step_of_its_own _end_call",
        "_end_call": "_parameters steps_ended _end_step are_whole_steps are_only_counted is_done",
        "_end_step": "here is_due record form append after_step advanced",
        "advanced": "flush",
    }
    calls = calls_in_a_plain_step(project, "trace", **{native.SWITCH: "1"})

    found = {caller: {name for each, name in calls if each == caller} for caller in known}
    assert found == {caller: set(names.split()) for caller, names in known.items()}
