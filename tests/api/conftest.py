import tempfile

import pytest

from tests.runtime.helpers import Project


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in its own folder, where a failed assertion's traces are left too."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return Project(tmp_path)
