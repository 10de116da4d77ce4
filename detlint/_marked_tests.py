"""Running a test twice, with its function-scoped fixtures made anew for the second run."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

import pytest
from _pytest.runner import call_and_report, runtestprotocol  # as every plugin that reruns must

from detlint._trials import Trials, warn_of_skipped
from detlint.errors import DetlintError
from detlint.runtime.compare.settings import Settings, checked_settings
from detlint.runtime.launch.in_process import Block

_KEYWORDS = ("compare", "rtol", "atol", "threshold")
_NOTHING_SEEN = (
    "Pass what the test computes to detlint.dump(), or remove its `reproducible` mark.\n"
)


def run_twice(item: pytest.Item, nextitem: pytest.Item | None, marker: pytest.Mark) -> None:
    """One result is reported: the first run's if it did not pass, else the second's."""
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    with Trials() as trials:
        recording = _Recording(item, trials, marker)
        item.config.pluginmanager.register(recording)
        try:
            again = _first_run(item, nextitem, recording)
            if again and recording.saw_wider_fixture:
                trials.discard_latest()
                recording.passed = 0
                again = _first_run(item, nextitem, recording)
            if again:
                runtestprotocol(item, nextitem=nextitem)
        finally:
            item.config.pluginmanager.unregister(recording)
            recording.remove_hooks()
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _first_run(item: Any, nextitem: pytest.Item | None, recording: "_Recording") -> bool:
    """Return whether there is to be another."""
    properties = list(item.user_properties)
    if hasattr(item, "_request") and not item._request:
        item._initrequest()
    reports = [call_and_report(item, "setup", log=False)]
    if reports[0].passed:
        reports.append(call_and_report(item, "call", log=False))
    again = recording.passed > 0
    # With the parent as what comes next, only the test's own fixtures are torn down.
    following = item.parent if again else nextitem
    reports.append(call_and_report(item, "teardown", log=False, nextitem=following))
    for report in reports:
        if not again or (report.when == "teardown" and report.failed):
            item.ihook.pytest_runtest_logreport(report=report)
    if hasattr(item, "_request"):
        item._request, item.funcargs = False, None  # which lets go of the fixtures' values
    if again:
        item._report_sections.clear()
        item.user_properties[:] = properties
        if getattr(item, "cls", None):  # a method gets a new instance
            vars(item).pop("_instance", None)
            item._obj = None
    return again


@contextlib.contextmanager
def _as_failure() -> Iterator[None]:
    try:
        yield
    except DetlintError as error:
        raise pytest.fail.Exception(f"@pytest.mark.reproducible: {error}", pytrace=False) from None


class _Recording:
    """A plugin for the length of one test. Wider fixtures are made once, and are not recorded."""

    def __init__(self, item: pytest.Item, trials: Trials, marker: pytest.Mark) -> None:
        self.passed = 0
        self.saw_wider_fixture = False  # through getfixturevalue(), so in the first run alone
        self._item = item
        self._trials = trials
        self._marker = marker
        self._block: Block | None = None
        self._hooks = contextlib.ExitStack()

    def _begin(self) -> Block:
        if self._block is None:
            self._block = self._hooks.enter_context(self._trials.record())
            # After the fixtures' teardown: one that patched over a hook puts that hook back.
            self._item.addfinalizer(self.remove_hooks)
        return self._block

    def remove_hooks(self) -> None:
        self._block = None
        self._hooks.close()

    def _settings(self) -> Settings:
        if self._marker.args or not self._marker.kwargs.keys() <= set(_KEYWORDS):
            raise DetlintError(f"it takes only the keywords {', '.join(_KEYWORDS)}")
        return checked_settings(**self._marker.kwargs)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> None:
        if request.scope == "function":
            self._begin()
        elif self._block is not None:
            self.saw_wider_fixture = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and self._block is not None:  # a fixture failed, or skipped the test
            self._block.finish()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        with _as_failure():
            settings = self._settings()
            block = self._begin()
        try:
            yield
        finally:
            block.finish()
        self.passed += not getattr(item, "_excinfo", None)  # where unittest's failures are kept
        if self.passed < 2:
            return
        with _as_failure():
            report = self._trials.compare(settings)
        if report.verdict != "identical":
            saw_nothing = not (report.compared or report.divergence or report.unobserved)
            lead = _NOTHING_SEEN if saw_nothing else ""
            pytest.fail(str(self._trials.failure_from(report, lead=lead)), pytrace=False)
        warn_of_skipped(report)
