"""`@pytest.mark.reproducible`. Every test suite loads this file, so it imports nothing yet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers",
        "reproducible(compare='all', rtol=None, atol=None, threshold=None): "
        "run the test twice under detlint, and fail unless the runs are identical",
    )


def pytest_runtest_protocol(item: "pytest.Item", nextitem: "pytest.Item | None") -> bool | None:
    marker = item.get_closest_marker("reproducible")
    if marker is None or item.config.getoption("setuponly", False):
        return None
    from detlint._marked_tests import run_twice

    run_twice(item, nextitem, marker)
    return True
