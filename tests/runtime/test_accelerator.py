"""The tracer on an accelerator: the stand-in, or under scripts/test-gpu a real one."""

import json

import pytest

from tests.runtime.helpers import DEVICE, PRELUDE, Project, assert_identical, blame, draws_at
from tests.standin.build import prelude

pytestmark = [pytest.mark.slow, pytest.mark.device]
counted = pytest.mark.skipif(DEVICE != "standin", reason="only the stand-in counts its work")

SETUP = """
VARIANT = "variant" in sys.argv
backend = torch.get_device_module(DEVICE)
def train(model, steps=3, optimizer=None, scale=1):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    first = next(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        x = torch.randn(4, first.shape[1]).to(first) * scale
        model(x).pow(2).mean().backward()  # backward
        optimizer.step()
"""


class DeviceProject(Project):
    def torch(self, text, name="train.py"):
        return self.write(text, name, PRELUDE + prelude(DEVICE) + SETUP)

    def against_variant(self, *words):
        return self.verify(*words, "--against", "train.py variant", "train.py")

    def events(self, kind, trace="trace"):
        return [e for e in self.json("show", "--events", trace)["events"] if e["kind"] == kind]


@pytest.fixture
def project(tmp_path):
    return DeviceProject(tmp_path)


def test_one_weight_of_many_that_differs_after_the_last_step_is_found(project):
    project.torch("""
        torch.manual_seed(0)
        model = nn.Linear(300, 300).to(DEVICE)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        def nudge(*_):
            model.weight.data[150, 7] *= 1 + 2e-7 * VARIANT
        train(model, 2, optimizer)
        optimizer.register_step_post_hook(nudge)
        train(model, 1, optimizer)
    """)
    assert_identical(project.verify())
    assert project.against_variant("--no-rerun")["outcome"] == "Parameters differ from step 2."


def test_tracing_changes_nothing_and_keeps_the_losses(project):
    project.torch("""
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(200, 200), nn.Dropout()).to(DEVICE)
        train(model)
        loss = model(torch.randn(200, device=DEVICE)).sum()
        loss.backward()
        print(loss.item())
    """)
    printed = project.trace().stdout
    assert printed == project.python("train.py").stdout
    assert project.events("loss")[-1]["values"] == [float(printed)]


@pytest.mark.parametrize("side", [8, 300, 3000])
def test_a_saved_tensor_has_one_hash_on_the_host_and_on_the_device(project, side):
    project.torch(f"""
        import io
        weight = torch.arange({side * side}.0).reshape({side}, {side}).t()
        for each in (weight, weight.to(DEVICE), weight.to(DEVICE) + 1):
            torch.save(each, io.BytesIO())
    """)
    project.trace()
    host, device, other = (event["hash"] for event in project.events("saved"))
    assert host == device != other


def test_weights_that_were_hashed_in_two_ways_are_said_not_to_be_compared(project):
    project.torch("""
        torch.manual_seed(0)
        weight = nn.Parameter(torch.ones(int(sys.argv[1])).to(DEVICE if VARIANT else "cpu"))
        optimizer = torch.optim.SGD([weight], 0.5)
        weight.sum().backward()
        optimizer.step()
    """)

    def compared(size):
        return project.verify("--against", f"train.py {size} variant", "train.py", str(size))

    assert_identical(compared(1000))
    large = compared(100_000)
    assert large["verdict"] == "inconclusive"
    assert "Large tensors could not be compared, 1 in all" in large["unobserved"][0]


def test_operator_passes_follow_large_tensors_from_the_host_to_the_device(project):
    project.torch("""
        torch.manual_seed(0)
        x = torch.randint(9, (300, 300)).float().to(DEVICE if VARIANT else "cpu")
        y = x + 1
        z = y.clamp(max=5 + VARIANT)  # origin
        print((z * 2).sum().item())
    """)
    assert blame(project.against_variant()) == ("other", project.at("origin"))


@pytest.mark.parametrize("shape", [(4, 8), (300, 300)])
def test_draws_with_other_arguments_differ(project, shape):
    project.torch(f"""
        torch.manual_seed(0)
        x = torch.ones({shape}, device=DEVICE)
        if "dropout" in sys.argv:
            nn.functional.dropout(x, 0.5 if VARIANT else 0.1)  # dropout
        else:
            x.uniform_(0, 1 + VARIANT)  # uniform
    """)
    for name in ("dropout", "uniform"):
        report = project.verify("--against", f"train.py {name} variant", "train.py", name)
        assert blame(report) == ("different-draw", project.at(name))


def test_a_queued_seeding_is_placed_where_it_was_asked_for(project):
    project.torch("""
        torch.manual_seed(1)
        backend.manual_seed(int(SECOND))  # origin
        x = torch.ones(8).to(DEVICE)
        print((x + torch.randn(8, device=DEVICE)).sum().item())
    """)
    assert blame(project.verify()) == ("different-seed", project.at("origin"))


