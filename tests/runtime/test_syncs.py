"""`--syncs` with no accelerator: what it counts, where it says so, and that it changes nothing."""

import json
import shutil
import subprocess

import pytest

from tests.runtime.helpers import Project

TRAINING = """
    from helpers import is_bad
    device = "cpu"
    torch.manual_seed(0)
    model = nn.Linear(8, 2).to(device)
    batches = [torch.ones(4, 8, dtype=torch.uint8) for _ in range(3)]
    offset = torch.zeros(2)
    model.scale = torch.ones(2)
    for step in range(9):
        x = batches[step % 3].float()  # cast
        out = model(x.to(device))  # send
        model.scale = model.scale.to(device)  # kept
        out = out * model.scale + offset.to(device)  # sent again
        torch.distributions.Normal(out, model.scale.detach().abs())  # hidden
        torch.distributions.Normal(out, model.scale)  # detlint: ignore[DET202]
        loss = out.square().mean()
        out.detach().to("cpu").sum().item()  # download
        update(model, loss)
        is_bad(loss)
        if step == 4:
            print(loss.item())  # once
        if len(sys.argv) > 1:
            print(loss.item())  # never
        torch.rand(1).item()  # host
"""
HELPERS = "def is_bad(loss):\n    return loss.item() > 9  # read\n"


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("syncs"))
    project.write(HELPERS, "helpers.py")
    project.torch(TRAINING)
    project.trace("--syncs", "train.py")
    project.trace(to="plain")
    return project


@pytest.fixture
def copy(traced, tmp_path):
    return Project(shutil.copytree(traced.folder, tmp_path / "copy"))


def check(project, *words):
    """The findings by place and code, and the warnings."""
    result = project.detlint("check", "--trace", "trace", "--output-format", "json", *words)
    findings = json.loads(result.stdout)
    return {(f["filename"], f["location"]["row"], f["code"]): f for f in findings}, result.stderr


def key(project, marker, code, name="train.py"):
    return name, project.at(marker, name)["line"], code


def test_each_line_has_its_waits_in_a_step(traced):
    syncs = traced.json("show", "trace")["syncs"]

    def a_step(marker, name="train.py"):
        place = traced.at(marker, name).items()
        return sum(site["per_step"] for site in syncs["sites"] if place <= site.items())

    expected = {"send": 1, "kept": 0, "sent again": 1, "hidden": 2, "download": 1, "host": 0}
    assert {marker: a_step(marker) for marker in expected} == expected
    assert (a_step("read", "helpers.py"), a_step("once")) == (1, 1 / 8)
    assert syncs["per_step"]["syncs"] == 8 + 1 / 8
    assert syncs["per_step"]["widened_bytes"] == 4 * 8 * 3
    (widened,) = (site["widened"] for site in syncs["sites"] if site["widened"])
    assert widened == {"from": "uint8", "to": "float32", "site": traced.at("cast")}
    rates = [site["per_step"] for site in syncs["sites"]]
    assert rates == sorted(rates, reverse=True)


def test_the_table_and_the_page_say_that_it_is_an_estimate(copy):
    text = copy.detlint("show", "trace", "--html", "page.html").stdout
    for shown in text, (copy.folder / "page.html").read_text("utf-8"):
        assert (
            "syncs a step: 8.12, of which 2 for blocking copies to the device (estimated)" in shown
        )
        assert "This is an estimate" in shown
        assert "in torch/distributions/distribution.py" in shown


def test_a_trace_without_counts_is_the_same_run_and_is_told_apart(traced):
    report = traced.json("diff", "plain", "trace")
    assert (report["verdict"], report["syncs"][0]) == ("identical", None)
    assert "Syncs were not counted in run 1" in traced.detlint("diff", "plain", "trace").stdout
    refused = traced.detlint("check", "--trace", "plain")
    assert (refused.returncode, "trace --syncs" in refused.stderr) == (2, True)


def test_check_joins_the_counts_and_adds_what_no_rule_sees(traced):
    found, warnings = check(traced)
    read = found[key(traced, "read", "DET201", "helpers.py")]
    assert read["observed"] == {"count": 9, "per_step": 1, "bytes": 36}
    assert found[key(traced, "hidden", "DET202")]["observed"]["per_step"] == 2
    assert "would make" in found[key(traced, "hidden", "DET202")]["message"]
    assert "`validate_args=False`" in found[key(traced, "hidden", "DET202")]["help"]
    assert found[key(traced, "never", "DET201")]["observed"] is None
    (cast,) = (finding for place, finding in found.items() if place[2] == "DET301")
    assert cast["observed"]["bytes"] == 9 * 4 * 8 * 4
    waits = {row for name, row, code in found if name == "train.py" and code.startswith("DET2")}
    assert waits == {traced.at(marker)["line"] for marker in ("hidden", "download", "never")}
    assert "estimate" in warnings


