"""Composes small training programs from pieces, for the test of the fixes.

Each program has `main()`, which returns all that it can see. `ORDINARY` is how often a choice
takes its first option, the everyday one, so that most programs differ from that in few ways.
"""

import random
import textwrap

ORDINARY = 0.85

PRELUDE = """\
import asyncio, contextlib, json, sys
import numpy as np
import torch
import torch.nn.functional as F
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
np.random.seed(0)
w = torch.ones(4, requires_grad=True, device=DEVICE)
bias = torch.ones(1, requires_grad=True, device=DEVICE)
model = torch.nn.Linear(4, 1).to(DEVICE)
optimizer = torch.optim.SGD([w, bias, *model.parameters()], 0.01)
scaler = torch.amp.GradScaler("cpu", enabled=False)
criterion = torch.nn.MSELoss()
buffer = torch.full((2, 4), 250, dtype=torch.uint8)
running = torch.zeros((), device=DEVICE)
log, kept, history, later = [], [], {}, []
class Box:
    pass
box = Box()
def halve(tensor):
    tensor.data.div_(2)
def refill():
    buffer.add_(1)
    running.add_(1)
    for tensor in kept:
        tensor.data.add_(1)
def same(tensor):
    return tensor
"""
# Added only to the programs that name them, since a definition alone can make a fix unsafe.
DEFINITIONS = {
    "Meter": """
        class Meter:
            def __init__(self, tensor):
                self.tensor = tensor
            def backward(self):
                self.tensor.backward()
                self.tensor = self.tensor * 2
            def item(self):
                return self.tensor.item()
        """,
    "Batch": """
        class Batch:
            def __init__(self, tensor):
                self.tensor = tensor
            def float(self):
                return Batch(self.tensor.float())
            def to(self, device):
                return self.tensor.to(device) + 10
        """,
    "Collector": """
        class Collector:
            def __add__(self, tensor):
                kept.append(tensor)
                return self
        """,
    "Clock": """
        class Clock:
            @property
            def tick(self):
                refill()
            def __enter__(self):
                pass
            def __exit__(self, *error):
                refill()
        clock = Clock()
        """,
    "Net": """
        class Net(torch.nn.Module):
            def forward(self, x):
                return running.add_(w.sum().detach()) if x.sum() > 0 else x.sum()
        """,
    "objective": "def objective(x):\n    result = (x @ w).mean()\n    return result",
    "remembered": "def remembered(x):\n    kept.append((x @ w).mean())\n    return kept[-1]",
    "leaking": "def leaking(x):\n    y = (x @ w).mean()\n    kept.append(y)\n    return y",
    "spoiled": """
        def spoil(function):
            return lambda x: kept.append(function(x)) or kept[-1]
        @spoil
        def spoiled(x):
            return (x @ w).mean()
        """,
    "ticks": "def ticks():\n    yield refill()\nticking = (next(ticks()) for _ in range(9))",
    "peek": "def peek():\n    return sys._getframe(1).f_locals",
}