@pytest.mark.parametrize("swap", [False, True])
def test_unseeded_weights_that_are_moved_and_then_overwritten_are_no_fault(project, swap):
    project.torch(f"""
        torch.__future__.set_swap_module_params_on_conversion({swap})
        copied, loaded, kept = nn.Linear(8, 4), nn.Linear(8, 4), nn.Linear(8, 4)  # built
        model = nn.ModuleList([copied, loaded, kept]).to(DEVICE).to(torch.bfloat16)
        for weight in (*copied.parameters(), loaded.bias, *([] if VARIANT else kept.parameters())):
            weight.data.copy_(torch.ones_like(weight))
        loaded.load_state_dict({{"weight": torch.ones(4, 8)}}, strict=False)
        print(sum(layer(torch.ones(8).to(layer.bias)).sum() for layer in model).item())
    """)
    assert_identical(project.verify())
    report = project.verify("train.py", "variant")
    assert (blame(report)[0], report["divergence"]["site"]) == ("unseeded", project.at("built"))


def test_the_backward_thread_has_its_callers_line_and_hides_no_gap(project):
    project.torch("""
        from torch.utils.checkpoint import checkpoint
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1)).to(DEVICE)
        def loss():
            return checkpoint(model, torch.randn(4, 8, device=DEVICE), use_reentrant=False).mean()
        loss().backward()  # first
        loss().backward()  # second
        if "gap" in sys.argv and DEVICE.type == "standin":
            standin.take_numbers()
        loss()
    """)
    summary = project.show("train.py", "gap")
    assert [draws_at(summary, project.at(name)) for name in ("first", "second")] == [1, 1]
    assert [hazard["kind"] for hazard in summary["hazards"]] == ["gap"] * (DEVICE == "standin")


def test_a_backward_operator_that_differs_is_placed(project):
    project.torch("""
        torch.manual_seed(0)
        weight = nn.Parameter(torch.ones(8, device=DEVICE))
        optimizer = torch.optim.SGD([weight], 0.1)
        hidden = weight * 3
        hidden.register_hook(torch.neg if VARIANT else torch.abs)
        hidden.sum().backward()  # site
        optimizer.step()
    """)
    assert project.against_variant()["divergence"]["site"] == project.at("site")


CUSTOM_KERNEL = """
    def fused(x, extra=0):
        out = torch.empty_like(x)  # allocated
        with torch._C._DisableTorchDispatch():  # as a Triton kernel's write is unseen
            out[: len(x) - ("partly" in sys.argv)] = x[: len(x) - ("partly" in sys.argv)] + extra
        return out
    torch.manual_seed(0)
    x = torch.randn(4, 8, device=DEVICE) * (1 + (VARIANT and "input" in sys.argv))  # input
    y = fused(fused(x).relu(), VARIANT and "input" not in sys.argv)
    y[0] = 0
    (y * torch.ones(8, device=DEVICE, requires_grad=True)).sum().backward()
"""


@pytest.mark.parametrize(
    ("how", "cause", "line"),
    [
        ("input", "other", "input"),
        ("kernel", "other", "allocated"),
        ("partly", "uninitialised", "allocated"),
    ],
)
def test_only_what_a_custom_kernel_leaves_unfilled_is_uninitialised(project, how, cause, line):
    project.torch(CUSTOM_KERNEL)
    report = project.verify("--against", f"train.py {how} variant", "train.py", how)
    assert blame(report) == (cause, project.at(line))


def test_attentions_spare_outputs_are_not_blamed(project):
    project.torch("""
        @torch.library.custom_op("mine::attention", mutates_args=())
        def attention(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
            return x * 2, x.sum(), x.new_full((2,), os.getpid())
        @torch.library.custom_op("mine::attention_backward", mutates_args=())
        def attention_backward(seed: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            return x + 1
        x = torch.ones(4, device=DEVICE)
        x.record_stream(torch.accelerator.current_stream())
        out, _, seed = attention(x)
        other = out * (1 + VARIANT)  # origin
        other.record_stream(torch.accelerator.current_stream())
        print(attention_backward(seed, other).sum().item())
    """)
    assert blame(project.against_variant()) == ("other", project.at("origin"))


def test_a_compilers_cache_is_no_leftover(project):
    (project.folder / "site-packages/triton").mkdir(parents=True)
    project.write(
        """
        import os
        def compiled(path):
            if os.path.exists(path):
                return open(path).read()
            os.makedirs(os.path.dirname(path))
            open(path, "w").write("kernel")
        """,
        "site-packages/triton/cache.py",
    )
    project.torch("""
        import runpy
        compiled = runpy.run_path(os.path.abspath("site-packages/triton/cache.py"))["compiled"]
        compiled(".triton/cache/kernel.json")
        print(torch.ones(1, device=DEVICE).item())
    """)
    report = project.verify()
    assert_identical(report)
    assert report["leftovers"] == []


