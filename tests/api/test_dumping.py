"""What `detlint.dump` and `--dump` save, and that saving it changes nothing."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import detlint
from detlint.runtime.store.contents.entries import whole
from tests.api.helpers import compare, record, row, statuses
from tests.runtime.helpers import TWO_RANKS, assert_identical


def saved(folder):
    """Each dump's name and values, in order."""
    rows = detlint.diff(folder, folder).tensors
    opened = [(row.name, row.dumps[0].open()) for row in rows]
    return [(name, whole(x, np.empty(x.shape, object)).tolist()) for name, x in opened]


def test_outside_a_trace_nothing_happens(tmp_path):
    before = list(tmp_path.rglob("*"))
    detlint.dump("x", torch.ones(2))
    detlint.step()
    assert list(tmp_path.rglob("*")) == before


def test_swapped_arguments_are_refused():
    with pytest.raises(TypeError, match="a name and then a value"):
        detlint.dump(torch.ones(2), "x")


def test_a_dump_holds_the_values_of_its_moment():
    x = torch.zeros(2)
    with detlint.trace("a"):
        detlint.dump("x", x)
        detlint.dump("x", x.add_(1))
    assert saved("a") == [("x", [0, 0]), ("x", [1, 1])]


def test_the_layout_in_memory_does_not_matter():
    x = torch.arange(6.0).view(2, 3)
    forms = {
        "transposed": x.t().contiguous().t(),
        "offset": torch.arange(-1.0, 6)[1:].view(2, 3),
        "negated": torch._neg_view(-x),
        "sparse": x.to_sparse(),
        "parameter": nn.Parameter(x),
        "computed": x.clone().requires_grad_() * 1,
        "subclass": x.as_subclass(type("Mine", (torch.Tensor,), {})),
        "array": np.asfortranarray(x.numpy()),
        "big-endian": x.numpy().astype(">f4"),
    }
    assert saved(record("a", forms)) == [(name, x.tolist()) for name in forms]


def test_complex_numbers_gain_a_dimension():
    z = torch.tensor([1 + 2j])
    found = saved(record("a", torch=z.conj(), numpy=z.numpy(), python=z.item()))
    assert found == [("torch", [[1, -2]]), ("numpy", [[1, 2]]), ("python", [1, 2])]


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantised_tensor_is_saved_by_its_values():
    x = torch.quantize_per_tensor(torch.tensor([0.5, 2.0]), 0.5, 3, torch.qint8)
    assert saved(record("a", x=x)) == [("x", [0.5, 2])]


def test_containers_are_taken_apart():
    @dataclasses.dataclass
    class Output:
        logits: object
        cache: object = None

    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, 5)
    value = {
        "out": Output(torch.ones(1)),
        "pair": (np.int8(2), [3, np.float32(4.5)]),
        "layer": layer,
    }
    assert saved(record("a", v=value)) == [
        ("v.out.logits", [1]),
        ("v.pair.0", 2),
        ("v.pair.1", [3, 4.5]),
        ("v.layer.weight", [[5]]),
    ]


def test_values_that_fit_no_dtype_are_still_compared():
    first = {"huge": 2**70, "words": np.array(["a"]), "bytes": b"a", "mapping": {}}
    second = {"huge": 2**70 + 1, "words": np.array(["b"]), "bytes": b"b", "mapping": {}}
    assert list(statuses(compare(first, second)).values()) == [*["different"] * 3, "identical"]


def test_a_container_that_holds_itself_is_cut_off():
    value = [torch.ones(1)]
    value.append(value)
    found = list(statuses(compare({"v": value}, {"v": value})).values())
    assert found[:7] == ["identical"] * 7 and found[-1] == "skipped"


@pytest.mark.parametrize("value", [object(), None, torch.empty(2, device="meta")], ids=type)
def test_what_cannot_be_saved_is_listed_and_proves_nothing(value):
    report = compare({"x": value}, {"x": value})
    assert (report.verdict, statuses(report)) == ("inconclusive", {"x": "skipped"})
    assert "each run's dump could not be saved" in str(report)


def test_a_name_is_never_a_path_or_an_escape_code(tmp_path):
    names = ["../../x", "a/b", "\x1b[2J\n", "x" * 5000, "", "\ud800"]
    report = compare(dict.fromkeys(names, 1), dict.fromkeys(names, 2))
    assert statuses(report) == dict.fromkeys(names, "different")
    assert "\x1b" not in str(report)
    assert {file.parent.name for file in tmp_path.rglob("*.safetensors")} == {"dumps"}


