"""Prints what the stand-in accelerator is asked to do in each step. The steps compute no update."""

import json

import standin
import torch
from torch import nn

# Matrices of the two sizes in a 7B Llama's layers, and a norm.
SHAPES = (4096, 4096), (11008, 4096), (4096,)

model = nn.ParameterList(torch.zeros(s, dtype=torch.bfloat16, device="standin") for s in SHAPES)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
steps = []
for _ in range(16):
    with standin.counting() as counts:
        torch.ones((), device="standin", requires_grad=True).backward()
        optimizer.step()
    steps.append(counts)
sizes = [weight.numel() for weight in model]
print(json.dumps({"steps": steps[8:], "parameters": sum(sizes), "tensors": len(sizes)}))