SOURCES = [
    "raw = torch.full((2, 4), 250 + step, dtype=torch.uint8)",
    "raw = buffer",
    "raw = buffer[:]",
    "raw = same(buffer)",
    "raw = buffer.to(torch.uint8)",
    "raw = buffer.clone()",
    "raw = torch.from_numpy(buffer.numpy())",
    "raw = twin = buffer.clone()\nkept.append(twin)",
    "raw = buffer.clone()\nkept.append(raw.view(-1))",
    "raw = buffer if step % 2 else buffer.clone()",
    "raw = buffer[:1].expand(2, 4)",
    "raw = buffer.t().repeat(2, 1)[::2].t()",
]
TARGETS = ["DEVICE", "w.device", "device=DEVICE", "DEVICE, non_blocking=True", "like_gpu", "dev"]
UPLOADS = [
    "x = raw.float().to({target}) / 255",
    "wide = raw.float()\n{meanwhile}\nx = wide.to({target}) / 255",
    "wide = raw.float()\n{meanwhile}\nwide = wide.t().clone().t()\nx = wide.to({target}) / 255",
    "wide = raw.float()\nx = (refill(), wide.to({target}) / 255)[1]",
    "x = raw.float().unsqueeze(refill() or 0).squeeze(0).to({target}) / 255",
    "box.wide = wide = raw.float()\nx = wide.to({target}) / 255\nlog.append(box.wide + 10)",
    "history[-1] = wide = raw.float()\nx = wide.to({target}) / 255",
    "log.append((wide := raw.float()) + 10)\nx = wide.to({target}) / 255",
    "wide, other = raw.float(), refill()\nx = wide.to({target}) / 255",
    "wide = raw.float()\nx = wide.to({target})\nother = wide.to({target})\nother /= 255",
    "wide = raw.float()\nfor _ in range(2):\n    x = wide.to({target})\n    x /= 255",
    "with clock:\n    wide = raw.float()\nx = wide.to({target}) / 255",
    "try:\n    wide = raw.float()\nfinally:\n    {meanwhile}\nx = wide.to({target}) / 255",
    "wide = raw.float()\nsend = lambda: wide.to({target}) / 255\n{meanwhile}\nx = send()",
    "wide = raw.float()\nx = wide.to({target}) / 255\nlog.append(locals()['wide'] + 10)",
    "wide = raw.float()\nx = wide.to({target}) / 255\nlog.append(peek()['wide'] + 10)",
    "x = torch.stack([row.float() for row in raw]).to({target}) / 255",
    "x = Batch(raw).float().to({target}) / 255",
    "x = raw.to(DEVICE, torch.float32) / 255",
    "x = torch.ones(2, 4).to({target}) / 3",
    "x = torch.arange(8).to({target}).view(2, 4) / 3",
]
LOSSES = [
    "loss = (x @ w).mean()",
    "loss = F.mse_loss(model(x), x[:, :1])",
    "loss = criterion(model(x), x[:, :1])",
    "loss = model(x).abs().mean()\nloss /= 4",
    "loss = objective(x)",
    "loss = remembered(x)",
    "loss = leaking(x)",
    "loss = spoiled(x)",
    "loss = bias.squeeze()",
    "loss = bias[0]",
    "loss = +bias",
    "loss = bias.float().to(DEVICE)",
    "loss = torch.einsum('i->i', bias)",
    "loss = F.dropout(bias, 0.0, training=False)",
    "loss = max(bias, bias - 1)",
    "loss = same(bias)",
    "loss = bias if step % 2 == 0 else (x @ w).mean()",
    "loss = torch.sum(x, (0, 1), out=running)",
    "loss = Net()(x)",
    "loss = Meter((x @ w).mean())",
    "loss = box.loss = (x @ w).mean()\nkept.append(box.loss)",
    "loss, extra = (x @ w).mean(), 1",
    "if step == 0:\n    loss = (x @ w).mean()",
]
# What else gets hold of the loss, before it is read or at the end of the step.
SHARING = [
    "pass",
    "alias = loss",
    "alias = loss.detach()",
    "alias = loss.view(-1)",
    "alias = loss.data",
    "alias = [loss][0]",
    "kept.append(loss)",
    "kept.append(scaler.scale(loss))",
    "kept.append(loss * 1)",
    "Collector() + loss",
    "rows = []\nrows += loss.view(1)\nalias = rows[0]",
    "def spoil_it():\n    halve(loss)",
    "spoil_it = lambda tensor=loss: halve(tensor)",
    "def spoil_it():\n    {outer} loss\n    loss = loss * 2",
]
READS = [
    "value = loss.item()",
    "value: float = loss.item()",
    "history[step] = value = loss.item()",
    "value = box.value = loss.item()",
    "value = loss.item(); log.append(step)",
    "total += loss.item()",
    "total += loss.item() * len(x)",
    "count += (x > 0.9).sum().item()",
    "count += x.long().sum().item()",
    "losses.append(loss.item())",
]
MEANWHILE = [
    "pass",
    "refill()",
    "raw.add_(1)",
    "raw[0] = 1",
    "raw += 1",
    "clock.tick",
    "next(ticking)",
    "1 in ticking",
    "for _ in ticks(): pass",
    "size = len(raw)",
    "{pause}",
]
BETWEEN = [
    *MEANWHILE,
    "halve(loss)",
    "halve(alias)",
    "alias.data.mul_(2)",
    "loss.detach().zero_()",
    "loss.data = loss.data * 2",
    "loss = loss * 2",
    "with torch.no_grad():\n    alias *= 2",
    "with torch.no_grad():\n    loss += 1",
    "with torch.no_grad():\n    torch.add(alias, 1, out=alias)",
    "with torch.no_grad():\n    F.threshold(loss, 1e9, 0, inplace=True)",
    "spoil_it()",
    "scaler.scale(loss)",
    "if step == 1:\n    continue",
    "if step == 4:\n    break",
    "if step == 3:\n    raise KeyError",
    "log.append(locals().get('value'))",
]
GUARDED = [
    "log.append(value)",
    "log.append(f'{{value:.9f}}')",
    "halve(loss)\nlog.append(value)",
    "later.append(lambda: value)",
    "later.append(value for _ in range(1))",
    "log.append([value for _ in range(2)])",
]
# Around the step, and what the program does with its variables when the loop is over.
STEPS = [
    "{}",
    "try:\n{indented}\nexcept KeyError:\n    log.append(value)",
    "try:\n{indented}\nexcept KeyError:\n    pass",
    "try:\n{indented}\nfinally:\n    log.append(value)",
    "with contextlib.suppress(KeyError):\n{indented}",
    "log.append(value)\n{}",
]
ENDINGS = [
    "log.append(json.dumps([total, losses]))\nlog.append(list(range(count)))",
    "log.append(value)",
    "log.append(loss)",
    "log.append(json.dumps(shared))",
]
LOOP = """\
total, count, value, alias = 0.0, 0, None, running
{losses} = []
spoil_it = refill
for step in range(6):
{step}
{ending}"""
# The text around the loop, how it declares an outer variable, and how it lets other code run.
SCOPES = [
    (
        "def train({parameters}):\n{indented}\ndef run():\n    train({arguments})",
        "nonlocal",
        "pass",
    ),
    ("{arguments}\n{}\ndef run():\n    log.extend(map(globals().get, KEYS))", "global", "pass"),
    (
        "{arguments}\nclass Job:\n{indented}\ndef run():\n    log.extend(map(vars(Job).get, KEYS))",
        "global",
        "pass",
    ),
    (
        "def train({parameters}):\n    global value, wide, loss\n{indented}\n"
        "def run():\n    train({arguments})\n    log.extend(map(globals().get, KEYS))",
        "global",
        "pass",
    ),
    (
        "def train({parameters}):\n{indented}\n    yield\n"
        "def run():\n    for _ in train({arguments}):\n        refill()",
        "nonlocal",
        "yield",
    ),
    (
        "async def train({parameters}):\n{indented}\nasync def wait():\n    refill()\n"
        "def run():\n    asyncio.run(train({arguments}))",
        "nonlocal",
        "await wait()",
    ),
]
MAIN = """
KEYS = ("value", "wide")
def main():
    run()
    results = [each() if callable(each) else list(each) for each in later]
    return log, history, vars(box), results, kept, [w, bias, *model.parameters()]
"""


