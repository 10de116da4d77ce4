import sys

import torch

import detlint

x = torch.tensor([[0.0, 1.5, -2.0], [4.0, float("nan"), float("inf")]])
x[1, 0] += len(sys.argv) - 1
for step in range(2):
    detlint.dump("float32", x if step else x[0])
    detlint.step()
detlint.dump("others", [x.bfloat16(), x > 1, torch.tensor(2**62 + 1), torch.zeros(0, 2), "é"])
detlint.dump("unsaved", object())
