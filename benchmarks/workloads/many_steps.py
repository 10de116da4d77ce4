"""COUNT steps of the tiny MLP."""

import sys

from tiny_mlp import train

train(int(sys.argv[1]))
