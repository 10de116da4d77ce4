"""The sums that stand for a large tensor on an accelerator change whenever its values do."""

import pytest
import torch

from detlint.runtime.record import device_hashes, tensors

DTYPES = "bool uint8 int16 int64 float8_e4m3fn bfloat16 float16 float32 float64 complex128"
SIDE = 300


@pytest.fixture(params=DTYPES.split())
def square(request):
    tensors.attach(torch)
    noise = torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    dtype = getattr(torch, request.param)
    found = noise > 0 if dtype is torch.bool else (noise * 20).to(dtype)
    assert device_hashes.is_large(found)
    return found


def rows_of_bytes(tensor):
    return tensor.clone().view(torch.uint8).view(tensor.numel(), -1)


def assert_all_differ(variants):
    distinct = {bytes(each.contiguous().view(torch.uint8).numpy()): each for each in variants}
    assert len(distinct) > 1
    assert len({device_hashes.digest(each) for each in distinct.values()}) == len(distinct)


def test_one_flipped_bit_shows_wherever_it_is(square):
    variants = [square]
    for element in (0, 7, SIDE * SIDE // 2, SIDE * SIDE - 1000, SIDE * SIDE - 1):
        for byte, bit in ((0, 0), (-1, 0 if square.dtype is torch.bool else 7)):
            raw = rows_of_bytes(square)
            raw[element, byte] ^= 1 << bit
            variants.append(raw.view(square.dtype))
    assert_all_differ(variants)


def test_a_swap_shows_at_any_distance(square):
    variants = [square]
    for distance in (1, 8, 107, 856, 1208, SIDE, 8 * SIDE, SIDE * SIDE - 1):
        raw = rows_of_bytes(square)
        raw[[0, distance]] = raw[[distance, 0]]
        variants.append(raw.view(square.dtype))
    assert_all_differ(variants)


def test_a_transposition_and_a_shift_show(square):
    assert_all_differ([square, square.t(), rows_of_bytes(square).roll(1, 0).view(square.dtype)])


@pytest.mark.parametrize("words", [8200, 8281, 9000, 1 << 14, 128 * 127, 131 * 137])
def test_flipped_top_bits_never_cancel(words):
    tensors.attach(torch)
    ones = torch.ones(words, dtype=torch.float64)
    negated = (torch.cat([-ones[:count], ones[count:]]) for count in (2, 194, words // 2, words))
    assert_all_differ([ones, *negated])


def test_permutation_matrices_differ():
    """Their rows and columns all have one sum."""
    tensors.attach(torch)
    generator = torch.Generator().manual_seed(0)
    eye = torch.eye(101, dtype=torch.float64)
    assert_all_differ(eye[torch.randperm(101, generator=generator)] for _ in range(50))


def test_the_layout_in_memory_does_not_show(square):
    shifted = torch.cat([rows_of_bytes(square)[:1], rows_of_bytes(square)]).view(square.dtype)[1:]
    layouts = [square.t().contiguous().t(), shifted.view(SIDE, SIDE)]
    assert {device_hashes.digest(each) for each in layouts} == {device_hashes.digest(square)}
