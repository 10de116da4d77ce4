"""A small classifier that is seeded, and yet gives another loss in every run."""

import argparse

import torch
from data import Reviews

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

model = torch.nn.Linear(8, 6)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(args.seed)

reviews = Reviews()
for _ in range(20):
    features, labels = reviews.batch(16)
    loss = torch.nn.functional.cross_entropy(model(features), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.6f}")
