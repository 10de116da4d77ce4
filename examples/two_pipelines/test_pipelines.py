"""What the two pipelines promise about their noise. Run it with pytest."""

import original
import port
import pytest
import torch

from detlint.testing import assert_different_draws, assert_isolated, assert_same_draws

IMAGES = torch.zeros(8, 16)
corruption = port.Corruption()


@pytest.mark.parametrize("step", [0, 1, 500])
def test_the_same_step_agrees(step):
    assert_same_draws(
        lambda: original.training_batch(IMAGES, step), lambda: corruption(IMAGES, step)
    )


def test_different_steps_differ():
    assert_different_draws(
        lambda: original.training_batch(IMAGES, 0), lambda: corruption(IMAGES, 1)
    )


@pytest.mark.parametrize("step", [0, 500])
def test_validation_noise_stays_fixed(step):
    assert_same_draws(
        lambda: original.validation_batch(IMAGES), lambda: corruption(IMAGES, step, training=False)
    )


def test_neither_draws_from_a_global_generator():
    assert_isolated(lambda: original.training_batch(IMAGES, 0))
    assert_isolated(lambda: corruption(IMAGES, 0))
