"""The program behind the trace `draws`."""

import random

import numpy as np

random.seed(0)
for _ in range(100):
    random.random()
np.random.RandomState(1).permutation(5)
np.random.Generator(np.random.PCG64(2)).random(3)