def test_dumping_leaves_a_tensor_resizable():
    x = torch.ones(2)
    assert row(x, x).status == "identical"
    assert x.resize_(1000).shape == (1000,)


class Net(nn.Module):
    def __init__(self, recompute=False):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Dropout())
        self.head = nn.Linear(4, 1)
        self.recompute = recompute

    def forward(self, x):
        hidden = (
            checkpoint(self.blocks, x, use_reentrant=False) if self.recompute else self.blocks(x)
        )
        return self.head(hidden)


X = torch.arange(6.0).view(2, 3)


def test_outputs_and_gradients_are_those_that_torch_computes():
    with detlint.trace("a", dump=["blocks", "head"]):
        model = Net()
        model(X).square().sum().backward()

    plain = Net()
    hidden = plain.blocks(X)
    output = plain.head(hidden)
    hidden.retain_grad(), output.retain_grad()
    output.square().sum().backward()
    expected = {
        "blocks.output": hidden,
        "head.output": output,
        "head.output.grad": output.grad,
        "blocks.output.grad": hidden.grad,
        "head.weight.grad": plain.head.weight.grad,
        "head.bias.grad": plain.head.bias.grad,
    }
    assert saved("a") == [(name, tensor.tolist()) for name, tensor in expected.items()]


@pytest.mark.parametrize(
    ("pattern", "modules"),
    [
        ("blocks.*", ["blocks.0", "blocks.1", "blocks.2"]),
        ("Linear", ["blocks.0", "head"]),
        ("Net", ["Net"]),
        ("*", ["blocks.0", "blocks.1", "blocks.2", "blocks", "head", "Net"]),
    ],
)
def test_patterns(pattern, modules):
    model = Net()  # built before the trace, as in a notebook
    with detlint.trace("a", dump=pattern), torch.no_grad():
        model(X)
    assert [name for name, _ in saved("a")] == [f"{module}.output" for module in modules]


def test_a_pattern_that_matches_nothing_is_never_identical():
    with detlint.trace("a", dump=["head", "blocs.*"]):
        Net()(X)
    report = detlint.diff("a", "a")
    assert report.verdict == "inconclusive" and "blocs.* matched no module" in str(report)


def test_a_recomputation_is_not_a_second_output():
    for folder, recompute in ("a", False), ("b", True):
        with detlint.trace(folder, dump="*"):
            model = Net(recompute)
            model(X).sum().backward()
    report = detlint.diff("a", "b", compare="results")
    assert set(statuses(report).values()) == {"identical"}


def test_a_wrapper_does_not_rename_or_repeat_a_dump():
    for folder, wrap in ("a", lambda model: model), ("b", nn.DataParallel):
        with detlint.trace(folder, dump="*"):
            model = wrap(Net())
            model(X).sum().backward()
    assert saved("a") == saved("b") and "head.bias.grad" in dict(saved("b"))


def test_dumping_every_module_changes_no_result():
    def run():
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        x = torch.randn(2, 5, 8)
        layer(x).square().sum().backward()
        with torch.no_grad():
            fused = layer.eval()(x)  # a hook on any of its modules would turn this path off
        tensors = [fused, torch.get_rng_state(), *(p.grad for p in layer.parameters())]
        return [tensor.tolist() for tensor in tensors]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with detlint.trace("a", dump="*"):
            traced = run()
    assert traced == run()
    assert "linear1.weight.grad" in dict(saved("a"))


def test_a_dump_does_not_cut_a_compiled_graph_and_the_report_says_so():
    @torch.compile(backend="eager", fullgraph=True)
    def double(x):
        detlint.dump("inside", x)
        return x * 2

    with detlint.trace("a"):
        detlint.dump("outside", double(X))
    report = detlint.diff("a", "a")
    assert statuses(report) == {"outside": "identical"}
    assert "not compared: dumps inside compiled code" in str(report)


def test_a_model_of_fake_tensors_is_no_result():
    with detlint.trace("a"):
        detlint.dump("x", X)
        with torch._subclasses.FakeTensorMode():
            model = nn.Linear(3, 3)

    assert "FakeTensor" in type(model.weight).__name__
    assert "FakeTensor" not in str(detlint.diff("a", "a"))


