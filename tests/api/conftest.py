import tempfile

import pytest


@pytest.fixture(autouse=True)
def project(project, tmp_path, monkeypatch):
    """Each test works in its own folder, where a failed assertion's traces are left too."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    return project
