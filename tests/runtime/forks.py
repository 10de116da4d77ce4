"""`trace` and `verify` in this process, for tests that want the report itself and not its JSON."""

from pathlib import Path
from unittest.mock import Mock

from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.summary import summarise
from detlint.runtime.launch import verify
from detlint.runtime.launch.program import command_for
from detlint.runtime.record.options import SAMPLES_PER_SITE, Options
from detlint.runtime.store.reader import read_trace
from tests.forks.commands import forking_runner
from tests.runtime.helpers import TWO_RANKS


class Forks:
    """Runs scripts of the working folder in forks. With `ranks`, each run is two processes."""

    def __init__(self):
        self.ranks = False
        self._runner = forking_runner()

    def hazards(self, script):
        self._run(self._command([script]), Path("trace"), Options(), capture=True)
        return summarise(read_trace(Path("trace"))).hazards

    def report(self, words, against=None, scope="all", rerun=True):
        settings = Settings("results" if against else scope)
        options = Options(samples=SAMPLES_PER_SITE)
        other = against and self._command(against)
        plan = verify.Plan(
            self._command(words), Path("runs"), options, settings, other, rerun=rerun
        )
        return verify.verify(plan, Mock(), self._run)

    def verify(self, words, against=None, scope="all"):
        """The divergence or None, and the hazards."""
        report = self.report(words, against, scope)
        assert report.verdict != "inconclusive", report
        return report.divergence, list(report.hazards)

    def _command(self, words):
        return command_for([*TWO_RANKS, *words] if self.ranks else words)

    def _run(self, *arguments, **options):
        outcome = self._runner(*arguments, **options)
        assert outcome.status == 0, outcome.log.read_text()
        return outcome
