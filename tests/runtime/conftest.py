import pytest

from tests.runtime.forks import Forks
from tests.runtime.helpers import ENVIRONMENT


@pytest.fixture
def forks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    return Forks()
