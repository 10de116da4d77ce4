"""Correctly seeded Lightning run: workers, augmentation, dropout, validation, a checkpoint."""

import hashlib
import random

import lightning as L
import numpy as np
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, Dataset, random_split


class Points(Dataset):
    def __init__(self):
        self.x = torch.randn(320, 16)
        self.y = (self.x.sum(1) > 0).long()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        x = self.x[i] + 0.01 * torch.randn(16)
        if random.random() < 0.5:
            x = x.flip(0)
        return x * np.random.uniform(0.9, 1.1), self.y[i]


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 2))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, _):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("val_loss", loss, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)


def main(out):
    L.seed_everything(0, workers=True)
    train, val = random_split(Points(), [256, 64])
    model = Classifier()
    trainer = L.Trainer(
        max_epochs=3,
        accelerator="cpu",
        default_root_dir=out,
        logger=[CSVLogger(out, "csv"), TensorBoardLogger(out, "board")],
        log_every_n_steps=4,
        callbacks=[ModelCheckpoint(monitor="val_loss", save_last=True)],
    )
    train_loader = DataLoader(train, 16, shuffle=True, num_workers=2)
    val_loader = DataLoader(val, 16, num_workers=2)
    trainer.fit(model, train_loader, val_loader)
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print("HASH", hashlib.sha256(weights).hexdigest()[:16])


if __name__ == "__main__":
    main("out")