def compose(seed):
    rng = random.Random(seed)

    def pick(options, ordinary=ORDINARY):
        return options[0] if rng.random() < ordinary else rng.choice(options)

    scope, outer, pause = pick(SCOPES)
    fields = {"outer": outer, "pause": pause, "target": pick(TARGETS)}
    fields["meanwhile"] = pick(MEANWHILE, 0.2).format(**fields)
    update = ["optimizer.zero_grad()", pick(["loss.backward()", "w.sum().backward()"])]
    update += ["optimizer.step()", pick(BETWEEN, 0.3), pick(BETWEEN)]
    lines = [pick(SOURCES, 0.3), pick(UPLOADS, 0.1), pick(LOSSES, 0.5), pick(SHARING, 0.5)]
    lines += [pick(READS), *update[3 * (rng.random() < 0.2) :]]
    lines += [f"if step % 3 == 0:\n{_indented(pick(GUARDED))}", pick(SHARING)]
    step = _around(pick(STEPS), "\n".join(lines).format(**fields))
    losses = pick(["shared = None\nlosses", "shared = losses"])
    loop = LOOP.format(step=_indented(step), ending=pick(ENDINGS), losses=losses)
    names = {"like_gpu": "w.double()", "dev": pick(["DEVICE", "torch.float64"], 0)}
    given = [f"{name}={value}" for name, value in names.items()]
    arguments = ("\n" if scope.startswith("{arguments}") else ", ").join(given)
    body = _around(scope, loop, parameters=", ".join(names), arguments=arguments)
    needed = (textwrap.dedent(text) for name, text in DEFINITIONS.items() if _mentions(body, name))
    return "\n".join((PRELUDE, *needed, body, MAIN))


def _mentions(body, name):
    return {"Clock": "clock", "ticks": "tick"}.get(name, name) in body


def _indented(text):
    return textwrap.indent(text, "    ")


def _around(template, text, **fields):
    return template.format(text, indented=_indented(text), **fields)
