"""Every claim that a rule or a fix makes about torch, NumPy or Python, checked by running it."""

import inspect
import random
import re
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, DistributedSampler, get_worker_info

from detlint.analysis.libraries import random_apis, tensor_ops
from detlint.rules.order.nondeterministic_kernel import (
    DETERMINISTIC_SINCE,
    MISLISTED,
    UNLISTED_SINCE,
)
from tests.support import run

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def resolve(name):
    package, *parts = name.split(".")
    found = __import__(package)
    for part in parts:
        found = getattr(found, part, None) or __import__(f"{found.__name__}.{part}", fromlist=["_"])
    return found


def output_of(code, **env):
    result = run(sys.executable, "-c", code, env={"PYTHONHASHSEED": None, **env})
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_catalogue_has_every_torch_function_that_takes_a_generator():
    schemas = torch._C._jit_get_all_schemas()
    takers = {
        schema.name.removeprefix("aten::")
        for schema in schemas
        if any(arg.name == "generator" for arg in schema.arguments)
    }
    public = {name for name in takers if name[0] != "_" and not name.startswith("rrelu")}
    initialisers = {
        f"torch.nn.init.{name}"
        for name, function in inspect.getmembers(nn.init, inspect.isfunction)
        if name[0] != "_" and "generator" in inspect.signature(function).parameters
    }

    functions = {f"torch.{name}" for name in public if callable(getattr(torch, name, None))}
    assert functions | initialisers == random_apis.TORCH_DRAWS
    methods = {name for name in public if hasattr(torch.Tensor, name)}
    assert methods == random_apis.TORCH_IN_PLACE_DRAWS | random_apis.TORCH_METHOD_DRAWS


def test_the_catalogue_has_every_numpy_and_stdlib_draw():
    not_draws = {"RandomState", "get_bit_generator", "get_state", "seed", "set_bit_generator"}
    legacy = set(np.random.mtrand.__all__) - not_draws - {"set_state"}
    stdlib = set(random.__all__) - {"Random", "SystemRandom", "getstate", "seed", "setstate"}

    assert {f"numpy.random.{name}" for name in legacy} == random_apis.NUMPY_DRAWS
    assert stdlib | {"binomialvariate"} == random_apis.STDLIB_METHODS
    for name in random_apis.NUMPY_SHARED_METHODS:
        assert hasattr(np.random.Generator, name) and hasattr(np.random.RandomState, name)


def test_generator_arguments_are_where_the_catalogue_says():
    for name, position in random_apis.SHUFFLERS.items():
        assert list(inspect.signature(resolve(name)).parameters).index("generator") == position
    for name in random_apis.RANDOM_STATE_ALWAYS | random_apis.RANDOM_STATE_IF_SHUFFLED:
        assert {"random_state", "rng"} & set(inspect.signature(resolve(name)).parameters), name


def test_the_operation_tables_name_real_operations():
    for name in tensor_ops.TENSOR_ONLY_METHODS:
        assert hasattr(torch.Tensor, name), name
        assert not hasattr(np.ndarray, name) and not hasattr(nn.Module, name), name
    for name in tensor_ops.ARITHMETIC | tensor_ops.SAME_DTYPE:
        assert any(hasattr(owner, name) for owner in (torch, torch.Tensor, np, F)), name


@pytest.mark.parametrize("name", sorted(random_apis.RANDOMLY_INITIALISED))
def test_these_layers_draw_when_they_are_built(name):
    arguments = {"Bilinear": (2, 2, 2), "Transformer": (2, 2, 1, 1, 2)}
    short = name.rpartition(".")[2]
    before = torch.get_rng_state()

    resolve(name)(*arguments.get(short, (2, 2, 1) if "Conv" in short else (2, 2)))

    assert not torch.equal(before, torch.get_rng_state())


def test_iterating_an_unshuffled_loader_shifts_the_global_generator():
    torch.manual_seed(0)
    plain = torch.rand(4)
    torch.manual_seed(0)
    list(DataLoader(range(3)))

    assert not torch.equal(plain, torch.rand(4))


def test_randn_of_the_shape_is_not_randn_like_for_a_transposed_tensor():
    x = torch.zeros(8, 16).t()

    like = torch.randn_like(x, generator=seeded())

    assert not torch.equal(like, torch.randn(x.shape, generator=seeded()))


def test_random_state_keeps_the_legacy_stream_and_default_rng_does_not():
    np.random.seed(3)
    legacy = np.random.rand()

    assert np.random.RandomState(3).rand() == legacy != np.random.default_rng(3).random()


def test_scipy_scikit_learn_and_pandas_use_numpys_global_generator():
    import pandas as pd
    from scipy import stats
    from sklearn.model_selection import train_test_split

    for draw in (stats.norm.rvs, lambda: train_test_split(range(9)), pd.Series(range(9)).sample):
        np.random.seed(0)
        draw()
        assert np.random.rand() != np.random.RandomState(0).rand()


