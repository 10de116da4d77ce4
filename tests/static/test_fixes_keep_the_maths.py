"""Runs code before and after its fix, and compares the bits."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.static.helpers import findings, fixed, tidy
from tests.support import REPOSITORY

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
FLOATS = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
NARROW = ["bool", "uint8", "int8", "int16", "float16", "bfloat16", "int32", "float32"]
LAYOUTS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.transpose(0, -1),
    "strided": lambda x: x[..., ::2],
    "expanded": lambda x: x[:1].expand(3, -1, -1, -1),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
}
HEAD = "import torch\ndef f(x: torch.Tensor, device: str):\n"
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
shapes = st.tuples(*[st.integers(1, 5)] * 4)
layouts = st.sampled_from(sorted(LAYOUTS))


def both_versions(source, code, *, unsafe=False, **options):
    """The function `f` as it was written and as it was fixed."""
    after = fixed(source, code, unsafe=unsafe, **options)
    assert after != tidy(source)
    functions = []
    for text in (tidy(source), after):
        namespace = {}
        exec(text, namespace)
        functions.append(namespace["f"])
    return functions


def bits(value):
    if isinstance(value, torch.Tensor):
        raw = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
        return value.dtype, value.shape, value.device, raw.view(torch.uint8).tolist()
    if isinstance(value, (list, tuple)):
        return [bits(each) for each in value]
    return value.hex() if isinstance(value, float) else (type(value), value)


def sample(shape, dtype, layout="plain"):
    values = torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    return LAYOUTS[layout]((values * 200 - 100).round(decimals=1).abs().to(dtype))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "body",
    [
        "return x.double().to(device)",
        "return x.long().to(device, non_blocking=True)",
        "return x.to(torch.float64).permute(3, 0, 1, 2).unsqueeze(0).contiguous().to(device)",
        "return x.to(device, torch.int64)",
        "return x.to(dtype=torch.double, device=device)",
        "y = x.type(torch.DoubleTensor)\n    return y.transpose(0, 1).contiguous().to(device)",
    ],
)
@quick
@given(shape=shapes, dtype=st.sampled_from(NARROW), layout=layouts)
def test_casting_after_the_transfer(body, device, shape, dtype, layout):
    source = f"{HEAD}    x = x.to(torch.{dtype})\n    {body}"
    x = sample(shape, getattr(torch, dtype), layout)

    before, after = (f(x, device) for f in both_versions(source, "DET301"))

    assert bits(before) == bits(after)
    assert before.is_contiguous() == after.is_contiguous()


@pytest.mark.parametrize(
    "body",
    [
        "return (x.float() / 255).to(device)",
        "y = x.float()\n    total = y.sum()\n    return y.to(device), total",
        "y = x.float()\n    y[0] = 0.5\n    return y.to(device)",
        "y = x.float()\n    if device:\n        y = y.to(device)\n    return y",
        "return x[::2].float().view(-1).to(device)",
        "y = x.float()\n    other = y\n    return y.to(device), other",
        "self.y = x.float()\n    return self.y.to(device)",
        "return x.float().to(device, torch.half)",
        "self.y = y = x.float()\n    return y.to(device)",
        "self.kept[0] = y = x.float()\n    return y.to(device)",
    ],
)
def test_a_cast_stays_where_anything_else_depends_on_it(body):
    source = (
        f"import torch\ndef f(self, x: torch.Tensor, device: str):\n    x = x.byte()\n    {body}"
    )

    assert [each.fix for each in findings(source, "DET301")] == [None]


@pytest.mark.parametrize(
    "body",
    [
        "y = x.float()\n    x.zero_()\n    return y.to(device)",
        "y = x.float()\n    x[0] = 1\n    return y.to(device)",
        "y = x.float()\n    self.refill()\n    return y.to(device)",
        "y = x.float()\n    self.refill().total += y.to(device)",
        "torch.Tensor.to = self.to\n    return x.float().to(device)",
        "x = x.clone()\n    y = x.float()\n    torch.set_grad_enabled(False)\n    y.to(device)",
        "y = x.float()\n    return lambda: y.to(device)",
        "y = x.float()\n    while self.refill():\n        yield y.to(device)",
        "return torch.stack([x.float() for _ in self.refills()]).to(device)",
    ],
)
def test_moving_a_cast_is_unsafe_if_its_source_can_change_meanwhile(body):
    source = (
        f"import torch\ndef f(self, x: torch.Tensor, device: str):\n    x = x.byte()\n    {body}"
    )

    assert [each.fix.applicability for each in findings(source, "DET301")] == ["unsafe"]


@pytest.mark.parametrize("device", DEVICES)
def test_moving_astype_keeps_the_tokens(device, tmp_path):
    np.arange(65_000, 65_020, dtype=np.uint16).tofile(tmp_path / "tokens")
    source = """
        import numpy as np, torch
        def f(path, device):
            data = np.memmap(path, dtype=np.uint16, mode="r")
            rows = [torch.from_numpy(data[i : i + 4][::-1].astype(np.int64)) for i in (0, 7)]
            return torch.stack(rows).to(device)
        """

    before, after = (
        f(tmp_path / "tokens", device) for f in both_versions(source, "DET301", unsafe=True)
    )

    assert bits(before) == bits(after)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "factory",
    [
        "zeros(x.shape, {})",
        "ones(x.shape, {})",
        "full(x.shape, 3.7, {})",
        "eye(len(x), {})",
        "arange(len(x))",
    ],
)
@quick
@given(shape=shapes, dtype=st.sampled_from([*FLOATS, torch.int32]))
def test_building_on_the_device(factory, device, shape, dtype):
    made = factory.format(f"dtype={dtype}")
    source = (
        f"import torch\ndef f(loader, d):\n    return [torch.{made}.to(device=d) for x in loader]"
    )

    before, after = (f([torch.empty(shape)], device) for f in both_versions(source, "DET302"))

    assert bits(before) == bits(after)


@pytest.mark.parametrize("made", ["linspace(0, 1, 9)", "arange(0, 1, 0.1)", "rand(9)"])
def test_factories_that_compute_get_no_safe_fix(made):
    (finding,) = findings(f"import torch\nfor x in loader:\n    torch.{made}.to(device)", "DET302")

    assert not finding.is_fixable(unsafe=False)
    assert finding.is_fixable(unsafe=True) == ("rand" not in made)


TRAINING = """
    import torch
    def f(loader, dtype):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1).to(dtype)
        optimizer = torch.optim.SGD(model.parameters(), 1e-5)
        total, right, log, losses = 0.0, 0, [], []
        for step, x in enumerate(loader):
            loss = model(x).abs().mean()
            {read}
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 3 == 0:
                log.append({logged})
        return total, right, log, losses, list(model.parameters())
    """


@pytest.mark.parametrize(
    ("read", "logged", "unsafe"),
    [
        ("value = loss.item()", "value", False),
        ("total += loss.item()", "step", True),
        ("total += loss.item() * len(x)", "step", True),
        ("right += (model(x) > 0).sum().item()", "step", True),
        ("losses.append(loss.item())", "step", True),
    ],
)
@quick
@given(steps=st.integers(0, 12), dtype=st.sampled_from(FLOATS))
def test_reading_a_metric_later(read, logged, unsafe, steps, dtype):
    source = TRAINING.format(read=read, logged=logged)
    loader = list(sample((steps, 5, 4), dtype))

    before, after = (f(loader, dtype) for f in both_versions(source, "DET201", unsafe=unsafe))

    assert bits(before) == bits(after)


@pytest.mark.parametrize(
    ("read", "logged"),
    [
        ("scale = model.bias\n            value = scale.item()", "value"),
        ("value = loss.item()\n            loss /= 2", "value"),
        ("value = loss.item()\n            loss = loss / 2", "value"),
        ("value = loss.item()\n            loss.detach().mul_(2)", "value"),
        ("value = loss.item()\n            total += value", "value"),
        ("total += loss.item()", "total"),
    ],
)
def test_a_read_is_not_moved_past_anything_that_could_change_it(read, logged):
    (finding,) = findings(TRAINING.format(read=read, logged=logged), "DET201")

    assert not finding.is_fixable(unsafe=False)


@pytest.mark.parametrize("draw", ["rand_like", "randn_like"])
@pytest.mark.parametrize("version", [(2, 4), (2, 10)])
@quick
@given(shape=shapes, dtype=st.sampled_from(FLOATS), layout=layouts)
def test_an_equally_seeded_generator_gives_todays_numbers(draw, version, shape, dtype, layout):
    source = f"import torch\ndef f(x, generator=None):\n    return torch.{draw}(x)"
    before, after = both_versions(source, "DET101", unsafe=True, torch_version=version)
    x = sample(shape, dtype, layout)

    torch.manual_seed(5)
    expected = before(x)
    torch.manual_seed(5)

    assert bits(after(x)) == bits(expected)
    assert bits(after(x, generator=torch.Generator().manual_seed(5))) == bits(expected)


def averaged(f, dtype):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 3)).to(dtype)
    ema = copy.deepcopy(model)
    for _ in range(5):
        for parameter in model.parameters():
            parameter.data.add_(torch.randn_like(parameter))
        f(ema, model, 0.9)
    return bits(list(ema.parameters()))


@pytest.mark.parametrize(
    ("update", "dtype", "same"),
    [
        ("a.data.mul_(decay).add_(p.data, alpha=1 - decay)", torch.float32, True),
        ("a.data.lerp_(p.data, 1 - decay)", torch.float32, True),
        ("a.data.mul_(decay).add_(p.data, alpha=1 - decay)", torch.bfloat16, False),
        ("a.data = a.data * decay + p.data * (1 - decay)", torch.float32, False),
    ],
)
def test_the_fused_average_is_exact_only_where_the_rule_says(update, dtype, same):
    source = f"""
        import torch
        def update(ema, model, decay):
            for a, p in zip(ema.parameters(), model.parameters()):
                {update}
        f = update
        """
    before, after = (averaged(f, dtype) for f in both_versions(source, "DET303", unsafe=True))

    assert (before == after) == same
    assert not findings(source, "DET303")[0].is_fixable(unsafe=False)


@pytest.mark.parametrize(
    ("code", "body", "applicability"),
    [
        ("DET301", "pixels.float().to(device, **options)", None),
        ("DET301", "pinned.float().to(device, non_blocking=True)", "unsafe"),
        ("DET301", "pinned.float().to(device)", "safe"),
        ("DET301", "pixels.float().to(device, non_blocking=True)", "safe"),
        ("DET201", "callback(locals())", None),
        ("DET201", "callback(dir())", None),
        ("DET201", "callback(inspect.getargvalues(frame))", None),
        ("DET201", "callback(vars(options))", "safe"),
    ],
)
def test_no_safe_fix_where_something_unseen_depends_on_the_line(code, body, applicability):
    source = f"""
        import torch
        def train(model, loader, device: str, options):
            pixels = torch.zeros(64, 64, dtype=torch.uint8)
            pinned = pixels.pin_memory()
            for step, x in enumerate(loader):
                loss = torch.sum(model(x))
                value = loss.item()
                loss.backward()
                if step % 10 == 0:
                    print(value)
                {body}
    """

    [finding] = findings(source, code)

    assert (finding.fix and finding.fix.applicability) == applicability


@pytest.mark.parametrize(
    ("parameter", "target", "applicability"),
    [
        ("device: str", "device", "safe"),
        ("device: str | torch.device", "device", "safe"),
        ("where", "device=where", "safe"),
        ("model", "model.device", "safe"),
        ("device", "device", "unsafe"),
        ("device='cpu'", "device", "unsafe"),
        ("weight_gpu", "weight_gpu", None),
    ],
)
def test_a_name_does_not_prove_a_device(parameter, target, applicability):
    source = f"""
        import torch
        def f(loader, {parameter}):
            for x in loader:
                yield torch.from_numpy(x).float().to({target}) / 255, torch.ones(2).to({target})
    """

    fixes = [each.fix for each in findings(source, "DET301", "DET302")]

    assert [each and each.applicability for each in fixes] == [applicability] * 2


@pytest.mark.parametrize(
    ("loss", "update", "applicability"),
    [
        ("F.cross_entropy(model(x), y)", "loss.backward()", "safe"),
        ("criterion(model(x), y) / 4", "scaler.scale(loss).backward()", "safe"),
        ("F.mse_loss(model(x), y)", "total += loss.detach()", "safe"),
        ("F.mse_loss(model(x), y)", "engine.backward(loss)", "unsafe"),
        ("model(x).sum()", "loss.backward()", "unsafe"),
    ],
)
def test_everyday_losses_can_be_read_later(loss, update, applicability):
    source = f"""
        import torch, torch.nn.functional as F
        def train(model, loader, optimizer, engine):
            criterion, scaler, total = torch.nn.CrossEntropyLoss(), torch.amp.GradScaler(), 0.0
            for step, (x, y) in enumerate(loader):
                with torch.autocast("cuda"):
                    loss = {loss}
                value = loss.item()
                {update}
                optimizer.step()
                if step % 10 == 0:
                    print(value)
                engine.remember(loss)
    """

    assert [each.fix.applicability for each in findings(source, "DET201")] == [applicability]


@pytest.mark.parametrize(
    ("example", "codes"),
    [("train.py", ["DET301", "DET201"]), ("faster_step/before.py", ["DET301", "DET301"])],
)
def test_the_examples_get_safe_fixes(example, codes):
    found = findings((REPOSITORY / "examples" / example).read_text())

    assert [each.code for each in found if each.is_fixable(unsafe=False)] == codes