CAPTURED = """
    torch.manual_seed(0)
    model = nn.Linear(8, 1).to(DEVICE)
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.zeros(4, 8, device=DEVICE)
    def step():
        model(x.normal_()).pow(2).mean().backward()  # drawn
        optimizer.step()
    with torch.Stream():
        for _ in range(int(sys.argv[1])):
            optimizer.zero_grad()
            step()
        if not VARIANT:
            optimizer.zero_grad()
            graph = torch.cuda.CUDAGraph() if DEVICE.type == "cuda" else torch.accelerator.Graph()
            graph.capture_begin()
            step()
            graph.capture_end()
        for _ in range(10):
            (optimizer.zero_grad(), step()) if VARIANT else graph.replay()  # replayed
"""


@pytest.mark.parametrize("warm_up", [2, 0][: 1 + (DEVICE == "standin")])  # cuBLAS needs one
def test_each_replay_of_a_captured_step_is_a_step(project, warm_up):
    project.torch(CAPTURED)
    summary = project.show("--max-steps", "6", "train.py", str(warm_up))
    assert (summary["steps"], summary["hazards"]) == (6, [])
    assert [draws_at(summary, project.at(n)) for n in ("drawn", "replayed")] == [
        warm_up,
        6 - warm_up,
    ]
    project.trace("--max-steps", "6", "train.py", str(warm_up), "variant", to="eager")
    report = project.json("diff", "--compare", "results", "trace", "eager")
    assert_identical(report)
    assert (report["compared"]["losses"], report["compared"]["weights"]) == (6, 14)


@counted
def test_a_snapshot_from_another_stream_is_waited_for(project):
    project.torch("""
        with torch.Stream():
            torch.randn(8, device=DEVICE)
        train(nn.Linear(8, 1).to(DEVICE))
        print(standin.counts()["races"])
    """)
    assert project.trace().stdout == "0\n"


@counted
def test_perturbing_the_generators_runs_no_kernel(project):
    project.torch("""
        torch.manual_seed(0)
        torch.empty(1, device=DEVICE)
        assert not standin.counts()["launches"]
        print(torch.rand(1, device=DEVICE).item())
    """)
    report = project.verify("--no-rerun", "--perturb", "global-rng", "train.py")
    assert report["verdict"] == "diverged"


@counted  # and CUDA cannot be used in a fork of a process that has looked for it
@pytest.mark.parametrize(
    ("ending", "verdict"),
    [("os._exit(0)", "diverged"), ("os.kill(os.getpid(), 9)", "inconclusive")],
)
def test_a_childs_results_are_fetched_as_it_ends_or_else_missed_aloud(project, ending, verdict):
    project.torch(f"""
        torch.manual_seed(0)
        if not os.fork():
            (torch.randn(8, device=DEVICE) * (1 + VARIANT)).sum().item()
            {ending}
        os.wait()
    """)
    assert project.against_variant("--no-rerun")["verdict"] == verdict


def test_the_environment_has_the_devices_settings(project):
    project.torch("""
        torch.backends.cudnn.allow_tf32 = VARIANT
        torch.backends.cuda.enable_flash_sdp(VARIANT)
        print(torch.ones(1, device=DEVICE).item())
    """)
    changed = project.against_variant()["environment"]
    assert changed.keys() == {"cudnn.allow_tf32", "attention back ends"}
    assert changed["cudnn.allow_tf32"] == ["False", "True"]


@counted
def test_a_step_costs_two_reads_three_launches_a_tensor_and_one_wait(project):
    project.torch("""
        import json
        model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(4))).to(DEVICE, torch.bfloat16)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        train(model, 1, optimizer)
        with standin.counting() as counts:
            train(model, 1, optimizer)
        print(json.dumps(counts))
    """)
    plain, traced = (json.loads(run("train.py").stdout) for run in (project.python, project.trace))
    added = {name: traced[name] - plain[name] for name in plain}
    assert 4 <= added["bytes_moved"] / (4 * 512 * 513) < 4.5
    assert (added["launches"], added["waits"]) == (4 * 3 + 4 + 1 + 1, 1)  # biases, the loss, a join


@counted
def test_operator_passes_leave_large_tensors_on_the_device(project):
    project.torch("""
        x = torch.ones(1000, 1000, device=DEVICE) * (1 + VARIANT)
        x.exp().sum().item()
        assert standin.counts()["bytes_to_host"] < x.nbytes / 10
    """)
    assert "relative difference" in project.against_variant()["divergence"]["message"]
