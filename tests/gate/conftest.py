import pytest

from tests.gate.helpers import MODEL, TRAIN, History


@pytest.fixture
def repo(tmp_path, request):
    """A repository with one commit of a small program, whose model is in another file."""
    (tmp_path / "project").mkdir()
    history = History(tmp_path / "project", forked=not request.node.get_closest_marker("e2e"))
    history.git("init", "--quiet", "--initial-branch=main")
    history.commit({"train.py": TRAIN, "model.py": MODEL}, "Begin")
    return history
