"""A recurrent model in eval mode: against itself, then in float32 against bfloat16."""

import copy

import torch
from torch import nn

import detlint


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(100, 32)
        self.lstm = nn.LSTM(32, 64, num_layers=2, dropout=0.3, batch_first=True)
        self.norm = nn.LayerNorm(64)
        self.head = nn.Linear(64, 5)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states, _ = self.lstm(self.embed(tokens))
        return self.head(self.norm(states))


def record(folder: str, model: nn.Module, tokens: torch.Tensor) -> None:
    with detlint.trace(folder, dump=["embed", "lstm", "norm", "head"]), torch.no_grad():
        model(tokens)


torch.manual_seed(0)
model = Tagger().eval()
tokens = torch.arange(4 * 50).view(4, 50) * 7 % 100

record("runs/float32", model, tokens)
record("runs/again", model, tokens)
record("runs/bfloat16", copy.deepcopy(model).bfloat16(), tokens)

print("repeated:", detlint.diff("runs/float32", "runs/again").verdict)
print("bfloat16, bit for bit:", detlint.diff("runs/float32", "runs/bfloat16").verdict)
print(detlint.diff("runs/float32", "runs/bfloat16", rtol=0.02, atol=0.1))
