"""Draws from two lines in turn, so that no two share a record. Usage: COUNT [EXTRA_DRAW_AT]."""

import random
import sys

count, extra_at = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else -1
rng = random.Random(0)
for drawn in range(0, count, 2):
    if drawn == extra_at:
        rng.uniform(0, 1)
    rng.random()
    rng.getrandbits(8)
