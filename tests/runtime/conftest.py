import sys

import pytest

from tests.runtime.forks import Forks, fork_servers
from tests.runtime.helpers import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def servers():
    if sys.platform != "linux":
        pytest.skip("forks a process that holds torch")
    with fork_servers() as started:
        yield started


@pytest.fixture
def forks(servers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    return Forks(servers)
