import gc
import os
import tempfile

import pytest

from tests.forks.client import FOLDER_VARIABLE
from tests.runtime.helpers import Project


def pytest_configure(config):
    """One folder of fork servers for the run. xdist's workers inherit it."""
    if FOLDER_VARIABLE not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="detlint-servers-")
        os.environ[FOLDER_VARIABLE] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_collection_finish():
    gc.freeze()  # or every collection, and every `detlint.trace()`, searches all of torch


@pytest.fixture
def project(tmp_path, request):
    """Its commands are forked, unless the test is marked `e2e` or `slow`."""
    real = any(map(request.node.get_closest_marker, ("e2e", "slow")))
    return Project(tmp_path, forked=not real)
