"""A project under git, and a program for it."""

import json
import os

from tests.engine.helpers import git
from tests.runtime.helpers import Project

MODEL = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8)
        self.second = nn.Linear(8, 1)

    def forward(self, x):
        hidden = torch.relu(self.first(x))  # activation
        return self.second(hidden)
"""
TRAIN = """\
import torch
from model import Net

torch.manual_seed(0)
net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(3):
    loss = net(torch.randn(5, 4)).square().mean()
    optimizer.zero_grad()
    loss.backward()  # backward
    optimizer.step()
    print("loss", loss.item())
"""
TANH = MODEL.replace("relu", "tanh")
UNSEEDED = TRAIN.replace("torch.manual_seed(0)\n", "")
# For what has to do with git and not with torch, since it starts sooner.
DRAWS = """\
import numpy as np
from size import SIZE
np.random.seed(0)
np.random.rand(SIZE)
"""


def error_of(result):
    assert (result.returncode, result.stdout) == (2, ""), result
    return result.stderr.splitlines()[-1]


def printed_losses(trace):
    (log,) = trace.glob("*/output.log")
    return log.read_text().split()[1::2]


class History(Project):
    """Its commands make their scratch checkouts beneath `scratch`."""

    def __init__(self, folder, forked=True):
        super().__init__(folder, forked)
        self.scratch = self.folder.parent / "scratch"
        self.scratch.mkdir(exist_ok=True)

    def git(self, *words):
        return git(self.folder, *words).stdout.strip()

    def put(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).unlink() if text is None else self.write(text, name)

    def commit(self, files, subject="Change"):
        self.put(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def run(self, *command, env=None, **options):
        return super().run(*command, env={"TMPDIR": self.scratch, **(env or {})}, **options)

    def against(self, *words, revision="HEAD", **options):
        return self.verify("--against-rev", revision, *(words or ["train.py"]), **options)

    def bisect(self, *words):
        """The answer, and what was said on the way."""
        result = self.detlint("bisect", "--output-format", "json", *words)
        assert result.stdout.startswith("{"), result.stderr
        return json.loads(result.stdout), result.stderr

    def state(self):
        """Every file, git's own among them, but for detlint's traces."""
        found = {}
        for folder, inner, names in os.walk(self.folder):
            inner[:] = [name for name in inner if name != ".detlint"]
            for path in (os.path.join(folder, name) for name in names):
                found[path] = os.lstat(path).st_size, os.lstat(path).st_mtime_ns
        return found
