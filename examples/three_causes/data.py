"""Made-up reviews: eight features and a topic each."""

import numpy as np
import torch

TOPICS = ["books", "films", "food", "games", "music", "travel"] * 20


class Reviews:
    def __init__(self) -> None:
        ids = {topic: number for number, topic in enumerate(set(TOPICS))}
        self.labels = torch.tensor([ids[topic] for topic in TOPICS])
        self.features = torch.randn(len(TOPICS), 8)
        self.rng = np.random.default_rng()

    def batch(self, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        rows = self.rng.integers(len(TOPICS), size=size)
        return self.features[rows], self.labels[rows]
