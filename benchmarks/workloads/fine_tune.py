"""A model of distilgpt2's shape, fine-tuned on one sequence of 64 tokens at a time."""

import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.set_num_threads(1)
torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(n_layer=6)).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def train(steps: int) -> tuple[float, str]:
    """The CPU time of so many more steps, and the last loss."""
    start = time.process_time()
    for _ in range(steps):
        tokens = torch.randint(model.config.vocab_size, (1, 64))
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return time.process_time() - start, loss.item().hex()
