"""In a real Jupyter kernel, whose messages stay on sockets in the test's folder."""

import pytest
from jupyter_client import KernelManager

FIRST_CELL = """
import torch, detlint
from detlint.testing import assert_reproducible
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout())
def run(folder, seed):
    with detlint.trace(folder, dump="0"):
        torch.manual_seed(seed)
        detlint.dump("y", model(torch.ones(9, 2)))
"""


@pytest.fixture
def cell(tmp_path, monkeypatch):
    for variable in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(tmp_path / "jupyter"))
    manager = KernelManager(transport="ipc", ip="kernel")
    manager.start_kernel()
    client = manager.client()

    def execute(code):
        shown = []

        def keep(message):
            content = message["content"]
            shown.append(content.get("data", {}).get("text/plain") or content.get("evalue", ""))

        client.execute_interactive(code, output_hook=keep, timeout=300)
        return "".join(shown)

    try:
        client.start_channels()
        client.wait_for_ready(timeout=300)
        yield execute
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.e2e
def test_traces_are_made_and_compared_across_cells(cell):
    assert cell(FIRST_CELL) == ""
    assert cell("run('a', 0)") == cell("run('b', 0)") == cell("run('c', 1)") == ""

    assert cell("detlint.diff('a', 'b')").startswith("Identical.")
    different = cell("detlint.diff('a', 'c')")
    assert "Cause (different-seed)" in different and ":6  torch.manual_seed(seed)" in different

    assert cell("with detlint.trace('d'):\n    1 / 0") == "division by zero"
    assert cell("assert_reproducible(lambda: model[0](torch.ones(2)))") == ""
    assert "Cause" in cell("assert_reproducible(lambda: torch.rand(2))")