def test_a_generator_breaks_a_full_graph():
    generator = seeded()
    torch.compile(lambda: torch.rand(2), fullgraph=True, backend="eager")()

    with pytest.raises(torch._dynamo.exc.Unsupported):
        torch.compile(lambda: torch.rand(2, generator=generator), fullgraph=True, backend="eager")()


def test_a_plain_bfloat16_sum_sticks_at_256():
    total = torch.zeros((), dtype=torch.bfloat16)
    for _ in range(300):
        total += torch.ones((), dtype=torch.bfloat16)

    assert total.item() == 256


def test_these_need_the_values_and_so_fail_without_data():
    x = torch.ones(3, device="meta")
    reads = [
        *(x[0].item, x.tolist, x.cpu, x.nonzero, x.unique),
        *(lambda: float(x[0]), lambda: bool(x.any()), lambda: max(x), lambda: x[x > 0]),
        lambda: torch.where(x > 0),
    ]
    for read in reads:
        with pytest.raises((NotImplementedError, RuntimeError)):
            read()
    assert torch.where(x > 0, x, 0).shape == (3,)


@pytest.mark.device
@needs_cuda
def test_these_synchronise_a_gpu():
    x = torch.ones(3, device="cuda")
    syncs = [
        *(x[0].item, x.tolist, x.cpu, x.nonzero, x.unique, lambda: f"{x[0]:.1f}"),
        *(lambda: bool(x.any()), lambda: x[x > 0], lambda: torch.zeros(3).cuda()),
    ]
    torch.cuda.set_sync_debug_mode("error")
    try:
        torch.zeros(3, device="cuda").masked_fill(x > 0, 1)
        for sync in syncs:
            with pytest.raises(RuntimeError, match="synchroniz"):
                sync()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_vectorised_form_in_the_help_matches_the_loop():
    mask = torch.rand(5, 9, generator=seeded()) < 0.5
    mask[:, -1] = True

    assert mask.int().argmax(dim=1).tolist() == [row.nonzero()[0].item() for row in mask]


def test_sets_of_strings_change_order_and_sets_of_integers_do_not():
    code = "print(list(set({})))"
    strings, numbers = code.format("'abcdefghijkl'"), code.format("range(99, 0, -7)")

    assert output_of(strings, PYTHONHASHSEED=1) != output_of(strings, PYTHONHASHSEED=2)
    assert output_of(numbers, PYTHONHASHSEED=1) == output_of(numbers, PYTHONHASHSEED=2)
    tensor = torch.zeros(1)
    assert hash(tensor) == id(tensor)


def test_setting_the_hash_seed_from_inside_does_nothing_but_a_text_seed_is_stable():
    inside = "import os; os.environ['PYTHONHASHSEED'] = '0'; print(hash('a'))"
    text_seed = "import random; random.seed('text'); print(random.random())"

    assert output_of(inside) != output_of(inside)
    assert output_of(text_seed) == output_of(text_seed)


def test_cudnn_accepts_a_misspelt_flag(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "determinstic", True, raising=False)

    assert not torch.backends.cudnn.deterministic


def test_empty_is_not_filled():
    torch.use_deterministic_algorithms(True)  # marks unfilled memory with NaN
    try:
        assert torch.empty(3).isnan().all() and torch.empty_like(torch.ones(3)).isnan().all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_the_kernel_table_agrees_with_torchs_own_list():
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    text = torch.use_deterministic_algorithms.__doc__.partition("In addition")[0]
    curable, incurable = (
        {name.rstrip("_") for name in re.findall(r"\* :\w+:`[\w.]*\.(\w+)`", part)}
        for part in text.split("operations will throw a")
    )

    for name, since in DETERMINISTIC_SINCE.items():
        if name in MISLISTED:
            continue
        if version >= UNLISTED_SINCE.get(name, (999, 0)):
            assert name not in curable | incurable
        else:
            assert name in (curable if version >= since else incurable), name


@pytest.mark.parametrize("name", sorted(tensor_ops.CHECKED_LINEAR_ALGEBRA))
def test_torch_says_that_its_checked_linear_algebra_waits(name):
    assert "synchronizes" in getattr(torch.linalg, name).__doc__
    assert hasattr(torch.linalg, f"{name}_ex") == (name in tensor_ops.HAS_UNCHECKED_FORM)


