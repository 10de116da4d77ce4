from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.training.loops import Unit
from detlint.rule import Finding, Rule
from detlint.rules.sync._fixes import defer
from detlint.rules.sync._readbacks import is_needed_on_host, is_seldom_a_wait, readbacks
from detlint.rules.sync._repeats import once_per_line
from detlint.rules.sync._waiting_calls import waiting_calls


class SyncInHotLoop(Rule):
    """Code that runs on every step reads a tensor's values back to the host.

    Why it matters: `.item()`, `.tolist()`, `.cpu()`, `float(t)` and formatting a tensor all wait
    until the device has finished its queue, and the device then idles until the host refills it.
    What that costs depends on the job; reported gains run from 0 to 17%.

    So do `synchronize()`, `torch.equal`, a tensor as `topk`'s `k`, `torch.tensor(0.5, device=...)`
    and the parts of `torch.linalg` that check for errors. A read is left alone if the step cannot
    go on without it, as with an action for `env.step` or an array for SciPy, and so is a wait in a
    benchmark.

    One fix moves a read under the logging guard that alone uses it. It is safe inside a function,
    where the file proves that the value is a tensor which nothing can write to meanwhile. Summing
    with `.detach().double()` and reading once after the loop gives the same bits, but is unsafe
    because MPS has no float64. A plain `.detach()` would change the sum: in bfloat16 it sticks at
    256.
    """

    code = "DET201"
    name = "sync-in-hot-loop"

    flagged = (
        """
        import torch
        def train(model, loader):
            total = 0.0
            for x in loader:
                loss = model(x)
                loss.backward()
                total += loss.item()  # here
            return total
        """,
        """
        import torch
        step = 0
        while True:
            loss = net(next(data)).mean()
            loss.backward()
            print(f"{step} {loss:.3f}")  # here
            print("%.3f" % loss)  # here
            history.append(float(loss))  # here
            step += 1
        """,
        """
        import torch
        def sample(unet, x, timesteps):
            for t in timesteps:
                x = unet(x, t)
                frames.append(x.detach().cpu().numpy())  # here
        """,
        """
        import lightning as L
        class Task(L.LightningModule):
            def training_step(self, batch):
                return self.score(self(batch).softmax(-1))
            def score(self, probabilities):
                return probabilities.max().item()  # here
        """,
        """
        import torch
        def train(loader, accumulate):
            for i, x in enumerate(loader):
                if (i + 1) % accumulate == 0:
                    log(x.item())  # here
        """,
        """
        import torch
        for x, mask in loader:
            longest = mask.to(device).sum(dim=1).max()
            model(x[:, :longest]).backward()  # here
        """,
        """
        import torch
        class Camera(torch.nn.Module):
            def forward(self, x: torch.Tensor, poses: torch.Tensor):
                views = torch.linalg.inv(poses)  # here
                best = x.topk(k=(x > 0).sum())  # here
                same = torch.equal(x, poses)  # here
                known = 3 in x  # here
                half = torch.tensor(0.5, device=x.device)  # here
                torch.cuda.synchronize()  # here
        """,
        """
        import torch
        class Pad(torch.nn.Module):
            def forward(self, lengths: int["batch"]):
                return torch.arange(lengths.max().item())  # here
        """,
        """
        import torch
        while not finished():
            for _ in range(accumulation):
                model(next(batches)).backward()
            print(torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item())  # here
            for opt in optimizers:
                opt.step()
        """,
        """
        import torch
        class Adapter(torch.nn.Module):
            def __init__(self, width):
                self.columns = list(range(0, width, 3))
            def forward(self, x):
                return x.index_select(1, torch.tensor(self.columns, device=x.device))  # here
        """,
        """
        import torch
        def block(x):
            return x / x.norm().item()  # here
        def watch(module, inputs, output):
            norms.append(output.norm().item())  # here
        model.register_forward_hook(watch)
        for x in loader:
            torch.utils.checkpoint.checkpoint(block, x).backward()
        """,
        """
        import torch
        def render(pose: torch.Tensor):
            return splat(torch.linalg.inv(pose))  # here
        stage.add("main", render)
        for pose in loader:
            stage.draw("main", pose).backward()
        """,
    )
    clean = (
        """
        import torch
        def train(model, loader):
            for step, x in enumerate(loader):
                loss = model(x)
                loss.backward()
                if step % 100 == 0:
                    print(loss.item())
        """,
        """
        import torch
        for x in loader:
            recent.append(model(x))
            if len(recent) == 50:
                print(torch.stack(recent).mean().item())
                recent.clear()
            if logger.isEnabledFor(DEBUG):
                print(model(x).item())
        """,
        """
        import torch
        class Lion(torch.optim.Optimizer):
            def step(self):
                for state in self.state.values():
                    correction = 1 - 0.9 ** state["step"].item()
        """,
        "import torch\ndef report(loss):\n    print(loss.item())",
        "import torch\nfor x in loader:\n    assert model(x).item() > 0",
        "import torch\ndef test_loss():\n    for x in loader:\n        model(x).item()",
        "import torch\nfor x in loader:\n    torch.rand(1).item()",
        "import numpy as np, torch\nfor x in loader:\n    np.sum(x).item()",
        "import torch\nfor name in names:\n    scores[name].item()",
        "import numpy as np\nfor batch in batches:\n    batch.sum().item()",
        """
        import torch
        for epoch in range(10):
            for x in loader:
                loss = model(x)
                loss.backward()
            print(loss.item())
        """,
        """
        import torch
        for step, x in enumerate(loader):
            loss = model(x)
            should_report = step % 50 == 0 or step == final
            if should_report:
                print(loss.item())
            if failed:
                raise ValueError(loss.item())
            if step % 10:
                continue
            print(loss.item())
        """,
        """
        import torch
        class Scheduler:
            def step(self, t):
                if self.index is None:
                    self._init_index(t)
            def _init_index(self, t):
                self.index = (self.times == t).nonzero().item()
        """,
        """
        import torch
        from torch.utils.data import DataLoader
        for x, y in DataLoader(data):
            counts[y[0].item()] += 1
        """,
        """
        import torch
        for step in range(steps):
            action = policy(observation).argmax().cpu().numpy()
            observation, reward, done = env.step(action)
        """,
        """
        import time, torch
        def latency(model, loader):
            start = time.perf_counter()
            for x in loader:
                model(x)
                torch.cuda.synchronize()
            return time.perf_counter() - start
        """,
        """
        import torch
        class Match(torch.nn.Module):
            def solve(self, cost, where="device"):
                return cost.cpu().argmin() if where == "host" else cost.argmin()
            def forward(self, cost):
                try:
                    return self.solve(cost)
                except torch.OutOfMemoryError:
                    return self.solve(cost, "host")
        """,
        """
        import torch
        from torch_geometric.loader import DataLoader
        for batch in DataLoader(graphs):
            labels.append(batch.y.cpu())
        """,
        """
        import scipy.optimize, torch
        class Matcher(torch.nn.Module):
            def forward(self, cost: torch.Tensor):
                rows = torch.tensor([], device=cost.device)
                return scipy.optimize.linear_sum_assignment(cost.cpu().numpy())
        """,
        """
        import torch
        for x in loader:
            y = model(x).sum()
            if y > 1:
                print("too large:", y)
        """,
        """
        import torch
        def count(module, inputs, output):
            sizes.append(output.sum().item())
        model.register_forward_hook(count)
        model(torch.zeros(1))
        """,
        """
        import torch
        def report():
            print(total.item())
        monitor.at_exit(report)
        for x in loader:
            monitor.tick()
            model(x).backward()
        """,
        """
        import torch
        class Batcher(torch.nn.Module):
            def add(self, rows):
                self.rows = [int(row) for row in rows]
            def forward(self, x):
                return x[torch.tensor(self.rows, device=x.device)]
        """,
        """
        import torch
        class Crop(torch.nn.Module):
            def forward(self, x, box: list[int]):
                return x * torch.tensor(box, device=x.device)
        """,
    )
    fixed = (
        (
            """
            import torch
            total = 0.0
            for x in loader:
                total += model(x).item()
            """,
            """
            import torch
            total = 0.0
            for x in loader:
                total += model(x).detach().double()
            total = float(total)
            """,
        ),
        (
            """
            import torch
            for step, x in enumerate(loader):
                loss = model(x)
                value = loss.item()  # for the log
                loss.backward()
                if step % 100 == 0:
                    print(value)
            """,
            """
            import torch
            for step, x in enumerate(loader):
                loss = model(x)
                loss.backward()
                if step % 100 == 0:
                    value = loss.item()  # for the log
                    print(value)
            """,
        ),
        (
            """
            import torch
            def evaluate():
                right, losses = 0, []
                for x, y in loader:
                    right += (model(x).argmax(1) == y).sum().item()
                    losses.append(model(x).mean().item())
                return right, losses
            """,
            """
            import torch
            def evaluate():
                right, losses = 0, []
                for x, y in loader:
                    right += (model(x).argmax(1) == y).sum().detach()
                    losses.append(model(x).mean().detach().clone())
                losses = torch.stack(losses).flatten().tolist() if losses else []
                right = int(right)
                return right, losses
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        return once_per_line(self._every_wait(context), context)

    def _every_wait(self, context: Context) -> Iterator[Finding]:
        for readback in (*readbacks(context), *waiting_calls(context)):
            if not (hot := context.hot_paths.of(readback.node)):
                continue
            if is_seldom_a_wait(readback.node, hot, context):
                continue
            if not readback.help and is_needed_on_host(readback.node, context):
                continue
            fix = None if readback.help or readback.related else defer(readback.node, context)
            action = "keep the value on the device, and read it after the loop or every N steps"
            if hot.unit in (Unit.SAMPLE, Unit.PARAMETER):
                action = "compute all the values as one tensor, and read that once"
            yield Finding(
                readback.node,
                f"{readback.label} makes the host wait for the device {hot.when}",
                help=fix.message.lower() if fix else readback.help or action,
                fix=fix,
                related=(*hot.chain, *readback.related),
            )
