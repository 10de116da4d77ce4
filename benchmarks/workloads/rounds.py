"""Trains a workload once for each line of input, so that two processes can take turns."""

import contextlib
import importlib
import sys

from torch.utils._debug_mode import DebugMode

train = importlib.import_module(sys.argv[1]).train
for line in sys.stdin:
    steps, *modes = line.split()
    with contextlib.ExitStack() as stack:
        if "debug-mode" in modes:
            stack.enter_context(DebugMode())
            stack.enter_context(DebugMode.log_tensor_hashes())
        print(*train(int(steps)), flush=True)
