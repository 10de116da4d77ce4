"""What the seeding rules say of torch and the libraries around it, checked by running them."""

import inspect
import pkgutil
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, IterableDataset

from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.schedulers import RESETS_RATE

SCHEDULERS = {
    "ConstantLR": {"total_iters": 2},
    "CosineAnnealingLR": {"T_max": 9},
    "CosineAnnealingWarmRestarts": {"T_0": 9},
    "CyclicLR": {"base_lr": 0.1, "max_lr": 1.0, "step_size_up": 9},
    "ExponentialLR": {"gamma": 0.5},
    "LambdaLR": {"lr_lambda": lambda epoch: 0.5**epoch},
    "LinearLR": {},
    "MultiStepLR": {"milestones": [1]},
    "OneCycleLR": {"max_lr": 1.0, "total_steps": 20},
    "PolynomialLR": {},
    "StepLR": {"step_size": 1},
}


def moves_torch(action):
    before = torch.get_rng_state()
    action()
    return not torch.equal(before, torch.get_rng_state())


def moves_numpy(action):
    np.random.seed(0)
    action()
    return np.random.rand() != np.random.RandomState(0).rand()


@pytest.mark.parametrize("name", sorted(random_apis.TORCH_INTERNAL_DRAWS))
def test_these_functions_draw_and_take_no_generator(name):
    function = pkgutil.resolve_name(name)

    assert moves_torch(lambda: function(torch.eye(8)))
    assert "generator" not in inspect.signature(function).parameters


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_distribution_draws_from_the_global_generator():
    normal = torch.distributions.Normal(0.0, 1.0)
    for name in random_apis.DISTRIBUTION_DRAWS:
        method = getattr(normal, name)
        assert moves_torch(lambda method=method, name=name: method(2 if name == "sample_n" else ()))


def test_a_devices_seeder_exists_and_leaves_the_host_alone():
    assert all(callable(pkgutil.resolve_name(name)) for name in random_apis.DEVICE_SEEDERS)
    for device in (torch.cuda, torch.mps, torch.xpu):
        assert not moves_torch(lambda device=device: device.manual_seed(1))


@pytest.mark.device
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_hosts_state_does_not_rewind_a_device():
    state, first = torch.get_rng_state(), torch.rand(8, device="cuda")
    torch.set_rng_state(state)

    assert not torch.equal(first, torch.rand(8, device="cuda"))


def test_a_bare_generator_ignores_the_global_seed():
    def first_value(seed):
        torch.manual_seed(seed)
        return torch.rand(1, generator=torch.Generator())

    assert first_value(1) == first_value(2)


@pytest.mark.parametrize("name", sorted(random_apis.DROPOUT_RATES))
def test_the_rate_of_dropout_is_where_the_catalogue_says(name):
    rate = random_apis.DROPOUT_RATES[name]
    param = list(inspect.signature(pkgutil.resolve_name(name)).parameters.values())[rate.position]

    assert (param.name, param.default > 0) == (rate.keyword, rate.is_on_by_default)


@pytest.mark.parametrize("preserve", [True, False])
def test_a_dropout_layer_is_replayed_only_from_preserved_state(preserve):
    torch.manual_seed(0)
    x = torch.ones(64, requires_grad=True)
    y = checkpoint(nn.Dropout(0.5), x, use_reentrant=False, preserve_rng_state=preserve)
    y.sum().backward()

    assert torch.equal(x.grad, y) == preserve


@pytest.mark.parametrize("name", SCHEDULERS)
def test_which_schedulers_overwrite_a_restored_rate(name):
    make = getattr(lr_scheduler, name)
    first, second = (torch.optim.SGD([torch.ones(1)], lr=1.0, momentum=0.5) for _ in range(2))
    schedule = make(first, **SCHEDULERS[name])
    for _ in range(3):
        first.step()
        schedule.step()

    second.load_state_dict(first.state_dict())
    make(second, **SCHEDULERS[name]).load_state_dict(schedule.state_dict())

    position = RESETS_RATE.get(f"torch.optim.lr_scheduler.{name}")
    assert (first.param_groups[0]["lr"] != second.param_groups[0]["lr"]) == (position is not None)
    assert position in (None, list(inspect.signature(make).parameters).index("last_epoch"))