def test_a_compiled_module_is_dumped_as_a_whole_and_the_compilers_graphs_are_not():
    inner = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    model = nn.Sequential(torch.compile(inner, backend="aot_eager", fullgraph=True))
    with detlint.trace("a", dump="*"):
        output = model(X).tolist()
    assert saved("a") == [("0.output", output), ("Sequential.output", output)]
    assert "not compared: dumps inside compiled code" in str(detlint.diff("a", "a"))


UNCHANGED = """
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
for step in range(3):
    if step == 1 and "other" in sys.argv:
        model[1] = nn.Sigmoid()
    update(model, model(torch.randn(2, 3)).sum())
"""


def test_the_command_dumps_a_program_that_does_not_know_it(project):
    project.torch(UNCHANGED)
    options = ["--dump", "[01]", "--filter", "output$", "--no-rerun", "--html", "page.html"]

    report = project.verify(*options, "--against", "train.py other", "train.py")

    rows = [(row["name"], row["step"], row["status"]) for row in report["tensors"]]
    assert rows[:4] == [
        ("0.output", 0, "identical"),
        ("1.output", 0, "identical"),
        ("0.output", 1, "identical"),
        ("1.output", 1, "different"),
    ]
    assert "1.output" in Path("page.html").read_text(encoding="utf-8")


def test_dumps_stop_at_the_size_limit_and_the_program_goes_on(project):
    project.write(
        "import detlint\nfor _ in range(99): detlint.dump('x', bytes(10**5))\nprint('end')"
    )
    assert project.trace("--max-size", "1MB", "train.py").stdout == "end\n"
    assert len(list(Path("trace").glob("*/dumps/*"))) == 9
    report = detlint.diff("trace", "trace")
    assert report.verdict == "inconclusive" and "--max-size" in str(report)


def test_a_pools_dumps_pair_whichever_worker_made_them(project):
    project.write("""
        import multiprocessing, sys, detlint
        def task(n):
            detlint.dump("square", n * n)
        if __name__ == "__main__":
            with multiprocessing.Pool(2) as pool:
                pool.map(task, map(int, sys.argv[1:]), chunksize=1)
    """)
    assert_identical(project.verify("--against", "train.py 4 3 2 1", "train.py", 1, 2, 3, 4))
    report = project.verify("--no-rerun", "--against", "train.py 5 3 2 1", "train.py", 1, 2, 3, 4)
    assert [row["values"] for row in report["tensors"] if row["values"]] == [[16, 25]]


@pytest.mark.slow
def test_a_transformers_model_is_dumped_with_its_results_unchanged():
    from transformers import GPT2Config, GPT2LMHeadModel

    def run():
        torch.manual_seed(0)
        model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=8, n_layer=2, n_head=2))
        tokens = torch.randint(9, (2, 5))
        output = model(tokens, labels=tokens)
        output.loss.backward()
        return output.logits.tolist(), model.transformer.h[0].mlp.c_fc.weight.grad.tolist()

    with detlint.trace("a", dump="*"):
        traced = run()
    dumps = dict(saved("a"))
    names = "GPT2LMHeadModel.output.logits", "transformer.h.0.mlp.c_fc.weight.grad"
    assert traced == run() == tuple(dumps[name] for name in names)


@pytest.mark.slow
def test_ranks_dump_a_sharded_tensor_whole_and_their_averaged_gradients(project):
    project.torch("""
        import detlint, torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        dist.init_process_group("gloo")
        shards = distribute_tensor(torch.arange(2.0), init_device_mesh("cpu", (2,)), [Shard(0)])
        model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1, bias=False))
        with detlint.trace("a", dump="Linear"):
            detlint.dump("shard", shards)
            model(torch.tensor([1.0 + dist.get_rank()])).sum().backward()
        dist.barrier()
        dist.destroy_process_group()
    """)
    result = project.run(*TWO_RANKS[1:], "train.py")
    assert result.returncode == 0, result.stderr
    wanted = [dump for dump in saved("a") if "output" not in dump[0]]
    assert sorted(wanted) == [*[("Linear.weight.grad", [[1.5]])] * 2, ("shard", [0, 1])]


def test_dumps_pair_by_rank(project):
    project.write("""
        import os, sys, detlint
        rank = int(os.environ["RANK"])
        detlint.dump("x", rank * int(sys.argv[1]))
    """)
    for factor in "12":
        project.trace(*TWO_RANKS, "train.py", factor, to=factor)
    report = detlint.diff("1", "2")
    found = [(row.process, row.status) for row in report.tensors]
    assert found == [("rank0", "identical"), ("rank1", "different")]
    assert report.divergence.process == "rank1" and " process " in str(report)
