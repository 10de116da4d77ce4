"""The learning-rate schedulers whose constructors overwrite their optimiser's rate."""

# With the position of `last_epoch` among the arguments.
_TORCH = {
    "ConstantLR": 3,
    "CosineAnnealingWarmRestarts": 4,
    "CyclicLR": 12,
    "LambdaLR": 2,
    "LinearLR": 4,
    "OneCycleLR": 13,
}
# Each returns a `LambdaLR`.
_HUGGING_FACE = {
    "get_constant_schedule_with_warmup": 2,
    "get_cosine_schedule_with_warmup": 4,
    "get_linear_schedule_with_warmup": 3,
    "get_polynomial_decay_schedule_with_warmup": 5,
}
RESETS_RATE = {f"torch.optim.lr_scheduler.{name}": at for name, at in _TORCH.items()} | {
    f"{module}.{name}": at
    for module in ("diffusers.optimization", "transformers", "transformers.optimization")
    for name, at in _HUGGING_FACE.items()
}
