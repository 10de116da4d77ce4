"""The pairing that every comparison rests on, against a plain-Python statement of it."""

from collections import defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from detlint.runtime.compare.align.keys import match

keys = st.lists(st.sampled_from([0, 1, 2, 3, 2**63, 2**64 - 1]), max_size=30)


@settings(deadline=None, derandomize=True, database=None)
@given(keys, keys)
def test_the_nth_of_a_key_pairs_with_its_nth(first, second):
    waiting = defaultdict(list)
    for position, key in enumerate(second):
        waiting[key].append(position)
    expected = [(at, waiting[key].pop(0)) for at, key in enumerate(first) if waiting[key]]

    a, b = match(np.array(first, np.uint64), np.array(second, np.uint64))

    assert sorted(zip(a.tolist(), b.tolist(), strict=True)) == expected
