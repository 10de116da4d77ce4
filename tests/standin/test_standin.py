"""What the accelerator's tests rest on: the stand-in computes and counts as it says."""

import pytest

from tests.runtime.helpers import Project
from tests.standin.build import prelude

pytestmark = pytest.mark.slow


def run(folder, text):
    project = Project(folder)
    project.write(text, prelude=prelude() + "from torch import nn\n")
    result = project.python("train.py")
    assert (result.returncode, result.stderr) == (0, "")


def test_it_trains_as_the_cpu_does(tmp_path):
    run(
        tmp_path,
        """
        def train(device):
            torch.manual_seed(0)
            layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.LayerNorm(8)
            model = nn.Sequential(*layers, nn.Linear(8, 3))
            optimizer = torch.optim.AdamW(model.parameters())
            model.to(device)
            for _ in range(3):
                x, y = torch.randn(4, 1, 4, 4), torch.randint(3, (4,))
                nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
                optimizer.step()
            return [weight.tolist() for weight in model.state_dict().values()]
        assert train(DEVICE) == train("cpu")
        """,
    )


def test_it_counts_launches_waits_transfers_and_races(tmp_path):
    run(
        tmp_path,
        """
        def counted(action):
            with standin.counting() as counts:
                action()
            return {name: count for name, count in counts.items() if count}
        host = torch.ones(10, dtype=torch.uint8)
        x = host.to(DEVICE).float()
        assert counted(lambda: x + x) == {"launches": 1, "bytes_moved": 120}
        assert counted(lambda: x.view(2, 5).t()) == {}
        assert counted(x[0].item) == {"waits": 1, "transfers_to_host": 1, "bytes_to_host": 4}
        assert counted(x.tolist) == {"waits": 1, "transfers_to_host": 1, "bytes_to_host": 40}
        widened = counted(lambda: host.to(DEVICE, torch.int64))
        assert widened == {"waits": 1, "transfers_to_device": 1, "bytes_to_device": 80}
        queued = counted(lambda: host.to(DEVICE, torch.int64, non_blocking=True))
        assert queued == {"transfers_to_device": 1, "bytes_to_device": 10}
        assert counted(lambda: x[x > 0])["waits"] == 1
        assert counted(torch.accelerator.synchronize) == {"waits": 1}
        with (side := torch.Stream()):
            y = x * 2
        assert counted(y.neg)["races"] == 1
        torch.accelerator.current_stream().wait_stream(side)
        assert "races" not in counted(y.neg)
        """,
    )


def test_a_graph_does_its_work_when_it_is_replayed(tmp_path):
    run(
        tmp_path,
        """
        torch.manual_seed(0)
        assert not standin.is_initialized()
        total, graph = torch.zeros(4, device=DEVICE), torch.accelerator.Graph()
        graph.capture_begin()
        total += torch.rand(4, device=DEVICE)
        graph.capture_end()
        assert not total.any()
        graph.replay(), graph.replay()
        torch.manual_seed(0)
        assert total.equal(torch.rand(4, device=DEVICE) + torch.rand(4, device=DEVICE))
        """,
    )