@pytest.mark.slow
def test_hugging_faces_schedules_are_lambda_schedules():
    for name, position in RESETS_RATE.items():
        if not name.startswith("torch."):
            make = pkgutil.resolve_name(name)
            assert list(inspect.signature(make).parameters).index("last_epoch") == position
            assert "LambdaLR(" in inspect.getsource(make)


class Count(IterableDataset):
    def __iter__(self):
        return iter(range(3))


def in_workers(data, **options):
    return list(DataLoader(data, num_workers=2, multiprocessing_context="fork", **options))


def test_every_worker_iterates_a_whole_stream():
    assert sorted(map(int, in_workers(Count()))) == [0, 0, 1, 1, 2, 2]


def test_every_worker_copies_the_generator_of_collate_fn():
    own = random.Random(0)

    first, second = in_workers(range(2), collate_fn=lambda rows: own.random())

    assert first == second


def test_workers_of_an_unshuffled_loader_follow_the_global_generator_unless_it_has_one():
    def drawn(seed, generator):
        torch.manual_seed(seed)
        return in_workers(range(1), collate_fn=lambda rows: random.random(), generator=generator)

    assert drawn(1, None) != drawn(2, None)
    assert drawn(1, torch.Generator()) == drawn(2, torch.Generator())


def test_a_row_is_a_view_and_a_masked_selection_is_a_copy():
    rows = np.zeros((2, 2))
    row, picked = torch.from_numpy(rows[0]), rows[np.array([False, True])]

    row += 1
    picked += 1

    assert rows.tolist() == [[1, 1], [0, 0]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", random_apis.RANDOM_STATE_BY_OPTION)
def test_these_options_make_a_solver_draw(name):
    keyword, drawing = random_apis.RANDOM_STATE_BY_OPTION[name]
    x, y = np.random.default_rng(0).random((8, 3)), np.arange(8) % 2
    extra = {"perplexity": 2, "max_iter": 250, "method": "exact"} if name.endswith("TSNE") else {}

    for value in drawing:
        solver = pkgutil.resolve_name(name)(**{keyword: value}, **extra)
        assert moves_numpy(lambda solver=solver: solver.fit(x, y))


@pytest.mark.slow
def test_numba_is_seeded_only_from_compiled_code():
    import numba

    draw = numba.njit(lambda: (np.random.rand(), random.random()))
    seed_numpy = numba.njit(lambda: np.random.seed(0))

    def after(seed):
        seed()
        return draw()

    assert after(lambda: np.random.seed(0))[0] != after(lambda: np.random.seed(0))[0]
    first, second = after(seed_numpy), after(seed_numpy)
    assert first[0] == second[0] and first[1] != second[1]
    assert not moves_numpy(draw)


@pytest.mark.slow
def test_an_environment_and_its_action_space_are_seeded_apart():
    import gymnasium

    def start(seed):
        np.random.seed(0)
        env = gymnasium.make("Pendulum-v1")
        return env.reset(seed=seed)[0].tolist(), env.action_space.sample().tolist()

    assert start(None)[0] != start(None)[0]
    first, second = start(0), start(0)
    assert first[0] == second[0] and first[1] != second[1]


@pytest.mark.slow
def test_torchvisions_transforms_draw_from_the_generators_that_the_catalogue_says():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    given = {
        "RandomAdjustSharpness": (2,),
        "RandomAffine": (9,),
        "RandomApply": ([v2.Identity()],),
        "RandomChoice": ([v2.Identity()] * 2,),
        "RandomCrop": (4,),
        "RandomOrder": ([v2.Identity()] * 2,),
        "RandomPosterize": (2,),
        "RandomResizedCrop": (4,),
        "RandomRotation": (9,),
        "RandomSolarize": (2,),
    }
    for name in random_apis.RANDOM_TRANSFORMS | random_apis.STDLIB_TRANSFORMS:
        short = name.rpartition(".")[2]
        transform = pkgutil.resolve_name(name)
        images, state = torch.ones(2, 3, 32, 32, dtype=torch.uint8), random.getstate()
        if short in ("CutMix", "MixUp"):
            transform, inputs = transform(num_classes=2), (images.float(), torch.tensor([0, 1]))
        else:
            transform, inputs = transform(*given.get(short, ())), (images,)

        moved = moves_torch(lambda transform=transform, inputs=inputs: transform(*inputs))

        assert moved == (name in random_apis.RANDOM_TRANSFORMS), name
        assert (random.getstate() != state) == (name in random_apis.STDLIB_TRANSFORMS), name
