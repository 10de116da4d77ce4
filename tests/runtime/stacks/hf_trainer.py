"""Correctly seeded transformers Trainer on a tiny GPT-2, then sampling. Downloads nothing."""

import hashlib
import os
import time

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed


def main(out):
    set_seed(42)
    rows = [{"input_ids": x, "labels": x} for x in torch.randint(1, 100, (80, 16))]
    config = GPT2Config(
        vocab_size=100,
        n_positions=32,
        n_embd=32,
        n_layer=2,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    args = TrainingArguments(
        output_dir=out,
        seed=42,
        num_train_epochs=3,
        per_device_train_batch_size=8,
        eval_strategy="steps",
        eval_steps=6,
        save_steps=12,
        use_cpu=True,
        report_to="tensorboard",
        logging_steps=4,
        log_level="info",
    )
    trainer = Trainer(model=model, args=args, train_dataset=rows[:64], eval_dataset=rows[64:])
    metrics = trainer.train().metrics
    trainer.log_metrics("train", metrics)
    trainer.save_metrics("train", metrics)
    trainer.save_state()
    model.eval()
    text = model.generate(
        torch.tensor([[1, 2, 3]]), do_sample=True, max_new_tokens=12, pad_token_id=0
    )
    weights = b"".join(p.detach().numpy().tobytes() for p in model.parameters())
    print("HASH", hashlib.sha256(weights).hexdigest()[:16], text[0].tolist())


if __name__ == "__main__":
    main(time.strftime("out/%Y%m%d-%H%M%S"))
