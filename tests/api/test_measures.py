"""What is said of one pair of tensors, checked against torch's own arithmetic."""

import math

import numpy as np
import pytest
import torch

import detlint
from detlint.runtime.store.dumps import PIECE
from tests.api.helpers import compare, diff_json, row, statuses

NAN, INF = math.nan, math.inf
FLOATS = ["float8_e4m3fn", "float8_e5m2", "bfloat16", "float16", "float32", "float64"]
INTEGERS = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rel_diff(x, y):
    x, y = x.double(), y.double()
    return (1 - 2 * (x * y).sum() / (x * x + y * y).sum()).item()


@pytest.mark.parametrize("shape", [(3, 4, 5), (5, PIECE // 2 + 1)])
def test_each_measure(shape):
    x = noise(*shape)
    x[-1] *= 1000  # so that the sums must be rescaled on the way
    y = x + noise(*shape, seed=1)
    gaps = (x.double() - y.double()).abs()
    at = tuple(map(int, torch.unravel_index(gaps.argmax(), shape)))

    found = row(x, y)

    assert (found.status, found.shapes, found.dtypes) == (
        "different",
        (shape,) * 2,
        ("float32",) * 2,
    )
    assert found.rel_diff == pytest.approx(rel_diff(x, y), rel=1e-6)
    assert found.mean_abs_diff == pytest.approx(gaps.mean().item())
    assert (found.max_abs_diff, found.max_at) == (gaps.max().item(), at)
    assert found.values == (x[at].item(), y[at].item())


def test_the_last_bit_of_the_last_element_is_a_difference():
    x = noise(2 * PIECE + 1)
    y = x.clone()
    y[-1] = torch.nextafter(y[-1], torch.tensor(INF))
    found = row(x, y)
    assert (found.status, found.max_at) == ("different", (2 * PIECE,))
    assert 0 < found.rel_diff < 1e-16


def test_every_dtype_is_kept_and_read():
    x, y = torch.tensor([0, 1, 3]), torch.tensor([0, 0, 3])
    names = ["bool", *INTEGERS, *FLOATS]
    first, second = ({n: t.to(getattr(torch, n)) for n in names} for t in (x, y))

    assert set(statuses(compare(first, first)).values()) == {"identical"}
    found = [(r.dtypes, r.max_at, r.values) for r in compare(first, second).tensors]
    assert found == [((name, name), (1,), (1, 0)) for name in names]


def test_zeros():
    zeros = torch.zeros(3)
    first = {"same": zeros, "wider": zeros, "ones": zeros, "negative": zeros}
    second = {"same": zeros, "wider": zeros.double(), "ones": zeros + 1, "negative": -zeros}
    found = [(r.status, r.rel_diff) for r in compare(first, second).tensors]
    assert found == [("identical", 0), ("identical", 0), ("different", 1), ("different", 0)]


def test_a_negative_zero_is_named_and_any_tolerance_accepts_it():
    report = compare({"x": torch.tensor([0.0, 0.0])}, {"x": torch.tensor([0.0, -0.0])})
    assert "-0.0" in report.divergence.message and report.tensors[0].max_at == (1,)
    assert statuses(detlint.diff("a", "b", atol=0)) == {"x": "close"}


def test_equal_nans_and_infinities_are_equal():
    x = torch.tensor([NAN, INF, -INF, 1])
    other_nan = x.clone()
    other_nan.view(torch.int32)[0] = -1
    report = compare({"x": x, "y": x, "z": x}, {"x": x, "y": other_nan, "z": x.half()})
    assert (report.verdict, set(statuses(report).values())) == ("identical", {"identical"})


def test_equal_nans_do_not_hide_the_rest():
    found = row(torch.tensor([NAN, INF, 1]), torch.tensor([NAN, INF, 3]))
    assert (found.max_abs_diff, found.max_at) == (2, (2,))
    assert found.rel_diff == pytest.approx(0.4)


def test_no_tolerance_accepts_a_lone_nan_or_infinity():
    pairs = [(NAN, 1), (1, NAN), (INF, 1), (1, INF), (INF, -INF), (NAN, INF)]
    first, second = ({str(p): torch.tensor([5.0, p[side]]) for p in pairs} for side in (0, 1))
    assert "NaN or an infinity" in compare(first, second).divergence.message
    for options in ({}, {"rtol": 1e300, "atol": 1e300}, {"threshold": 1e300}):
        found = {
            (r.status, r.max_abs_diff, r.max_at) for r in detlint.diff("a", "b", **options).tensors
        }
        assert found == {("different", INF, (1,))}
    in_json = diff_json("a", "b")["tensors"][0]
    assert (in_json["max_abs_diff"], in_json["values"]) == (None, ["nan", 1])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_squares_neither_overflow_nor_vanish(scale):
    x, y = noise(9).double(), noise(9, seed=1).double()
    assert row(x * scale, y * scale).rel_diff == pytest.approx(rel_diff(x, y))


def test_integers_beyond_float64():
    big = 2**62
    first = {"same": torch.tensor([big]), "mixed": torch.tensor([big]), "float": [big + 1]}
    second = {"same": [big + 1], "mixed": np.array([big + 1], np.uint64), "float": [float(big)]}
    report = compare(first, second)
    assert [(r.status, r.max_abs_diff) for r in report.tensors] == [("different", 1)] * 3
    assert report.tensors[0].values == (big, big + 1)


def test_integers_do_not_wrap_around():
    first = {"u": torch.tensor([0], dtype=torch.uint8), "i": torch.tensor([-128], dtype=torch.int8)}
    second = {"u": first["u"] + 255, "i": ~first["i"]}
    assert [r.max_abs_diff for r in compare(first, second).tensors] == [255, 255]


def test_empty_tensors():
    empty = torch.zeros(0, 3)
    second = {"same": empty, "wider": empty.double(), "other": torch.zeros(0, 4), "full": [1, 2, 3]}
    found = statuses(compare(dict.fromkeys(second, empty), second))
    assert list(found.values()) == ["identical", "identical", "shape-mismatch", "shape-mismatch"]


def test_only_leading_ones_are_squeezed():
    x = torch.arange(6.0).view(2, 3)
    second = {
        "leading": x[None, None],
        "inner": x[:, None],
        "last": x[..., None],
        "flat": x.view(6),
    }
    found = statuses(compare(dict.fromkeys(second, x), second))
    assert list(found.values()) == ["identical", *["shape-mismatch"] * 3]

    found = row(x[None], x.where(x != 5, 9))
    assert (found.shapes, found.max_at) == (((1, 2, 3), (2, 3)), (1, 2))
    assert row(torch.ones(1, 1), 1.0).status == "identical"


def test_a_shape_mismatch_diverges_under_any_tolerance():
    report = compare({"x": torch.zeros(2, 3)}, {"x": torch.zeros(3, 2)}, atol=9)
    assert report.verdict == "diverged"
    assert "[2, 3] in one run, and [3, 2]" in report.divergence.message


@pytest.mark.parametrize("smaller", FLOATS[:-1])
def test_mixed_dtypes_are_compared_again_in_the_smaller(smaller):
    dtype = getattr(torch, smaller)
    x, y = noise(500).double(), (noise(500) * 1.3).to(dtype)

    report = compare({"cast": x / 3, "other": y}, {"cast": (x / 3).to(dtype), "other": x})

    cast, other = report.tensors
    assert (cast.status, cast.smaller.dtype, cast.smaller.max_abs_diff) == ("different", smaller, 0)
    assert other.rel_diff == pytest.approx(rel_diff(x, y))
    assert other.smaller.rel_diff == pytest.approx(rel_diff(x.to(dtype), y))
    assert f"in {smaller}: equal" in str(report) and "--rtol" in report.divergence.help


def test_rtol_and_atol_mean_what_they_do_in_torch():
    y = noise(40, 3).double()
    x = y + noise(40, 3, seed=1) * 0.1
    compare(*({str(i): part for i, part in enumerate(t)} for t in (x, y)))
    for rtol, atol in [(0.2, 0), (0, 0.1), (0.1, 0.05)]:
        close = [
            row.status == "close" for row in detlint.diff("a", "b", rtol=rtol, atol=atol).tensors
        ]
        assert close == torch.isclose(x, y, rtol, atol).all(1).tolist()
        assert any(close) and not all(close)


def test_the_threshold_bounds_rel_diff_and_is_lax():
    x = noise(100)
    assert compare({"x": x}, {"x": x * 1.04}).verdict == "diverged"
    accepted = detlint.diff("a", "b", threshold=1e-3)
    assert (accepted.verdict, statuses(accepted)) == ("identical", {"x": "close"})
    assert str(accepted).startswith("Equal within the tolerance (threshold 0.001).")
    assert detlint.diff("a", "b", threshold=7e-4).verdict == "diverged"


def test_no_tolerance_applies_to_text():
    first, second = (
        {"same": "é", "one": "a", "longer": "a"},
        {"same": "é", "one": "b", "longer": "ab"},
    )
    found = statuses(compare(first, second, atol=9))
    assert list(found.values()) == ["identical", "different", "different"]
