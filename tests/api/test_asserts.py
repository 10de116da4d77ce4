"""Each assertion of `detlint.testing` passes and fails when it should."""

import itertools
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import detlint
from detlint.testing import (
    assert_different_draws,
    assert_isolated,
    assert_reproducible,
    assert_same_draws,
)
from tests.api.helpers import command


def failure(assertion, *functions, **options):
    with pytest.raises(AssertionError) as caught:
        assertion(*functions, **options)
    return str(caught.value)


def draws(seed, *sizes):
    def function():
        generator = torch.Generator().manual_seed(seed)
        return [torch.randn(size, generator=generator) for size in sizes]

    return function


def one_then(*values):
    return iter(values).__next__


def untraced_child():
    draws(0, 2)()
    subprocess.run([sys.executable, "-I", "-c", "pass"], check=True)


def test_a_seeded_function_is_reproducible_and_leaves_no_files():
    calls = []

    def build():
        calls.append(torch.manual_seed(0))
        return nn.Linear(2, 2), {"noise": np.random.default_rng(0).random(2), "name": "x"}

    assert_reproducible(build)
    assert len(calls) == 2 and not list(Path("temporary").glob("detlint*"))


def test_a_failure_is_what_the_command_prints_for_the_traces_that_it_keeps():
    def augment():
        rng = np.random.default_rng()
        rng.normal(size=3)

    text = failure(assert_reproducible, augment)

    assert "Cause (unseeded)" in text and "  rng = np.random.default_rng()" in text
    runs = re.findall(r"^Run \d: (.*)", text, re.MULTILINE)
    assert command("diff", *runs).stdout == f"{text}\n"


@pytest.mark.parametrize("own", [False, True])
def test_a_seed_from_outside_the_function_does_not_count(own):
    generator = torch.Generator().manual_seed(0) if own else torch.manual_seed(0)
    text = failure(assert_reproducible, lambda: torch.rand(2, generator=generator))
    assert "Cause (unseeded)" in text and "another seed" not in text


def test_what_is_returned_or_dumped_is_compared():
    counter = itertools.count()
    assert "`returned` differs by up to 1" in failure(assert_reproducible, lambda: next(counter))
    assert "`x` differs" in failure(assert_reproducible, lambda: detlint.dump("x", next(counter)))
    assert "other text" in failure(assert_reproducible, one_then(["a", "b"], ["b", "a"]))
    layers = one_then(nn.Linear(1, 1), nn.Linear(1, 1))
    assert "`returned.weight` differs" in failure(assert_reproducible, layers)
    parts = one_then({"x": 1}, {"x": 1, "y": 2})
    assert "Only one of the calls returns `returned.y`" in failure(assert_reproducible, parts)


def test_options():
    assert_reproducible(one_then(1.0, 1.001), rtol=0.01)
    assert "beyond the tolerance" in failure(assert_reproducible, one_then(1.0, 1.1), rtol=0.01)
    counter = itertools.count()
    assert_reproducible(lambda: (draws(0, 2)(), next(counter)), compare="draws")


def test_what_was_not_seen_is_never_reproducible():
    assert "share no draw or result" in failure(assert_reproducible, lambda: None)
    assert "was not traced" in failure(assert_reproducible, untraced_child)
    with pytest.warns(UserWarning, match=r"cannot compare returned\.1 \(object\)"):
        assert_reproducible(lambda: (torch.ones(1), object()))
    with pytest.warns(UserWarning, match=r"cannot compare returned \(Tensor\)"):
        assert_reproducible(lambda: draws(0, 2)()[0].to("meta"))
    with pytest.warns(UserWarning, match=r"cannot compare x\.1 \(each run's dump") as warned:
        assert_reproducible(lambda: detlint.dump("x", (torch.ones(1), object())))
    assert warned[0].filename == __file__


def test_same_draws():
    def in_place():
        torch.empty(4).normal_(generator=torch.Generator().manual_seed(0)).mul_(2)

    assert_same_draws(draws(0, 4), in_place)
    assert "Cause (different-seed)" in failure(assert_same_draws, draws(0, 4), draws(1, 4))
    assert "Cause (different-draw)" in failure(assert_same_draws, draws(0, 4), draws(0, 5))
    assert "Cause (extra-draw)" in failure(assert_same_draws, draws(0, 4), draws(0, 4, 4))


def test_different_draws():
    assert_different_draws(draws(0, 4), draws(1, 4))
    assert "expected to differ" in failure(assert_different_draws, draws(0, 4), draws(0, 4))
    assert "Inconclusive" in failure(assert_different_draws, draws(0, 2), untraced_child)


@pytest.mark.parametrize("assertion", [assert_same_draws, assert_different_draws])
def test_a_function_that_draws_nothing_proves_nothing(assertion):
    assert "first function makes no draw" in failure(assertion, draws(0), draws(0))
    assert "second function makes no draw" in failure(assertion, draws(0, 4), draws(0))


def test_own_generators_are_isolated():
    def own():
        return draws(0, 2)(), np.random.default_rng(0).random(), random.Random(0).random()

    assert_isolated(own)
    assert_isolated(lambda: nn.functional.dropout(torch.ones(2), training=False))


def behind_a_fork():
    with torch.random.fork_rng():
        torch.rand(1)


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (lambda: nn.functional.dropout(torch.ones(2)), "torch global"),
        (lambda: next(iter(torch.utils.data.DataLoader([1]))), "torch global"),
        (behind_a_fork, "torch global"),
        (lambda: np.random.permutation(5), "numpy global"),
        (lambda: random.shuffle([1, 2, 3]), "random global"),
        (lambda imported_by_name=random.random: imported_by_name(), "`random` module"),
        (lambda imported_by_name=np.random.rand: imported_by_name(), "numpy global"),
        (untraced_child, "Inconclusive"),
    ],
)
def test_any_use_of_a_global_generator_is_not(function, said):
    assert said in failure(assert_isolated, function)


def test_a_functions_own_error_comes_through_and_leaves_no_files():
    with pytest.raises(ZeroDivisionError):
        assert_isolated(lambda: 1 / 0)
    assert not list(Path("temporary").glob("detlint*"))


def test_what_would_not_run_is_refused():
    async def coroutine():
        torch.rand(1)

    wrong = {
        "not a Tensor": torch.ones(1),
        "asyncio.run": coroutine,
        "list": lambda: (x for x in "a"),
    }
    for said, function in wrong.items():
        with pytest.raises(TypeError, match=said):
            assert_isolated(function)
