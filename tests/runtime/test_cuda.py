"""What only CUDA can show. test_accelerator.py has what any accelerator can."""

import pytest
import torch

from tests.runtime.helpers import Project, assert_identical, blame, draws_at

pytestmark = pytest.mark.device
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, forked=not torch.cuda.is_available())  # forks see no GPU


TRAINING = """
    if "seed" in sys.argv:
        torch.manual_seed(0)
    torch.default_generator.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.Dropout()).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(3):
        torch.cuda.set_sync_debug_mode("error")
        x = torch.randn(8, 64, device="cuda")  # drawn
        model(x).sum().backward()
        torch.cuda.set_sync_debug_mode("default")
        optimizer.step()
    print(model[0].weight.sum().item())
"""


@needs_gpu
def test_draws_on_a_gpu_are_recorded_without_a_sync(project):
    project.torch(TRAINING)
    assert project.trace("train.py", "seed").stdout == project.python("train.py", "seed").stdout
    assert draws_at(project.json("show", "trace"), project.at("drawn")) == 3
    assert_identical(project.verify("train.py", "seed"))
    report = project.verify()
    assert (blame(report)[0], report["divergence"]["site"]) == ("unseeded", project.at("drawn"))


@needs_gpu
def test_a_captured_graph_draws_when_it_is_replayed(project):
    project.torch("""
        torch.manual_seed(0)
        x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.normal_()  # captured
        for _ in range(3):
            graph.replay()  # replayed
        print(x.tolist())
    """)
    assert project.trace().stdout == project.python("train.py").stdout
    summary = project.json("show", "trace")
    assert [draws_at(summary, project.at(name)) for name in ("captured", "replayed")] == [0, 3]
    assert summary["hazards"] == []


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_each_gpu_has_its_own_generator(project):
    project.torch("""
        torch.cuda.manual_seed(0)
        torch.rand(2, device="cuda:0")
        torch.rand(2, device="cuda:1")  # unseeded
    """)
    assert project.verify()["divergence"]["site"] == project.at("unseeded")