def test_the_full_format_ranks_by_what_was_measured(traced):
    text = traced.detlint("check", "--trace", "trace", "--select", "DET2").stdout
    assert text.startswith(f"train.py:{traced.at('hidden')['line']}:")
    assert text.rpartition("= observed: ")[2].startswith("this line was not seen to run")


def test_a_file_that_has_changed_is_named_and_not_joined(copy):
    before, _ = check(copy)
    copy.write("# A new line.\n" + HELPERS, "helpers.py")
    found, warnings = check(copy)
    assert "helpers.py has changed since the trace" in warnings
    assert found[key(copy, "read", "DET201", "helpers.py")]["observed"] is None
    assert found[key(copy, "hidden", "DET202")] == before[key(copy, "hidden", "DET202")]


def test_the_cache_keeps_the_joined_findings_apart(copy):
    check(copy)
    plain = json.loads(copy.detlint("check", "--output-format", "json").stdout)
    assert plain and not any("observed" in each or each["code"] == "DET202" for each in plain)


def test_against_a_revision_the_working_tree_comes_after(copy):
    for words in "init -q", "add *.py", "-c user.name=a -c user.email=a@b commit -qm first":
        subprocess.run(["git", *words.split()], cwd=copy.folder, check=True)
    copy.write("def is_bad(loss):\n    return loss > 9\n", "helpers.py")
    result = copy.detlint("verify", "--syncs", "--against-rev", "HEAD", "train.py")
    assert "syncs a step: 8.12 before, 7.12 after (estimated)" in result.stdout, result.stdout


def test_without_the_option_nothing_is_loaded_or_patched(project):
    project.torch(
        """
        loaded = any(".record.syncs" in name for name in sys.modules)
        print(loaded, torch._C._len_torch_function_stack(), "copy_" in vars(torch.UntypedStorage))
        """
    )
    assert project.trace().stdout == "False 0 False\n"
    assert project.trace("--syncs", "train.py", to="counted").stdout == "True 1 True\n"


# Each of these behaves otherwise under a careless torch function mode, or with a marked tensor.
DELICATE = """
    import copy, io, pickle
    device = "cpu"
    torch.manual_seed(0)
    x = torch.randn(4, 6, 8)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    padding = torch.arange(6) >= torch.tensor([[6], [3], [4], [2]])
    def show(tensor):
        print(tensor.stride(), tensor.grad_fn and tensor.grad_fn.name(), tensor.tolist())
    def copied_from_torch():
        return torch.overrides.has_torch_function((x,))
    class Reflected:
        __rmul__ = __rpow__ = lambda self, other: "reflected"

    with torch.no_grad():
        show(encoder.eval()(x, src_key_padding_mask=padding))
        show(encoder.forward(x, src_key_padding_mask=padding))
    print(copied_from_torch(), x * Reflected(), x ** Reflected(), x.to(device) is x)
    show(torch.func.vmap(torch.func.grad(lambda row: row.to(device).square().sum()))(x))
    with torch.device("meta"):
        print(nn.Linear(2, 2).weight.device)
    torch.save(x.to(device), saved := io.BytesIO())
    print(saved.getvalue(), vars(x), vars(pickle.loads(pickle.dumps(x))))
    torch.__future__.set_swap_module_params_on_conversion(True)
    show(copy.deepcopy(nn.Linear(2, 2).to(device)).double().weight)
    nn.functional.softmax(x), torch.tensor(x)  # each warns, with a line
"""
COMPILED = """
    show(torch.jit.script(encoder)(x))
    with torch.no_grad():
        show(torch.compile(encoder, backend="aot_eager", fullgraph=True)(x.to(device)))
    print(dict(torch._dynamo.utils.counters["stats"]))
"""


@pytest.mark.parametrize("more", ["", pytest.param(COMPILED, marks=pytest.mark.e2e)], ids=len)
def test_counting_changes_no_result_and_no_warning(project, more):
    project.torch(DELICATE + more)
    plain, counted = project.python("train.py"), project.trace("--syncs", "train.py")
    assert plain.returncode == 0 and "UserWarning" in plain.stderr
    assert counted.stdout == plain.stdout
    assert counted.stderr.startswith(plain.stderr)
    assert ("Compiled code ran" in counted.stderr) == bool(more)


@pytest.mark.slow
def test_a_fused_optimiser_and_a_loaders_workers(project):
    project.torch(
        """
        class Pixels(Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return torch.ones(4, dtype=torch.uint8).float()  # cast
        device = torch.device("cuda" if len(sys.argv) > 9 else "cpu")
        model = nn.Linear(4, 1).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for batch in DataLoader(Pixels(), batch_size=2, num_workers=1):
            model(batch.to(device, non_blocking=True)).sum().backward()  # send
            optimizer.step()
        """
    )
    syncs = project.show("--syncs", "train.py")["syncs"]
    (site,) = (site for site in syncs["sites"] if site["per_step"])
    assert (site["line"], site["syncs"]) == (project.at("send")["line"], 0)
    assert site["widened"]["site"] == project.at("cast")