@pytest.mark.parametrize(
    ("waits", "does_not"),
    [
        (lambda x: F.one_hot(x), lambda x: F.one_hot(x, 3)),
        (lambda x: x.repeat_interleave(x), lambda x: x.repeat_interleave(x, output_size=3)),
        (lambda x: x.bincount(), lambda x: x.new_zeros(3).scatter_add_(0, x, x)),
        (lambda x: x.topk(x[0]), lambda x: x.topk(1).values),
        (lambda x: x.equal(x), lambda x: (x == x).all()),
        (lambda x: 1 in x, lambda x: torch.isin(x, x)),
    ],
)
def test_what_waits_needs_the_values_and_the_advice_does_not(waits, does_not):
    valueless = torch.empty(3, dtype=torch.long, device="meta")

    assert does_not(valueless).is_meta
    with pytest.raises((RuntimeError, NotImplementedError, TypeError)):
        waits(valueless)


def test_beta_of_zero_reads_nothing_of_the_first_argument():
    ones = torch.ones(1, 2, 2)

    assert torch.baddbmm(ones * torch.nan, ones, ones, beta=0).isfinite().all()


def test_global_seeds_do_not_reach_new_generators_or_each_other():
    def draws():
        torch.manual_seed(0)
        others = np.random.rand(), random.random()
        np.random.seed(0)
        random.seed(0)
        made = np.random.default_rng(), np.random.RandomState(), random.Random()
        fresh = [generator.random() for generator in made]
        np.random.seed()
        random.seed()
        return *others, *fresh

    assert all(first != second for first, second in zip(draws(), draws(), strict=True))


def test_torch_seed_installs_a_new_seed_and_the_cuda_seed_misses_the_host():
    torch.manual_seed(1)
    torch.cuda.manual_seed_all(2)
    assert torch.initial_seed() == 1

    assert torch.seed() == torch.initial_seed() != 1


def test_a_bare_generator_starts_from_a_constant_and_manual_seed_returns_the_global_one():
    values = []
    for seed in (1, 2):
        assert torch.manual_seed(seed) is torch.default_generator
        values.append(torch.rand(4, generator=torch.Generator()))

    assert torch.equal(*values)


class Draws(torch.utils.data.Dataset):
    epoch = 0

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        assert get_worker_info()
        return self.rng.random(), np.random.rand(), random.random(), self.epoch


def test_workers_clone_a_datasets_generator_but_reseed_the_global_ones():
    loader = DataLoader(Draws(), batch_size=None, num_workers=2, multiprocessing_context="fork")

    own, numpy_global, stdlib_global, _ = zip(*loader, *loader, strict=True)

    assert (len(set(own)), len(set(numpy_global)), len(set(stdlib_global))) == (1, 4, 4)


def test_persistent_workers_never_see_a_new_epoch():
    data = Draws()
    loader = DataLoader(
        data, None, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    list(loader)
    data.epoch = 1

    assert [row[-1] for row in loader] == [0, 0]


def test_forked_pool_workers_inherit_numpys_state_and_spawned_ones_inherit_nothing(tmp_path):
    (tmp_path / "pool.py").write_text(
        "import multiprocessing as mp, numpy as np\n"
        "def draw(_):\n    return np.random.rand()\n"
        "if __name__ == '__main__':\n"
        "    np.random.seed(0)\n"
        "    for how in ('fork', 'spawn'):\n"
        "        with mp.get_context(how).Pool(1, maxtasksperchild=1) as pool:\n"
        "            print(len(set(pool.map(draw, range(2), chunksize=1))))\n"
    )

    assert run(sys.executable, "pool.py", cwd=tmp_path).stdout.split() == ["1", "2"]


def test_a_distributed_sampler_repeats_until_it_is_told_the_epoch():
    sampler = DistributedSampler(range(50), num_replicas=1, rank=0)
    first = list(sampler)
    assert list(sampler) == first

    sampler.set_epoch(1)

    assert list(sampler) != first


def test_functional_dropout_ignores_eval():
    class Block(nn.Module):
        def forward(self, x):
            attended = F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
            return F.dropout(x), attended, nn.Dropout()(x)

    block, x = Block().eval(), torch.rand(1, 16, 16, generator=seeded())

    assert not any(map(torch.equal, block(x), block(x)))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("draw", "options", "replayed"),
    [
        (lambda _: F.dropout(torch.ones(64)), {}, True),
        (lambda _: F.dropout(torch.ones(64)), {"preserve_rng_state": False}, False),
        (lambda generator: torch.rand(64, generator=generator), {}, False),
        (lambda _: torch.tensor(np.random.rand(64), dtype=torch.float32), {}, False),
    ],
)
def test_checkpointing_replays_only_torchs_global_generator(draw, options, replayed, reentrant):
    x, generator = torch.ones(64, requires_grad=True), seeded()

    y = checkpoint(lambda x: x * draw(generator), x, use_reentrant=reentrant, **options)
    y.sum().backward()

    assert torch.equal(x.grad, y.detach()) == replayed


def test_state_dicts_do_not_carry_the_generator():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    saved, state = (model.state_dict(), optimizer.state_dict()), torch.get_rng_state()
    torch.rand(1)

    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])

    assert not torch.equal(state, torch.get_rng_state())
