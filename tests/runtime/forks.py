"""Tracing small programs in forks, since importing torch takes longer than they do."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock, patch

from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.summary import summarise
from detlint.runtime.launch import program, verify
from detlint.runtime.launch.run import Outcome
from detlint.runtime.record.options import SAMPLES_PER_SITE, Options
from detlint.runtime.store import folder
from detlint.runtime.store.reader import read_trace
from tests.runtime.helpers import HERE, Project


@contextlib.contextmanager
def fork_servers():
    """Two, whose strings hash differently."""
    command = [sys.executable, HERE / "fork_server.py"]
    environment = Project(HERE).environment()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, env={**environment, "PYTHONHASHSEED": "1"}, **pipes) as first,
        subprocess.Popen(command, env={**environment, "PYTHONHASHSEED": "2"}, **pipes) as second,
    ):
        yield first, second


class Forks:
    """`trace` and `verify` in the working folder. With `ranks`, each run is two processes."""

    def __init__(self, servers):
        self.ranks = False
        self._servers = servers
        self._turns = itertools.cycle(servers)

    def hazards(self, script):
        self.run_traced([script], Path("trace"), Options())
        return summarise(read_trace(Path("trace"))).hazards

    def verify(self, command, against=None, scope="all"):
        """The divergence or None, and the hazards."""
        settings = Settings("results" if against else scope)
        plan = verify.Plan(
            command, Path("runs"), Options(samples=SAMPLES_PER_SITE), settings, against
        )
        with patch.object(verify, "run_traced", self.run_traced):
            report = verify.verify(plan, Mock())
        assert report.verdict != "inconclusive", report
        return report.divergence, list(report.hazards)

    def run_traced(self, command, trace, options, variables=None, **_):
        variables = variables or {}
        own = folder.begin_launch(trace, {"command": command, "root": os.getcwd(), "commit": None})
        server = self._servers[0] if "PYTHONHASHSEED" in variables else next(self._turns)
        log = own / "output.log"
        with program.tracing_variables(options._replace(folder=str(own), root=os.getcwd())) as ours:
            request = {"folder": os.getcwd(), "variables": {**variables, **ours}, "log": str(log)}
            request |= {"words": command, "ranks": self.ranks}
            print(json.dumps(request), file=server.stdin, flush=True)
            assert server.stdout.readline() == "0\n", log.read_text()
        folder.seal(own, 0)
        return Outcome(0, (), log, None)
