"""Correctly seeded accelerate + diffusers DDPM, with a fixed-seed preview after each epoch."""

import hashlib
import logging
import os
import time

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from torch.utils.data import DataLoader
from tqdm.auto import tqdm


def main(out):
    set_seed(0)
    accelerator = Accelerator(cpu=True, project_dir=out, log_with="tensorboard")
    accelerator.init_trackers("ddpm")
    model = UNet2DModel(
        sample_size=8,
        in_channels=1,
        out_channels=1,
        layers_per_block=1,
        block_out_channels=(8, 16),
        norm_num_groups=4,
        dropout=0.1,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    scheduler = DDPMScheduler(num_train_timesteps=100)
    loader = DataLoader(torch.rand(48, 1, 8, 8) * 2 - 1, batch_size=8, shuffle=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    for epoch in range(3):
        model.train()
        bar = tqdm(loader, desc=f"Epoch {epoch}")
        for step, clean in enumerate(bar, epoch * len(loader)):
            noise = torch.randn_like(clean)
            t = torch.randint(0, 100, (len(clean),))
            predicted = model(scheduler.add_noise(clean, noise, t), t).sample
            loss = torch.nn.functional.mse_loss(predicted, noise)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            bar.set_postfix(loss=loss.item())
            accelerator.log({"loss": loss.item()}, step=step)
        model.eval()
        pipeline = DDPMPipeline(unet=accelerator.unwrap_model(model), scheduler=scheduler)
        generator = torch.Generator().manual_seed(0)
        images = pipeline(
            batch_size=2, generator=generator, num_inference_steps=5, output_type="np"
        ).images
        accelerator.save_state(os.path.join(out, f"epoch{epoch}"))
    accelerator.end_training()
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print(
        "HASH",
        hashlib.sha256(weights).hexdigest()[:16],
        hashlib.sha256(images.tobytes()).hexdigest()[:16],
    )


if __name__ == "__main__":
    logging.basicConfig(
        format="%(asctime)s - %(name)s - %(message)s",
        datefmt="%m/%d/%Y %H:%M:%S",
        level=logging.INFO,
    )
    main(time.strftime("out/%Y-%m-%d_%H-%M-%S"))
